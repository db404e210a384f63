//! One call: from a request, by way of its parts, to a response.

use std::borrow::Cow;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use nanolimit::Algorithm;
use tonic::Status;

use super::counter::Counter;
use super::overrides::Overrides;
use super::part::{Answer, Claim, Part, Verb};
use super::rules::{LiveRule, Rules};
use super::settle::{failure, settle};
use crate::config::{Limit, Node};
use crate::store::Store;
use crate::unit::Unit;

const MOST_DESCRIPTORS: usize = 256;

pub struct Call<'a, S: Store> {
    pub request: &'a RateLimitRequest,
    pub rules: &'a Rules<S>,
    pub overrides: &'a Overrides<S>,
}

impl<'a, S: Store> Call<'a, S> {
    pub async fn answer(self) -> Result<RateLimitResponse, Status> {
        let RateLimitRequest { domain, descriptors, .. } = self.request;
        if domain.is_empty() {
            return Err(Status::invalid_argument("the request has no domain"));
        }
        if !(1..=MOST_DESCRIPTORS).contains(&descriptors.len()) {
            return Err(Status::invalid_argument(format!(
                "the request has {} descriptors; it must have from 1 to {MOST_DESCRIPTORS}",
                descriptors.len(),
            )));
        }

        let domain = self.rules.domains.get(domain);
        let mut parts = Vec::with_capacity(descriptors.len());
        for descriptor in descriptors {
            parts.push(match domain {
                Some(domain) => self.part(&domain.descriptors, descriptor)?,
                None => Part::Unmatched,
            });
        }
        let replaced: Vec<_> =
            parts.iter().filter_map(Part::rule).flat_map(|rule| &rule.replaces).collect();
        for part in &mut parts {
            if part.rule().is_some_and(|rule| replaced.contains(&&rule.name)) {
                *part = Part::Unmatched;
            }
        }

        let code = if settle(&mut parts).await? { Code::Ok } else { Code::OverLimit };
        let statuses = parts.iter().map(Part::finish).collect();
        Ok(RateLimitResponse { overall_code: code.into(), statuses, ..Default::default() })
    }

    fn part(
        &self,
        domain: &Node,
        descriptor: &'a RateLimitDescriptor,
    ) -> Result<Part<'a, S::Limiter>, Status> {
        let entries = &descriptor.entries;
        let request_hits = self.request.hits_addend.max(1).into();
        let hits = descriptor.hits_addend.map_or(request_hits, |hits| hits.value);
        let verb = match hits {
            _ if descriptor.is_negative_hits => Verb::Refund,
            0 => Verb::Check,
            _ => Verb::Charge,
        };
        let limited = |limit, counter, limiter, hit_cost, tally| {
            let answer = Answer::default();
            Part::Limited(Claim { verb, hits, limit, counter, limiter, hit_cost, tally, answer })
        };

        if let Some(sent) = descriptor.limit {
            let unit = Unit::from_wire(sent.unit).ok_or_else(|| {
                Status::invalid_argument(format!("an override has the unknown unit {}", sent.unit))
            })?;
            let count = sent.requests_per_unit;
            let limit = Limit { count, unit, algorithm: Algorithm::FixedWindow, burst: None };
            let counter = Counter::Override { domain: &self.request.domain, count, entries };
            let (limiter, hit_cost) = self.overrides.limiter_for(limit).map_err(failure)?;
            let tally = &self.overrides.tally;
            return Ok(limited(limit, counter, Cow::Owned(limiter), hit_cost, tally));
        }

        let Some(index) = domain.find(entries) else { return Ok(Part::Unmatched) };
        let LiveRule { rule, seat, tally } = &self.rules.all[index];
        let (Some(limit), Some(seat)) = (rule.limit, seat) else {
            return Ok(Part::Unlimited(rule, tally));
        };
        Ok(limited(limit, Counter::Rule { rule, entries }, Cow::Borrowed(&seat.limiter), 1, tally))
    }
}
