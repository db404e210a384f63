//! Tests that watch the allocator or stand in for the system's clock, and so need a process of
//! their own.

#[allow(unsafe_code)]
mod hooks;
mod memory;
#[cfg(target_os = "linux")]
mod wall_clock;
