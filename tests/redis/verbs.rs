//! What seeded timelines do not reach: waiting, mixed limits, bans across limiters and bad input.

use std::time::Duration;

use futures_util::FutureExt;
use nanolimit::Algorithm::*;
use nanolimit::redis::{RedisLimiter, WhenDown, check_all, reserve_all, wait_all};
use nanolimit::{Backend, Charge, Clock, ErrorKind, Quota, Reason};

use crate::server::Server;
use crate::{bucket, connect, connect_with, eventually, limiter};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wait_ends_when_the_request_fits_and_not_before() {
    let (server, clock) = (Server::start(), Clock::manual());
    let store = connect_with(&server.url(), &clock).await;
    for (algorithm, seconds) in [
        (TokenBucket, 10),
        (LeakyBucket, 10),
        (FixedWindow, 10),
        (SlidingLog, 10),
        (SlidingCounter, 20),
    ] {
        let quota = if algorithm == LeakyBucket { "1/10s burst 2" } else { "1/10s" };
        let limiter = limiter(&store, algorithm, quota);
        assert!(limiter.check("a").await.is_allowed());
        let too_soon = limiter.key("a").wait(9 * SECOND).await.unwrap_err();
        assert_eq!(too_soon.retry_after(), Some(seconds * SECOND));

        let mut wait = Box::pin(limiter.key("a").wait(60 * SECOND));
        for step in [Duration::ZERO, Duration::ZERO, (seconds - 1) * SECOND, Duration::ZERO] {
            clock.advance(step);
            assert!(wait.as_mut().now_or_never().is_none(), "{algorithm}");
            let _ = limiter.key("a").peek().await;
        }
        clock.advance(SECOND);
        let permit = wait.await.unwrap();
        assert!(permit.decision().is_allowed() && permit.delay().is_zero());
        assert!(!limiter.check("a").await.is_allowed());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn waiters_are_paced_by_the_real_clock() {
    let server = Server::start();
    let limiter = bucket(&connect(&server.url()).await, "20/s burst 1");
    let started = std::time::Instant::now();
    let waiters = [(); 5].map(|()| {
        let limiter = limiter.clone();
        tokio::spawn(async move { wait_all([limiter.key("a")], 60 * SECOND).await.is_ok() })
    });
    for waiter in waiters {
        assert!(waiter.await.unwrap());
    }
    assert!(started.elapsed() >= Duration::from_millis(199));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn limits_of_every_algorithm_are_one_script_and_all_or_none() {
    let server = Server::start();
    let store = connect_with(&server.url(), &Clock::manual()).await;
    let limiters = [TokenBucket, FixedWindow, SlidingLog, SlidingCounter]
        .map(|a| limiter(&store, a, "10/min"));
    let mut charges: Vec<_> = limiters.iter().map(|limiter| Charge::new(limiter, ())).collect();
    charges.push(Charge::new(&limiters[0], "/search").quota(Quota::per_minute(2)));

    let mut bindings = Vec::new();
    for _ in 0..3 {
        let binding = RedisLimiter::decide(&charges).await.unwrap().binding();
        bindings.push((binding.is_allowed(), binding.index()));
    }
    assert_eq!(bindings, [(true, 4), (true, 4), (false, 4)]);
    assert_eq!(store.stats().script_calls, 3);
    for limiter in &limiters {
        assert_eq!(limiter.key(()).cost(0).check().await.remaining(), 8);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn none_and_thousands_of_limits_can_be_checked_together() {
    let server = Server::start();
    let store = connect(&server.url()).await;
    assert!(check_all([]).await.is_allowed());
    assert!(reserve_all([], SECOND).await.unwrap().is_empty());
    assert!(wait_all([], SECOND).await.unwrap().is_empty());

    let daily = bucket(&store, "1/day");
    assert!(check_all((0..5_000).map(|key| daily.key(key))).await.is_allowed());
    assert_eq!(check_all((4_999..10_000).rev().map(|key| daily.key(key))).await.index(), 5_000);
    assert_eq!(server.keys().len(), 5_000);

    let log = limiter(&store, SlidingLog, "65535/day");
    assert_eq!(log.key(()).cost(65_534).check().await.remaining(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_ban_covers_its_namespace_in_every_process() {
    let server = Server::start();
    let (here, there) = (connect(&server.url()).await, connect(&server.url()).await);
    bucket(&here, "5/s").key("mallory").block_for(Duration::MAX).await.unwrap();

    let window = limiter(&there, FixedWindow, "9/day");
    assert_eq!(window.check("mallory").await.reason(), Some(Reason::Blocked));
    assert!(window.check("alice").await.is_allowed());
    let unrelated = RedisLimiter::new(&there, "other", FixedWindow, window.quota(), WhenDown::Deny);
    assert!(unrelated.unwrap().check("mallory").await.is_allowed());

    bucket(&here, "5/s").key("mallory").reset().await.unwrap();
    eventually("the ban is lifted", async || window.check("mallory").await.is_allowed()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_clock_that_goes_back_credits_nothing_twice() {
    let (server, clock) = (Server::start(), Clock::manual());
    let store = connect_with(&server.url(), &clock).await;
    for algorithm in [TokenBucket, FixedWindow, SlidingLog, SlidingCounter] {
        let (limiter, mut passed) = (limiter(&store, algorithm, "3/s"), 0);
        for seconds in [100, 0, 0, 100, 100, 0, 100] {
            clock.set(seconds * SECOND);
            passed += limiter.key("a").reserve(Duration::ZERO).await.iter().count();
        }
        assert_eq!(passed, 3, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_quota_that_cannot_work_is_refused_with_the_cause() {
    let server = Server::start();
    let store = connect(&server.url()).await;
    for (algorithm, quota, cause) in [
        (FixedWindow, "5/s burst 9", "only the buckets have a burst"),
        (SlidingLog, "5/1500ns", "round the period"),
        (TokenBucket, "7/9000000000000001ns", "round the period"),
        (FixedWindow, "4503599627370497/year", "at most 4503599627370496"),
    ] {
        let (limiter, quota) = (limiter(&store, algorithm, "1/s"), quota.parse().unwrap());
        let error = limiter.with_quota(quota).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
        let charges = [Charge::new(&limiter, 1), Charge::new(&limiter, 2).quota(quota)];
        assert_eq!(RedisLimiter::decide(&charges).await.unwrap_err(), error);
    }
    assert!(server.keys().is_empty());
}
