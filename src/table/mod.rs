//! A fixed, sharded, lock-free table from keys to 61-bit values. It knows nothing of algorithms.
//!
//! A key may live in three buckets of its shard, and is in the first, its *home*, most of the
//! time. Nothing is ever deleted in the background: a new key takes over the slot of an idle one.
//!
//! - [`word`] draws the two words of a slot, and [`slot`] has the rules for touching them.
//! - [`vacancy`] picks a slot for a new key, and [`claim`] takes it.
//! - [`ring`] is the extra memory that a slot has under the sliding log.

mod claim;
mod ring;
mod slot;
mod vacancy;
mod word;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
pub(crate) use ring::Ring;
pub(crate) use slot::Entry;
use slot::{Bucket, Slot};
pub(crate) use vacancy::{Full, Tenants};
use word::Name;
pub(crate) use word::{GROUPS, Group, VALUE_MAX};

use crate::platform::{AtomicU64, SLOTS, SPARE_BUCKETS, fence, resident, zeroed_on_demand};

/// The buckets that a key may live in.
const CHOICES: usize = 3;

/// Keys to five slots at full capacity. With three choices of eight slots, none is refused.
const KEYS_PER_FIVE_SLOTS: usize = 3;

/// Keys spread unevenly over shards, so each must be large enough for that not to matter.
const FEWEST_BUCKETS_IN_A_SHARD: usize = 4_096;
const MOST_SHARDS: usize = 16;

/// An odd number near 2⁶⁴/φ. Multiplying by it spreads a number's low bits over the high ones.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Which entry is meant: that of one key in one group.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    hash: u64,
    name: Name,
}

impl Address {
    #[inline(always)]
    pub fn new(key_hash: u64, group: Group) -> Self {
        // Each group has its own buckets for a key, or a key with many quotas would fill them.
        let hash = key_hash ^ u64::from(group).wrapping_mul(SPREAD);
        Self { hash, name: Name::new(group, hash) }
    }
}

/// Maps `hash` evenly onto `0..range`, by its high bits.
#[inline(always)]
fn scale(hash: u64, range: usize) -> usize {
    ((u128::from(hash) * range as u128) >> 64) as usize
}

/// What a run of buckets has in common. Checks on known keys never touch it.
#[derive(Default)]
struct Shard {
    /// A time by which every key that lost its slot here was idle. See [`claim`].
    floor: AtomicU64,
    refused: AtomicU64,
}

/// The size of a table.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    shards: usize,
    buckets_per_shard: usize,
    ring_length: usize,
}

impl Shape {
    /// A shape that holds `capacity` keys, each with a ring of `ring_length` words.
    pub fn new(capacity: usize, ring_length: usize) -> Self {
        let buckets = capacity.saturating_mul(5).div_ceil(KEYS_PER_FIVE_SLOTS * SLOTS);
        let buckets = (buckets + SPARE_BUCKETS).max(CHOICES);
        let shards = (buckets / FEWEST_BUCKETS_IN_A_SHARD).clamp(1, MOST_SHARDS);
        Self { shards, buckets_per_shard: buckets.div_ceil(shards), ring_length }
    }

    fn buckets(self) -> usize {
        self.shards * self.buckets_per_shard
    }

    pub fn ring_bytes(self) -> usize {
        self.buckets().saturating_mul(SLOTS * size_of::<u64>()).saturating_mul(self.ring_length)
    }

    pub fn bytes(self) -> usize {
        let buckets = self.buckets().saturating_mul(size_of::<CachePadded<Bucket>>());
        let shards = self.shards * size_of::<CachePadded<Shard>>();
        buckets.saturating_add(shards).saturating_add(self.ring_bytes())
    }
}

pub(crate) struct Table {
    /// Each shard's buckets in turn, so that a key's home is one multiplication away.
    buckets: Box<[CachePadded<Bucket>]>,
    shards: Box<[CachePadded<Shard>]>,
    rings: Box<[AtomicU64]>,
    shape: Shape,
}

impl Table {
    /// `None` if the memory cannot be had.
    pub fn new(shape: Shape) -> Option<Self> {
        Some(Self {
            rings: zeroed_on_demand(shape.ring_bytes() / size_of::<u64>())?,
            buckets: resident(shape.buckets())?,
            shards: resident(shape.shards)?,
            shape,
        })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    #[inline(always)]
    fn home(&self, address: Address) -> usize {
        scale(address.hash, self.buckets.len())
    }

    #[inline]
    fn shard(&self, address: Address) -> &Shard {
        &self.shards[scale(address.hash, self.shape.shards)]
    }

    /// Three different buckets of the key's shard, home first.
    #[inline(always)]
    fn choices(&self, address: Address) -> [usize; CHOICES] {
        let Shape { shards, buckets_per_shard: length, .. } = self.shape;
        let (home, first) = (self.home(address), scale(address.hash, shards) * length);
        let after_home = |step: usize| {
            let ahead = home + 1 + step;
            if ahead < first + length { ahead } else { ahead - length }
        };
        let spread = address.hash.wrapping_mul(SPREAD);
        let one = scale(spread, length - 1);
        let other = scale(spread.rotate_left(32).wrapping_mul(SPREAD), length - 2);
        [home, after_home(one), after_home(other + usize::from(other >= one))]
    }

    #[inline(always)]
    fn slot(&self, bucket: usize, index: usize) -> Slot<'_> {
        self.buckets[bucket].slot(bucket, index)
    }

    /// The slots of `bucket` that bear the key's name.
    #[inline(always)]
    fn namesakes(&self, bucket: usize, address: Address) -> impl Iterator<Item = Slot<'_>> {
        let indices = self.buckets[bucket].resembling(address.name);
        let slots = indices.map(move |index| self.slot(bucket, index));
        slots.filter(move |slot| slot.name().is(address.name))
    }

    /// The key's entry, if it is where most are. A miss proves nothing.
    #[inline(always)]
    pub fn find_at_home(&self, address: Address) -> Option<Entry<'_>> {
        let home = self.home(address);
        let bucket = &self.buckets[home];
        bucket.prefetch_states();
        let index = bucket.resembling(address.name).next()?;
        bucket.slot(home, index).entry().filter(|entry| entry.name.is(address.name))
    }

    /// The key's entry, if it has a value.
    #[inline(always)]
    pub fn find(&self, address: Address) -> Option<Entry<'_>> {
        let choices = self.choices(address);
        self.prefetch_away(choices);
        for bucket in choices {
            for slot in self.namesakes(bucket, address) {
                if let Some(entry) = slot.entry().filter(|entry| entry.name.is(address.name)) {
                    return Some(entry);
                }
            }
        }
        None
    }

    #[inline(always)]
    pub fn prefetch_home(&self, address: Address) {
        let bucket = &self.buckets[self.home(address)];
        bucket.prefetch_names();
        bucket.prefetch_states();
    }

    /// Prefetches the key's other buckets, unless it is at home.
    #[inline(always)]
    pub fn prefetch_if_away(&self, address: Address) {
        if self.buckets[self.home(address)].resembling(address.name).next().is_none() {
            self.prefetch_away(self.choices(address));
        }
    }

    #[inline(always)]
    fn prefetch_away(&self, [_, away @ ..]: [usize; CHOICES]) {
        for bucket in away {
            self.buckets[bucket].prefetch_names();
            self.buckets[bucket].prefetch_states();
        }
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.buckets.len())
            .flat_map(move |bucket| (0..SLOTS).map(move |index| self.slot(bucket, index)))
    }

    /// Every entry that has a value.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.slots().filter_map(Slot::entry)
    }

    /// Calls `is_done` on each entry of `group` until it says yes, and withdraws the group's claims.
    ///
    /// A claim that this misses is committed by a thread that sees all that the caller stored before.
    pub fn sweep(&self, group: Group, mut is_done: impl FnMut(Entry<'_>) -> bool) {
        // Pairs with the fence in `settle_claim`.
        fence(SeqCst);
        for slot in self.slots() {
            loop {
                let state = slot.state();
                let done = match (state.claim(), state.value()) {
                    (Some(claimant), _) => claimant.group() != group || slot.withdraw(claimant),
                    (_, Some(_)) => {
                        slot.entry().is_some_and(|entry| entry.group() != group || is_done(entry))
                    }
                    _ => true,
                };
                if done {
                    break;
                }
            }
        }
    }

    pub fn count_refusal(&self, address: Address) {
        self.shard(address).refused.fetch_add(1, Relaxed);
    }

    pub fn refusals(&self) -> u64 {
        self.shards.iter().map(|shard| shard.refused.load(Relaxed)).sum()
    }
}

/// A set of a bucket's slots, lowest first.
#[derive(Clone, Copy, Default)]
struct Indices(u32);

impl Indices {
    #[inline(always)]
    fn with(self, index: usize, is_member: bool) -> Self {
        Self(self.0 | u32::from(is_member) << index)
    }
}

impl Iterator for Indices {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lowest = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}
