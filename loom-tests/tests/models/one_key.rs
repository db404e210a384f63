//! Racing requests for one key, with slots to spare.

use super::*;

#[test]
fn one_thread_gets_the_last_token() {
    for algorithm in [TokenBucket, FixedWindow, SlidingLog, SlidingCounter] {
        Race::new(algorithm, 2)
            .given([Check('a')])
            .thread([Check('a')])
            .thread([Check('a')])
            .then([Left('a')])
            .ends_in(["pass | limited => 0", "limited | pass => 0"]);
    }
}

#[test]
fn racing_bookings_leave_one_by_one() {
    Race::new(LeakyBucket, 3)
        .given([Check('a')])
        .thread([Book('a')])
        .thread([Book('a')])
        .then([Book('a')])
        .ends_in(["20s | 40s => limited", "40s | 20s => limited"]);
}

#[test]
fn racing_first_requests_share_one_entry() {
    for &algorithm in Algorithm::ALL {
        Race::new(algorithm, 1)
            .thread([Check('a')])
            .thread([Check('a')])
            .then([Live, Left('a')])
            .stale_preemptions(if algorithm == SlidingLog { 2 } else { 3 })
            .ends_in(["pass | limited => 1-live 0", "limited | pass => 1-live 0"]);
    }
}

#[test]
fn a_burst_of_racing_first_requests_all_pass() {
    Race::new(TokenBucket, 2)
        .thread([Check('a')])
        .thread([Check('a')])
        .then([Live, Left('a')])
        .ends_in(["pass | pass => 1-live 0"]);
}

/// A reset frees a slot that one thread has passed over, so the two claim different slots.
#[test]
fn rival_claims_in_two_slots_leave_one_entry() {
    for freed in ['x', 'y'] {
        Race::new(TokenBucket, 1)
            .given(checks("xy"))
            .thread([Check('a')])
            .thread([Reset(freed), Check('a')])
            .then([Live, Left('a')])
            .ends_in(["pass | limited => 2-live 0", "limited | pass => 2-live 0"]);
    }
}
