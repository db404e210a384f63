//! Sets of networks.

use std::cmp::Reverse;
use std::fmt::Display;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::Error;

/// The first and last address of each network, in order, and with none inside another.
#[derive(Clone, Default)]
pub(super) struct Networks(Vec<(IpAddr, IpAddr)>);

impl Networks {
    /// Adds networks and single addresses, and skips blanks.
    pub fn add(&mut self, networks: impl IntoIterator<Item: Display>) -> Result<(), Error> {
        for network in networks {
            match network.to_string().trim() {
                "" => {}
                network => self.0.push(range(network)?),
            }
        }
        // Two networks are either apart or nested, so this leaves the outermost.
        self.0.sort_unstable_by_key(|&(first, last)| (first, Reverse(last)));
        self.0.dedup_by(|(_, last), (_, outer_last)| last <= outer_last);
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let index = self.0.partition_point(|&(_, last)| last < address);
        self.0.get(index).is_some_and(|&(first, _)| first <= address)
    }
}

fn range(text: &str) -> Result<(IpAddr, IpAddr), Error> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| {
        Error::invalid(format!(
            "{text:?} is not a network; write it like \"10.0.0.0/8\", \"2001:db8::/32\" or \
             \"192.0.2.1\", one to an item"
        ))
    })?;
    // Clients are unmapped, so a network of IPv4-mapped addresses must be too.
    Ok(match (network.network().to_canonical(), network.broadcast()) {
        (first @ IpAddr::V4(_), last) => (first, last.to_canonical()),
        ipv6 => ipv6,
    })
}
