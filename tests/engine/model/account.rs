//! What the verbs mean, in terms of a [`Meter`].

use nanolimit::{Algorithm, Decision, Quota, Reason};

use super::meters::{self, Meter, earliest};
use crate::audit::{Admission, audit};
use crate::support::nanos;

/// All that a decision tells. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figures {
    pub reason: Option<Reason>,
    pub limit: u64,
    pub remaining: u64,
    pub retry_after: Option<u64>,
    pub reset_after: u64,
}

impl From<Decision> for Figures {
    fn from(decision: Decision) -> Self {
        assert_eq!(decision.is_allowed(), decision.reason().is_none());
        Self {
            reason: decision.reason(),
            limit: decision.limit(),
            remaining: decision.remaining(),
            retry_after: decision.retry_after().map(nanos),
            reset_after: nanos(decision.reset_after()),
        }
    }
}

/// One key under one quota.
pub struct Account {
    algorithm: Algorithm,
    pub quota: Quota,
    pub meter: Box<dyn Meter>,
    pub banned_until: u64,
    /// Since the last verb that forgave anything.
    history: Vec<Admission>,
}

impl Account {
    pub fn new(algorithm: Algorithm, quota: Quota) -> Self {
        let meter = meters::new(algorithm, quota);
        Self { algorithm, quota, meter, banned_until: 0, history: Vec::new() }
    }

    fn passes(&self, time: u64, cost: u64) -> bool {
        time >= self.banned_until && self.meter.fits(time, cost)
    }

    /// The figures of a peek. Each is found by trying costs or times until the rule is met.
    pub fn peek(&self, now: u64, cost: u64) -> Figures {
        let limit = self.quota.burst_size();
        let reason = if cost > limit {
            Some(Reason::TooLarge)
        } else if now < self.banned_until {
            Some(Reason::Blocked)
        } else {
            (!self.passes(now, cost)).then_some(Reason::Limited)
        };
        let retry_after = matches!(reason, Some(Reason::Limited | Reason::Blocked))
            .then(|| earliest(now, |time| self.passes(time, cost)) - now);
        let remaining = (1..=limit).rfind(|&cost| self.passes(now, cost)).unwrap_or(0);
        let is_new = |time| time >= self.banned_until && self.meter.is_idle(time);
        Figures { reason, limit, remaining, retry_after, reset_after: earliest(now, is_new) - now }
    }

    /// The delay that a reservation would get, or its refusal.
    pub fn offer(&self, now: u64, cost: u64, max_wait: u64) -> Result<u64, Figures> {
        match self.peek(now, cost) {
            Figures { reason: None, .. } => Ok(0),
            Figures { reason: Some(Reason::Limited), retry_after: Some(delay), .. }
                if delay <= max_wait && self.meter.can_book(now, cost) =>
            {
                Ok(delay)
            }
            refusal => Err(refusal),
        }
    }

    /// Takes up an offer, and gives the figures after it.
    pub fn accept(&mut self, now: u64, cost: u64, delay: u64) -> Figures {
        if cost > 0 {
            self.meter.charge(now, cost);
            let time = self.history.last().map_or(0, |last| last.latest).max(now + delay);
            self.history.push(Admission::at(time, cost));
        }
        let retry_after = (delay > 0).then_some(delay);
        Figures { reason: retry_after.map(|_| Reason::Limited), retry_after, ..self.peek(now, 0) }
    }

    pub fn check(&mut self, now: u64, cost: u64) -> Figures {
        self.offer(now, cost, 0).map_or_else(|refusal| refusal, |_| self.accept(now, cost, 0))
    }

    pub fn refund(&mut self, now: u64, units: u64) {
        self.close_history();
        self.meter.refund(now, units);
    }

    pub fn set_quota(&mut self, now: u64, quota: Quota) {
        self.close_history();
        self.meter.set_quota(now, quota);
        self.quota = quota;
    }

    pub fn reset(&mut self) {
        self.close_history();
        self.meter = meters::new(self.algorithm, self.quota);
    }

    /// Audits the admissions so far, which would catch a fault that the engine and the model share.
    pub fn close_history(&mut self) {
        audit(self.algorithm, self.quota, &std::mem::take(&mut self.history));
    }
}
