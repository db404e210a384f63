//! Everything that can be asked about one key.

use std::fmt;
use std::time::Duration;

use super::account::{Account, Intent};
use super::wait::Wait;
use super::{Limiter, Permit};
use crate::algorithm::Ask;
use crate::span::nanos;
use crate::table::Group;
use crate::{Decision, Error};

/// A key and a cost, ready to be put to a limiter. Made by [`Limiter::key`].
#[derive(Clone, Copy)]
#[must_use = "a request does nothing until it is checked"]
pub struct Request<'a> {
    pub(super) limiter: &'a Limiter,
    group: Group,
    hash: u64,
    pub(super) cost: u64,
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(super) fn new(limiter: &'a Limiter, group: Group, hash: u64) -> Self {
        Self { limiter, group, hash, cost: 1 }
    }

    /// This request, as if made through [`Limiter::with_quota`].
    #[cfg(feature = "tokio")]
    #[inline]
    pub(crate) fn under(self, quota: crate::Quota) -> Result<Self, Error> {
        Ok(Self { group: self.limiter.group_of(quota)?, ..self })
    }

    #[inline(always)]
    pub(super) fn account(self) -> Account<'a> {
        let engine = &*self.limiter.engine;
        Account { engine, plan: engine.plans.get(self.group), hash: self.hash }
    }

    /// Sets how many units the request costs. The default is 1.
    ///
    /// A cost of 0 charges nothing and takes no slot. It passes unless the key is banned, in debt
    /// or behind a queue.
    #[inline(always)]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// May the request go now? If so, it is charged. A refusal spends nothing.
    #[inline(always)]
    pub fn check(self) -> Decision {
        self.account().decide(Ask::now(self.cost), Intent::Charge)
    }

    /// What [`check`](Self::check) would say, with the figures as they stand. It spends nothing and
    /// takes no slot.
    ///
    /// Use it for display, never as a gate: any number of parallel requests can pass one peek.
    #[inline(always)]
    pub fn peek(self) -> Decision {
        self.account().decide(Ask::now(self.cost), Intent::Peek)
    }

    /// Charges the request if it can go within `max_wait`. Hold it back for the permit's
    /// [`delay`](Permit::delay).
    ///
    /// Only the buckets book ahead, first come, first served, and by a year at most. For the other
    /// algorithms this succeeds for now or not at all.
    ///
    /// ```
    /// use nanolimit::{Clock, Limiter, Quota};
    /// use std::time::Duration;
    ///
    /// let limiter = Limiter::builder(Quota::per_second(2), 10).clock(Clock::manual()).build()?;
    /// let reserve = || limiter.key("alice").cost(2).reserve(Duration::from_secs(1));
    /// assert_eq!(reserve()?.delay(), Duration::ZERO);
    /// assert_eq!(reserve()?.delay(), Duration::from_secs(1));
    /// assert!(reserve().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The refusal. Nothing is spent.
    #[inline(always)]
    pub fn reserve(self, max_wait: Duration) -> Result<Permit, Decision> {
        let account = self.account();
        let decision = account.decide(Ask::within(self.cost, nanos(max_wait)), Intent::Charge);
        if decision.is_charged() {
            Ok(Permit::new(self.limiter, account, self.cost, account.dated(decision)))
        } else {
            Err(decision)
        }
    }

    /// Waits until the request may go, on the limiter's clock.
    ///
    /// A bucket books the request and sleeps once. The other algorithms sleep until the retry time
    /// and try again, as all do for a ban or a full table.
    ///
    /// Dropping the future gives back what can be given back without exceeding the limit: a place
    /// at the end of the queue, but not one in the middle, and nothing after a reset or a change
    /// of quota.
    ///
    /// # Errors
    ///
    /// The refusal, as soon as it is clear that the wait would pass `max_wait` or that a leaky
    /// bucket's queue is full. Nothing is spent.
    #[cfg(feature = "tokio")]
    pub async fn wait(self, max_wait: Duration) -> Result<Permit, Decision> {
        Wait::new([self], max_wait).finish().await.into_permit()
    }

    /// Like `wait`, but blocks the thread.
    ///
    /// # Errors
    ///
    /// The refusal, as soon as it is clear that the wait would pass `max_wait` or that a leaky
    /// bucket's queue is full. Nothing is spent.
    pub fn wait_blocking(self, max_wait: Duration) -> Result<Permit, Decision> {
        Wait::new([self], max_wait).finish_blocking().into_permit()
    }

    /// Gives the cost back, as of now.
    ///
    /// It never lifts a key above its burst. A window gives back only what was spent in the current
    /// one, a leaky bucket shortens the end of its queue, and a sliding log keeps every charge until
    /// it expires. [`Permit::settle`] knows which charge is meant, so prefer it where you can.
    pub fn refund(self) {
        self.account().refund(self.cost, None);
    }

    /// Bans the key for `duration`, under all of the limiter's quotas.
    ///
    /// A ban spares existing bookings, forgives no usage, and never shortens an earlier ban. It
    /// takes a slot of its own, and is never evicted.
    ///
    /// # Errors
    ///
    /// If there is no room for it.
    pub fn block_for(self, duration: Duration) -> Result<(), Error> {
        let engine = &self.limiter.engine;
        engine.ban(self.hash, nanos(duration)).map_err(|_| engine.no_room("a ban"))
    }

    /// Forgets the key's usage under this handle's quota, and lifts its ban.
    pub fn reset(self) {
        self.account().reset();
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The hash stays secret.
        f.debug_struct("Request").field("cost", &self.cost).finish_non_exhaustive()
    }
}
