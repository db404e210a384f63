//! The keys that are checked, and the order that they come in.

use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::Zipf;

use crate::race::cores;

pub trait BenchKey: nanolimit::Key + Clone + Eq + Hash + Send + Sync + 'static {}
impl<K: nanolimit::Key + Clone + Eq + Hash + Send + Sync + 'static> BenchKey for K {}

/// Odd multipliers, so that different numbers give different keys.
pub fn number(n: u64) -> u64 {
    n.wrapping_mul(0xd134_2543_de82_ef95)
}

pub fn address(n: u64) -> IpAddr {
    Ipv4Addr::from_bits((n as u32).wrapping_mul(0x915f_77f5)).into()
}

/// 13 bytes.
pub fn short_string(n: u64) -> String {
    format!("user:{n:08}")
}

/// 64 bytes.
pub fn long_string(n: u64) -> String {
    format!("/v1/organisations/{:016x}/projects/{n:012}/objects", number(n))
}

pub fn long_address(n: u64) -> IpAddr {
    Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(n) << 64 | 1).into()
}

pub fn user_and_route(n: u64) -> (u32, &'static str) {
    const ROUTES: [&str; 4] = ["/", "/login", "/v2/search", "/v2/accounts/statements"];
    ((n / 4) as u32, ROUTES[n as usize % 4])
}

/// 700 bytes, as long as a signed token.
pub fn token(n: u64) -> String {
    format!("{n:x>700}")
}

/// Which of so many keys comes next.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Uniform(u64),
    /// With an exponent of 1.
    Zipf(u64),
}

impl Traffic {
    pub fn keys(self) -> u64 {
        let (Self::Uniform(keys) | Self::Zipf(keys)) = self;
        keys
    }

    pub fn name(self) -> String {
        let keys = match self.keys() {
            keys @ 1_000_000.. => format!("{} M", keys / 1_000_000),
            keys @ 1_000.. => format!("{},{:03}", keys / 1_000, keys % 1_000),
            keys => keys.to_string(),
        };
        if matches!(self, Self::Zipf(_)) { format!("Zipf, {keys}") } else { keys }
    }

    /// Keys made ahead of time and read in order, so that fetching one costs next to nothing.
    pub fn stream<K>(self, key: impl Fn(u64) -> K) -> Vec<K> {
        let length = if self.keys() <= 1_000 { 10_000 * cores() } else { 4_000_000 };
        let mut rng = StdRng::seed_from_u64(self.keys());
        let zipf = Zipf::new(self.keys() as f64, 1.0).expect("a valid distribution");
        let mut next = || match self {
            Self::Uniform(keys) => rng.random_range(0..keys),
            Self::Zipf(_) => rng.sample(zipf) as u64 - 1,
        };
        (0..length).map(|_| key(next())).collect()
    }
}

/// Has each of `contenders` check the keys numbered `0..keys` once, and allow them.
pub fn introduce<K>(
    contenders: &[&crate::race::Contender<'_, K>],
    keys: u64,
    key: impl Fn(u64) -> K,
) {
    for start in (0..keys).step_by(10_000) {
        let batch: Vec<K> = (start..keys.min(start + 10_000)).map(&key).collect();
        for contender in contenders {
            assert_eq!(contender(&batch), batch.len(), "a first request was refused");
        }
    }
}
