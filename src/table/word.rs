//! The two words of a slot.
//!
//! ```text
//!          63  62        54 53     43 42            0
//!         ┌───┬────────────┬─────────┬───────────────┐
//! name    │ 0 │ generation │  group  │  fingerprint  │
//!         └───┴────────────┴─────────┴───────────────┘
//!
//! state   ┌───┬────────────┬─────────────────────────┐
//! vacant  │ 0 │ generation │            0            │
//!         ├───┼────────────┴─────────────────────────┤
//! claim   │ 0 │        the name that is to be        │
//!         ├───┼────────────┬─────────────────────────┤
//! value   │ 1 │ generation │     the user's value    │
//!         └───┴────────────┴─────────────────────────┘
//!          63  62        61 60                      0
//! ```
//!
//! The generation changes with each tenant of a slot. A value has room for its top two bits only,
//! so it counts in steps that change those every time.

use std::fmt;

const FINGERPRINT_BITS: u32 = 43;
const GROUP_BITS: u32 = 11;
const GENERATION_SHIFT: u32 = FINGERPRINT_BITS + GROUP_BITS;
const IDENTITY: u64 = (1 << GENERATION_SHIFT) - 1;

/// Odd, so all 512 generations come up; the top two bits take three steps or more to come back.
const GENERATION_STEP: u64 = 0b0_1000_0001;

const IS_VALUE: u64 = 1 << 63;
const VALUE_BITS: u32 = 61;
pub(crate) const VALUE_MAX: u64 = (1 << VALUE_BITS) - 1;

/// What an entry is of, such as one quota. A key has one entry in each group. Zero is not a group.
pub(crate) type Group = u16;
pub(crate) const GROUPS: usize = 1 << GROUP_BITS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Name(pub u64);

impl Name {
    /// The start of every name in `group`.
    pub const fn new(group: Group) -> Self {
        Self((group as u64) << FINGERPRINT_BITS)
    }

    #[inline(always)]
    pub fn with_fingerprint(self, hash: u64) -> Self {
        Self(self.0 | hash & ((1 << FINGERPRINT_BITS) - 1))
    }

    #[inline(always)]
    pub fn group(self) -> Group {
        ((self.0 & IDENTITY) >> FINGERPRINT_BITS) as Group
    }

    #[inline(always)]
    fn generation(self) -> u64 {
        self.0 >> GENERATION_SHIFT
    }

    /// Whether both name one key, in whatever generation.
    #[inline(always)]
    pub fn is(self, other: Self) -> bool {
        (self.0 ^ other.0) << (u64::BITS - GENERATION_SHIFT) == 0
    }

    /// This name, in the generation after that of `last`.
    #[inline]
    pub fn succeeding(self, last: Self) -> Self {
        Self(
            ((last.generation() + GENERATION_STEP) << GENERATION_SHIFT) & !IS_VALUE
                | self.0 & IDENTITY,
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct State(pub u64);

impl State {
    /// The state that the tenant called `name` leaves behind.
    #[inline]
    pub fn vacated_by(name: Name) -> Self {
        Self(name.0 & !IDENTITY)
    }

    #[inline]
    pub fn claimed_by(name: Name) -> Self {
        Self(name.0)
    }

    /// What follows this claim or value, for the same tenant.
    #[inline(always)]
    pub fn holding(self, value: u64) -> Self {
        debug_assert!(value <= VALUE_MAX);
        Self(self.0 & !VALUE_MAX | IS_VALUE | value)
    }

    #[inline(always)]
    pub fn value(self) -> Option<u64> {
        (self.0 & IS_VALUE != 0).then_some(self.0 & VALUE_MAX)
    }

    #[inline(always)]
    pub fn is_vacant(self) -> bool {
        self.0 & (IS_VALUE | IDENTITY) == 0
    }

    #[inline(always)]
    pub fn claim(self) -> Option<Name> {
        (self.value().is_none() && !self.is_vacant()).then_some(Name(self.0))
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The fingerprint stays secret.
        write!(f, "group {} in generation {}", self.group(), self.generation())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.value(), self.claim()) {
            (Some(value), _) => write!(f, "value {value:#x}"),
            (_, Some(name)) => write!(f, "claim for {name:?}"),
            _ => write!(f, "vacant in generation {}", Name(self.0).generation()),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_three_states_are_told_apart_in_every_generation() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut last = Name(0);
        assert!(State(0).is_vacant());
        for round in 1..=2_000 {
            let group = rng.random_range(1..GROUPS) as Group;
            let key =
                Name::new(group).with_fingerprint(if round % 7 == 0 { 0 } else { rng.random() });
            let name = key.succeeding(last);
            assert!(name.is(key) && !name.is(last));
            assert_eq!((name.group(), name.generation()), (group, round * GENERATION_STEP % 512));

            let value = rng.random_range(0..=VALUE_MAX);
            let holding = |name| State::claimed_by(name).holding(value);
            let read = |state: State| (state.is_vacant(), state.claim(), state.value());
            assert_eq!(read(State::vacated_by(name)), (true, None, None));
            assert_eq!(read(State::claimed_by(name)), (false, Some(name), None));
            assert_eq!(read(holding(name)), (false, None, Some(value)));
            assert_ne!(holding(name), holding(last));
            last = name;
        }
    }
}
