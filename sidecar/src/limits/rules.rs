//! A configuration in force.

use std::sync::Arc;

use ahash::AHashMap;

use super::tables::{Seat, Seating};
use super::tally::Tally;
use crate::config::{Config, Domain, Rule};
use crate::store::Store;

pub struct Rules<S: Store> {
    pub domains: AHashMap<String, Domain>,
    /// In the order of the configuration's rules.
    pub all: Vec<LiveRule<S>>,
}

pub struct LiveRule<S: Store> {
    pub rule: Rule,
    /// `None` if it is unlimited.
    pub seat: Option<Seat<S>>,
    pub tally: Arc<Tally>,
}

impl<S: Store> Rules<S> {
    pub fn none() -> Self {
        Self { domains: AHashMap::new(), all: Vec::new() }
    }

    /// The rules of `config`. Those that count as they do in `self` keep their usage.
    pub fn followed_by(&self, config: Config, mut seating: Seating<'_, S>) -> Result<Self, String> {
        let before: AHashMap<_, _> = self.all.iter().map(|live| (live.rule.id(), live)).collect();
        let carry_over = |rule: Rule| {
            let old = before.get(&rule.id()).copied();
            let unchanged = old.filter(|LiveRule { rule: old, .. }| {
                old.limit == rule.limit && old.counts_apart == rule.counts_apart
            });
            let seat = unchanged.and_then(|old| old.seat.as_ref()).map(|seat| seating.keep(seat));
            let tally = old.map(|old| Arc::clone(&old.tally)).unwrap_or_default();
            LiveRule { rule, seat, tally }
        };
        let mut all: Vec<_> = config.rules.into_iter().map(carry_over).collect();

        // Only now is it known which tables stay, and how many rules they have.
        for LiveRule { rule, seat, .. } in all.iter_mut().filter(|live| live.seat.is_none()) {
            let seated = rule.limit.map(|limit| seating.seat(limit, rule.is_open()));
            *seat = seated.transpose().map_err(|error| rule.place.says(error))?;
        }
        Ok(Self { domains: config.domains, all })
    }
}
