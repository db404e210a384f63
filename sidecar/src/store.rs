//! Where usage is kept: in this process, or in Redis.

use nanolimit::{Algorithm, Backend, Clock, Error, Limiter, Quota, WhenFull};

/// A source of limiters.
pub trait Store: Send + Sync + 'static {
    type Limiter: Backend;

    /// A limiter with room for `keys` counters.
    fn open(&self, algorithm: Algorithm, quota: Quota, keys: usize)
    -> Result<Self::Limiter, Error>;

    /// A handle on `limiter` for another quota, if it can take that one.
    fn with_quota(limiter: &Self::Limiter, quota: Quota) -> Result<Self::Limiter, Error>;

    /// The share of its room that `limiter` is using, if that is fixed. It may take milliseconds.
    fn fill(limiter: &Self::Limiter) -> Option<f64>;
}

/// Tables in this process.
#[derive(Default)]
pub struct Local {
    pub when_full: WhenFull,
    pub clock: Clock,
}

impl Store for Local {
    type Limiter = Limiter;

    fn open(&self, algorithm: Algorithm, quota: Quota, keys: usize) -> Result<Limiter, Error> {
        let builder = Limiter::builder(quota, keys).algorithm(algorithm);
        builder.when_full(self.when_full).clock(self.clock.clone()).build()
    }

    fn with_quota(limiter: &Limiter, quota: Quota) -> Result<Limiter, Error> {
        limiter.with_quota(quota)
    }

    fn fill(limiter: &Limiter) -> Option<f64> {
        let stats = limiter.stats();
        Some(stats.live_keys as f64 / stats.capacity as f64)
    }
}
