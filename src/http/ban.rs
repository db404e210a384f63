//! Banning clients that keep hammering.

use std::time::Duration;

use super::address::Address;
use crate::{Decision, Limiter, Reason};

/// Bans are never evicted, so they have a table of their own: a flood of them locks nobody out.
#[derive(Clone)]
pub(super) struct Ban {
    pub refusals: Limiter,
    pub duration: Duration,
}

impl Ban {
    /// The ban on `client`, if there is one.
    pub fn find(&self, client: Address) -> Option<Decision> {
        let decision = self.refusals.key(client).cost(0).peek();
        (decision.reason() == Some(Reason::Blocked)).then_some(decision)
    }

    /// Counts a refusal, and gives the ban if it was one too many. With no room for the ban, the
    /// client stays merely limited.
    pub fn strike(&self, client: Address) -> Option<Decision> {
        let request = self.refusals.key(client);
        if request.check().reason() != Some(Reason::Limited) {
            return None;
        }
        request.block_for(self.duration).ok()?;
        self.find(client)
    }
}
