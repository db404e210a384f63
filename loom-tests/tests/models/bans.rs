//! Bans, which take slots of their own.

use super::*;

#[test]
fn a_check_is_charged_or_blocked_but_not_both() {
    Race::new(TokenBucket, 2)
        .given([Check('a')])
        .thread([Ban('a')])
        .thread([Check('a')])
        .then([Check('a'), Live])
        .ends_in(["banned | pass => blocked 2-live", "banned | blocked => blocked 2-live"]);
}

#[test]
fn racing_bans_hold_at_once_and_one_reset_lifts_them() {
    Race::new(TokenBucket, 1)
        .thread([Ban('a'), Check('a')])
        .thread([Ban('a')])
        .then([Live, Reset('a'), Check('a')])
        .stale_preemptions(1)
        .ends_in(["banned blocked | banned => 1-live pass"]);
}

#[test]
fn a_ban_is_never_evicted() {
    Race::new(TokenBucket, 1)
        .evicting()
        .given([Ban('x'), Ban('y'), Check('z')])
        .thread([Ban('a')])
        .thread([Check('b')])
        .then([Check('a'), Check('x'), Check('y')])
        .stale_preemptions(2)
        .ends_in([
            "banned | pass => blocked blocked blocked",
            "banned | full => blocked blocked blocked",
        ]);
}

#[test]
fn a_lapsed_ban_is_renewed_or_loses_its_slot() {
    Race::new(TokenBucket, 1)
        .given([Ban('a'), Check('x'), Check('y'), Advance(3_600), Check('x'), Check('y')])
        .thread([Ban('a')])
        .thread([Check('b')])
        .then([Check('a'), Check('b')])
        .stale_preemptions(2)
        .ends_in(["banned | full => blocked full", "full | pass => full limited"]);
}
