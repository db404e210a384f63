//! Tells the table which entries are idle, and which may be evicted.

use std::marker::PhantomData;

use super::WhenFull;
use super::engine::{CLOCK_SLACK, Engine};
use super::live_rule::Version;
use super::plans::{BANS, Plan};
use crate::Algorithm;
use crate::algorithm::{Meter, Usage};
use crate::table::{Entry, Full, Group, Ring, Tenants};

impl Engine {
    /// The table's entries as they stand at `now`. Those under `plan` are the quickest to judge.
    #[inline(always)]
    pub fn tenants<'e, M: Meter>(&'e self, plan: &Plan, now: u64) -> impl Tenants + use<'e, M> {
        let (version, rule) = plan.rule.current(M::ALGORITHM);
        let is_idle = M::idle_test::<Ring<'e>>(rule, now);
        Judge { engine: self, now, group: plan.group, version, is_idle, meter: PhantomData::<M> }
    }
}

struct Judge<'e, M, F> {
    engine: &'e Engine,
    now: u64,
    group: Group,
    version: Version,
    /// Judges a word of `group` and `version`.
    is_idle: F,
    meter: PhantomData<M>,
}

impl<M: Meter, F> Judge<'_, M, F> {
    /// The word of `entry`, if it is under the rule that this judge was made for.
    #[inline(always)]
    fn familiar_word(&self, entry: &Entry<'_>) -> Option<u64> {
        self.version.word(entry.value()?).ok().filter(|_| entry.group() == self.group)
    }

    /// `None` if the quota is changing. After two changes it may be wrong, but then the entry has
    /// changed too, and cannot be taken.
    #[inline(always)]
    fn usage(&self, entry: &Entry<'_>, now: u64) -> Option<Usage> {
        let plan = self.engine.plans.get(entry.group());
        let (rule, word) = self.engine.converted::<M>(plan, plan.rule.version(), entry.value()?)?;
        Some(Usage { rule, word, now })
    }

    fn idle_at(&self, entry: &Entry<'_>) -> u64 {
        if entry.group() == BANS {
            return entry.value().unwrap_or(0);
        }
        let ring = self.engine.table.ring(entry);
        self.usage(entry, self.now)
            .map_or(u64::MAX, |usage| M::summarize(&usage, ring, 0).idle_at())
    }
}

impl<'e, M: Meter, F: Fn(u64, Ring<'e>) -> bool> Tenants for Judge<'e, M, F> {
    #[inline(always)]
    fn now(&self) -> u64 {
        self.now
    }

    #[inline(always)]
    fn is_idle(&self, entry: &Entry<'_>, time: u64) -> bool {
        if entry.group() == BANS {
            return self.idle_at(entry) <= time;
        }
        loop {
            if let Some(Usage { rule, word, .. }) = self.usage(entry, time) {
                return M::idle_test(rule, time)(word, self.engine.table.ring(entry));
            }
            if !entry.is_unchanged() {
                return false;
            }
        }
    }

    #[inline(always)]
    fn seems_idle(&self, entry: &Entry<'_>) -> Option<bool> {
        self.familiar_word(entry).map(|word| (self.is_idle)(word, self.engine.table.ring(entry)))
    }

    fn evict<'t>(
        &self,
        entries: impl Iterator<Item = Entry<'t>>,
    ) -> Result<Option<Entry<'t>>, Full> {
        let (mut key, mut ban) = (Least::default(), Least::default());
        // Under one rule a lower word is a lighter key, except in a log. So only the lowest of the
        // familiar words needs weighing, which takes a division.
        let mut familiar = Least::default();
        for entry in entries {
            match self.familiar_word(&entry).filter(|_| M::ALGORITHM != Algorithm::SlidingLog) {
                Some(word) => familiar.offer(word, entry),
                None if entry.group() == BANS => ban.offer(self.idle_at(&entry), entry),
                None => key.offer(self.idle_at(&entry), entry),
            }
        }
        if let Some((_, entry)) = familiar.0 {
            key.offer(self.idle_at(&entry), entry);
        }

        let soonest = key.0.into_iter().chain(ban.0).min_by_key(|&(idle_at, _)| idle_at);
        let Some((until, soonest)) = soonest else { return Ok(None) };
        // The entries were live together only if they still are, now that all have been seen.
        let clock = &self.engine.clock;
        if until <= clock.now() + CLOCK_SLACK && self.is_idle(&soonest, clock.now_ordered()) {
            return Ok(None);
        }
        match (self.engine.when_full, key.0) {
            (WhenFull::EvictLightest, Some((_, lightest))) => Ok(Some(lightest)),
            _ => Err(Full { until }),
        }
    }
}

/// The entry of least weight so far.
#[derive(Default)]
struct Least<'t>(Option<(u64, Entry<'t>)>);

impl<'t> Least<'t> {
    #[inline(always)]
    fn offer(&mut self, weight: u64, entry: Entry<'t>) {
        if self.0.is_none_or(|(least, _)| weight < least) {
            self.0 = Some((weight, entry));
        }
    }
}
