//! Who the client is.

use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::Extensions;
use http::header::{FORWARDED, HeaderMap, HeaderName, HeaderValue};

use super::Head;
use super::address::Address;
use super::forwarded::{forwarded_hops, listed_hops};
use super::networks::Networks;
use crate::Error;

/// A client's address, and the key that it shares with the rest of its IPv6 prefix.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub address: Address,
    pub key: Address,
}

/// How to tell one client from another.
#[derive(Clone)]
pub(super) struct Clients {
    pub proxies: Networks,
    pub header: HeaderName,
    pub ipv6_mask: u128,
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            proxies: Networks::default(),
            header: HeaderName::from_static("x-forwarded-for"),
            ipv6_mask: !(u128::MAX >> 56),
        }
    }
}

impl Clients {
    /// `None` if neither `peer` nor the server says where the request came from.
    #[inline(always)]
    pub fn identify(&self, request: Head<'_>, peer: Option<Address>) -> Option<Client> {
        let mut address = if peer.is_some() { peer } else { peer_of(request.extensions) }?;
        if self.proxies.contains(address) {
            address = self.behind(address, request.headers);
        }
        Some(Client { address, key: address.masked(self.ipv6_mask) })
    }

    fn behind(&self, proxy: Address, headers: &HeaderMap) -> Address {
        let lines = headers.get_all(&self.header).into_iter().rev().map(HeaderValue::as_bytes);
        if self.header == FORWARDED {
            self.walk(proxy, lines.flat_map(forwarded_hops))
        } else {
            self.walk(proxy, lines.flat_map(listed_hops))
        }
    }

    /// The first hop that is not trusted. The walk also ends before a hop with no address, since
    /// nobody vouches for what lies beyond it.
    fn walk(&self, proxy: Address, hops: impl Iterator<Item = Option<IpAddr>>) -> Address {
        let mut client = proxy;
        for hop in hops.map_while(|hop| hop) {
            client = hop.into();
            if !self.proxies.contains(client) {
                break;
            }
        }
        client
    }
}

#[inline(always)]
fn peer_of(extensions: &Extensions) -> Option<Address> {
    let peer = extensions.get().map(|ConnectInfo(peer)| peer).or_else(|| other_peer(extensions));
    peer.map(|peer| peer.ip().into())
}

#[inline(never)]
fn other_peer(extensions: &Extensions) -> Option<&SocketAddr> {
    #[cfg(feature = "grpc")]
    if let Some(connection) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return connection.remote_addr.as_ref();
    }
    extensions.get().or_else(|| extensions.get().map(|MockConnectInfo(peer)| peer))
}

/// A request needed its client's address, and there is none.
#[derive(Clone, Copy)]
pub(super) struct NoPeer;

impl From<NoPeer> for Error {
    #[cold]
    fn from(_: NoPeer) -> Self {
        Self::invalid(
            "the rate limiter cannot see the client's address. With axum, serve \
             app.into_make_service_with_connect_info::<SocketAddr>(); with tonic, turn on \
             nanolimit's feature grpc; with hyper, call with_peer on each connection's service",
        )
    }
}
