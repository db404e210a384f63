//! Reloads, floods and overrides: what keeps its usage, and what memory it takes.

use std::collections::HashSet;

use super::*;

impl Service {
    fn tables(&self) -> usize {
        let rules = self.limits.rules.load();
        let tables = rules.all.iter().filter_map(|live| live.seat.as_ref()?.table.as_ref());
        tables.map(Arc::as_ptr).collect::<HashSet<_>>().len()
    }

    /// Sends far more values than a table holds. How many passed.
    async fn flood(&self, descriptor: impl Fn(&str) -> RateLimitDescriptor) -> usize {
        let mut passed = 0;
        for value in 0..4 * CAPACITY {
            passed += self.passes(descriptor(&format!("flooded={value}")), 1).await;
        }
        passed
    }
}

#[tokio::test]
async fn only_a_changed_limit_starts_afresh() {
    let service =
        Service::new(&[rule("key: open", 3), rule("key: k, value: x", 3), rule("key: changed", 3)]);
    let all = [of("open=a"), of("k=x"), of("changed=a")];
    assert_eq!(service.ask(&all).await, "ok: ok 2, ok 2, ok 2");
    let reordered = [
        rule("key: new", 1),
        rule("key: changed", 5),
        rule_with("key: k, value: x", 3, "name: renamed"),
        rule("key: open, shadow_mode: true", 3),
    ];
    service.reload(&reordered).unwrap();
    assert_eq!(service.ask(&all).await, "ok: ok 1, ok 1, ok 4");
}

#[tokio::test]
async fn a_limit_that_the_engine_refuses_changes_nothing() {
    let service = Service::new(&[rule("key: k", 3)]);
    assert_eq!(service.ask(&[of("k=a")]).await, "ok: ok 2");
    let error =
        service.reload(&[rule("key: k", 9), rule_with("key: j", 1, "burst: 2")]).unwrap_err();
    assert!(error.starts_with("test.yaml:4: the quota 1/min burst 2"), "{error}");
    assert_eq!(service.ask(&[of("k=a")]).await, "ok: ok 1");
}

#[tokio::test]
async fn reloads_outlast_the_quotas_that_a_table_can_take() {
    let rules = |count: u32| -> Vec<_> {
        let steady = (0..8).map(|key| rule(&format!("key: steady{key}"), 3));
        let moving = (0..100).map(|key| rule(&format!("key: moving{key}"), 100 * count + key));
        steady.chain(moving).collect()
    };
    let service = Service::new(&rules(0));
    assert_eq!(service.ask(&[of("steady0=a")]).await, "ok: ok 2");
    // 12,000 quotas in all, where the first eight tables take 8,000.
    for count in 1..=120 {
        service.reload(&rules(count)).unwrap();
        assert!(service.tables() <= 9, "{} tables after {count} reloads", service.tables());
    }
    assert_eq!(service.ask(&[of("steady0=a"), of("moving1=a")]).await, "ok: ok 1, ok 12000");
}

#[tokio::test]
async fn many_rules_share_few_tables_but_no_counters() {
    let open = (0..2_000).map(|key| rule(&format!("key: k{key}"), key / 20));
    let logs = (64..128).map(|n| rule_with(&format!("key: log{n}"), n, "algorithm: sliding-log"));
    let service = Service::new(&open.chain(logs).collect::<Vec<_>>());
    assert_eq!(service.tables(), 9);
    for key in 40..60 {
        assert_eq!(service.passes(of(&format!("k{key}=a")), 3).await, 2);
    }
    assert_eq!(service.passes(of("log127=a"), 200).await, 127);
}

#[tokio::test]
async fn a_flood_of_values_spares_other_rules_and_known_values() {
    let service = Service::new(&[
        rule("key: flooded", 5),
        rule("key: flooded, value: named", 5),
        rule("key: other", 5),
    ]);
    assert_eq!(service.ask(&[of("flooded=early")]).await, "ok: ok 4");
    let passed = service.flood(of).await;
    assert!((CAPACITY..2 * CAPACITY).contains(&passed), "{passed}");
    let refused = service.limits.rules.load().all[0].tally.full.load(Relaxed);
    assert_eq!(refused as usize, 4 * CAPACITY - passed);

    let spared = [of("flooded=early"), of("flooded=named"), of("other=new")];
    assert_eq!(service.ask(&spared).await, "ok: ok 3, ok 4, ok 4");
    service.wait_millis(60_000);
    assert_eq!(service.ask(&[of("flooded=late")]).await, "ok: ok 4");
}

#[tokio::test]
async fn a_flood_of_overrides_spares_the_rules() {
    let service = Service::new(&[rule("key: flooded", 5)]);
    let passed = service.flood(|entries| overridden(of(entries), 5, Unit::Minute)).await;
    assert!(passed < 2 * CAPACITY, "{passed}");
    assert_eq!(service.passes(of("flooded=new"), 9).await, 5);
}

#[tokio::test]
async fn any_number_of_different_overrides_hold() {
    let service = Service::new(&[rule("key: k", 5)]);
    let spend = |hits, count| [overridden(costing("k=a", hits), count, Unit::Second)];
    // The last is the largest that the manual promises to hold exactly.
    for count in (2..1_500).chain([31_622]) {
        assert_eq!(service.ask(&spend((count - 1).into(), count)).await, "ok: ok 1", "{count}");
        assert_eq!(service.ask(&spend(2, count)).await, "over: over 1", "{count}");
        assert_eq!(service.ask(&spend(1, count)).await, "ok: ok 0", "{count}");
    }
    assert_eq!(service.ask(&spend(1, 0)).await, "over: over 0");
    assert_eq!(service.ask(&spend(700_001, 700_000)).await, "over: over 699790");

    service.reload(&[rule("key: k", 7)]).unwrap();
    assert_eq!(service.passes(of("k=a"), 9).await, 7);
}
