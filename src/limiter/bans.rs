//! Bans. Each is an entry of its own, whose value is the time at which it ends.

use std::sync::atomic::Ordering::Relaxed;

use super::engine::Engine;
use super::plans::BANS;
use crate::algorithm::with_meter;
use crate::platform::{AtomicU64, BAN_GROUPS, Backoff};
use crate::table::{Address, Full, VALUE_MAX};

/// For each group of keys, when its last ban ends. Until somebody is banned, this is all that a
/// check reads.
pub(super) struct Bans([AtomicU64; BAN_GROUPS]);

impl Bans {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }

    /// `Relaxed` is enough: a check that comes after a ban, by any ordering, sees the raise.
    #[inline(always)]
    fn last_end(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % BAN_GROUPS]
    }

    #[inline(always)]
    pub fn may_cover(&self, hash: u64, now: u64) -> bool {
        now < self.last_end(hash).load(Relaxed)
    }
}

impl Engine {
    /// When the key's ban ends, if it has one at `now`.
    #[inline(always)]
    pub fn banned_until(&self, hash: u64, now: u64) -> Option<u64> {
        if self.bans.may_cover(hash, now) {
            self.ban_end(hash).filter(|&end| now < end)
        } else {
            None
        }
    }

    #[inline(never)]
    fn ban_end(&self, hash: u64) -> Option<u64> {
        self.table.find(Address::new(hash, BANS))?.value()
    }

    /// Bans a key for `length` nanoseconds, or for as long as it is banned already.
    pub fn ban(&self, hash: u64, length: u64) -> Result<(), Full> {
        let (address, now) = (Address::new(hash, BANS), self.clock.now());
        let end = now.saturating_add(length).min(VALUE_MAX);
        if end == now {
            return Ok(());
        }
        self.bans.last_end(hash).fetch_max(end, Relaxed);
        let backoff = Backoff::new();
        loop {
            let entry = match self.table.find(address) {
                Some(entry) => Some(entry),
                None => with_meter!(self.algorithm, M => {
                    self.table.site(address).claim(&self.tenants::<M>())?.map(|(claim, _)| claim)
                }),
            };
            if entry.and_then(|entry| entry.replace(entry.value().unwrap_or(0).max(end))).is_some()
            {
                return Ok(());
            }
            backoff.spin();
        }
    }
}
