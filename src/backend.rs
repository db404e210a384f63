//! What a server needs of a limiter, wherever that keeps its state.

use std::fmt;
use std::future::{Ready, ready};
use std::time::Duration;

use smallvec::SmallVec;

use crate::key::KeyBytes;
use crate::limiter::{Bundle, Wait};
use crate::{Decision, Error, Key, Limiter, Quota, Request};

/// A limiter that a server can be generic over: [`Limiter`], or with the feature `redis`,
/// `RedisLimiter`.
///
/// ```
/// use nanolimit::{Backend, Charge, Error, Limiter, Quota};
///
/// async fn admit<B: Backend>(limiter: &B, user: &str) -> Result<bool, Error> {
///     let daily = Charge::new(limiter, user).quota(Quota::per_day(1));
///     Ok(B::decide(&[Charge::new(limiter, user), daily]).await?.is_allowed())
/// }
///
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let limiter = Limiter::new(Quota::per_second(10), 1_000)?;
/// assert!(admit(&limiter, "alice").await?);
/// assert!(!admit(&limiter, "alice").await?);
/// # Ok::<(), Error>(())
/// # }).unwrap();
/// ```
///
/// Each method fails if a charge's quota is one that its limiter cannot take. A store that does
/// not answer a decision is not an error: the decision says so.
pub trait Backend: Clone + Send + Sync + 'static {
    /// The future of [`decide`](Self::decide).
    type Deciding: Future<Output = Result<Outcome, Error>> + Send + Unpin + 'static;

    /// Makes all of `charges` now, or none, as [`check_all`](crate::check_all) does.
    fn decide(charges: &[Charge<'_, Self>]) -> Self::Deciding;

    /// Decides one charge on the spot, if the state is in this process. It spares the HTTP layer
    /// recording the key and moving the outcome, which together cost more than the check.
    #[doc(hidden)]
    #[inline(always)]
    fn decide_here(&self, _key: impl Key, _cost: u64, _quota: Option<Quota>) -> Option<Decision> {
        None
    }

    /// Makes all of `charges` within `max_wait`, or none, as [`wait_all`](crate::wait_all) does.
    fn wait(
        charges: &[Charge<'_, Self>],
        max_wait: Duration,
    ) -> impl Future<Output = Result<Outcome, Error>> + Send;

    /// Gives the cost of `charge` back, as [`Request::refund`] does.
    fn refund(charge: &Charge<'_, Self>) -> impl Future<Output = Result<(), Error>> + Send;
}

/// A key and a cost, for one limiter of the type `B`.
#[derive(Clone)]
#[must_use]
pub struct Charge<'a, B> {
    pub(crate) limiter: &'a B,
    pub(crate) key: KeyBytes,
    pub(crate) cost: u64,
    pub(crate) quota: Option<Quota>,
}

impl<'a, B> Charge<'a, B> {
    /// One unit for `key`, under the limiter's quota.
    #[inline]
    pub fn new(limiter: &'a B, key: impl Key) -> Self {
        Self { limiter, key: KeyBytes::new(&key), cost: 1, quota: None }
    }

    /// Sets the cost, as [`Request::cost`] does.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Holds the key to `quota` instead, as [`Limiter::with_quota`] does.
    #[inline]
    pub fn quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }
}

impl<B> fmt::Debug for Charge<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge")
            .field("cost", &self.cost)
            .field("quota", &self.quota)
            .finish_non_exhaustive()
    }
}

/// A decision for each of some charges. They were all made if all are allowed, and else none was.
#[derive(Clone, Debug)]
#[must_use = "a limit holds only if you act on the outcome"]
pub struct Outcome(SmallVec<[Decision; 1]>);

impl Outcome {
    /// Whether the request may go now.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.0.iter().all(Decision::is_allowed)
    }

    /// The decisions, in the order of the charges.
    #[inline]
    pub fn decisions(&self) -> &[Decision] {
        &self.0
    }

    /// The decision that binds, as [`check_all`](crate::check_all) gives it.
    #[inline]
    pub fn binding(&self) -> Decision {
        Decision::binding(&self.0)
    }
}

impl FromIterator<Decision> for Outcome {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Decision>>(decisions: I) -> Self {
        Self(decisions.into_iter().collect())
    }
}

impl Charge<'_, Limiter> {
    #[inline(always)]
    fn request(&self) -> Result<Request<'_>, Error> {
        request(self.limiter, &self.key, self.cost, self.quota)
    }
}

#[inline(always)]
fn request(
    limiter: &Limiter,
    key: impl Key,
    cost: u64,
    quota: Option<Quota>,
) -> Result<Request<'_>, Error> {
    let request = limiter.key(key).cost(cost);
    match quota {
        Some(quota) => request.under(quota),
        None => Ok(request),
    }
}

fn requests<'a>(charges: &'a [Charge<'_, Limiter>]) -> Result<SmallVec<[Request<'a>; 4]>, Error> {
    charges.iter().map(Charge::request).collect()
}

impl Backend for Limiter {
    type Deciding = Ready<Result<Outcome, Error>>;

    #[inline]
    fn decide(charges: &[Charge<'_, Self>]) -> Self::Deciding {
        ready(match charges {
            // One charge has nothing to roll back, so it needs no look beforehand.
            [charge] => charge.request().map(|request| Outcome([request.check()].into())),
            _ => requests(charges).map(|requests| {
                let mut bundle = Bundle::default();
                bundle.fill(requests);
                bundle.decide(0);
                bundle.decisions().collect()
            }),
        })
    }

    #[inline(always)]
    fn decide_here(&self, key: impl Key, cost: u64, quota: Option<Quota>) -> Option<Decision> {
        Some(request(self, key, cost, quota).ok()?.check())
    }

    async fn wait(charges: &[Charge<'_, Self>], max_wait: Duration) -> Result<Outcome, Error> {
        let wait = Wait::new(requests(charges)?, max_wait);
        Ok(wait.finish().await.decisions().collect())
    }

    async fn refund(charge: &Charge<'_, Self>) -> Result<(), Error> {
        charge.request().map(Request::refund)
    }
}
