//! Holding requests back.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use http::Response;
use nanolimit::Algorithm;
use nanolimit::http::{RateLimitLayer, Verdict};
use tower::{Service, ServiceBuilder, ServiceExt};

use crate::harness::*;

const ALICE: &str = "192.0.2.1:1";
const BOB: &str = "192.0.2.2:1";
const SECOND: Duration = Duration::from_secs(1);
const OK: Option<u16> = Some(200);
const REFUSED: Option<u16> = Some(429);
const HELD: Option<u16> = None;

fn calls<const N: usize>(layer: &RateLimitLayer, peer: &str) -> [Call; N] {
    std::array::from_fn(|_| Call::from(layer, peer))
}

fn statuses<const N: usize>(calls: &mut [Call; N]) -> [Option<u16>; N] {
    calls.each_mut().map(Call::status)
}

#[test]
fn a_leaky_bucket_lets_its_queue_out_evenly() {
    let (limiter, clock) = limiter_of(Algorithm::LeakyBucket, "1/s burst 3");
    let (layer, verdicts) = with_verdicts(RateLimitLayer::new(limiter));
    let mut calls = calls(&layer, ALICE);
    assert_eq!(statuses(&mut calls), [OK, HELD, HELD, REFUSED]);
    clock.advance(SECOND - Duration::from_nanos(1));
    assert_eq!(statuses(&mut calls), [OK, HELD, HELD, REFUSED]);
    clock.advance(Duration::from_nanos(1));
    assert_eq!(statuses(&mut calls), [OK, OK, HELD, REFUSED]);
    clock.advance(SECOND);
    assert_eq!(statuses(&mut calls), [OK, OK, OK, REFUSED]);
    use Verdict::*;
    assert_eq!(verdicts.take(), [Allowed, Limited, Delayed, Delayed]);
}

#[test]
fn the_whole_queue_is_used_at_any_rate() {
    for rate in ["3/s", "7/min", "999999937/s", "1/year"] {
        let (limiter, clock) = limiter_of(Algorithm::LeakyBucket, &format!("{rate} burst 2"));
        let layer = RateLimitLayer::new(limiter);
        for client in 0..50 {
            clock.advance(Duration::from_nanos(1));
            let mut calls = calls(&layer, &format!("192.0.2.{client}:1"));
            assert_eq!(statuses(&mut calls), [OK, HELD, REFUSED], "{rate}");
        }
    }
}

#[test]
fn a_maximum_delay_holds_what_can_pass_in_time() {
    for &algorithm in Algorithm::ALL {
        let quota = if algorithm == Algorithm::LeakyBucket { "1/s burst 9" } else { "1/s" };
        let (limiter, clock) = limiter_of(algorithm, quota);
        let layer = RateLimitLayer::new(limiter);
        let mut patient = calls(&layer.clone().max_delay(2 * SECOND), ALICE);
        assert_eq!(statuses(&mut patient), [OK, HELD], "{algorithm}");
        assert_eq!(statuses(&mut calls(&layer.max_delay(SECOND / 2), BOB)), [OK, REFUSED]);
        clock.advance(2 * SECOND);
        assert_eq!(statuses(&mut patient), [OK, OK], "{algorithm}");
    }
}

#[test]
fn the_number_held_is_capped_across_clients_and_clones() {
    let (limiter, clock) = limiter("1/s");
    let layer = RateLimitLayer::new(limiter).max_delay(Duration::MAX).max_held(2);
    let mut alice = calls(&layer, ALICE);
    assert_eq!(statuses(&mut alice), [OK, HELD, HELD, REFUSED]);
    assert_eq!(statuses(&mut calls(&layer.clone().name("clone"), BOB)), [OK, REFUSED]);
    clock.advance(SECOND);
    assert_eq!(statuses(&mut alice), [OK, OK, HELD, REFUSED]);
    assert_eq!(statuses(&mut calls(&layer, BOB)), [OK, HELD, REFUSED]);
}

#[test]
fn nobody_is_banned_because_others_took_every_place() {
    let layer = RateLimitLayer::new(limiter("1/s").0).max_delay(Duration::MAX).max_held(1);
    let (layer, verdicts) = with_verdicts(layer.ban(limiter("1/min").0, SECOND).unwrap());
    let mut alice = calls(&layer, ALICE);
    assert_eq!(statuses(&mut alice), [OK, HELD]);
    assert_eq!(statuses(&mut calls(&layer, BOB)), [OK, REFUSED, REFUSED, REFUSED]);
    assert_eq!(verdicts.take()[2..], [nanolimit::http::Verdict::Limited; 3]);
}

#[test]
fn a_thousand_are_held_by_default() {
    let layer = layer("1/s").max_delay(Duration::MAX);
    let statuses = statuses::<1_010>(&mut calls(&layer, ALICE));
    assert_eq!(statuses.iter().filter(|&&status| status == HELD).count(), 1_000);
}

#[test]
fn a_client_that_leaves_gives_up_its_place_and_its_booking() {
    let (limiter, clock) = limiter_of(Algorithm::LeakyBucket, "1/s burst 2");
    let layer = RateLimitLayer::new(limiter).max_held(1);
    assert_eq!(statuses(&mut calls(&layer, ALICE)), [OK, HELD]);
    let mut next = Call::from(&layer, ALICE);
    assert_eq!(next.status(), HELD);
    clock.advance(SECOND);
    assert_eq!(next.status(), OK);
}

#[test]
fn a_ban_is_not_waited_out() {
    let (limiter, _) = limiter("1/s");
    limiter.key(Ipv4Addr::new(192, 0, 2, 1)).block_for(SECOND).unwrap();
    let layer = RateLimitLayer::new(limiter).max_delay(Duration::MAX);
    assert_eq!(Call::from(&layer, ALICE).status(), REFUSED);
}

#[tokio::test]
async fn a_held_request_takes_none_of_the_inner_services_capacity() {
    let (limiter, clock) = limiter("1/s");
    let service = ServiceBuilder::new()
        .layer(RateLimitLayer::new(limiter).max_delay(SECOND))
        .concurrency_limit(1)
        .service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    let call = |peer: &str| {
        let mut service = service.clone().with_peer(peer.parse().unwrap());
        // The service stays alive beside its future, as a connection's does.
        Call::of(async move {
            let response = service.ready().await.unwrap().call(request("/", &[])).await;
            response.unwrap().status().as_u16()
        })
    };
    let mut calls = [ALICE, ALICE, BOB].map(call);
    assert_eq!(statuses(&mut calls), [OK, HELD, OK]);
    clock.advance(SECOND);
    assert_eq!(statuses(&mut calls), [OK, OK, OK]);
}

#[tokio::test]
async fn a_server_holds_a_request_until_its_turn() {
    let (limiter, clock) = limiter_of(Algorithm::LeakyBucket, "1/s burst 2");
    let server = Server::behind(RateLimitLayer::new(limiter.clone())).await;
    assert_eq!(server.get("/").await.status, 200);
    let held = tokio::spawn(server.get("/"));
    while limiter.key(Ipv4Addr::LOCALHOST).peek().reset_after() == SECOND {
        assert!(!held.is_finished());
        tokio::task::yield_now().await;
    }
    assert_eq!(server.get("/").await.status, 429);
    assert!(!held.is_finished());
    clock.advance(SECOND);
    let reply = held.await.unwrap();
    assert_eq!((reply.status, &*reply.header("ratelimit")), (200, r#""default";r=0;t=1"#));
}

#[tokio::test]
async fn shadow_mode_holds_nothing_and_still_sees_the_queue_overflow() {
    let (limiter, clock) = limiter_of(Algorithm::LeakyBucket, "1/s burst 3");
    let (layer, verdicts) = with_verdicts(RateLimitLayer::new(limiter).shadow(true));
    assert_eq!(statuses(&mut calls(&layer, ALICE)), [OK; 4]);
    let mut seen = Vec::new();
    for count in [2, 4] {
        while seen.len() < count {
            tokio::task::yield_now().await;
            seen.extend(verdicts.take());
        }
        clock.advance(2 * SECOND);
    }
    use Verdict::*;
    assert_eq!(seen, [Allowed, Limited, Delayed, Delayed]);
}
