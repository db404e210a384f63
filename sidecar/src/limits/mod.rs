//! The rate limit service: the rules in force, and the answer to each call.

mod call;
mod counter;
mod overrides;
mod part;
mod rules;
mod settle;
mod tables;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use call::Call;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::RateLimitService;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use overrides::Overrides;
use rules::Rules;
use tables::Seating;
pub use tally::{Tally, Totals};
use tonic::{Request, Response, Status};

use crate::config::Config;
use crate::store::Store;

pub struct Limits<S: Store> {
    store: S,
    /// How many counters a table holds.
    capacity: usize,
    pub rules: ArcSwap<Rules<S>>,
    pub overrides: Overrides<S>,
    pub totals: Totals,
}

impl<S: Store> Limits<S> {
    pub fn new(store: S, capacity: usize, config: Config) -> Result<Self, String> {
        let overrides = Overrides::new(&store, capacity).map_err(|error| error.to_string())?;
        let rules = ArcSwap::from_pointee(Rules::none());
        let limits = Self { store, capacity, rules, overrides, totals: Totals::default() };
        limits.apply(config)?;
        Ok(limits)
    }

    /// Puts `config` in force, whole or not at all. Calls under way finish on the rules they have.
    pub fn apply(&self, config: Config) -> Result<(), String> {
        let seating = Seating::new(&self.store, self.capacity);
        let rules = self.rules.load().followed_by(config, seating)?;
        self.rules.store(Arc::new(rules));
        Ok(())
    }
}

#[tonic::async_trait]
impl<S: Store> RateLimitService for Limits<S> {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let rules = self.rules.load();
        let call = Call { request: request.get_ref(), rules: &rules, overrides: &self.overrides };
        let answer = call.answer().await;
        let count = match &answer {
            Ok(response) if response.overall_code() == Code::Ok => &self.totals.ok,
            Ok(_) => &self.totals.over_limit,
            Err(status) if status.code() == tonic::Code::InvalidArgument => &self.totals.invalid,
            Err(_) => &self.totals.failed,
        };
        count.fetch_add(1, Relaxed);
        answer.map(Response::new)
    }
}
