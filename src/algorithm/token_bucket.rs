//! The token bucket: a [`Ledger`] that mints continuously.

use super::ledger::{Ledger, minted_by, time_of};
use super::{Algorithm, Ask, Log, Meter, Receipt, Rule, Usage};

pub(crate) struct TokenBucket;

impl Meter for TokenBucket {
    const ALGORITHM: Algorithm = Algorithm::TokenBucket;

    #[inline(always)]
    fn take(usage: &Usage, _: impl Log, ask: Ask) -> Option<u64> {
        let ledger = Ledger::of_bucket(usage);
        ledger.fits_by(ask.cost, minted_by(usage, ask.max_wait)).then(|| ledger.plus(ask.cost))
    }

    /// A bucket mints at most a tick a nanosecond.
    #[inline(always)]
    fn stays_refused(usage: &Usage, _: impl Log, ask: Ask, slack: u64) -> bool {
        !Ledger::of_bucket(usage).fits_by(ask.cost, minted_by(usage, ask.max_wait) + slack)
    }

    #[inline]
    fn overdraw(usage: &Usage, _: impl Log, units: u64) -> (u64, u64) {
        Ledger::of_bucket(usage).overdraw(units)
    }

    #[inline]
    fn refund(usage: &Usage, units: u64, _: Option<&Receipt>) -> u64 {
        Ledger::of_bucket(usage).refund(units)
    }

    fn undo(usage: &Usage, receipt: &Receipt) -> u64 {
        let ledger = Ledger::of_bucket(usage);
        let queue_is_empty = ledger.fits(0);
        if queue_is_empty {
            // Without the charge, what was minted since might have spilled from a full bucket.
            let minted_since =
                ledger.minted.saturating_sub(Ledger::of_bucket(&receipt.after).minted);
            ledger.less((receipt.cost * usage.rule.scale).saturating_sub(minted_since))
        } else if usage.word == receipt.after.word {
            ledger.refund(receipt.cost)
        } else {
            // Those behind it keep their times, so a newcomer given its tokens would go with them.
            usage.word
        }
    }

    fn convert(usage: &Usage, to: &Rule) -> u64 {
        Ledger::of_bucket(usage).convert(to, to.ratio.floor(usage.now))
    }

    #[inline(always)]
    fn idle_test<L: Log>(rule: Rule, now: u64) -> impl Fn(u64, L) -> bool {
        let minted = rule.ratio.floor(now);
        move |total, _| total <= minted
    }

    #[inline]
    fn remaining(usage: &Usage) -> u64 {
        Ledger::of_bucket(usage).remaining()
    }

    #[inline]
    fn fits_at(usage: &Usage, cost: u64) -> u64 {
        time_of(&usage.rule, Ledger::of_bucket(usage).needs(cost))
    }

    #[inline]
    fn idle_at(usage: &Usage) -> u64 {
        time_of(&usage.rule, usage.word)
    }

    #[inline]
    fn due(Receipt { after, .. }: &Receipt) -> u64 {
        if Ledger::of_bucket(after).fits(0) { after.now } else { Self::fits_at(after, 0) }
    }
}
