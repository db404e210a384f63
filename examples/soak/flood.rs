//! Floods a small table with distinct keys. Memory must stay flat, and a key at its limit must
//! stay refused.

use std::error::Error;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use nanolimit::{Algorithm, Clock, Limiter, Quota, Reason, WhenFull};

const CAPACITY: usize = 100_000;

/// The keys that arrive before the last ones go idle: enough to fill the table and then some.
const WAVE: u64 = 250_000;

/// Room for threads' stacks and the allocator's own needs.
const MOST_GROWTH: u64 = 1 << 20;

pub fn run(keys: u64, threads: usize) -> Result<(), Box<dyn Error>> {
    println!("Floods of {keys} keys from {threads} threads, at a capacity of {CAPACITY}\n");
    println!("algorithm        when full         admitted  refused, full  memory growth  seconds");
    let denying = Algorithm::ALL.iter().map(|&algorithm| (algorithm, WhenFull::Deny));
    for (algorithm, policy) in denying.chain([(Algorithm::TokenBucket, WhenFull::EvictLightest)]) {
        flood(algorithm, policy, keys, threads)
            .map_err(|cause| format!("{algorithm}, {policy}: {cause}"))?;
    }
    println!();
    Ok(())
}

fn flood(
    algorithm: Algorithm,
    policy: WhenFull,
    keys: u64,
    threads: usize,
) -> Result<(), Box<dyn Error>> {
    let clock = Clock::manual();
    let builder = Limiter::builder(Quota::per_second(1), CAPACITY).clock(clock.clone());
    let limiter = builder.algorithm(algorithm).when_full(policy).build()?;
    let yearly = limiter.with_quota("1/year".parse()?)?;
    if !yearly.check("abuser").is_allowed() {
        return Err("a first request was refused".into());
    }

    let (start, mut admitted, mut settled, mut growth) = (Instant::now(), 0, None, None);
    for first in (0..keys).step_by(WAVE as usize) {
        admitted += wave(&limiter, &yearly, first..keys.min(first + WAVE), threads)?;
        clock.advance(Duration::from_secs(2));
        // The first wave touches every page that the limiter has.
        settled = settled.or(resident_bytes());
        growth =
            growth.max(resident_bytes().zip(settled).map(|(now, then)| now.saturating_sub(then)));
    }

    let refused = limiter.stats().refused_full;
    let shown = growth.map_or("unknown".into(), |bytes| format!("{} KiB", bytes >> 10));
    let seconds = start.elapsed().as_secs_f64();
    println!(
        "{algorithm:<15}  {policy:<14}  {admitted:>10}  {refused:>13}  {shown:>13}  {seconds:>7.1}"
    );
    if growth > Some(MOST_GROWTH) {
        Err("memory grew".into())
    } else if admitted + refused != keys {
        Err("a new key was refused for something other than room".into())
    } else if admitted < keys / WAVE * CAPACITY as u64 {
        Err("idle keys did not give up their slots".into())
    } else {
        Ok(())
    }
}

/// Checks each of `keys` once, and the abuser all the while. Gives how many were admitted.
fn wave(
    limiter: &Limiter,
    yearly: &Limiter,
    keys: Range<u64>,
    threads: usize,
) -> Result<u64, String> {
    let share = |thread: usize| {
        let mut admitted = 0;
        for (index, key) in keys.clone().skip(thread).step_by(threads).enumerate() {
            admitted += u64::from(limiter.check(key).is_allowed());
            if index % 1_000 == 0 && yearly.check("abuser").reason() != Some(Reason::Limited) {
                return Err(format!("a key at its limit was forgotten after {key} others"));
            }
        }
        Ok(admitted)
    };
    thread::scope(|scope| {
        let running: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        running.into_iter().map(|thread| thread.join().expect("a thread panicked")).sum()
    })
}

/// The process's resident memory, on Linux.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
