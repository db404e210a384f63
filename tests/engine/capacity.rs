//! How many keys fit, and what happens when no more do.

use nanolimit::{Algorithm, Reason, WhenFull};

use crate::support::{Rig, ms, ns, quota, secs};

/// Keeps `capacity` keys live while each in turn gives way to a new one.
fn churn(algorithm: Algorithm, capacity: u64, turnovers: u64) {
    // A counter's key is live for two windows.
    let period = if algorithm == Algorithm::SlidingCounter { "500ms" } else { "s" };
    let rig =
        Rig::sized(algorithm, quota(&format!("1/{period}")), capacity as usize, WhenFull::Deny);
    let keys = capacity * turnovers;
    for key in 0..keys {
        rig.at(ns(key * 1_000_000_000 / capacity)).spend(key, 1);
    }
    let stats = rig.stats();
    assert_eq!((stats.live_keys, stats.capacity), (capacity as usize, capacity as usize));
    let is_remembered = |key| rig.check(key).reason() == Some(Reason::Limited);
    assert!((keys - capacity..keys).all(is_remembered), "{algorithm} at {capacity}");
}

#[test]
fn small_capacities_hold_their_keys_under_churn() {
    for &algorithm in Algorithm::ALL {
        for capacity in [1, 10, 50, 100, 1_000] {
            churn(algorithm, capacity, 10_000 / capacity);
        }
    }
}

#[test]
fn a_capacity_of_several_shards_holds_its_keys_under_churn() {
    churn(Algorithm::TokenBucket, 100_000, 3);
}

fn keys_seen_once_all_pass(per_second: u64) {
    let capacity = 2 * per_second as usize;
    let rig = Rig::sized(Algorithm::TokenBucket, quota("1/s"), capacity, WhenFull::Deny);
    let bytes = rig.stats().bytes;
    for hundredth in 0..10_000 {
        rig.at(ms(10 * hundredth));
        (0..per_second / 100).for_each(|key| rig.spend((hundredth, key), 1));
    }
    let stats = rig.stats();
    assert_eq!((stats.bytes, stats.refused_full, stats.live_keys), (bytes, 0, per_second as usize));
}

#[test]
fn keys_seen_once_need_no_clean_up() {
    keys_seen_once_all_pass(1_000);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow unoptimised: run with --release")]
fn ten_million_keys_seen_once_need_no_clean_up() {
    keys_seen_once_all_pass(100_000);
}

#[test]
fn by_default_a_full_table_refuses_new_keys_and_forgets_nothing() {
    assert_eq!(WhenFull::default(), WhenFull::Deny);
    for &algorithm in Algorithm::ALL {
        let rig = Rig::sized(algorithm, quota("1/min"), 100, WhenFull::default());
        let held: Vec<_> = (0..5_000).filter(|key| rig.check(key).is_allowed()).collect();
        assert!((100..500).contains(&held.len()), "{algorithm} held {}", held.len());
        assert!(held.iter().all(|key| rig.check(key).reason() == Some(Reason::Limited)));

        assert_eq!(rig.key("new").peek().reason(), Some(Reason::Full));
        let stats = rig.stats();
        assert_eq!((stats.live_keys, stats.refused_full), (held.len(), 5_000 - held.len() as u64));

        let refusal = rig.check("new");
        assert_eq!((refusal.reason(), refusal.remaining()), (Some(Reason::Full), 0));
        let wait = refusal.retry_after().unwrap();
        assert_eq!(rig.at(wait - ns(1)).check("new").reason(), Some(Reason::Full), "{algorithm}");
        rig.at(wait).spend("new", 1);
    }
}

#[test]
fn a_known_key_is_served_while_the_table_is_full() {
    let rig = Rig::sized(Algorithm::TokenBucket, quota("5/min"), 10, WhenFull::Deny);
    rig.spend("known", 1);
    rig.flood();
    assert_eq!(rig.passes("known", 10), 4);
}

#[test]
fn a_slot_is_reused_across_quotas_but_only_once_it_is_idle_under_its_own() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::sized(algorithm, quota("1/s"), 10, WhenFull::Deny);
        let daily = rig.plan("1/day");
        daily.spend("a", 1);
        rig.flood();
        assert!(daily.at(secs(60)).flood() >= 10, "{algorithm}");
        assert_eq!(rig.at(secs(120)).flood(), 0, "{algorithm}");
        assert_eq!(daily.check("a").reason(), Some(Reason::Limited), "{algorithm}");
    }
}

#[test]
fn eviction_admits_every_new_key_and_spares_the_heaviest() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::sized(algorithm, quota("5/min"), 100, WhenFull::EvictLightest);
        // Debt puts a key further from idle than the flood's keys, under every algorithm.
        (0..10).for_each(|key| rig.key(key).reserve(secs(0)).unwrap().settle(12).unwrap());
        assert_eq!((rig.at(secs(1)).flood(), rig.stats().refused_full), (10_000, 0), "{algorithm}");
        assert!((0..10).all(|key| rig.check(key).reason() == Some(Reason::Limited)), "{algorithm}");
    }
}

#[test]
fn a_flood_of_single_requests_does_not_evict_a_key_at_its_limit() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingCounter] {
        let rig = Rig::sized(algorithm, quota("5/min"), 100, WhenFull::EvictLightest);
        rig.spend("a", 5);
        rig.at(secs(1)).flood();
        assert_eq!(rig.check("a").reason(), Some(Reason::Limited), "{algorithm}");
    }
}

#[test]
fn after_a_change_of_quota_the_heaviest_are_still_spared() {
    let rig = Rig::sized(Algorithm::TokenBucket, quota("9/min"), 100, WhenFull::EvictLightest);
    rig.set_quota(quota("5/min")).unwrap();
    (0..50).for_each(|key| rig.spend(key, 5));
    assert_eq!(rig.at(secs(1)).flood(), 10_000);
    assert!((0..50).all(|key| rig.check(key).reason() == Some(Reason::Limited)));
}

#[test]
fn a_key_that_takes_over_a_slot_inherits_nothing() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::sized(algorithm, quota("5/min"), 1, WhenFull::EvictLightest);
        for key in 0..500 {
            rig.spend(key, 5);
            assert_eq!(rig.passes(key, 1), 0, "{algorithm}");
        }
    }
}
