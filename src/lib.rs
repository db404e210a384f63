//! A lock-free, fixed-memory, keyed rate limiter.

mod algorithm;
#[cfg(feature = "tokio")]
mod backend;
mod clock;
mod decision;
mod error;
#[cfg(feature = "http")]
pub mod http;
mod key;
mod limiter;
mod platform;
mod quota;
#[cfg(feature = "redis")]
pub mod redis;
mod span;
mod table;
mod text;

pub use algorithm::Algorithm;
#[cfg(feature = "tokio")]
pub use backend::{Backend, Charge, Outcome};
pub use clock::Clock;
pub use decision::{Decision, Reason};
pub use error::{Error, ErrorKind};
pub use key::{Key, KeyWriter};
#[cfg(feature = "tokio")]
pub use limiter::wait_all;
pub use limiter::{Builder, Limiter, Permit, Request, Stats, WhenFull, check_all, reserve_all};
pub use quota::Quota;
