//! Worked examples of each algorithm, and faults that other limiters have had.

use nanolimit::{Algorithm, Clock, Decision, Limiter, Permit, Reason};

use crate::support::{BURSTY, DAY, FOREVER, Rig, ms, ns, quota, secs};

#[test]
fn a_token_bucket_starts_full_and_refills_continuously() {
    let rig = Rig::bucket("100/min");
    assert_eq!(rig.passes("a", 150), 100);
    let refusal = rig.check("a");
    assert_eq!((refusal.reason(), refusal.retry_after()), (Some(Reason::Limited), Some(ms(600))));
    assert_eq!((refusal.limit(), refusal.remaining(), refusal.reset_after()), (100, 0, secs(60)));
    assert_eq!(rig.at(ms(600) - ns(1)).passes("a", 5), 0);
    assert_eq!(rig.at(ms(600)).passes("a", 5), 1);
}

#[test]
fn a_leaky_bucket_spaces_its_queue_evenly_and_drops_the_overflow() {
    let rig = Rig::new(Algorithm::LeakyBucket, "2/s burst 10");
    let delays = [(); 12].map(|()| rig.key("a").reserve(FOREVER).ok().map(|permit| permit.delay()));
    assert_eq!(delays[..10], Vec::from_iter((0..10).map(|place| Some(ms(500) * place))));
    assert_eq!(delays[10..], [None, None]);
    assert_eq!(rig.at(ms(500)).book("a"), ms(4_500));
}

#[test]
fn a_leaky_bucket_passes_a_check_only_if_it_can_leave_now() {
    let rig = Rig::new(Algorithm::LeakyBucket, "2/s burst 10");
    assert_eq!(rig.passes("a", 5), 1);
    assert_eq!(rig.check("a").retry_after(), Some(ms(500)));
    assert_eq!(rig.at(secs(60)).passes("a", 5), 1);
}

#[test]
fn only_the_fixed_window_passes_a_double_burst_at_a_boundary() {
    for (algorithm, expected) in [
        (Algorithm::FixedWindow, 200),
        (Algorithm::SlidingLog, 100),
        (Algorithm::SlidingCounter, 100),
    ] {
        let rig = Rig::new(algorithm, "100/min");
        let passed = rig.at(ms(59_900)).passes("a", 100) + rig.at(secs(60)).passes("a", 100);
        assert_eq!(passed, expected, "{algorithm}");
    }
}

#[test]
fn a_fixed_window_says_to_retry_when_it_ends() {
    let rig = Rig::new(Algorithm::FixedWindow, "2/20s");
    rig.spend("a", 2);
    assert_eq!(rig.at(secs(19)).check("a").retry_after(), Some(secs(1)));
}

#[test]
fn windows_are_aligned_to_the_clock_and_not_to_the_limiter_or_the_key() {
    let start = Rig::bucket("1/s");
    start.at(secs(100));
    for (algorithm, reset) in [(Algorithm::FixedWindow, 15), (Algorithm::SlidingCounter, 75)] {
        let rig = start.at(secs(100)).beside(algorithm, "1/min");
        assert_eq!(rig.at(secs(105)).check("a").reset_after(), secs(reset), "{algorithm}");
    }
}

#[test]
fn a_log_entry_one_period_old_has_left() {
    let rig = Rig::new(Algorithm::SlidingLog, "3/min");
    rig.spend("a", 2);
    rig.at(secs(10)).spend("a", 1);
    assert_eq!(rig.at(secs(60) - ns(1)).passes("a", 3), 0);
    assert_eq!(rig.at(secs(60)).passes("a", 3), 2);
    assert_eq!(rig.check("a").retry_after(), Some(secs(10)));
}

#[test]
fn a_log_under_constant_demand_never_exceeds_its_count_in_any_period() {
    let rig = Rig::new(Algorithm::SlidingLog, "60/min");
    let times = (0..6_000).map(|step| ms(100) * step);
    let admitted: Vec<_> = times.filter(|&time| rig.at(time).check("a").is_allowed()).collect();
    assert_eq!(admitted.len(), 600);
    assert!(admitted.windows(61).all(|run| run[60] - run[0] >= secs(60)));
}

#[test]
fn a_log_refuses_an_oversized_cost_for_good_and_keeps_the_rest() {
    let rig = Rig::new(Algorithm::SlidingLog, "10/min");
    rig.spend("a", 5);
    let refusal = rig.key("a").cost(100).check();
    assert_eq!((refusal.reason(), refusal.retry_after()), (Some(Reason::TooLarge), None));
    assert_eq!((refusal.remaining(), rig.passes("a", 10)), (5, 5));
}

#[test]
fn a_sliding_counter_weighs_the_previous_window_by_its_share() {
    let rig = Rig::new(Algorithm::SlidingCounter, "100/min");
    rig.spend("a", 80);
    rig.at(secs(90)).spend("a", 30);
    assert_eq!((rig.remaining("a"), rig.passes("a", 100)), (30, 30));
}

#[test]
fn a_sliding_counter_does_not_round_its_estimate() {
    let rig = Rig::new(Algorithm::SlidingCounter, "1/min");
    rig.spend("a", 1);
    assert_eq!(rig.at(secs(120) - ns(1)).passes("a", 1), 0);
    assert_eq!(rig.at(secs(120)).passes("a", 2), 1);
}

#[test]
fn a_large_sliding_counter_allows_for_its_rounding_in_the_retry_time() {
    let rig = Rig::new(Algorithm::SlidingCounter, "1000000/s");
    rig.spend("a", 1);
    rig.at(secs(1)).spend("a", 1);
    // This would fit as the window ends, if the one unit did not then round up.
    let request = rig.key("a").cost(999_999);
    let due = secs(1) + request.check().retry_after().unwrap();
    let passes = |time| rig.at(time).key("a").cost(999_999).peek().is_allowed();
    assert!(due > secs(2) && !passes(due - ns(1)) && passes(due), "{due:?}");
}

#[test]
fn idling_earns_no_more_than_the_burst() {
    for algorithm in BURSTY {
        let rig = Rig::new(algorithm, "5/s burst 5");
        assert_eq!((rig.passes("a", 5), rig.at(secs(2)).passes("a", 7)), (5, 5), "{algorithm}");
    }
}

#[test]
fn a_token_arrives_on_time_and_no_sooner() {
    let rig = Rig::bucket("6/min burst 6");
    rig.spend("a", 6);
    assert_eq!((rig.at(ms(9_999)).passes("a", 1), rig.at(secs(10)).passes("a", 2)), (0, 1));
}

#[test]
fn no_stretch_of_time_is_credited_twice() {
    let rig = Rig::bucket("10/s burst 3");
    let passed: usize = [100, 0, 0, 100].map(|time| rig.at(ms(time)).passes("a", 1)).iter().sum();
    assert!(passed <= 3, "{passed} passed");
    assert_eq!(passed + rig.passes("a", 10), 3);
}

#[test]
fn a_cost_that_never_fits_is_too_large_and_spends_nothing() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::new(algorithm, "3/2s");
        for request in [4, 1 << 32, 1 << 63, u64::MAX].map(|cost| rig.key("a").cost(cost)) {
            let refusals = [
                request.check(),
                request.peek(),
                request.reserve(FOREVER).unwrap_err(),
                request.wait_blocking(FOREVER).unwrap_err(),
            ];
            for refusal in refusals {
                assert_eq!(
                    (refusal.reason(), refusal.retry_after()),
                    (Some(Reason::TooLarge), None)
                );
            }
        }
        assert_eq!(rig.stats().live_keys, 0);
        rig.spend("a", 3);
    }
}

#[test]
fn a_quota_of_zero_passes_nothing() {
    let buckets =
        [(Algorithm::TokenBucket, "0/s burst 5"), (Algorithm::LeakyBucket, "0/s burst 5")];
    for (algorithm, text) in Algorithm::ALL.iter().map(|&each| (each, "0/s")).chain(buckets) {
        let rig = Rig::new(algorithm, text);
        rig.key("a").cost(5).refund();
        assert_eq!(rig.passes("a", 1_000) + rig.at(DAY).passes("a", 1_000), 0, "{algorithm}");
        for cost in [0, 1] {
            let refusal = rig.key("a").cost(cost).reserve(FOREVER).unwrap_err();
            assert_eq!((refusal.reason(), refusal.retry_after()), (Some(Reason::TooLarge), None));
            assert_eq!((refusal.remaining(), refusal.reset_after()), (0, secs(0)));
        }
    }
}

#[test]
fn a_peek_spends_nothing_and_takes_no_slot() {
    for algorithm in BURSTY {
        let rig = Rig::new(algorithm, "5/min");
        rig.spend("a", 2);
        assert!((0..100).all(|other| rig.remaining("a") == 3 && rig.remaining(other) == 5));
        assert_eq!((rig.stats().live_keys, rig.passes("a", 5)), (1, 3), "{algorithm}");
    }
}

#[test]
fn a_batch_decides_as_a_loop_would_and_replaces_its_output() {
    for &algorithm in Algorithm::ALL {
        let (batched, looped) = (Rig::new(algorithm, "3/s"), Rig::new(algorithm, "3/s"));
        let figures = |d: &Decision| (d.reason(), d.remaining(), d.retry_after(), d.reset_after());
        let mut decisions = Vec::new();
        for (round, length) in [1, 31, 32, 33, 2_000, 0, 65].into_iter().enumerate() {
            let keys: Vec<_> =
                (0..length).map(|index| format!("key {}", index * index % 997)).collect();
            let time = ms(300) * round as u32;
            for rig in [&batched, &looped] {
                rig.at(time).key("key 4").block_for(ms(100)).unwrap();
            }
            batched.check_batch(&keys, &mut decisions);
            let expected = keys.iter().map(|key| figures(&looped.check(key)));
            assert_eq!(Vec::from_iter(decisions.iter().map(figures)), Vec::from_iter(expected));
        }
    }
}

#[test]
fn a_decision_keeps_its_figures_and_reads_as_an_error() {
    let rig = Rig::bucket("1/min");
    rig.spend("a", 1);
    let refusal = rig.check("a");
    rig.at(secs(45)).set_quota(quota("9/s")).unwrap();
    assert_eq!((refusal.retry_after(), refusal.limit()), (Some(secs(60)), 1));
    let message = Box::<dyn std::error::Error>::from(refusal).to_string();
    assert!(message.contains("1/min") && message.contains("60s"), "{message}");
}

#[test]
fn clones_share_their_state_across_threads() {
    fn can_be_shared<T: Send + Sync + 'static>() {}
    can_be_shared::<(Limiter, Clock, Decision, Permit, nanolimit::Error)>();

    let rig = Rig::bucket("1/min");
    let (limiter, clock) = (rig.limiter.clone(), rig.clock.clone());
    let elsewhere = move || {
        assert!(limiter.check("a").is_allowed());
        clock.advance(secs(20));
    };
    std::thread::spawn(elsewhere).join().unwrap();
    assert_eq!(rig.check("a").retry_after(), Some(secs(40)));
}
