//! Tells the table which entries are idle, and which may be evicted.

use std::marker::PhantomData;

use super::WhenFull;
use super::engine::{CLOCK_SLACK, Engine, is_log};
use super::live_rule::Version;
use super::plans::{BANS, OWN};
use crate::algorithm::{Meter, Rule, Usage, WORD_MAX};
use crate::table::{Entry, Full, Group, Ring, Tenants};

impl Engine {
    /// The table's entries as they stand now.
    pub fn tenants<M: Meter>(&self) -> impl Tenants + use<'_, M> {
        let (version, rule) = self.plans.own.rule.current(M::ALGORITHM);
        self.tenants_under::<M>(OWN, version, rule, self.clock.now())
    }

    /// The table's entries as they stand at `now`. Those under `rule`, which `group` has at
    /// `version`, are the quickest to judge.
    #[inline(always)]
    pub fn tenants_under<'e, M: Meter>(
        &'e self,
        group: Group,
        version: Version,
        rule: Rule,
        now: u64,
    ) -> impl Tenants + use<'e, M> {
        let is_idle = M::idle_test::<Ring<'e>>(rule, now);
        Judge { engine: self, now, group, version, is_idle, meter: PhantomData::<M> }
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
    /// `None` if the entry has changed under a change of quota. After two changes it may be wrong
    /// instead, but then too the entry cannot be taken.
    #[inline(always)]
    fn usage(&self, entry: &Entry<'_>, now: u64) -> Option<Usage> {
        let (plan, value) = (self.engine.plans.get(entry.group()), entry.value()?);
        loop {
            match self.engine.converted::<M>(plan, plan.rule.version(), value) {
                Some((rule, word)) => return Some(Usage { rule, word, now }),
                None if entry.is_unchanged() => {}
                None => return None,
            }
        }
    }

    fn idle_at(&self, entry: &Entry<'_>) -> u64 {
        if entry.group() == BANS.group() {
            return entry.value().unwrap_or(0);
        }
        let ring = self.engine.table.ring(entry);
        self.usage(entry, self.now).map_or(0, |usage| M::summarize(&usage, ring, 0).idle_at())
    }
}

impl<'e, M: Meter, F: Fn(u64, Ring<'e>) -> bool> Tenants for Judge<'e, M, F> {
    #[inline(always)]
    fn now(&self) -> u64 {
        self.now
    }

    #[inline(always)]
    fn is_idle(&self, entry: &Entry<'_>, time: u64) -> bool {
        if entry.group() == BANS.group() {
            return self.idle_at(entry) <= time;
        }
        let ring = self.engine.table.ring(entry);
        self.usage(entry, time)
            .is_some_and(|usage| M::idle_test(usage.rule, time)(usage.word, ring))
    }

    #[inline(always)]
    fn is_familiar(&self, entry: &Entry<'_>) -> bool {
        entry.value().is_some()
            & self.version.word(entry.bits()).is_ok()
            & (entry.group() == self.group)
    }

    #[inline(always)]
    fn seems_idle(&self, entry: &Entry<'_>) -> bool {
        // Judging a log takes a read of its ring, which is too slow to waste.
        (!is_log::<M>() || self.is_familiar(entry))
            && (self.is_idle)(entry.bits() & WORD_MAX, self.engine.table.ring(entry))
    }

    fn evict<'t>(
        &self,
        entries: impl Iterator<Item = Entry<'t>>,
    ) -> Result<Option<Entry<'t>>, Full> {
        let (mut key, mut ban) = (Least::default(), Least::default());
        // Under one rule a lower word is a lighter key, except in a log. So only the lowest of the
        // familiar words needs weighing, which takes a division.
        let mut familiar = Least::default();
        entries.for_each(|entry| {
            if self.is_familiar(&entry) && !is_log::<M>() {
                familiar.offer(entry.bits(), entry);
            } else {
                let least = if entry.group() == BANS.group() { &mut ban } else { &mut key };
                least.offer(self.idle_at(&entry), entry);
            }
        });
        if let Some((_, entry)) = familiar.0 {
            key.offer(self.idle_at(&entry), entry);
        }

        let until = key.0.into_iter().chain(ban.0).map(|(idle_at, _)| idle_at).min().unwrap_or(0);
        // The entries were live together only if they still are, now that all have been seen.
        let clock = &self.engine.clock;
        if until <= clock.now() + CLOCK_SLACK && until <= clock.now_ordered() {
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
