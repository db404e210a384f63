//! The hook, the extension and the metrics.

use axum::{Extension, Router};
use nanolimit::http::{Limit, RateLimitLayer};
use nanolimit::{Decision, Quota};

use crate::harness::*;

/// Five a minute for a client, of which one may be a search. Health checks are free.
fn site() -> RateLimitLayer {
    layer("5/min").name("site").limits(|request| match request.uri.path() {
        "/health" => vec![],
        "/search" => {
            vec![Limit::client(), Limit::client().quota(Quota::per_minute(1)).name("search")]
        }
        _ => vec![Limit::client()],
    })
}

const PATHS: [&str; 4] = ["/", "/search", "/search", "/health"];

#[tokio::test]
async fn the_hook_sees_every_decision() {
    let (layer, log) = Log::of(site(), |event| {
        let (uri, client) = (&event.request().uri, event.client().unwrap());
        let remaining = event.decision().map(|decision| decision.remaining());
        format!("{uri} {client} {} {} {remaining:?}", event.verdict(), event.policy())
    });
    Server::behind(layer).await.statuses(PATHS).await;
    let expected = [
        "/ 127.0.0.1 allowed site Some(4)",
        "/search 127.0.0.1 allowed search Some(0)",
        "/search 127.0.0.1 limited search Some(0)",
        "/health 127.0.0.1 exempt site None",
    ];
    assert_eq!(log.take(), expected);
}

#[tokio::test]
async fn a_handler_has_the_decision_on_request() {
    let app = Router::new().fallback(async |decision: Option<Extension<Decision>>| {
        format!("{:?}", decision.map(|decision| (decision.is_allowed(), decision.remaining())))
    });
    assert_eq!(Server::of(app.clone().layer(site())).await.get("/").await.body, "None");

    let server = Server::of(app.layer(site().expose_decision().shadow(true))).await;
    let expected = [(true, 4), (true, 0), (false, 0), (true, u64::MAX)];
    for (path, expected) in PATHS.into_iter().zip(expected) {
        assert_eq!(server.get(path).await.body, format!("{:?}", Some(expected)));
    }
}

#[cfg(feature = "metrics")]
mod counts {
    use std::collections::BTreeMap;
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::sync::{Arc, Mutex};

    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    use super::*;

    #[derive(Default)]
    struct Counters(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

    impl metrics::Recorder for Counters {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
            let name = key.name().to_owned() + &labels.collect::<String>();
            Counter::from_arc(self.0.lock().unwrap().entry(name).or_default().clone())
        }

        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }

        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }

    #[test]
    fn metrics_count_by_policy_and_outcome_and_never_by_key() {
        let (counters, layer) = (Counters::default(), site());
        metrics::with_local_recorder(&counters, || {
            for peer in ["192.0.2.1:1", "192.0.2.2:1"] {
                _ = PATHS.map(|path| Call::new(&layer, peer, request(path, &[])));
            }
            Call::new(&layer.clone().shadow(true), "192.0.2.1:1", request("/search", &[]));
        });
        let counters = counters.0.into_inner().unwrap().into_iter();
        let lines =
            counters.map(|(name, count)| format!("{name} {}", count.load(Ordering::Relaxed)));
        let expected = [
            "nanolimit_decisions_total policy=search outcome=allowed mode=enforce 2",
            "nanolimit_decisions_total policy=search outcome=limited mode=enforce 2",
            "nanolimit_decisions_total policy=search outcome=limited mode=shadow 1",
            "nanolimit_decisions_total policy=site outcome=allowed mode=enforce 4",
            "nanolimit_decisions_total policy=site outcome=exempt mode=enforce 2",
        ];
        assert_eq!(lines.collect::<Vec<_>>(), expected);
    }
}
