//! Replays a trace through all five algorithms on the manual clock, and compares their verdicts.
//!
//!     cargo run --release --example compare -- [FILE] [--quota 10/min]...

mod trace;

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use lexopt::prelude::*;
use nanolimit::{Algorithm, Clock, Limiter, Quota, Reason};
use trace::Trace;

const USAGE: &str = "\
usage: compare [FILE] [--quota QUOTA]...

FILE has a line for each request: its time in seconds and its client, separated by a tab, a
semicolon, a comma or spaces. With a header that names \"seconds\" and \"client\", it may have other
columns. Clients are compared exactly, as keys are. With no file, built-in traffic is replayed.
QUOTA is each client's limit, 10/min by default.";

const LEGEND: &str = "\
Worst burst: the most that one client got through in any one period. Extra: passed, but refused by
the exact log. Missing: the reverse. The leaky bucket queues what it can; the others never wait.";

/// Large enough that a limiter's fixed overhead does not show in its bytes a key.
const LEAST_CAPACITY: usize = 10_000;

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("compare: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut file, mut quotas) = (None::<PathBuf>, Vec::<Quota>::new());
    let mut arguments = lexopt::Parser::from_env();
    while let Some(argument) = arguments.next()? {
        match argument {
            Long("quota") => quotas.push(arguments.value()?.string()?.parse()?),
            Value(path) if file.is_none() => file = Some(path.into()),
            Long("help") | Short('h') => {
                println!("{USAGE}");
                return Ok(());
            }
            _ => return Err(format!("{}\n\n{USAGE}", argument.unexpected()).into()),
        }
    }
    if quotas.is_empty() {
        quotas.push(Quota::per_minute(10));
    }

    let read = |path| Trace::read(path).map_err(|cause| format!("{}: {cause}", path.display()));
    let trace = file.as_deref().map(read).transpose()?;
    for quota in quotas {
        // Any quota that the log takes is small enough to make up traffic for.
        Limiter::builder(quota, 1).algorithm(Algorithm::SlidingLog).build()?;
        match &trace {
            Some(trace) => report("Trace", trace, quota)?,
            None => {
                report("Bursty traffic", &Trace::bursty(quota), quota)?;
                report("Boundary traffic", &Trace::boundary(quota), quota)?;
            }
        }
    }
    println!("{LEGEND}");
    Ok(())
}

fn report(title: &str, trace: &Trace, quota: Quota) -> Result<(), Box<dyn Error>> {
    let requests = trace.requests.len();
    let exact = replay(trace, Algorithm::SlidingLog, quota)?;
    println!("{title} at {quota}: {requests} requests from {} client(s)\n", trace.clients);
    println!(
        "| Algorithm       | Admitted | Worst burst | Extra | Missing | Disagreement | Bytes a key |"
    );
    println!(
        "|-----------------|---------:|------------:|------:|--------:|-------------:|------------:|"
    );
    for &algorithm in Algorithm::ALL {
        let Replay { departures, bytes_per_key } = replay(trace, algorithm, quota)?;
        let verdicts = || departures.iter().zip(&exact.departures);
        let extra = verdicts().filter(|(own, log)| own.is_some() && log.is_none()).count();
        let missing = verdicts().filter(|(own, log)| own.is_none() && log.is_some()).count();
        println!(
            "| {algorithm:<15} | {:>8} | {:>11} | {extra:>5} | {missing:>7} | {:>11.2}% | {bytes_per_key:>11.0} |",
            departures.iter().flatten().count(),
            worst_burst(trace, &departures, quota.period()),
            100.0 * (extra + missing) as f64 / requests as f64,
        );
    }
    println!();
    Ok(())
}

struct Replay {
    /// When each request went, if it did.
    departures: Vec<Option<Duration>>,
    bytes_per_key: f64,
}

fn replay(trace: &Trace, algorithm: Algorithm, quota: Quota) -> Result<Replay, Box<dyn Error>> {
    let clock = Clock::manual();
    clock.set(trace.requests.first().map_or(Duration::ZERO, |first| first.time));
    let capacity = trace.clients.max(LEAST_CAPACITY);
    let limiter =
        Limiter::builder(quota, capacity).algorithm(algorithm).clock(clock.clone()).build()?;

    let max_wait = if algorithm == Algorithm::LeakyBucket { Duration::MAX } else { Duration::ZERO };
    let departures = trace.requests.iter().map(|request| {
        clock.set(request.time);
        match limiter.key(request.client).reserve(max_wait) {
            Ok(permit) => Ok(Some(request.time + permit.delay())),
            Err(refusal) if refusal.reason() == Some(Reason::Full) => Err(refusal),
            Err(_) => Ok(None),
        }
    });
    let departures = departures.collect::<Result<_, _>>()?;
    Ok(Replay { departures, bytes_per_key: limiter.stats().bytes as f64 / capacity as f64 })
}

/// The most departures of one client within any span of one `period`.
fn worst_burst(trace: &Trace, departures: &[Option<Duration>], period: Duration) -> usize {
    let mut by_client = HashMap::<usize, Vec<Duration>>::new();
    for (request, &departure) in trace.requests.iter().zip(departures) {
        by_client.entry(request.client).or_default().extend(departure);
    }
    let bursts = by_client.values().flat_map(|times| {
        (0..times.len())
            .map(|first| times[first..].partition_point(|&time| time < times[first] + period))
    });
    bursts.max().unwrap_or(0)
}

#[test]
fn a_burst_on_both_sides_of_a_boundary_doubles_only_the_fixed_window() {
    let trace = Trace::parse(&"59.9,a\n60,a\n".repeat(100)).unwrap();
    let quota = Quota::per_minute(100);
    let worst = Algorithm::ALL.iter().map(|&algorithm| {
        worst_burst(&trace, &replay(&trace, algorithm, quota).unwrap().departures, quota.period())
    });
    assert_eq!(Vec::from_iter(worst), [100, 100, 200, 100, 100]);
}
