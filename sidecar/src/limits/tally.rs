//! Counts for the metrics.

use std::sync::atomic::AtomicU64;

/// What came of the descriptors that matched one rule.
#[derive(Default)]
pub struct Tally {
    pub ok: AtomicU64,
    pub over_limit: AtomicU64,
    /// Refused because their table had no room.
    pub full: AtomicU64,
    /// Let through by shadow mode alone.
    pub shadowed: AtomicU64,
}

/// What came of calls, and of reloads.
#[derive(Default)]
pub struct Totals {
    pub ok: AtomicU64,
    pub over_limit: AtomicU64,
    pub invalid: AtomicU64,
    /// The store did not answer.
    pub failed: AtomicU64,
    pub reloads: AtomicU64,
    pub failed_reloads: AtomicU64,
}
