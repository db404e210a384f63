//! The headers that tell a client about its limits.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::Event;
use super::text::Text;
use crate::span::{SECOND, nanos, saturate};
use crate::{Decision, Quota};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// Which headers tell clients about their limits. A refusal has `Retry-After` in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Headers {
    /// `RateLimit-Policy: "default";q=100;w=60` and `RateLimit: "default";r=50;t=30`, as in
    /// draft-ietf-httpapi-ratelimit-headers-10.
    #[default]
    RateLimit,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset`, for the limit that
    /// binds. The reset is in seconds from now.
    XRateLimit,
    /// None.
    None,
}

/// One response's headers, ready for when it comes.
pub(super) enum Fields {
    RateLimit { policy: HeaderValue, state: HeaderValue },
    XRateLimit { limit: u64, remaining: u64, reset: u64 },
}

impl Fields {
    #[inline]
    pub fn new(style: Headers, event: &Event<'_>) -> Option<Self> {
        match style {
            _ if event.finding.limits.is_empty() => None,
            Headers::None => None,
            Headers::RateLimit => Some(Self::rate_limit(event)),
            Headers::XRateLimit => event.decision().map(|binding| Self::XRateLimit {
                limit: binding.limit(),
                remaining: binding.remaining(),
                reset: reset(&binding),
            }),
        }
    }

    fn rate_limit(event: &Event<'_>) -> Self {
        let (mut policy, mut state) = (Text::default(), Text::default());
        policy.list(event.policies(), |text, policy| {
            let (count, window) = in_whole_seconds(policy.decision.quota());
            text.raw(";q=").number(count).raw(";w=").number(window);
        });
        // A limit that did not refuse may reset after `Retry-After`, which the draft rules out.
        state.list(event.deciding_policies(), |text, policy| {
            text.raw(";r=").number(policy.decision.remaining());
            text.raw(";t=").number(reset(policy.decision));
        });
        Self::RateLimit { policy: policy.to_header(), state: state.to_header() }
    }

    /// Adds to what a layer further in has said, or for the trio, keeps the tighter of the two.
    #[inline]
    pub fn add_to(self, headers: &mut HeaderMap) {
        match self {
            Self::RateLimit { policy, state } => {
                headers.append(RATELIMIT_POLICY, policy);
                headers.append(RATELIMIT, state);
            }
            Self::XRateLimit { limit, remaining, reset } => {
                let inner = headers.get(X_REMAINING).and_then(|it| it.to_str().ok()?.parse().ok());
                let is_refusal = headers.contains_key(http::header::RETRY_AFTER);
                if inner.is_none_or(|inner: u64| remaining < inner && !is_refusal) {
                    headers.insert(X_LIMIT, limit.into());
                    headers.insert(X_REMAINING, remaining.into());
                    headers.insert(X_RESET, reset.into());
                }
            }
        }
    }
}

/// Seconds until a retry passes, if one will. Never 0, which would invite a busy loop.
#[inline]
pub(super) fn retry_seconds(decision: &Decision) -> Option<u64> {
    decision.retry_after().map(|wait| seconds(wait).max(1))
}

#[inline]
fn reset(decision: &Decision) -> u64 {
    retry_seconds(decision).unwrap_or_else(|| seconds(decision.reset_after()))
}

#[inline]
fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// A count and a window of whole seconds, at a rate no higher than that of `quota`.
#[inline]
fn in_whole_seconds(quota: Quota) -> (u64, u64) {
    let (count, period, window) = (quota.count(), quota.period(), seconds(quota.period()));
    if period.subsec_nanos() == 0 {
        return (count, window);
    }
    (saturate(u128::from(count) * u128::from(window * SECOND) / u128::from(nanos(period))), window)
}
