//! A clock that moves during a check, or lags on one core.

use super::*;

#[test]
fn a_fixed_window_rolls_once() {
    Race::new(FixedWindow, 2)
        .given([Advance(59), Check('a')])
        .thread([Check('a')])
        .thread([Advance(1), Check('a')])
        .then([Left('a')])
        // The first request counts in the old window, or in the new.
        .ends_in(["pass | pass => 1", "pass | pass => 0"]);
}

#[test]
fn a_sliding_counter_carries_a_charge_across_the_roll() {
    Race::new(SlidingCounter, 2)
        .given([Advance(59), Check('a')])
        .thread([Check('a')])
        .thread([Advance(1), Check('a')])
        .then([Left('a')])
        .ends_in(["pass | limited => 0", "limited | pass => 0"]);
}

/// There is a unit for the first thread at every instant.
#[test]
fn an_early_reading_refuses_nothing() {
    for algorithm in [TokenBucket, FixedWindow, SlidingLog] {
        for check in [Check('a'), Batch('a')] {
            Race::new(algorithm, 2)
                .given([Check('a')])
                .thread([check])
                .thread([Advance(120), Check('a')])
                .then([Advance(60), Left('a')])
                .ends_in(["pass | pass => 2"]);
        }
    }
}

#[test]
fn a_lagging_clock_credits_no_time_twice() {
    for algorithm in [TokenBucket, FixedWindow, SlidingLog, SlidingCounter] {
        Race::new(algorithm, 1)
            .given([Check('a'), Advance(120)])
            .thread([Lag(120), Check('a')])
            .thread([Check('a')])
            .then([Check('a')])
            .ends_in(["limited | pass => limited"]);
    }
}

/// By the lagging clock `a` is still at its limit, so it may pass only once it has lost its slot,
/// and must then be charged as of that time.
#[test]
fn a_key_that_lost_its_slot_is_not_dated_back_by_a_lagging_clock() {
    for algorithm in [TokenBucket, SlidingLog] {
        Race::new(algorithm, 1)
            .given([Check('a'), Ban('x'), Ban('y'), Advance(60)])
            .thread([Lag(60), Check('a')])
            .thread([Check('b'), Reset('x')])
            .then([Check('a')])
            .stale_preemptions(1)
            .ends_in([
                "limited | pass => pass",
                "full | pass => pass",
                "pass | pass => limited",
                "pass | full => limited",
            ]);
    }
}
