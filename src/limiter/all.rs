//! Several limits, charged all or none.

use std::time::Duration;

use smallvec::SmallVec;

use super::account::{Account, Intent};
use super::live_rule::Version;
use super::{Limiter, Permit, Request};
use crate::algorithm::{Ask, with_meter};
use crate::clock::Timeline;
use crate::span::nanos;
use crate::table::Stay;
use crate::{Algorithm, Decision};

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
/// an entry in a sliding log. It never lets too much through, unless a reset or a refund wiped
/// out the charge in that same instant.
#[inline]
pub fn check_all<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Decision {
    let mut bundle = Bundle::default();
    bundle.fill(requests);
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
    let mut bundle = Bundle::default();
    bundle.fill(requests);
    bundle.decide(nanos(max_wait));
    bundle.into_permits()
}

/// Requests that stand or fall together, and the latest decision on each.
#[derive(Default)]
pub(crate) struct Bundle<'a> {
    parts: SmallVec<[Part<'a>; 4]>,
}

pub(super) type Stays = SmallVec<[Option<Stay>; 4]>;

struct Part<'a> {
    limiter: &'a Limiter,
    /// Looked up once, so that a rollback finds what was charged whatever `set_quota` does.
    account: Account<'a>,
    /// Of the account's rule, from before the charge.
    version: Version,
    cost: u64,
    role: Role,
    decision: Decision,
}

#[derive(Clone, Copy)]
enum Role {
    /// The first request for its account, charged for all of them.
    Pays(u64),
    /// A later one, and the position of the first.
    Follows(usize),
}

impl Part<'_> {
    #[inline(always)]
    fn ask(&self, max_wait: u64) -> Option<Ask> {
        match self.role {
            Role::Pays(total) => Some(Ask::within(total, max_wait)),
            Role::Follows(_) => None,
        }
    }

    /// A log cannot give a charge back, so logs are charged last.
    #[inline(always)]
    fn goes_last(&self) -> bool {
        self.account.engine.algorithm == Algorithm::SlidingLog
    }

    fn stay(&self) -> Option<Stay> {
        self.account.engine.table.find(self.account.address()).map(|entry| entry.stay())
    }

    #[inline(always)]
    fn permit(&self, decision: Decision) -> Permit {
        Permit::new(self.limiter, self.account, self.cost, decision)
    }
}

impl<'a> Bundle<'a> {
    /// Adds `requests` to an empty bundle. It is large, so it is filled in place.
    #[inline(always)]
    pub fn fill(&mut self, requests: impl IntoIterator<Item = Request<'a>>) {
        let (mut seen, mut may_repeat) = (0u64, false);
        for request in requests {
            let (Request { limiter, cost, .. }, account) = (request, request.account());
            let bit = 1 << (account.address().hash % 64);
            may_repeat |= seen & bit != 0;
            seen |= bit;
            let (role, decision) = (Role::Pays(cost), Decision::unlimited());
            let version = account.plan.rule.version();
            self.parts.push(Part { limiter, account, version, cost, role, decision });
        }
        if may_repeat {
            self.merge();
        }
    }

    /// Points each request at the first for its account.
    fn merge(&mut self) {
        let parts = &mut self.parts[..];
        let identity = |Part { account, .. }: &Part<'_>| {
            (account.hash, std::ptr::from_ref(account.plan).addr())
        };
        let mut order: SmallVec<[(_, usize); 4]> = parts.iter().map(identity).zip(0..).collect();
        order.sort_unstable();
        for same in order.chunk_by(|(one, _), (other, _)| one == other) {
            let (first, mut total) = (same[0].1, 0u64);
            for &(_, index) in same {
                total = total.saturating_add(parts[index].cost);
                parts[index].role = Role::Follows(first);
            }
            parts[first].role = Role::Pays(total);
        }
    }

    /// Charges every request that can go within `max_wait` nanoseconds, or none. True if it did.
    pub fn decide(&mut self, max_wait: u64) -> bool {
        let parts = &mut self.parts[..];
        // The first to be charged needs no look beforehand: if it is refused, nothing is charged.
        let lead = parts.iter().position(|part| !part.goes_last()).unwrap_or(0);
        let Some(lead_ask) = parts.get(lead).and_then(|part| part.ask(max_wait)) else {
            return true;
        };
        let follows_lead =
            |index: usize, part: &Part<'_>| part.ask(max_wait).filter(|_| index != lead);

        let mut all_pass = true;
        for (index, part) in parts.iter_mut().enumerate() {
            if let Some(ask) = follows_lead(index, part) {
                part.decision = part.account.decide(ask, Intent::Probe);
                all_pass &= part.decision.is_charged();
            }
        }
        let intent = if all_pass { Intent::Charge } else { Intent::Probe };
        parts[lead].decision = parts[lead].account.decide(lead_ask, intent);
        if !(all_pass && parts[lead].decision.is_charged()) {
            return false;
        }

        for last in [false, true] {
            for (index, part) in parts.iter_mut().enumerate() {
                if let Some(ask) = follows_lead(index, part).filter(|_| part.goes_last() == last) {
                    part.decision = with_meter!(part.account.engine.algorithm, M => {
                        part.account.charge_as_of::<M>(part.decision.now(), ask)
                    });
                    if !part.decision.is_charged() {
                        self.undo(|other, part| (part.goes_last(), other) < (last, index));
                        return false;
                    }
                }
            }
        }
        if max_wait > 0 {
            self.payers().for_each(|(_, part)| part.decision = part.account.dated(part.decision));
        }
        true
    }

    fn payers(&mut self) -> impl Iterator<Item = (usize, &mut Part<'a>)> {
        self.parts.iter_mut().enumerate().filter(|(_, part)| matches!(part.role, Role::Pays(_)))
    }

    #[cold]
    fn undo(&mut self, was_charged: impl Fn(usize, &Part<'_>) -> bool) {
        for (_, part) in self.payers().filter(|(index, part)| was_charged(*index, part)) {
            part.account.undo(&part.decision.receipt(), part.version);
        }
    }

    /// Where each request's key is now.
    pub(super) fn stays(&self) -> Stays {
        self.parts.iter().map(Part::stay).collect()
    }

    /// Withdraws the charges that [`decide`](Self::decide) made to `stays`. A key that has been reset
    /// or evicted since has lost its charge already.
    pub(super) fn cancel(&mut self, stays: &Stays) {
        self.undo(|index, part| part.stay() == stays[index]);
    }

    /// Marks the bookings as due.
    pub fn arrive(&mut self) {
        self.payers().for_each(|(_, part)| part.decision = part.decision.arrived());
    }

    #[inline(always)]
    fn decision_of<'b>(&'b self, part: &'b Part<'_>) -> &'b Decision {
        match part.role {
            Role::Pays(_) => &part.decision,
            Role::Follows(first) => &self.parts[first].decision,
        }
    }

    /// The decision on each request, in order.
    #[inline]
    pub fn decisions(&self) -> impl Iterator<Item = Decision> {
        self.parts.iter().enumerate().map(|(index, part)| self.decision_of(part).with_index(index))
    }

    pub(super) fn clock(&self, index: usize) -> Option<&'a Timeline> {
        self.parts.get(index).map(|part| &part.account.engine.clock)
    }

    pub fn binding(&self) -> Decision {
        Decision::binding(self.parts.iter().map(|part| self.decision_of(part)))
    }

    pub fn into_permits(self) -> Result<Vec<Permit>, Decision> {
        let binding = self.binding();
        if !binding.is_charged() {
            return Err(binding);
        }
        let delayed = self.decisions().map(|decision| decision.delayed(binding.delay()));
        Ok(self.parts.iter().zip(delayed).map(|(part, decision)| part.permit(decision)).collect())
    }

    /// The permit of a bundle of one.
    pub fn into_permit(self) -> Result<Permit, Decision> {
        let part @ &Part { decision, .. } = &self.parts[0];
        if decision.is_charged() { Ok(part.permit(decision)) } else { Err(decision) }
    }
}
