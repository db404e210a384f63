//! A charge that can still be corrected.

use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use super::Limiter;
use super::account::Account;
use crate::algorithm::Receipt;
use crate::{Decision, Error};

/// A request that has been charged. Dropping it keeps the charge.
///
/// ```
/// use nanolimit::{Clock, Limiter, Quota};
/// use std::time::Duration;
///
/// let tokens = Limiter::builder(Quota::per_minute(10), 10).clock(Clock::manual()).build()?;
/// let permit = tokens.key("alice").cost(10).reserve(Duration::ZERO)?;
/// permit.settle(4)?;
/// assert_eq!(tokens.key("alice").peek().remaining(), 6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "after `reserve`, hold the request back for the delay; after a wait, `let _ =` will do"]
// The decision comes first so that it lies in one place in both halves of a `reserve`'s result.
#[repr(C)]
pub struct Permit {
    decision: Decision,
    limiter: Limiter,
    hash: u64,
    cost: u64,
}

impl Permit {
    #[inline(always)]
    pub(super) fn new(
        limiter: &Limiter,
        account: Account<'_>,
        cost: u64,
        decision: Decision,
    ) -> Self {
        Self {
            limiter: limiter.with_group(account.plan.salt.group()),
            hash: account.hash,
            cost,
            decision,
        }
    }

    /// How long to hold the request back, from when the permit was made. Zero after a wait.
    #[inline]
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.decision.delay())
    }

    /// The key's figures after the charge.
    ///
    /// [`is_allowed`](Decision::is_allowed) always means "go now", so it is false for a permit with
    /// a delay, and [`retry_after`](Decision::retry_after) is then that delay.
    #[inline]
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Corrects the charge to the `actual` cost.
    ///
    /// Less than was reserved refunds the rest, as far as the algorithm can: a window only until it
    /// ends, a leaky bucket only for its newest booking, and a sliding log never.
    ///
    /// More is charged whether it fits or not, as debt that the key must wait out. Debt is capped at
    /// a year of the quota, or one burst if that is more. A sliding log also caps it at 100,000
    /// units, and may pass either cap by two periods' worth.
    ///
    /// # Errors
    ///
    /// If an overrun was charged only as far as that cap, or if the key had given up its slot and
    /// there is no room for it.
    #[inline]
    pub fn settle(self, actual: u64) -> Result<(), Error> {
        let account = self.limiter.account(self.hash);
        match actual.cmp(&self.cost) {
            Ordering::Less => {
                let receipt = Receipt { cost: self.cost, ..self.decision.receipt() };
                account.refund(self.cost - actual, Some(&receipt));
                Ok(())
            }
            Ordering::Equal => Ok(()),
            Ordering::Greater => account.overdraw(actual - self.cost),
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("cost", &self.cost)
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
