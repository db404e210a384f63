//! The token bucket against governor, over key counts, key types, verdicts and threads.

use std::time::Duration;

use nanolimit::{Algorithm, Quota};

use crate::keys::{self, BenchKey, Traffic, introduce};
use crate::peers;
use crate::race::{Contender, Verdict, cores, marked, race, stream_length, table, thread_counts};

const TRAFFIC: [Traffic; 6] = [
    Traffic::Uniform(1),
    Traffic::Uniform(1_000),
    Traffic::Uniform(100_000),
    Traffic::Uniform(1_000_000),
    Traffic::Uniform(10_000_000),
    Traffic::Zipf(1_000_000),
];

const ALL_NEW: &str = "all new";

/// Under this quota a key seen once is soon idle, so new keys can arrive for ever.
pub const FLEETING: Quota = Quota::new(1, Duration::from_millis(5));
pub const CHURNING_CAPACITY: u64 = 1_000_000;
/// Enough keys for every slot to have had a tenant.
pub const AGEING_KEYS: u64 = 4_000_000;

pub struct Row {
    pub key_type: &'static str,
    pub keys: String,
    pub verdict: Verdict,
    pub threads: usize,
    pub ours: f64,
    pub governor: f64,
    pub with_ahash: f64,
}

const COLUMNS: [&str; 10] = [
    "Key",
    "Keys",
    "Verdict",
    "Threads",
    "nanolimit",
    "governor",
    "×",
    "with ahash",
    "×",
    "pingora",
];

pub fn run(wanted: &dyn Fn(&str) -> bool) -> Vec<Row> {
    table("Token bucket against governor", &COLUMNS);
    let mut rows = run_type("u64", keys::number, &TRAFFIC, wanted);
    rows.extend(run_type("IP", keys::address, &TRAFFIC, wanted));
    rows.extend(run_type("13 bytes", keys::short_string, &TRAFFIC, wanted));
    rows.extend(run_type("64 bytes", keys::long_string, &TRAFFIC, wanted));
    sum_up(&rows);
    rows
}

/// Key types and counts that nothing was tuned on.
pub fn run_untuned(wanted: &dyn Fn(&str) -> bool) {
    table("Other keys against governor", &COLUMNS);
    let wanted = &|row: &str| wanted(row) && !row.contains(ALL_NEW);
    let [few, some, many] = [37, 20_000, 3_000_000].map(Traffic::Uniform);
    let mut rows = run_type("IPv6", keys::long_address, &[few, many], wanted);
    rows.extend(run_type("(u32, &str)", keys::user_and_route, &[some], wanted));
    rows.extend(run_type("700 bytes", keys::token, &[few], wanted));
    sum_up(&rows);
}

fn sum_up(rows: &[Row]) {
    let against = |peer: &str, time: fn(&Row) -> f64| {
        let ratios = rows.iter().map(|row| time(row) / row.ours);
        let mean = (ratios.clone().map(f64::ln).sum::<f64>() / rows.len() as f64).exp();
        let worst = ratios.fold(f64::INFINITY, f64::min);
        println!("- Against {peer}: geometric mean {mean:.2}, worst cell {worst:.2}.");
    };
    println!();
    against("governor", |row| row.governor);
    against("governor with ahash", |row| row.with_ahash);
}

fn run_type<K: BenchKey>(
    key_type: &'static str,
    key: fn(u64) -> K,
    traffic: &[Traffic],
    wanted: &dyn Fn(&str) -> bool,
) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut time = |field: &[Contender<'_, K>; 4],
                    keys: &str,
                    stream: &[K],
                    verdict: Verdict,
                    threads| {
        let [ours, governor, with_ahash, pingora] =
            race(field.each_ref(), stream, threads, verdict);
        println!(
            "| {key_type} | {keys} | {} | {threads} | {ours:.1} | {governor:.1} | {} | {with_ahash:.1} | {} | {pingora:.1} |",
            verdict.name(),
            marked(governor / ours, governor / ours >= 2.0),
            marked(with_ahash / ours, with_ahash > ours),
        );
        rows.push(Row {
            key_type,
            keys: keys.into(),
            verdict,
            threads,
            ours,
            governor,
            with_ahash,
        });
    };
    let is_wanted = |keys: &str, verdict: Verdict| {
        wanted(&format!("| {key_type} | {keys} | {} |", verdict.name()))
    };

    for &traffic in traffic {
        for verdict in [Verdict::Allowed, Verdict::Denied] {
            if is_wanted(&traffic.name(), verdict) {
                let field = field(peers::quota_for(verdict), traffic.keys(), verdict);
                introduce(&field.each_ref()[..3], traffic.keys(), key);
                let stream = traffic.stream(key);
                for threads in thread_counts() {
                    time(&field, &traffic.name(), &stream, verdict, threads);
                }
            }
        }
    }

    if is_wanted(ALL_NEW, Verdict::Allowed) {
        let field =
            field(FLEETING, CHURNING_CAPACITY * cores().div_ceil(2) as u64, Verdict::Allowed);
        let mut seen = AGEING_KEYS * cores().div_ceil(2) as u64;
        introduce(&field.each_ref()[..3], seen, key);
        for threads in thread_counts() {
            let stream: Vec<K> = (seen..).take(stream_length(threads)).map(key).collect();
            seen += stream.len() as u64;
            time(&field, ALL_NEW, &stream, Verdict::Allowed, threads);
        }
    }
    rows
}

fn field<K: BenchKey>(quota: Quota, capacity: u64, verdict: Verdict) -> [Contender<'static, K>; 4] {
    [
        peers::nanolimit(peers::limiter(Algorithm::TokenBucket, quota, capacity)),
        peers::governor(quota),
        peers::governor_with_ahash(quota),
        peers::pingora(verdict),
    ]
}
