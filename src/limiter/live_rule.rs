//! A rule that can be replaced while checks read it.
//!
//! There are two sides, one for each *epoch*. A change writes the side not in use and then flips
//! the epoch, so a reader never waits: it only starts again if the version moved while it read.
//! Every value in the table carries the epoch of the rule that it is written in.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::Algorithm;
use crate::algorithm::{Rule, WORD_BITS, WORD_MAX};
use crate::platform::{AtomicU64, fence};

/// Marks `since` as not yet known. The rest of the word says which change it will be for.
const UNDATED: u64 = 1 << 63;

/// The epoch's bit in a value.
const EPOCH: u64 = 1 << WORD_BITS;

pub(super) struct LiveRule {
    version: AtomicU64,
    sides: [Side; 2],
    /// When the latest change took effect.
    since: AtomicU64,
}

/// A rule, in one cache line.
#[repr(align(64))]
struct Side([AtomicU64; Rule::WORDS]);

/// Counts changes in its low bits, two for each, and is odd while the next is being written. It
/// repeats the epoch in [`EPOCH`], where a value has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(u64);

impl Version {
    #[inline(always)]
    pub fn changes(self) -> u64 {
        (self.0 & WORD_MAX) >> 1
    }

    #[inline(always)]
    fn epoch(self) -> u64 {
        self.0 >> WORD_BITS & 1
    }

    /// `word` as a value of this version's epoch.
    #[inline(always)]
    pub fn stamp(self, word: u64) -> u64 {
        debug_assert!(word <= WORD_MAX);
        self.0 & EPOCH | word
    }

    /// `word` as a value of the epoch before.
    pub fn stamp_previous(self, word: u64) -> u64 {
        self.stamp(word) ^ EPOCH
    }

    /// The word in `value`: `Ok` if it is of this version's epoch, `Err` if of the one before.
    #[inline(always)]
    pub fn word(self, value: u64) -> Result<u64, u64> {
        if (value ^ self.0) & EPOCH == 0 { Ok(value & WORD_MAX) } else { Err(value & WORD_MAX) }
    }
}

impl LiveRule {
    pub fn new(rule: Rule) -> Self {
        Self {
            version: AtomicU64::new(0),
            sides: [(); 2].map(|()| Side(rule.to_words().map(AtomicU64::new))),
            since: AtomicU64::new(0),
        }
    }

    /// Read this before a value, and a rule after it. If the rule is `Some`, the value is of this
    /// version's epoch or of the one before.
    #[inline(always)]
    pub fn version(&self) -> Version {
        // Pairs with both stores of the version in `replace`.
        Version(self.version.load(Acquire))
    }

    /// The rule, if `version` still stands.
    #[inline(always)]
    pub fn at(&self, version: Version, algorithm: Algorithm) -> Option<Rule> {
        self.side(version.epoch(), version, algorithm)
    }

    /// The rule before that one.
    pub fn before(&self, version: Version, algorithm: Algorithm) -> Option<Rule> {
        let is_being_overwritten = version.0 & 1 == 1;
        self.side(version.epoch() ^ 1, version, algorithm).filter(|_| !is_being_overwritten)
    }

    #[inline(always)]
    fn side(&self, epoch: u64, version: Version, algorithm: Algorithm) -> Option<Rule> {
        let Side(side) = &self.sides[epoch as usize];
        let words = std::array::from_fn(
            #[inline(always)]
            |index| side[index].load(Relaxed),
        );
        // Pairs with the fence in `replace`: whoever saw a new word sees the version change.
        fence(Acquire);
        (self.version.load(Relaxed) == version.0).then(|| Rule::from_words(algorithm, words))
    }

    #[inline]
    pub fn current(&self, algorithm: Algorithm) -> (Version, Rule) {
        loop {
            let version = self.version();
            if let Some(rule) = self.at(version, algorithm) {
                return (version, rule);
            }
        }
    }

    /// When the rule of `version` took effect, if it still stands.
    ///
    /// The first thread to ask dates the change. That is after the flip, and so after the clock
    /// reading of every charge under the old rule.
    pub fn since(&self, version: Version, now: impl FnOnce() -> u64) -> Option<u64> {
        // Pairs with the store in `replace` and the swap below.
        let mut since = self.since.load(Acquire);
        if since == UNDATED | version.0 {
            let now = now();
            since = self
                .since
                .compare_exchange(since, now, AcqRel, Acquire)
                .map_or_else(|won| won, |_| now);
        }
        (self.version() == version).then_some(since)
    }

    /// Makes `rule` the current one. The caller keeps other changes out, and has converted every
    /// value since the last change.
    pub fn replace(&self, rule: Rule) -> Version {
        let last = self.version();
        let next = Version((last.0 + 2) ^ EPOCH);
        self.version.store(last.0 + 1, Release);
        // Pairs with the fence in `side`.
        fence(Release);
        for (cell, word) in self.sides[next.epoch() as usize].0.iter().zip(rule.to_words()) {
            cell.store(word, Relaxed);
        }
        self.since.store(UNDATED | next.0, Release);
        self.version.store(next.0, Release);
        next
    }
}
