//! Who counts as one client.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::extract::connect_info::MockConnectInfo;
use axum::{Extension, Router};
use http::Response;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use nanolimit::http::{Limit, RateLimitLayer};
use tower::{Layer, service_fn};

use crate::harness::*;

/// Whether the two are one client, which must not depend on whether they come through a proxy.
async fn are_one(set: fn(RateLimitLayer) -> RateLimitLayer, peers: [&str; 2]) -> bool {
    let direct = set(layer("1/min"));
    let statuses = peers.map(|peer| Call::from(&direct, peer).status().unwrap());
    let server = Server::behind(set(layer("1/min")).trust_proxies(LOOPBACK).unwrap()).await;
    assert_eq!(server.get_for(peers[0]).await.status, 200);
    assert_eq!(server.get_for(peers[1]).await.status, statuses[1]);
    statuses == [200, 429]
}

#[tokio::test]
async fn addresses_are_unmapped_then_masked_and_ports_are_ignored() {
    for (peers, expected) in [
        (["198.51.100.7:50001", "198.51.100.7:50002"], true),
        (["198.51.100.7:1", "198.51.100.8:1"], false),
        (["[::ffff:192.0.2.1]:1", "[::ffff:192.0.2.2]:1"], false),
        (["[::ffff:192.0.2.1]:1", "192.0.2.1:1"], true),
        (["[64:ff9b::192.0.2.1]:1", "[64:ff9b::192.0.2.2]:1"], false),
        (["[64:ff9b::192.0.2.1]:1", "192.0.2.1:1"], true),
        (["[2001:db8:1:200::]:1", "[2001:db8:1:2ff::1]:1"], true),
        (["[2001:db8:1:200::]:1", "[2001:db8:1:300::]:1"], false),
    ] {
        assert_eq!(are_one(|layer| layer, peers).await, expected, "{peers:?}");
    }
}

#[tokio::test]
async fn a_hundred_addresses_in_one_prefix_are_one_client() {
    let server = Server::behind(layer("1/min").trust_proxies(LOOPBACK).unwrap()).await;
    for host in 0..100 {
        let status = server.get_for(&format!("2001:db8:1:2:{host:x}::1")).await.status;
        assert_eq!(status, if host == 0 { 200 } else { 429 });
    }
}

#[tokio::test]
async fn the_prefix_can_be_set() {
    let by_64 = |layer: RateLimitLayer| layer.ipv6_prefix(64).unwrap();
    assert!(are_one(by_64, ["[2001:db8:1:2::1]:1", "[2001:db8:1:2:8000::]:1"]).await);
    assert!(!are_one(by_64, ["[2001:db8:1:2::1]:1", "[2001:db8:1:3::1]:1"]).await);
    assert!(!are_one(|layer| layer.ipv6_prefix(128).unwrap(), ["[::2]:1", "[::3]:1"]).await);
}

#[tokio::test]
async fn a_client_cannot_choose_its_address_behind_a_trusted_proxy() {
    let (limiter, _) = limiter("1/min");
    let layer = RateLimitLayer::new(limiter.clone()).trust_proxies(LOOPBACK).unwrap();
    let server = Server::behind(layer).await;
    assert_eq!(server.get_for("203.0.113.1, 198.51.100.7").await.status, 200);
    assert_eq!(server.get_for("203.0.113.2, 198.51.100.7").await.status, 429);
    assert_eq!(server.get_for("198.51.100.8").await.status, 200);
    assert!(!limiter.check(std::net::Ipv4Addr::new(198, 51, 100, 7)).is_allowed());
}

#[tokio::test]
async fn the_header_is_ignored_from_an_untrusted_peer() {
    for layer in [layer("1/min"), layer("1/min").trust_proxies(["10.0.0.0/8"]).unwrap()] {
        let server = Server::behind(layer).await;
        assert_eq!(server.get_for("198.51.100.7").await.status, 200);
        assert_eq!(server.get_for("198.51.100.8").await.status, 429);
    }
}

#[tokio::test]
async fn only_the_chosen_header_counts() {
    let headers = [
        ("x-forwarded-for", "192.0.2.1"),
        ("forwarded", "for=192.0.2.2"),
        ("x-real-ip", "192.0.2.3"),
    ];
    for (name, client) in [
        ("X-Forwarded-For", "192.0.2.1"),
        ("Forwarded", "192.0.2.2"),
        (" X-Real-IP\n", "192.0.2.3"),
    ] {
        let layer = layer("1/min").trust_proxies(LOOPBACK).unwrap().proxy_header(name).unwrap();
        let (layer, log) = Log::of(layer, |event| event.client().unwrap().to_string());
        Server::behind(layer).await.send("/", &headers).await;
        assert_eq!(log.take(), [client]);
    }
}

async fn without_peer_addresses(app: Router) -> Server {
    let (listener, server) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    server
}

#[tokio::test]
async fn a_server_without_peer_addresses_is_told_the_fix() {
    let by_key = || layer("5/min").limits(|_| [Limit::key("alice")]);
    for layer in [
        layer("5/min"),
        layer("5/min").shadow(true),
        layer("5/min").trust_proxies(["0.0.0.0/0"]).unwrap(),
        by_key().deny(["192.0.2.1"]).unwrap(),
    ] {
        let reply = without_peer_addresses(hello().layer(layer)).await.get_for("192.0.2.1").await;
        assert_eq!(reply.status, 500);
        let detail = reply.problem()["detail"].to_string();
        assert!(detail.contains("into_make_service_with_connect_info::<SocketAddr>()"), "{detail}");
    }
    assert_eq!(without_peer_addresses(hello().layer(by_key())).await.get("/").await.status, 200);
}

#[tokio::test]
async fn a_peer_address_can_be_stated() {
    let peer = SocketAddr::from(([192, 0, 2, 1], 1));
    let app = || hello().layer(layer("1/min"));
    for app in [app().layer(Extension(peer)), app().layer(MockConnectInfo(peer))] {
        assert_eq!(without_peer_addresses(app).await.statuses(["/"; 2]).await, [200, 429]);
    }
}

#[tokio::test]
async fn bare_hyper_names_each_connections_peer() {
    let (listener, server) = listen().await;
    let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new("hello".to_owned())));
    let service = layer("2/min").layer(hello);
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone().with_peer(peer));
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    });
    assert_eq!(server.statuses(["/"; 3]).await, [200, 200, 429]);
}

#[test]
fn bad_settings_are_refused_by_name() {
    let layer = || layer("1/min");
    for (result, cause) in [
        (layer().trust_proxies(["10.0.0.0/33"]), "\"10.0.0.0/33\" is not a network"),
        (layer().allow(["localhost"]), "\"localhost\" is not a network"),
        (layer().deny(["10.0.0.1, 10.0.0.2"]), "one to an item"),
        (layer().proxy_header("X Real IP"), "\"X Real IP\" is not a header name"),
        (layer().ipv6_prefix(0), "1 to 128 bits, not 0"),
        (layer().ipv6_prefix(129), "1 to 128 bits, not 129"),
        (layer().ban(limiter("0/min").0, std::time::Duration::MAX), "after 0/min refusals"),
        (layer().ban(limiter("1/min").0, std::time::Duration::ZERO), "ban for 0ns"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
