//! Changes to an account that are not decisions: refunds, debt and resets.

use super::account::Account;
use super::live_rule::Version;
use super::plans::BANS;
use crate::algorithm::{Meter, Receipt, Usage, with_meter};
use crate::platform::Backoff;
use crate::table::{Address, Entry, Ring};
use crate::{Error, ErrorKind};

impl<'e> Account<'e> {
    /// Gives back `units`, of the charge behind `receipt` if there is one.
    #[inline]
    pub fn refund(self, units: u64, receipt: Option<&Receipt>) {
        with_meter!(self.engine.algorithm, M => self.amend::<M>(|usage, _| M::refund(usage, units, receipt)));
    }

    /// Withdraws the charge of a request that never went, unless the quota has changed since
    /// `charged_under`. The change may have cut that charge from the word already.
    pub fn undo(self, receipt: &Receipt, charged_under: Version) {
        with_meter!(self.engine.algorithm, M => self.amend::<M>(|usage, version| {
            let is_intact = version.changes() == charged_under.changes();
            if is_intact { M::undo(usage, receipt) } else { usage.word }
        }));
    }

    /// Changes the key's word, if it has one.
    fn amend<M: Meter>(self, change: impl Fn(&Usage, Version) -> u64) {
        let backoff = Backoff::new();
        loop {
            let version = self.plan.rule.version();
            let Some(entry) = self.engine.table.find(self.address()) else { return };
            let now = self.engine.clock.now();
            if self.rewrite::<M>(version, entry, now, |usage, _| change(usage, version)) {
                return;
            }
            backoff.spin();
        }
    }

    /// Charges `units` whether they fit or not.
    pub fn overdraw(self, units: u64) -> Result<(), Error> {
        with_meter!(self.engine.algorithm, M => self.overdraw_as::<M>(units))
    }

    fn overdraw_as<M: Meter>(self, units: u64) -> Result<(), Error> {
        let Self { engine, plan, .. } = self;
        let mut left = units;
        while left > 0 {
            let version = plan.rule.version();
            let (found, now) = (self.engine.table.find(self.address()), engine.clock.now());
            let located = match found {
                Some(entry) => Some((entry, now)),
                None => engine
                    .table
                    .site(self.address())
                    .claim(&engine.tenants::<M>())
                    .map_err(|_| engine.no_room(&format!("an overrun of {left}")))?,
            };
            let Some((entry, floor)) = located else { continue };
            let mut charged = 0;
            let is_written = self.rewrite::<M>(version, entry, now.max(floor), |usage, ring| {
                let word;
                (word, charged) = M::overdraw(usage, ring, left);
                word
            });
            if !is_written {
                continue;
            }
            left -= charged;
            let done = units - left;
            if left > 0 && (charged == 0 || done >= M::OVERDRAWS_IN_STEPS_UP_TO) {
                let message = format!(
                    "only {done} of an overrun of {units} was charged: the key's debt is at its cap"
                );
                return Err(Error::new(ErrorKind::DebtCapped, message));
            }
        }
        Ok(())
    }

    /// One try at changing the word of `entry`.
    #[inline(always)]
    fn rewrite<M: Meter>(
        self,
        version: Version,
        entry: Entry<'e>,
        now: u64,
        change: impl FnOnce(&Usage, Ring<'e>) -> u64,
    ) -> bool {
        let Some(reading) = self.engine.read::<M>(self.plan, version, entry, now) else {
            self.engine.tidy::<M>(self.plan, version, entry);
            return false;
        };
        reading.commit::<M>(change(&reading.usage, reading.ring))
    }

    /// Forgets the key's usage and its ban.
    pub fn reset(self) {
        for address in [self.address(), Address::new(self.hash, BANS)] {
            while self.engine.table.find(address).is_some_and(|entry| !entry.remove()) {}
        }
    }
}
