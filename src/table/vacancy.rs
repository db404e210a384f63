//! Choosing a slot for a new key.

use super::slot::{Entry, Slot};
use super::{Address, CHOICES, Indices, SPREAD, Table, scale};
use crate::platform::SLOTS;

/// What the table's user knows of its entries.
pub(crate) trait Tenants {
    /// The time at which the new key arrives.
    fn now(&self) -> u64;

    /// Whether `entry` is as good as new at `time`.
    fn is_idle(&self, entry: &Entry<'_>, time: u64) -> bool;

    /// A quick guess at whether `entry` is idle now, where there is one. The entry may be torn.
    fn seems_idle(&self, entry: &Entry<'_>) -> Option<bool>;

    /// Which of `entries`, none of which seemed idle, the new key may displace. `None` if one has
    /// fallen idle since.
    fn evict<'t>(
        &self,
        entries: impl Iterator<Item = Entry<'t>>,
    ) -> Result<Option<Entry<'t>>, Full>;
}

/// There is no room for a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Full {
    /// When the first of the entries in its way falls idle.
    pub until: u64,
}

pub(super) enum Vacancy<'t> {
    /// A slot that seemed vacant or idle.
    Free(Slot<'t>),
    /// No slot is free, but this one was only claimed.
    Contested(Slot<'t>),
    Evict(Entry<'t>),
    /// The key has arrived, or a slot has come free, meanwhile.
    LookAgain,
}

/// One bucket's slots, sorted.
#[derive(Clone, Copy, Default)]
struct Survey {
    bucket: usize,
    vacant: Indices,
    idle: Indices,
}

impl Survey {
    #[inline(always)]
    fn free(self) -> u32 {
        (self.vacant.0 | self.idle.0).count_ones()
    }

    /// A vacant slot, or else an idle one by `luck`. A busy key under a generous quota is idle
    /// between requests, and two such keys must not keep taking one slot from each other.
    #[inline(always)]
    fn pick(self, luck: u64) -> Option<usize> {
        let Indices(free) = if self.vacant.0 != 0 { self.vacant } else { self.idle };
        let start = scale(luck, SLOTS);
        Indices((free | free << SLOTS) >> start).next().map(|offset| (start + offset) % SLOTS)
    }
}

impl Table {
    /// Whether a new key would find a slot now.
    pub fn has_room(&self, address: Address, tenants: &impl Tenants) -> Result<(), Full> {
        self.vacancy(address, tenants).map(drop)
    }

    /// The key's home while that has two free slots, or else the emptiest of its buckets.
    #[inline(always)]
    pub(super) fn vacancy(
        &self,
        address: Address,
        tenants: &impl Tenants,
    ) -> Result<Vacancy<'_>, Full> {
        let choices = self.choices(address);
        let mut best = self.survey(choices[0], tenants);

        if best.free() < 2 {
            for &bucket in &choices[1..] {
                let survey = self.survey(bucket, tenants);
                best = if survey.free() > best.free() { survey } else { best };
            }
        }
        match best.pick((address.hash ^ tenants.now()).wrapping_mul(SPREAD)) {
            Some(index) => Ok(Vacancy::Free(self.slot(best.bucket, index))),
            None => self.crowd_in(address, choices, tenants),
        }
    }

    #[inline(always)]
    fn survey(&self, bucket: usize, tenants: &impl Tenants) -> Survey {
        let mut survey = Survey { bucket, ..Survey::default() };
        let mut unknown = Indices::default();
        for index in 0..SLOTS {
            let slot = self.slot(bucket, index);
            let state = slot.state();
            let guess = tenants.seems_idle(&Entry { slot, state, name: slot.name() });
            let has_value = state.value().is_some();
            survey.vacant = survey.vacant.with(index, state.is_vacant());

            survey.idle = survey.idle.with(index, has_value & (guess == Some(true)));
            unknown = unknown.with(index, has_value & guess.is_none());
        }
        for index in unknown {
            let entry = self.slot(bucket, index).entry();
            let is_idle = entry.is_none_or(|entry| tenants.is_idle(&entry, tenants.now()));
            survey.idle = survey.idle.with(index, is_idle);
        }
        survey
    }

    /// What is left when no slot seemed free.
    fn crowd_in(
        &self,
        address: Address,
        choices: [usize; CHOICES],
        tenants: &impl Tenants,
    ) -> Result<Vacancy<'_>, Full> {
        let (mut has_arrived, mut changed) = (false, None);
        let slots =
            (0..CHOICES * SLOTS).map(|index| self.slot(choices[index / SLOTS], index % SLOTS));
        let victim = tenants.evict(slots.filter_map(|slot| {
            let entry = slot.entry();
            match entry {
                Some(entry) => has_arrived |= entry.name.is(address.name),
                None => changed = Some(slot),
            }
            entry
        }));
        match changed {
            _ if has_arrived => Ok(Vacancy::LookAgain),
            Some(slot) => Ok(Vacancy::Contested(slot)),
            None => Ok(victim?.map_or(Vacancy::LookAgain, Vacancy::Evict)),
        }
    }
}
