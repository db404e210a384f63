//! Which refused requests are held back instead, and how many.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::span::{nanos, saturate};
use crate::{Algorithm, Decision, Outcome, Reason};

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

    /// A place for a request, if it was refused, a wait would help, and one is free.
    #[inline]
    pub fn place_for(&self, outcome: &Outcome) -> Option<Place> {
        if outcome.is_allowed() { None } else { self.place_for_refused(outcome) }
    }

    fn place_for_refused(&self, outcome: &Outcome) -> Option<Place> {
        let decisions = outcome.decisions().iter();
        let max_wait = self.max_delay.or_else(|| decisions.clone().filter_map(queue_time).max())?;
        let can_wait = |decision: &Decision| {
            decision.reason() == Some(Reason::Limited) && decision.retry_after() <= Some(max_wait)
        };
        if !decisions.filter(|decision| !decision.is_allowed()).all(can_wait) {
            return None;
        }
        Some(Place { max_wait, _permit: Arc::clone(&self.places).try_acquire_owned().ok()? })
    }
}

/// How long a leaky bucket's full queue takes to drain. `None` for the other algorithms.
fn queue_time(decision: &Decision) -> Option<Duration> {
    let quota = (decision.algorithm() == Algorithm::LeakyBucket).then(|| decision.quota())?;
    let time = u128::from(nanos(quota.period())) * u128::from(quota.burst_size());
    Some(Duration::from_nanos(saturate(time.checked_div(quota.count().into())?)))
}
