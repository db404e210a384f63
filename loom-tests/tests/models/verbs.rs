//! Refunds, resets and rollbacks against checks on the same key.

use super::*;

#[test]
fn a_refund_is_neither_lost_nor_doubled() {
    for algorithm in [TokenBucket, FixedWindow, SlidingCounter] {
        Race::new(algorithm, 2)
            .given([Spend('a', 2)])
            .thread([Refund('a')])
            .thread([Check('a')])
            .then([Left('a')])
            .ends_in(["pass => 0", "limited => 1"]);
    }
}

#[test]
fn a_reset_forgets_only_what_came_before_it() {
    for algorithm in [TokenBucket, SlidingLog] {
        Race::new(algorithm, 3)
            .given([Check('a')])
            .thread([Reset('a')])
            .thread([Check('a')])
            .then([Left('a')])
            .ends_in(["pass => 3", "pass => 2"]);
    }
}

/// The peek at `a` catches the charge that is then rolled back.
#[test]
fn a_lost_race_rolls_the_other_limit_back() {
    for algorithm in [TokenBucket, FixedWindow, SlidingCounter] {
        Race::new(algorithm, 2)
            .given(checks("ab"))
            .thread([Both('a', 'b')])
            .thread([Check('b'), Left('a')])
            .then([Left('a'), Left('b')])
            .ends_in([
                "pass | limited 0 => 0 0",
                "limited | pass 1 => 1 0",
                "limited | pass 0 => 1 0",
            ]);
    }
}

#[test]
fn opposite_orders_never_both_pass_and_leave_no_half_charge() {
    Race::new(TokenBucket, 2)
        .given(checks("ab"))
        .thread([Both('a', 'b')])
        .thread([Both('b', 'a')])
        .then([Left('a'), Left('b')])
        .ends_in(["pass | limited => 0 0", "limited | pass => 0 0", "limited | limited => 1 1"]);
}

/// By the time of the rollback its charge has refilled, and another request has spent that.
#[test]
fn a_late_rollback_gives_back_no_one_else_s_charge() {
    for algorithm in [TokenBucket, FixedWindow] {
        Race::new(algorithm, 1)
            .given([Check('a'), Check('b'), Advance(60)])
            .thread([Both('a', 'b')])
            .thread([Check('b'), Advance(60), Check('a')])
            .then([Check('a')])
            .ends_in([
                "pass | limited pass => limited",
                "limited | pass pass => limited",
                "pass | pass limited => limited",
                "pass | pass pass => limited",
            ]);
    }
}
