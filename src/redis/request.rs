//! Everything that can be asked about one key, or several together.

use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use super::RedisLimiter;
use super::bundle::Bundle;
use super::step::Part;
use crate::algorithm::Receipt;
use crate::span::nanos;
use crate::{Backend, Charge, Decision, Error, Permit};

/// A key and a cost, ready to be put to Redis. Made by [`RedisLimiter::key`].
///
/// Each verb means what it does on a [`Request`](crate::Request). A decision never fails: if Redis
/// does not answer, the limiter's [`WhenDown`](super::WhenDown) does.
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is checked"]
pub struct RedisRequest<'a>(pub(super) Charge<'a, RedisLimiter>);

impl RedisRequest<'_> {
    /// Sets how many units the request costs. The default is 1, and 0 charges nothing.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self(self.0.cost(cost))
    }

    /// May the request go now? If so, it is charged. A refusal spends nothing.
    #[inline]
    pub async fn check(self) -> Decision {
        let store = self.0.limiter.store();
        let question =
            store.refusals().question(std::slice::from_ref(&self.0), store.clock().now());
        match store.refusals().recall(question, 0) {
            Some(refusal) => refusal,
            // Boxed so that a refusal from memory does not pay for the size of this future.
            None => Box::pin(self.bundle().check(question)).await.decisions()[0],
        }
    }

    /// What [`check`](Self::check) would say. It spends nothing: for display, never as a gate.
    pub async fn peek(self) -> Decision {
        self.bundle().peek().await.binding()
    }

    /// Charges the request if it can go within `max_wait`. Hold it back for the permit's
    /// [`delay`](RedisPermit::delay).
    ///
    /// # Errors
    ///
    /// The refusal. Nothing is spent.
    pub async fn reserve(self, max_wait: Duration) -> Result<RedisPermit, Decision> {
        Ok(reserve_all([self], max_wait).await?.swap_remove(0))
    }

    /// Waits until the request may go.
    ///
    /// Dropping the future while it sleeps gives back what can be given back without exceeding the
    /// limit. Dropped while its booking is on the way to Redis, it keeps the charge.
    ///
    /// # Errors
    ///
    /// The refusal, as soon as it is clear that the wait would pass `max_wait` or that a leaky
    /// bucket's queue is full. Nothing is spent.
    pub async fn wait(self, max_wait: Duration) -> Result<RedisPermit, Decision> {
        Ok(wait_all([self], max_wait).await?.swap_remove(0))
    }

    /// Gives the cost back, as of now.
    ///
    /// # Errors
    ///
    /// If Redis did not confirm it. It is then made in a local fallback, if there is one.
    pub async fn refund(self) -> Result<(), Error> {
        self.0.own_part().refund().await
    }

    /// Bans the key for `duration`, from every limiter of the namespace.
    ///
    /// # Errors
    ///
    /// As for [`refund`](Self::refund).
    pub async fn block_for(self, duration: Duration) -> Result<(), Error> {
        self.0.own_part().block_for(duration).await
    }

    /// Forgets the key's usage under this handle's quota, and lifts its ban.
    ///
    /// # Errors
    ///
    /// As for [`refund`](Self::refund).
    pub async fn reset(self) -> Result<(), Error> {
        self.0.own_part().reset().await
    }

    fn bundle(&self) -> Bundle {
        Bundle::one(self.0.own_part())
    }
}

fn bundle<'a>(requests: impl IntoIterator<Item = RedisRequest<'a>>) -> Bundle {
    Bundle::new(requests.into_iter().map(|request| request.0.own_part()).collect())
}

/// Charges every request, or none, as [`check_all`](crate::check_all) does in process.
///
/// Requests that share a store, and in a cluster a key, are one atomic script. Any others are
/// looked at together, charged in turn, and rolled back if one is refused after all.
pub async fn check_all<'a>(requests: impl IntoIterator<Item = RedisRequest<'a>>) -> Decision {
    let charges: Vec<_> = requests.into_iter().map(|request| request.0).collect();
    let outcome = RedisLimiter::decide(&charges).await;
    outcome.expect("a request's quota was accepted with its limiter").binding()
}

/// Like [`check_all`], but reserves. There is a permit for each request, in order, and every one
/// carries the longest delay.
///
/// # Errors
///
/// The refusal that binds. Nothing is spent.
pub async fn reserve_all<'a>(
    requests: impl IntoIterator<Item = RedisRequest<'a>>,
    max_wait: Duration,
) -> Result<Vec<RedisPermit>, Decision> {
    let bundle = bundle(requests);
    bundle.permits(bundle.decide(nanos(max_wait)).await)
}

/// Like [`reserve_all`], and then waits as [`RedisRequest::wait`] does.
///
/// # Errors
///
/// The refusal that binds. Nothing is spent.
pub async fn wait_all<'a>(
    requests: impl IntoIterator<Item = RedisRequest<'a>>,
    max_wait: Duration,
) -> Result<Vec<RedisPermit>, Decision> {
    let bundle = bundle(requests);
    bundle.permits(bundle.wait(nanos(max_wait)).await)
}

/// A request that has been charged, like a [`Permit`]. Dropping it keeps the charge.
#[must_use = "hold the request back for the permit's delay"]
pub struct RedisPermit {
    part: Part,
    decision: Decision,
    /// The charge, if a local fallback took it.
    local: Option<Permit>,
}

impl RedisPermit {
    pub(super) fn new(part: Part, decision: Decision, local: Option<Permit>) -> Self {
        Self { part, decision, local }
    }

    /// How long to hold the request back, from when the permit was made. Zero after a wait.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.decision.delay())
    }

    /// The key's figures after the charge.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Corrects the charge to the `actual` cost, as [`Permit::settle`] does.
    ///
    /// A permit from an outage is settled where it was charged: in the local fallback, or nowhere.
    ///
    /// # Errors
    ///
    /// If an overrun was charged only as far as the cap on debt, or if Redis did not confirm the
    /// correction.
    pub async fn settle(self, actual: u64) -> Result<(), Error> {
        let Self { part, decision, local } = self;
        if decision.is_degraded() {
            return local.map_or(Ok(()), |permit| permit.settle(actual));
        }
        let receipt = Receipt { cost: part.cost, ..decision.receipt() };
        let difference = Part { cost: actual.abs_diff(part.cost), ..part };
        match actual.cmp(&receipt.cost) {
            Ordering::Less => difference.give_back(receipt).await,
            Ordering::Equal => Ok(()),
            Ordering::Greater => difference.overdraw().await,
        }
    }
}

impl fmt::Debug for RedisPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisPermit")
            .field("cost", &self.part.cost)
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
