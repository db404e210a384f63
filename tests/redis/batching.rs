//! How little reaches Redis.

use std::time::Duration;

use futures_util::future::join_all;
use nanolimit::redis::check_all;
use nanolimit::{Clock, Reason};

use crate::server::Server;
use crate::{bucket, connect_with};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn checks_that_arrive_together_share_a_script_and_a_hot_key_one_write() {
    let server = Server::start();
    let store = connect_with(&server.url(), &Clock::manual()).await;
    let limiter = bucket(&store, "60/day");

    let decisions = join_all((0..100).map(|_| limiter.check("hot"))).await;
    let remaining =
        decisions.iter().filter(|decision| decision.is_allowed()).map(|d| d.remaining());
    assert!(remaining.eq((0..60).rev()));
    assert_eq!(store.stats().script_calls, 1);
    assert!(server.says("INFO commandstats", "cmdstat_set:calls=1,"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_batch_is_answered_in_order() {
    let server = Server::start();
    let store = connect_with(&server.url(), &Clock::manual()).await;
    let keys: Vec<u32> = (0..3_000).map(|index| index / 3).collect();
    let mut decisions = Vec::new();
    bucket(&store, "2/day").check_batch(&keys, &mut decisions).await;
    let verdicts: Vec<_> = decisions.iter().map(|decision| decision.is_allowed()).collect();
    assert_eq!(verdicts, [true, true, false].repeat(1_000));
    assert!(store.stats().script_calls < 100);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_is_refused_from_memory_for_a_tenth_of_a_second() {
    let (server, clock) = (Server::start(), Clock::manual());
    let store = connect_with(&server.url(), &clock).await;
    let (limiter, shared) = (bucket(&store, "1/min"), bucket(&store, "9/min"));
    assert!(limiter.check("a").await.is_allowed());
    for round in 0..2 {
        for elapsed in (100 * round..).take(100) {
            let refusal = match round {
                0 => check_all([shared.key(()), limiter.key("a")]).await,
                _ => limiter.check("a").await,
            };
            assert_eq!(refusal.retry_after(), Some(Duration::from_millis(60_000 - elapsed)));
            clock.advance(Duration::from_millis(1));
        }
        assert_eq!(store.stats().script_calls, 2 + round);
    }

    let elsewhere = connect_with(&server.url(), &clock).await;
    bucket(&elsewhere, "1/min").key("a").refund().await.unwrap();
    assert!(limiter.check("a").await.is_allowed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_remembered_refusal_ends_with_its_cause() {
    let (server, clock) = (Server::start(), Clock::manual());
    let limiter = bucket(&connect_with(&server.url(), &clock).await, "100/s burst 1");
    let twice =
        async || [limiter.check("a").await.is_allowed(), limiter.check("a").await.is_allowed()];
    assert_eq!(twice().await, [true, false]);
    clock.advance(Duration::from_millis(10));
    assert_eq!(twice().await, [true, false]);
    limiter.key("a").refund().await.unwrap();
    assert_eq!(twice().await, [true, false]);
    limiter.key("a").reset().await.unwrap();
    assert_eq!(twice().await, [true, false]);

    limiter.key("a").block_for(Duration::from_millis(1)).await.unwrap();
    assert_eq!(limiter.check("a").await.reason(), Some(Reason::Blocked));
    clock.advance(Duration::from_millis(1));
    assert_eq!(limiter.check("a").await.reason(), Some(Reason::Limited));
}
