//! Several processes on one key. Each is this test program again, running one test as a member.

use std::process::{Child, Command, Stdio};

use futures_util::future::join_all;
use nanolimit::redis::check_all;
use nanolimit::{Algorithm, Quota};

use crate::server::{Cluster, Server, until};
use crate::{bucket, connect, eventually, limiter};

const MEMBER: &str = "NANOLIMIT_TEST_MEMBER";
const ALLOWANCE: usize = 1_000;

/// Starts a member for the test that calls this, behind `wrapper` if that is not empty.
fn spawn(url: &str, wrapper: &[&str]) -> Child {
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut words = wrapper.to_vec();
    words.extend([
        program.to_str().unwrap(),
        "--exact",
        test.name().unwrap(),
        "--ignored",
        "--nocapture",
    ]);
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env(MEMBER, url).stdout(Stdio::piped());
    command.spawn().unwrap_or_else(|error| panic!("cannot start {}: {error}", words[0]))
}

/// The numbers that a member printed.
fn report(member: Child) -> Vec<usize> {
    let output = member.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    let line = text.split_once("report: ").unwrap().1.lines().next().unwrap();
    line.split(' ').map(|number| number.parse().unwrap()).collect()
}

/// Waits for the other three, asks for twice its share of each limit, and prints what passed.
async fn hammer(url: &str) {
    let store = connect(url).await;
    let roll = bucket(&store, "4/year");
    assert!(roll.check("roll").await.is_allowed());
    eventually("all have come", async || roll.key("roll").peek().await.remaining() == 0).await;

    let windows = [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingCounter];
    let mut limiters = windows.map(|algorithm| limiter(&store, algorithm, "1000/100year")).to_vec();
    limiters.push(limiter(&store, Algorithm::SlidingLog, "1000/year"));
    let wide = limiters[0].with_quota(Quota::per_day(1).burst(1_000_000)).unwrap();
    let mut passed = Vec::new();
    for limiter in &limiters {
        passed.push(count(async || limiter.check("hot").await.is_allowed()).await);
    }
    passed.push(
        count(async || check_all([wide.key("all"), limiters[0].key("pair")]).await.is_allowed())
            .await,
    );
    assert_eq!(store.stats().degraded, 0);
    println!("report: {}", passed.iter().map(usize::to_string).collect::<Vec<_>>().join(" "));
}

async fn count(check: impl AsyncFn() -> bool) -> usize {
    let caller = async |_| {
        let mut passed = 0;
        for _ in 0..ALLOWANCE / 2 / 10 {
            passed += usize::from(check().await);
        }
        passed
    };
    join_all((0..10).map(caller)).await.into_iter().sum()
}

fn assert_exact(url: &str) {
    let reports = [(); 4].map(|()| spawn(url, &[])).map(report);
    let totals =
        [0, 1, 2, 3, 4].map(|limit| reports.iter().map(|report| report[limit]).sum::<usize>());
    assert_eq!(totals, [ALLOWANCE; 5]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_processes_admit_exactly_the_allowance_on_one_server() {
    match std::env::var(MEMBER) {
        Ok(url) => hammer(&url).await,
        Err(_) => assert_exact(&Server::start().url()),
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_processes_admit_exactly_the_allowance_on_a_cluster() {
    match std::env::var(MEMBER) {
        Ok(url) => hammer(&url).await,
        Err(_) => assert_exact(&Cluster::start().url()),
    }
}

#[tokio::test]
#[ignore = "needs redis-server and faketime"]
async fn a_node_whose_clock_is_slow_changes_nothing() {
    let unix_time = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as usize;
    if let Ok(url) = std::env::var(MEMBER) {
        let limiter = bucket(&connect(&url).await, "1/s burst 1000");
        let passed = count(async || limiter.key("a").cost(100).check().await.is_allowed()).await;
        return println!("report: {passed} {}", unix_time());
    }
    let server = Server::start();
    let limiter = bucket(&connect(&server.url()).await, "1/s burst 1000");
    let started = std::time::Instant::now();
    let slow = report(spawn(&server.url(), &["faketime", "--exclude-monotonic", "-f", "-10s"]));
    assert!(slow[1] + 10 <= unix_time(), "its clock was not slow");
    assert_eq!(slow[0], 10);
    // Charged by the slow clock, the bucket would seem to have had ten more seconds to refill.
    let refilled = limiter.key("a").peek().await.remaining();
    assert!(refilled <= started.elapsed().as_secs(), "{refilled}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_that_dies_mid_check_leaves_no_key_without_an_expiry() {
    if let Ok(url) = std::env::var(MEMBER) {
        let store = connect(&url).await;
        let limiters: Vec<_> =
            Algorithm::ALL.iter().map(|&a| limiter(&store, a, "5/year")).collect();
        for key in 0..100_000 {
            join_all(limiters.iter().map(|limiter| limiter.check(key))).await;
        }
        return;
    }
    let server = Server::start();
    let mut member = spawn(&server.url(), &[]);
    until("it is busy", || server.ask::<u32>("DBSIZE") > 500);
    member.kill().unwrap();
    assert!(!member.wait().unwrap().success(), "it had finished");

    let keyspace: String = server.ask("INFO keyspace");
    let field = |name: &str| keyspace.split_once(name).unwrap().1.split(',').next().unwrap();
    assert_eq!(field("keys="), field("expires="));
}
