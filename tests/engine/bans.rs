//! `block_for` and `reset`.

use nanolimit::{Algorithm, ErrorKind, Reason, WhenFull};

use crate::support::{BURSTY, DAY, FOREVER, POLICIES, Rig, YEAR, ns, quota, secs};

#[test]
fn a_ban_covers_one_key_under_every_quota_until_it_ends() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::new(algorithm, "5/s");
        rig.plan("2/s").key("a").block_for(secs(60)).unwrap();
        for handle in [&rig, &rig.plan("2/s"), &rig.plan("3/s")] {
            let request = handle.at(secs(15)).key("a");
            for refusal in [request.check(), request.peek(), request.reserve(FOREVER).unwrap_err()]
            {
                assert_eq!((refusal.reason(), refusal.remaining()), (Some(Reason::Blocked), 0));
                assert_eq!(refusal.retry_after(), Some(secs(45)));
            }
            assert_eq!(handle.passes("b", 1), 1);
        }
        assert_eq!(rig.at(secs(60) - ns(1)).passes("a", 1), 0);
        rig.at(secs(60)).spend("a", 5);
    }
}

#[test]
fn a_ban_forgives_no_usage() {
    for algorithm in BURSTY {
        let rig = Rig::new(algorithm, "5/day");
        rig.spend("a", 3);
        rig.key("a").block_for(secs(60)).unwrap();
        assert_eq!((rig.passes("a", 5), rig.at(secs(60)).passes("a", 5)), (0, 2), "{algorithm}");
    }
}

#[test]
fn neither_a_shorter_ban_nor_a_refund_ends_a_longer_one() {
    let rig = Rig::bucket("5/s");
    for length in [FOREVER, secs(1), secs(0)] {
        rig.key("a").block_for(length).unwrap();
    }
    rig.key("a").cost(5).refund();
    assert_eq!(rig.at(YEAR * 25).check("a").reason(), Some(Reason::Blocked));
}

#[test]
fn a_ban_outlasts_a_flood_under_either_policy() {
    for &algorithm in Algorithm::ALL {
        for policy in POLICIES {
            let rig = Rig::sized(algorithm, quota("1/week"), 10, policy);
            rig.key("a").block_for(DAY).unwrap();
            rig.at(DAY - secs(1)).flood();
            assert_eq!(rig.check("a").reason(), Some(Reason::Blocked), "{algorithm}, {policy}");
        }
    }
}

#[test]
fn a_ban_fails_only_if_there_is_no_room() {
    let ban_after_flood = |policy| {
        let rig = Rig::sized(Algorithm::TokenBucket, quota("1/min"), 10, policy);
        rig.flood();
        rig.key("a").block_for(DAY).map_err(|error| error.kind())
    };
    assert_eq!(POLICIES.map(ban_after_flood), [Err(ErrorKind::Full), Ok(())]);
}

#[test]
fn a_table_full_of_bans_evicts_none_and_is_free_again_when_they_end() {
    let rig = Rig::sized(Algorithm::TokenBucket, quota("1/min"), 10, WhenFull::EvictLightest);
    let banned: Vec<_> = (0..5_000).filter(|key| rig.key(key).block_for(DAY).is_ok()).collect();
    assert!((10..5_000).contains(&banned.len()));
    assert_eq!(rig.flood(), 0);
    assert!(banned.iter().all(|key| rig.check(key).reason() == Some(Reason::Blocked)));
    assert_eq!(rig.at(DAY).flood(), 10_000);
}

#[test]
fn a_reset_forgets_usage_and_debt_and_lifts_a_ban() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::new(algorithm, "5/day");
        rig.key("a").reserve(FOREVER).unwrap().settle(50).unwrap();
        rig.key("a").block_for(DAY).unwrap();
        rig.spend("b", 5);
        rig.key("a").reset();
        rig.key("never seen").reset();
        assert_eq!(rig.stats().live_keys, 1);
        rig.spend("a", 5);
        assert_eq!(rig.passes("a", 1) + rig.passes("b", 1), 0, "{algorithm}");
    }
}

#[test]
fn each_of_many_bans_covers_its_own_key_for_its_own_time() {
    let rig = Rig::sized(Algorithm::TokenBucket, quota("100/s"), 20_000, WhenFull::Deny);
    let length = |key: u64| key * 7 % 5;
    (0..2_000).for_each(|key| rig.key(key).block_for(secs(length(key))).unwrap());
    for now in 0..5 {
        for key in 0..2_000 {
            let expected = (now < length(key)).then_some(Reason::Blocked);
            assert_eq!(rig.at(secs(now)).check(key).reason(), expected, "{key} at {now} s");
        }
    }
}
