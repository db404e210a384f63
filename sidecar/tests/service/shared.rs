//! Sidecars that share a Redis.

#[allow(dead_code)]
#[path = "../../../tests/redis/server.rs"]
mod server;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use envoy_types::pb::google::protobuf::UInt64Value;
use server::Server;

use super::*;

async fn sidecar(files: &Files, redis: &Server) -> (Process, Client) {
    let mut sidecar = Process::spawn(files.sidecar().args(["--redis", &redis.url()]));
    let client = Client::new(sidecar.connect().await);
    (sidecar, client)
}

async fn remaining(client: &mut Client, request: RateLimitRequest) -> u32 {
    client.should_rate_limit(request).await.unwrap().get_ref().statuses[0].limit_remaining
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_sidecars_hold_one_limit() {
    let bucket =
        "- {key: narrow, rate_limit: {unit: year, requests_per_unit: 50, algorithm: token-bucket}}";
    let (files, redis) = (Files::new(&(yearly(&[("wide", 500)]) + bucket)), Server::start());
    let (_one, mut one) = sidecar(&files, &redis).await;
    let (_other, mut other) = sidecar(&files, &redis).await;
    let between_them = async |request: RateLimitRequest| {
        let at = |client: &Client| passes(client.clone(), request.clone(), 60);
        let (here, there) = tokio::join!(at(&one), at(&other));
        here + there
    };
    assert_eq!(between_them(request(&[("wide", "a"), ("narrow", "a")])).await, 50);

    let mut overridden = request(&[("wide", "a")]);
    let limit = RateLimitOverride { requests_per_unit: 7, unit: RateLimitUnit::Year.into() };
    overridden.descriptors[0].limit = Some(limit);
    assert_eq!(between_them(overridden).await, 7);

    let costing = |hits, is_refund| {
        let mut request = request(&[("wide", "a")]);
        request.descriptors[0].hits_addend = Some(UInt64Value { value: hits });
        request.descriptors[0].is_negative_hits = is_refund;
        request
    };
    assert_eq!(remaining(&mut one, costing(0, false)).await, 450);
    assert_eq!(remaining(&mut one, costing(20, true)).await, 470);
    assert_eq!(remaining(&mut other, costing(70, false)).await, 400);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_fails_calls_until_redis_is_back() {
    let (files, mut redis) = (Files::new(&yearly(&[("user", 3)])), Server::start());
    let (mut sidecar, mut client) = sidecar(&files, &redis).await;
    redis.stop();
    let status = client.should_rate_limit(request(&[("user", "ann")])).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Unavailable);
    sidecar.logs("error: Redis is down").await;

    let mut late = Process::spawn(files.sidecar().env("NANOLIMIT_REDIS", redis.url()));
    late.logs("error: --redis or NANOLIMIT_REDIS: cannot use Redis").await;
    assert_eq!(late.exit().await.code(), Some(1));

    redis.restart();
    sidecar.logs("Redis is back").await;
    assert_eq!(passes(client, request(&[("user", "ann")]), 9).await, 3);
}
