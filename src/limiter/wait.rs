//! Waiting for a request's turn, the same for a thread and for a task.

use std::time::Duration;

use smallvec::SmallVec;

use super::Request;
use super::all::{Bundle, Stays};
use crate::clock::Timeline;
use crate::span::{HORIZON, nanos};

/// Like [`reserve_all`](crate::reserve_all), and then waits as [`Request::wait`] does.
///
/// # Errors
///
/// The refusal that binds. Nothing is spent.
#[cfg(feature = "tokio")]
pub fn wait_all<'a, I: IntoIterator<Item = Request<'a>>>(
    requests: I,
    max_wait: Duration,
) -> impl Future<Output = Result<Vec<super::Permit>, crate::Decision>> + Send + use<'a, I> {
    let wait = Wait::new(requests, max_wait);
    async move { wait.finish().await.into_permits() }
}

/// A bundle on its way to a decision. Dropping it withdraws a booking that has not come due.
pub(crate) struct Wait<'a> {
    requests: SmallVec<[Request<'a>; 4]>,
    /// The latest try. Each has its own, since `set_quota` can part two requests that shared an account.
    bundle: Bundle<'a>,
    max_wait: u64,
    /// On the first request's clock.
    started: Option<u64>,
    /// What was charged, while a booking has not come due.
    booked: Option<Stays>,
}

impl<'a> Wait<'a> {
    pub fn new(requests: impl IntoIterator<Item = Request<'a>>, max_wait: Duration) -> Self {
        let (requests, bundle) = (requests.into_iter().collect(), Bundle::default());
        Self { requests, bundle, max_wait: nanos(max_wait), started: None, booked: None }
    }

    #[cfg(feature = "tokio")]
    pub async fn finish(mut self) -> Bundle<'a> {
        while let Some((clock, due)) = self.next_sleep() {
            clock.sleep_until(due).await;
        }
        self.into_bundle()
    }

    pub fn finish_blocking(mut self) -> Bundle<'a> {
        while let Some((clock, due)) = self.next_sleep() {
            clock.block_until(due);
        }
        self.into_bundle()
    }

    /// Tries the bundle unless it is booked. Gives the time to sleep until, or `None` when the
    /// decisions are final.
    fn next_sleep(&mut self) -> Option<(&'a Timeline, u64)> {
        if self.booked.take().is_some() {
            self.bundle.arrive();
            return None;
        }
        self.bundle = Bundle::default();
        self.bundle.fill(self.requests.iter().copied());
        let now = self.bundle.clock(0)?.now();
        let waited = now.saturating_sub(*self.started.get_or_insert(now));
        let patience = self.max_wait.saturating_sub(waited);

        let is_charged = self.bundle.decide(patience);
        let binding = self.bundle.binding();
        self.booked = (binding.delay() > 0).then(|| self.bundle.stays());
        // The clock stops at the horizon, so no wait helps beyond it.
        let patience = patience.min(HORIZON.saturating_sub(binding.now()));
        let sleep = if is_charged { binding.wait() } else { binding.worth_waiting(patience) }?;
        Some((self.bundle.clock(binding.index())?, binding.now().saturating_add(sleep)))
    }

    fn into_bundle(mut self) -> Bundle<'a> {
        std::mem::take(&mut self.bundle)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(stays) = &self.booked {
            self.bundle.cancel(stays);
        }
    }
}
