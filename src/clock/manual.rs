//! A clock that tests move by hand.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

#[derive(Debug, Default)]
pub(super) struct Manual {
    /// Stored with `Release` in `change` and loaded with `Acquire` in `now`.
    nanos: AtomicU64,
    /// Held to change the time, so that a thread about to wait cannot miss the change.
    changing: Mutex<()>,
    threads: Condvar,
    #[cfg(feature = "tokio")]
    tasks: tokio::sync::Notify,
}

impl Manual {
    pub fn now(&self) -> u64 {
        self.nanos.load(Acquire)
    }

    pub fn change(&self, to: impl FnOnce(u64) -> u64) {
        let changing = self.lock();
        self.nanos.store(to(self.now()), Release);
        drop(changing);
        self.threads.notify_all();
        #[cfg(feature = "tokio")]
        self.tasks.notify_waiters();
    }

    pub fn block_until(&self, due: u64) {
        drop(self.threads.wait_while(self.lock(), |()| self.now() < due));
    }

    #[cfg(feature = "tokio")]
    pub async fn sleep_until(&self, due: u64) {
        loop {
            // Made before the time is read, so that it hears of any later change.
            let changed = self.tasks.notified();
            if self.now() >= due {
                return;
            }
            changed.await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
