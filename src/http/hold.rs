//! Which refused requests are held back instead, and how many.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::span::{nanos, saturate};
use crate::{Algorithm, Decision, Reason};

#[derive(Clone)]
pub(super) struct Holding {
    pub max_delay: Option<Duration>,
    places: Arc<Semaphore>,
}

/// One request's place among those held, until it is dropped.
pub(super) struct Place {
    pub max_wait: Duration,
    _permit: OwnedSemaphorePermit,
}

impl Default for Holding {
    fn default() -> Self {
        Self { max_delay: None, places: Arc::new(Semaphore::new(1_000)) }
    }
}

impl Holding {
    pub fn set_places(&mut self, count: usize) {
        self.places = Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
    }

    /// How long a refused request may be held, if that would help.
    pub fn max_wait(&self, decisions: &[Decision]) -> Option<Duration> {
        let refusals = decisions.iter().filter(|decision| !decision.is_allowed());
        let max_wait = self.max_delay.or_else(|| refusals.clone().filter_map(queue_time).max())?;
        for refusal in refusals {
            let longest = queue_time(refusal).map_or(max_wait, |time| time.min(max_wait));
            if refusal.reason() != Some(Reason::Limited) || refusal.retry_after()? > longest {
                return None;
            }
        }
        Some(max_wait)
    }

    /// A place, if one is free.
    pub fn place(&self, max_wait: Duration) -> Option<Place> {
        Some(Place { max_wait, _permit: Arc::clone(&self.places).try_acquire_owned().ok()? })
    }
}

/// How long the last place in a leaky bucket's queue waits. `None` for the other algorithms.
fn queue_time(decision: &Decision) -> Option<Duration> {
    let quota = (decision.algorithm() == Algorithm::LeakyBucket).then(|| decision.quota())?;
    let ahead = u128::from(quota.burst_size().checked_sub(1)?);
    let time = (ahead * u128::from(nanos(quota.period()))).div_ceil(quota.count().into());
    Some(Duration::from_nanos(saturate(time)))
}
