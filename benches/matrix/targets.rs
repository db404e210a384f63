//! The hardware's floor, batches, scaling, floods and the verbs, on `u64` keys.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use nanolimit::{Algorithm, Limiter, Quota, WhenFull, check_all};

use crate::keyed::{AGEING_KEYS, CHURNING_CAPACITY, FLEETING};
use crate::keys::{self, Traffic, introduce};
use crate::peers::{self, GENEROUS, STRICT};
use crate::race::Verdict::{Allowed, Denied};
use crate::race::{Contender, contender, cores, marked, race, race_apart, stream_length, table};

const SMALL: Traffic = Traffic::Uniform(1_000);

pub fn run() {
    table("Other targets", &["What", "Time", "Against", "Time", "Ratio", "Target"]);
    floor();
    verbs();
    scaling();
    floods();
    batches();
    let bytes = bucket(GENEROUS, 1_000_000).stats().bytes as f64 / 1e6;
    println!("\nMemory at a capacity of 1 M: {bytes:.1} bytes a key.");
}

fn bucket(quota: Quota, capacity: u64) -> Limiter {
    peers::limiter(Algorithm::TokenBucket, quota, capacity)
}

/// Prints a row whose time should be at most `most` times the other.
fn report(what: &str, against: &str, [time, other]: [f64; 2], most: Option<f64>) {
    let ratio = marked(time / other, most.is_none_or(|most| time / other <= most));
    let target = most.map_or("none".into(), |most| format!("≤ {most}"));
    println!("| {what} | {time:.1} | {against} | {other:.1} | {ratio} | {target} |");
}

fn floor() {
    let (clock, word) = (quanta::Clock::new(), AtomicU64::new(0));
    let floor = contender(|_| {
        word.compare_exchange(word.load(Acquire), clock.raw(), AcqRel, Acquire).is_ok()
    });
    let check = peers::nanolimit(bucket(GENEROUS, SMALL.keys()));
    let times = race([&check, &floor], &SMALL.stream(keys::number), 1, Allowed);
    report("`check`, 1,000 keys", "a counter read and a CAS", times, Some(1.3));
}

fn verbs() {
    let [limiter, other] = [(); 2].map(|()| bucket(GENEROUS, 2 * SMALL.keys()));
    let plan = GENEROUS.burst(GENEROUS.burst_size() - 1);
    let handle = limiter.with_quota(plan).expect("room for a quota");
    let reserve = |key: &u64| limiter.key(key).cost(2).reserve(Duration::from_secs(1));
    let banning = bucket(GENEROUS, 1_000_000);
    for other in 0..SMALL.keys() {
        banning
            .key(("other", other))
            .block_for(Duration::from_secs(3_600))
            .expect("room for a ban");
    }
    let verbs: [(&str, f64, Contender<'_, u64>); 10] = [
        ("`cost`", 1.5, contender(|key| limiter.key(key).cost(black_box(3)).check().is_allowed())),
        ("`peek`", 1.5, contender(|key| limiter.key(key).peek().is_allowed())),
        ("a `with_quota` handle", 1.5, contender(|key| handle.check(key).is_allowed())),
        (
            "`check` and its figures",
            1.5,
            contender(|key| {
                let decision = limiter.check(key);
                black_box((
                    decision.limit(),
                    decision.remaining(),
                    decision.retry_after(),
                    decision.reset_after(),
                ));
                decision.is_allowed()
            }),
        ),
        (
            "`reserve`",
            2.0,
            contender(|key| reserve(key).is_ok_and(|permit| permit.delay().is_zero())),
        ),
        (
            "`reserve`, `settle` for less",
            4.0,
            contender(|key| reserve(key).is_ok_and(|permit| permit.settle(1).is_ok())),
        ),
        (
            "`reserve`, `settle` for more",
            4.0,
            contender(|key| reserve(key).is_ok_and(|permit| permit.settle(3).is_ok())),
        ),
        (
            "`check_all` of two",
            4.0,
            contender(|key| check_all([limiter.key(key), other.key(key)]).is_allowed()),
        ),
        (
            "`with_quota` and `check`",
            f64::NAN,
            contender(|key| {
                limiter
                    .with_quota(black_box(plan))
                    .is_ok_and(|handle| handle.check(key).is_allowed())
            }),
        ),
        ("`check`, with 1,000 bans in a capacity of 1 M", f64::NAN, peers::nanolimit(banning)),
    ];
    let (check, stream) = (peers::nanolimit(limiter.clone()), SMALL.stream(keys::number));
    for (what, most, verb) in &verbs {
        report(
            what,
            "`check`",
            race([verb, &check], &stream, 1, Allowed),
            Some(*most).filter(|most| most.is_finite()),
        );
    }
}

fn scaling() {
    let hot = vec![7; 10_000];
    let check = peers::nanolimit(bucket(STRICT, 1));
    check(&[7]);
    let times = race_apart([(&check, &vec![&hot[..]; cores()]), (&check, &[&hot])], Denied);
    report("one key denied, all cores", "one thread", times, Some(1.1));

    for (keys_each, capacity, what, most) in [
        (1, 1_000_000, "a key for each core", Some(1.11)),
        (1_000, 1_000_000, "1,000 keys for each core, capacity 1 M", Some(1.11)),
        (1_000, 1_000 * cores() as u64, "1,000 keys for each core, table at capacity", Some(1.11)),
    ] {
        let check = peers::nanolimit(bucket(GENEROUS, capacity));
        let stream =
            |core: u64| Traffic::Uniform(keys_each).stream(|n| keys::number(core * keys_each + n));
        let streams: Vec<Vec<u64>> = (0..cores() as u64).map(stream).collect();
        let streams: Vec<&[u64]> = streams.iter().map(Vec::as_slice).collect();
        report(
            what,
            "one thread",
            race_apart([(&check, &streams), (&check, &streams[..1])], Allowed),
            most,
        );
    }

    // Which keys share a bucket is secret, but the smallest table has 13 buckets, so of 40 pairs of
    // keys a few do. They show as the slowest pair.
    if cores() > 1 {
        let pair = |partner: u64| {
            let check = peers::nanolimit(bucket(GENEROUS, 1));
            let streams: [&[u64]; 2] = [&hot, &vec![partner; hot.len()]];
            race_apart([(&check, &streams), (&check, &streams[..1])], Allowed)
        };
        let slowest = (100..140).map(pair).max_by(|[one, _], [other, _]| one.total_cmp(other));
        report("two hot keys in one bucket", "one thread", slowest.expect("some pairs"), None);
    }
}

fn floods() {
    let stream: Vec<u64> = (AGEING_KEYS..).take(stream_length(1)).map(keys::number).collect();
    let aged = |quota: Quota, when_full: WhenFull| {
        let limiter =
            Limiter::builder(quota, CHURNING_CAPACITY as usize).when_full(when_full).build();
        let check = peers::nanolimit(limiter.expect("a valid limiter"));
        check(&(0..AGEING_KEYS).map(keys::number).collect::<Vec<_>>());
        check
    };
    let (insert, deny) = (aged(FLEETING, WhenFull::Deny), aged(STRICT, WhenFull::Deny));
    // A race expects one verdict, so each refusal counts as a pass here.
    let refuse: Contender<'_, u64> = Box::new(|keys| keys.len() - deny(keys));
    while deny(&stream.iter().map(|_| rand::random()).collect::<Vec<_>>()) > 0 {}
    let [insert, refuse, evict] =
        race([&insert, &refuse, &aged(STRICT, WhenFull::EvictLightest)], &stream, 1, Allowed);
    report("a flood at a full table, `Deny`", "an insert", [refuse, insert], Some(2.0));
    report("a flood at a full table, `EvictLightest`", "an insert", [evict, insert], Some(2.0));
}

fn batches() {
    for (traffic, most) in [(SMALL, None), (Traffic::Uniform(10_000_000), Some(0.125))] {
        let limiter = bucket(GENEROUS, traffic.keys());
        let batch: Contender<'_, u64> = Box::new(|keys| {
            let mut decisions = Vec::new();
            let allowed = |keys| {
                limiter.check_batch(keys, &mut decisions);
                decisions.iter().filter(|decision| decision.is_allowed()).count()
            };
            keys.chunks(32).map(allowed).sum()
        });
        let governor = peers::governor(GENEROUS);
        introduce(&[&batch, &governor], traffic.keys(), keys::number);
        let times = race([&batch, &governor], &traffic.stream(keys::number), 1, Allowed);
        report(
            &format!("`check_batch` of 32, {} keys", traffic.name()),
            "governor's loop",
            times,
            most,
        );
    }
}
