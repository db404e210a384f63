//! Several limits, charged all or none.

use std::time::Duration;

use smallvec::SmallVec;

use super::account::Intent;
use super::{Permit, Request};
use crate::algorithm::{Ask, with_meter};
use crate::span::nanos;
use crate::{Algorithm, Decision, Reason};

/// Charges every request, or none. They may be for any limiters and algorithms.
///
/// The decision is that of the limit that binds, whose position is its
/// [`index`](Decision::index): the one with the longest wait or, if all pass, the least remaining.
/// A key named twice pays the sum. Up to four requests need no allocation.
///
/// ```
/// use nanolimit::{Limiter, Quota, check_all};
///
/// let shared = Limiter::new(Quota::per_day(10), 10)?;
/// let route = Limiter::new(Quota::per_day(2), 10)?;
/// let passes = || check_all([shared.key(()), route.key("/search")]).is_allowed();
/// assert_eq!([passes(), passes(), passes()], [true, true, false]);
/// assert_eq!(shared.key(()).peek().remaining(), 8);
/// # Ok::<(), nanolimit::Error>(())
/// ```
///
/// # Races
///
/// Every limit is looked at before any is charged. If another thread takes the last of one in
/// between, the charges made so far are rolled back. Until then they may refuse another caller, and
/// the rollback may leave some charge: what refilled meanwhile, a booking with others behind it, or
/// an entry in a sliding log. It never lets too much through.
#[inline]
pub fn check_all<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Decision {
    let mut bundle = Bundle::new(requests);
    bundle.decide(0);
    bundle.binding()
}

/// Like [`check_all`], but reserves. There is a permit for each request, in order, and every one
/// carries the longest delay.
///
/// Each limit counts its request from the time at which it alone would have let it go.
///
/// # Errors
///
/// The refusal that binds. Nothing is spent.
pub fn reserve_all<'a>(
    requests: impl IntoIterator<Item = Request<'a>>,
    max_wait: Duration,
) -> Result<Vec<Permit>, Decision> {
    let mut bundle = Bundle::new(requests);
    bundle.decide(nanos(max_wait));
    bundle.into_permits()
}

/// Requests that stand or fall together, and the latest decision on each.
pub(crate) struct Bundle<'a> {
    parts: SmallVec<[Part<'a>; 4]>,
}

struct Part<'a> {
    request: Request<'a>,
    /// The first request for the same account. That one is charged for all of them.
    first: usize,
    /// For the first, what they cost together.
    total: u64,
    decision: Decision,
}

impl<'a> Bundle<'a> {
    #[inline]
    pub fn new(requests: impl IntoIterator<Item = Request<'a>>) -> Self {
        let mut bundle = Self { parts: SmallVec::new() };
        for (first, request) in requests.into_iter().enumerate() {
            bundle.parts.push(Part {
                request,
                first,
                total: request.cost,
                decision: Decision::unlimited(),
            });
        }
        bundle.merge();
        bundle
    }

    /// Points each request at the first for its account.
    fn merge(&mut self) {
        let parts = &mut self.parts[..];
        let identity = |part: &Part<'_>| {
            let account = part.request.account();
            (account.hash, std::ptr::from_ref(account.plan).addr())
        };
        let mut order: SmallVec<[_; 4]> = parts.iter().map(identity).zip(0..).collect();
        order.sort_unstable();
        for same in order.chunk_by(|(one, _), (other, _)| one == other) {
            let (_, first): (_, usize) = same[0];
            for &(_, index) in &same[1..] {
                parts[index].first = first;
                parts[first].total = parts[first].total.saturating_add(parts[index].total);
            }
        }
    }

    /// Charges every request that can go within `max_wait` nanoseconds, or none. True if it did.
    pub fn decide(&mut self, max_wait: u64) -> bool {
        if self.peek(max_wait) {
            return self.charge(max_wait);
        }
        // A peek counts nothing itself.
        for part in self.accounts().filter(|part| part.decision.reason() == Some(Reason::Full)) {
            let account = part.request.account();
            account.engine.table.count_refusal(account.address());
        }
        false
    }

    fn accounts(&mut self) -> impl Iterator<Item = &mut Part<'a>> {
        self.parts
            .iter_mut()
            .enumerate()
            .filter(|(index, part)| part.first == *index)
            .map(|(_, part)| part)
    }

    fn peek(&mut self, max_wait: u64) -> bool {
        self.accounts().fold(true, |all_pass, part| {
            part.decision =
                part.request.account().decide(Ask::within(part.total, max_wait), Intent::Peek);
            all_pass & part.decision.is_charged()
        })
    }

    fn charge(&mut self, max_wait: u64) -> bool {
        // A log cannot give a charge back, so logs go last.
        let is_log = |part: &Part<'_>| part.request.limiter.algorithm() == Algorithm::SlidingLog;
        for logs in [false, true] {
            let refused = self.accounts().filter(|part| is_log(part) == logs).find_map(|part| {
                let (account, ask) = (part.request.account(), Ask::within(part.total, max_wait));
                part.decision = with_meter!(account.engine.algorithm, M => {
                    account.charge_as_of::<M>(part.decision.now(), ask)
                });
                (!part.decision.is_charged()).then_some(part.first)
            });
            if let Some(refused) = refused {
                self.undo(|part| (is_log(part), part.first) < (logs, refused));
                return false;
            }
        }
        if max_wait > 0 {
            self.accounts().for_each(|part| {
                part.decision = part.decision.delayed(part.request.delay_of(&part.decision))
            });
        }
        true
    }

    #[cold]
    fn undo(&mut self, was_charged: impl Fn(&Part<'_>) -> bool) {
        for part in self.accounts().filter(|part| was_charged(part)) {
            part.request.account().undo(&part.decision.receipt());
        }
    }

    /// Withdraws the charges that [`decide`](Self::decide) made.
    pub fn cancel(&mut self) {
        self.undo(|_| true);
    }

    /// Marks the bookings as due.
    pub fn arrive(&mut self) {
        self.accounts().for_each(|part| part.decision = part.decision.arrived());
    }

    /// The decision on each request, in order.
    #[inline]
    pub fn decisions(&self) -> impl Iterator<Item = Decision> {
        self.parts
            .iter()
            .enumerate()
            .map(|(index, part)| self.parts[part.first].decision.with_index(index))
    }

    pub fn request(&self, index: usize) -> Option<Request<'a>> {
        self.parts.get(index).map(|part| part.request)
    }

    #[inline]
    pub fn binding(&self) -> Decision {
        Decision::binding(self.parts.iter().map(|part| &self.parts[part.first].decision))
    }

    pub fn into_permits(self) -> Result<Vec<Permit>, Decision> {
        let binding = self.binding();
        if !binding.is_charged() {
            return Err(binding);
        }
        let permit = |(part, decision): (&Part<'_>, Decision)| {
            Permit::new(part.request, decision.delayed(binding.delay()))
        };
        Ok(self.parts.iter().zip(self.decisions()).map(permit).collect())
    }

    /// The permit of a bundle of one.
    pub fn into_permit(self) -> Result<Permit, Decision> {
        let Part { request, decision, .. } = self.parts[0];
        if decision.is_charged() { Ok(Permit::new(request, decision)) } else { Err(decision) }
    }
}
