//! Spans of time in nanoseconds, and the ones that bound a state word.

use std::time::Duration;

pub(crate) const SECOND: u64 = 1_000_000_000;
pub(crate) const YEAR: u64 = 365 * 86_400 * SECOND;

/// How long a limiter's clock runs. After that it stands still, so nothing wraps.
pub(crate) const HORIZON: u64 = 30 * YEAR;

/// `duration` in nanoseconds, or as many as fit.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    saturate(duration.as_nanos())
}

#[inline]
pub(crate) fn saturate(wide: u128) -> u64 {
    wide.try_into().unwrap_or(u64::MAX)
}
