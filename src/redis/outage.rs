//! Deciding without Redis.

use std::time::Duration;

use smallvec::SmallVec;

use super::step::Part;
use crate::algorithm::Usage;
use crate::limiter::{Bundle, Wait};
use crate::span::SECOND;
use crate::{Decision, Limiter, Outcome, Permit, Reason};

/// When a caller that is refused for an outage is told to try again.
const RETRY_AFTER: u64 = SECOND;

/// What a limiter answers while Redis does not. Such decisions are
/// [`is_degraded`](Decision::is_degraded), and the store counts them.
///
/// Under every policy, a cost that can never fit is still refused.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WhenDown {
    /// Requests pass, and are not charged.
    Allow,
    /// Requests are refused with [`Reason::Unavailable`], to try again in a second.
    Deny,
    /// This limiter decides. Give it one process's share of the quota.
    ///
    /// A request under another quota, from `with_quota`, is held to the whole of that quota in each
    /// process, and is refused if this limiter cannot take the quota.
    Local(Limiter),
}

impl Part {
    /// The local limiter that stands in for this part, if one does.
    pub(super) fn stand_in(&self) -> Option<Limiter> {
        let (family, quota) = (&self.plan.family, self.plan.quota);
        match &family.when_down {
            WhenDown::Local(limiter) if quota == family.own_quota => Some(limiter.clone()),
            WhenDown::Local(limiter) => limiter.with_quota(quota).ok(),
            WhenDown::Allow | WhenDown::Deny => None,
        }
    }
}

/// The policies' answer to some parts, which still stand or fall together.
pub(super) struct Outage<'a> {
    parts: &'a [Part],
    /// For each part, its local limiter or else its decision.
    answers: SmallVec<[Result<Limiter, Decision>; 1]>,
}

/// A decision for each part, and if they were all charged, the permit of each that has a local one.
pub(super) type Answer = (Outcome, Vec<Option<Permit>>);

impl<'a> Outage<'a> {
    pub fn new(parts: &'a [Part]) -> Self {
        let answer = |part: &Part| {
            let (rule, cost) = (part.plan.rule, part.cost);
            let as_new = Usage { rule, word: 0, now: 0 }.into();
            if !rule.can_fit(cost) {
                return Err(Decision::refused(as_new, cost, Reason::TooLarge));
            }
            let allowed = Decision::allowed(as_new, cost);
            match part.plan.family.when_down {
                WhenDown::Allow => Err(allowed),
                _ => part.stand_in().ok_or(allowed.barred(Reason::Unavailable, RETRY_AFTER)),
            }
        };
        parts[0].plan.family.store.count_degraded();
        Self { parts, answers: parts.iter().map(answer).collect() }
    }

    fn requests(&self) -> impl Iterator<Item = crate::Request<'_>> {
        let parts = self.parts.iter().zip(&self.answers);
        parts
            .filter_map(|(part, answer)| Some(answer.as_ref().ok()?.key(&part.key).cost(part.cost)))
    }

    /// Whether a part that has no local limiter is refused, so that none may be charged.
    pub fn is_refused(&self) -> bool {
        self.answers.iter().any(|answer| answer.as_ref().is_err_and(|fixed| !fixed.is_allowed()))
    }

    pub fn peek(&self) -> Outcome {
        self.outcome(self.requests().map(crate::Request::peek))
    }

    pub fn decide(&self, max_wait: u64) -> Answer {
        if self.is_refused() {
            return (self.peek(), Vec::new());
        }
        let mut bundle = Bundle::default();
        bundle.fill(self.requests());
        bundle.decide(max_wait);
        self.answer(bundle)
    }

    /// Leaves the rest of a wait to the local limiters. No part may be refused.
    pub async fn wait(&self, max_wait: u64) -> Answer {
        let wait = Wait::new(self.requests(), Duration::from_nanos(max_wait));
        self.answer(wait.finish().await)
    }

    fn answer(&self, bundle: Bundle<'_>) -> Answer {
        let outcome = self.outcome(bundle.decisions());
        let mut permits = bundle.into_permits().unwrap_or_default().into_iter();
        let permit = |answer: &Result<_, _>| answer.as_ref().ok().and_then(|_| permits.next());
        (outcome, self.answers.iter().map(permit).collect())
    }

    fn outcome(&self, mut local: impl Iterator<Item = Decision>) -> Outcome {
        let decisions = self
            .answers
            .iter()
            .filter_map(|answer| answer.as_ref().err().copied().or_else(|| local.next()));
        decisions
            .enumerate()
            .map(|(index, decision)| decision.degraded().with_index(index))
            .collect()
    }
}
