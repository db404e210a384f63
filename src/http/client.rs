//! Who the client is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::header::{FORWARDED, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;

use super::forwarded::{forwarded_hops, listed_hops};
use super::networks::Networks;
use crate::Error;

/// `64:ff9b::/96`, under which a translator shows IPv4 clients to an IPv6 server (RFC 6052).
const TRANSLATED: u128 = 0x64_ff9b << 96;

/// A client's address, and the key that it shares with the rest of its IPv6 prefix.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub address: IpAddr,
    pub key: IpAddr,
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
    #[inline]
    pub fn identify(&self, request: &Parts, peer: Option<IpAddr>) -> Option<Client> {
        let mut address = unmapped(peer.or_else(|| peer_of(request))?);
        if self.proxies.contains(address) {
            address = self.behind(address, &request.headers);
        }
        let key = match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & self.ipv6_mask).into(),
        };
        Some(Client { address, key })
    }

    fn behind(&self, proxy: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all(&self.header).into_iter().rev().map(HeaderValue::as_bytes);
        if self.header == FORWARDED {
            self.walk(proxy, lines.flat_map(forwarded_hops))
        } else {
            self.walk(proxy, lines.flat_map(listed_hops))
        }
    }

    /// The first hop that is not trusted. The walk also ends before a hop with no address, since
    /// nobody vouches for what lies beyond it.
    fn walk(&self, proxy: IpAddr, hops: impl Iterator<Item = Option<IpAddr>>) -> IpAddr {
        let mut client = proxy;
        for hop in hops.map_while(|hop| hop) {
            client = unmapped(hop);
            if !self.proxies.contains(client) {
                break;
            }
        }
        client
    }
}

#[inline]
fn peer_of(Parts { extensions, .. }: &Parts) -> Option<IpAddr> {
    let peer = extensions.get().map(|&ConnectInfo::<SocketAddr>(peer)| peer);
    #[cfg(feature = "grpc")]
    let peer =
        peer.or_else(|| extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr);
    peer.or_else(|| extensions.get().copied())
        .or_else(|| extensions.get().map(|&MockConnectInfo(peer)| peer))
        .map(|peer| peer.ip())
}

/// An IPv4 client as itself. Masked as IPv6, all of them would be one.
#[inline]
fn unmapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.to_bits() >> 32 == TRANSLATED >> 32 => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

#[cold]
pub(super) fn no_peer() -> Error {
    Error::invalid(
        "the rate limiter cannot see the client's address. With axum, serve \
         app.into_make_service_with_connect_info::<SocketAddr>(); with tonic, turn on nanolimit's \
         feature grpc; with hyper, call with_peer on each connection's service",
    )
}
