//! Stands in for `src/clock`: a manual clock that can lag on one thread, and that orders nothing.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::model;
use crate::platform::AtomicU64;

thread_local!(static LAG: Cell<u64> = const { Cell::new(0) });
loom::thread_local!(static MODELLED_LAG: Cell<u64> = Cell::new(0));

fn with_lag<T>(access: impl FnOnce(&Cell<u64>) -> T) -> T {
    if model::memory().is_some() { MODELLED_LAG.with(access) } else { LAG.with(access) }
}

/// Makes this thread's readings `nanos` behind.
pub(crate) fn lag(nanos: u64) {
    with_lag(|lag| lag.set(nanos));
}

#[derive(Clone)]
pub(crate) struct Clock(Arc<AtomicU64>);

impl Clock {
    pub fn advance(&self, nanos: u64) {
        self.0.fetch_add(nanos, Relaxed);
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self(Arc::new(AtomicU64::never_stale(0)))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Clock")
    }
}

pub(crate) struct Timeline(Arc<AtomicU64>);

impl Timeline {
    pub fn new(Clock(time): Clock) -> Self {
        Self(time)
    }

    pub fn origin(&self) -> u64 {
        0
    }

    pub fn now(&self) -> u64 {
        self.now_latest() - with_lag(Cell::get)
    }

    /// The system's clock is the same on every core.
    pub fn now_latest(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn now_ordered(&self) -> u64 {
        self.now()
    }

    pub fn block_until(&self, _: u64) {
        unreachable!("no step waits");
    }
}
