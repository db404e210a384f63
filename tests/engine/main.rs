//! The in-process limiter, through its public API alone.

mod algorithms;
mod audit;
mod bad_input;
mod bans;
mod capacity;
mod keys;
mod model;
mod parsing;
mod quotas;
mod range;
mod reserve;
mod several;
mod support;
mod threads;
mod wait;
