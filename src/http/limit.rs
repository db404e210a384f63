//! What a request is charged.

use std::fmt;

use super::address::Address;
use super::client::{Client, NoPeer};
use crate::key::KeyBytes;
use crate::{Key, KeyWriter, Quota};

/// A key, a cost and a plan to charge a request to. See [`limits`](super::RateLimitLayer::limits).
#[derive(Clone)]
#[must_use]
pub struct Limit {
    subject: Subject,
    pub(super) cost: u64,
    pub(super) quota: Option<Quota>,
    pub(super) name: Option<&'static str>,
}

#[derive(Clone)]
enum Subject {
    Client,
    ClientAnd(KeyBytes),
    Key(KeyBytes),
}

impl Limit {
    /// One unit for the client's address, or for its prefix if that is IPv6.
    pub const fn client() -> Self {
        Self::of(Subject::Client)
    }

    /// One unit for the pair of the client and `key`, such as a route.
    #[inline]
    pub fn client_and(key: impl Key) -> Self {
        Self::of(Subject::ClientAnd(KeyBytes::new(&key)))
    }

    /// One unit for `key`, such as an account, or `()` for everybody together.
    ///
    /// Use only what has been authenticated. A client that can make keys up has no limit.
    #[inline]
    pub fn key(key: impl Key) -> Self {
        Self::of(Subject::Key(KeyBytes::new(&key)))
    }

    const fn of(subject: Subject) -> Self {
        Self { subject, cost: 1, quota: None, name: None }
    }

    /// Sets how many units the request costs.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Holds the key to `quota` instead of the limiter's own, as
    /// [`Limiter::with_quota`](crate::Limiter::with_quota) does.
    #[inline]
    pub fn quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }

    /// Names the policy in headers, refusals and metrics, in place of the layer's
    /// [name](super::RateLimitLayer::name).
    ///
    /// It is only a label: limits with the same key and quota share one allowance.
    #[inline]
    pub fn name(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// The key to charge when the request is from `client`.
    #[inline(always)]
    pub(super) fn key_for(&self, client: Option<Client>) -> Result<impl Key, NoPeer> {
        let client = client.map(|client| client.key).ok_or(NoPeer);
        Ok(match &self.subject {
            Subject::Client => Resolved::Client(client?),
            Subject::ClientAnd(key) => Resolved::ClientAnd(client?, key),
            Subject::Key(key) => Resolved::Key(key),
        })
    }
}

enum Resolved<'a> {
    Client(Address),
    ClientAnd(Address, &'a KeyBytes),
    Key(&'a KeyBytes),
}

impl Key for Resolved<'_> {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter) {
        match *self {
            Self::Client(client) => client.write_key(out),
            Self::ClientAnd(client, key) => (client, key).write_key(out),
            Self::Key(key) => key.write_key(out),
        }
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The key may be a secret.
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("cost", &self.cost)
            .field("quota", &self.quota)
            .finish_non_exhaustive()
    }
}
