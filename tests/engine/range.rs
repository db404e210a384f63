//! The slowest and fastest rates, the longest uptime and the largest logs.

use nanolimit::{Algorithm, Quota, Reason, WhenFull};

use crate::support::{BURSTY, DAY, FOREVER, Rig, YEAR, ms, ns, quota, secs};

#[test]
fn eighty_thousand_a_second_is_not_rounded_to_a_whole_interval() {
    let rig = Rig::bucket("80000/s burst 5");
    let passed: usize = (0..=1_000_000).map(|step| rig.at(ns(step * 10_000)).passes((), 1)).sum();
    assert!((800_000..=800_005).contains(&passed), "{passed}");
}

#[test]
fn six_hundred_million_a_second_is_not_rounded_to_a_nanosecond() {
    let rig = Rig::bucket("600000000/s burst 10");
    let passed: usize = (0..=100_000).map(|time| rig.at(ns(time)).passes((), 1)).sum();
    assert!((60_000..=60_010).contains(&passed), "{passed}");
}

#[test]
fn constant_demand_gets_exactly_the_rate_at_any_uptime() {
    for count in [1, 7, 80_000, 999_983, 600_000_000, 999_999_999, 1_000_000_000] {
        for start in [secs(0), YEAR * 21] {
            let rig = Rig::bucket(&format!("{count}/s burst {}", count + 1));
            let mut passed = 0;
            for time in (0..=1_000).map(|step| start + ms(7) * step) {
                let remaining = rig.at(time).remaining(());
                rig.spend((), remaining);
                assert_eq!(rig.passes((), 1), 0);
                passed += remaining;
            }
            assert_eq!(passed, count + 1 + 7 * count, "{count}/s from {start:?}");
        }
    }
}

#[test]
fn one_a_year_holds_for_twenty_five_years() {
    for &algorithm in Algorithm::ALL {
        let rig = Rig::new(algorithm, "1/year");
        // A counter's estimate reaches zero only when the next window ends.
        let gap = if algorithm == Algorithm::SlidingCounter { 2 } else { 1 };
        for start in (0..25).step_by(gap as usize).map(|year| YEAR * year) {
            assert_eq!(rig.at(start).passes((), 2), 1, "{algorithm}");
            assert_eq!(rig.check(()).retry_after(), Some(YEAR * gap), "{algorithm}");
            assert_eq!(rig.at(start + YEAR * gap - ns(1)).passes((), 1), 0, "{algorithm}");
        }
    }
}

#[test]
fn a_key_left_alone_for_any_power_of_two_is_as_good_as_new() {
    for algorithm in BURSTY {
        for power in 21..60 {
            let rig = Rig::sized(algorithm, quota("3/ms"), 1, WhenFull::Deny);
            rig.spend((), 3);
            assert_eq!(rig.at(ns(1 << power)).passes((), 5), 3, "{algorithm} at 2^{power} ns");
        }
    }
}

#[test]
fn the_end_of_time_does_not_turn_limiting_off() {
    for &algorithm in Algorithm::ALL {
        for text in ["3/ms", "3/year"] {
            let rig = Rig::new(algorithm, text);
            rig.at(FOREVER).spend((), 3);
            rig.clock.advance(FOREVER);
            assert_eq!(rig.passes((), 10), 0, "{algorithm}");
            assert_eq!(rig.at(secs(0)).passes((), 10), 0, "{algorithm}");
        }
    }
}

#[test]
fn a_bucket_holds_bursts_far_from_its_count() {
    for (count, period, burst) in [
        (1, YEAR, 1_000_000),
        (1, secs(1), 100_000_000_000_000_000),
        (1_000_000_000, secs(1), 1),
        (1_000_000_000, secs(1), 86_400_000_000_000),
        (10_000_000_000_000, DAY, 10_000_000_000_000),
    ] {
        let quota = Quota::new(count, period).burst(burst);
        let rig = Rig::sized(Algorithm::TokenBucket, quota, 1, WhenFull::Deny);
        rig.at(YEAR * 20).spend((), burst);
        assert_eq!(rig.check(()).reason(), Some(Reason::Limited), "{quota}");
        assert_eq!(rig.at(YEAR * 20 + period).remaining(()), count.min(burst), "{quota}");
    }
}

#[test]
fn a_fixed_window_counts_a_billion_a_second_exactly() {
    let rig = Rig::new(Algorithm::FixedWindow, "1000000000/s");
    rig.at(YEAR * 21).spend((), 999_999_999);
    assert_eq!(rig.passes((), 3), 1);
    assert_eq!(rig.at(YEAR * 21 + secs(1)).remaining(()), 1_000_000_000);
}

#[test]
fn a_log_of_ten_thousand_is_exact_lap_after_lap() {
    let rig = Rig::sized(Algorithm::SlidingLog, quota("10000/10s"), 1, WhenFull::Deny);
    let start = YEAR * 21;
    assert!((0..10_000).all(|step| rig.at(start + ms(step)).check(()).is_allowed()));
    for cost in [1, 2, 5_000, 10_000] {
        assert_eq!(rig.key(()).cost(cost).check().retry_after(), Some(ms(cost)));
    }
    // One entry leaves each millisecond.
    assert!((10_000..30_000).all(|step| rig.at(start + ms(step)).passes((), 2) == 1));

    for lap in 4..40 {
        rig.at(start + secs(10) * lap).spend((), 9_999);
        assert_eq!(rig.passes((), 3), 1);
    }
}

#[test]
fn the_largest_log_holds_its_count_and_its_debt_for_a_year() {
    let rig = Rig::sized(Algorithm::SlidingLog, quota("65535/year"), 1, WhenFull::Deny);
    rig.key(()).reserve(FOREVER).unwrap().settle(65_535 + 65_000).unwrap();
    assert_eq!((rig.at(YEAR - ns(1)).remaining(()), rig.at(YEAR).remaining(())), (0, 535));
}
