//! Calls a second and p99 over loopback, beside a tonic server whose handler does nothing.
//!
//! Each server is a process with one worker thread, and the callers share one thread and one
//! connection, as an Envoy worker's do. The servers take turns, and each figure is over all turns.

#[allow(dead_code)]
#[path = "../tests/service/process.rs"]
mod process;

use std::env;
use std::rc::Rc;
use std::time::{Duration, Instant};

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use hdrhistogram::Histogram;
use process::{Client, Files, Process, request};
use tokio::process::Command;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, LocalSet};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

const TURNS: u32 = 20;
const TURN: Duration = Duration::from_millis(200);
const VALUES: usize = 100_000;

struct Case {
    name: &'static str,
    callers: usize,
    rules: usize,
    descriptors: usize,
    verdict: Code,
}

const USUAL: Case = Case { name: "", callers: 64, rules: 4, descriptors: 1, verdict: Code::Ok };
const CASES: [Case; 5] = [
    Case { name: "1 descriptor", ..USUAL },
    Case { name: "1 descriptor, refused", verdict: Code::OverLimit, ..USUAL },
    Case { name: "1 descriptor, 10,000 rules", rules: 10_000, ..USUAL },
    Case { name: "4 descriptors", descriptors: 4, ..USUAL },
    Case { name: "1 descriptor, 1 caller", callers: 1, ..USUAL },
];

fn main() {
    if env::args().any(|argument| argument == "--serve-empty") {
        return Runtime::new().unwrap().block_on(serve_empty());
    }
    println!("| Case | Empty, calls/s | p99, µs | Sidecar, calls/s | p99, µs | Share |");
    println!("|---|---|---|---|---|---|");
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    CASES.iter().for_each(|case| LocalSet::new().block_on(&runtime, case.run()));
}

struct Empty;

#[tonic::async_trait]
impl RateLimitService for Empty {
    async fn should_rate_limit(
        &self,
        _: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        Ok(Response::new(RateLimitResponse { overall_code: Code::Ok.into(), ..Default::default() }))
    }
}

async fn serve_empty() {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    eprintln!("serving on {}", incoming.local_addr().unwrap());
    let server =
        Server::builder().serve_with_incoming(RateLimitServiceServer::new(Empty), incoming);
    // On a worker, like the sidecar's.
    tokio::spawn(server).await.unwrap().unwrap();
}

impl Case {
    fn config(&self) -> String {
        let count = if self.verdict == Code::Ok { 1_000_000 } else { 0 };
        let limit = format!("rate_limit: {{unit: hour, requests_per_unit: {count}}}");
        let rules = (0..self.rules).map(|rule| format!("- {{key: key{rule}, {limit}}}\n"));
        format!("domain: d\ndescriptors:\n{}", rules.collect::<String>())
    }

    /// One for each value, spread over the rules.
    fn requests(&self) -> Rc<[RateLimitRequest]> {
        let for_value = |number| {
            let value = format!("client-{number}");
            let keys =
                (number..number + self.descriptors).map(|n| format!("key{}", n % self.rules));
            let keys: Vec<_> = keys.collect();
            request(&keys.iter().map(|key| (&**key, &*value)).collect::<Vec<_>>())
        };
        (0..VALUES).map(for_value).collect()
    }

    async fn run(&self) {
        let (files, requests) = (Files::new(&self.config()), self.requests());
        let mut empty = Command::new(env::current_exe().unwrap());
        let mut empty = Contender::start(empty.arg("--serve-empty"), Code::Ok).await;
        let mut sidecar = Contender::start(&mut files.sidecar(), self.verdict).await;
        for _ in 0..TURNS {
            empty.take_turn(self.callers, &requests).await;
            sidecar.take_turn(self.callers, &requests).await;
        }
        let share = 100.0 * sidecar.rate() / empty.rate();
        println!("| {} | {} | {} | {share:.0}% |", self.name, empty.cells(), sidecar.cells());
    }
}

struct Contender {
    _process: Process,
    client: Client,
    verdict: Code,
    elapsed: Duration,
    micros: Histogram<u64>,
}

impl Contender {
    async fn start(command: &mut Command, verdict: Code) -> Self {
        let mut process = Process::spawn(command.env("TOKIO_WORKER_THREADS", "1"));
        let client = Client::new(process.connect().await);
        let micros = Histogram::new(3).unwrap();
        Self { _process: process, client, verdict, elapsed: Duration::ZERO, micros }
    }

    async fn take_turn(&mut self, callers: usize, requests: &Rc<[RateLimitRequest]>) {
        let (start, verdict, sent) = (Instant::now(), self.verdict, self.micros.len() as usize);
        let mut tasks = JoinSet::new();
        for caller in 0..callers {
            let (mut client, requests) = (self.client.clone(), Rc::clone(requests));
            tasks.spawn_local(async move {
                let mut micros = Vec::new();
                while start.elapsed() < TURN {
                    let request =
                        requests[(sent + caller + micros.len() * callers) % VALUES].clone();
                    let asked = Instant::now();
                    let response = client.should_rate_limit(request).await.unwrap();
                    micros.push(asked.elapsed().as_micros() as u64);
                    assert_eq!(response.get_ref().overall_code(), verdict);
                }
                micros
            });
        }
        let samples = tasks.join_all().await;
        self.elapsed += start.elapsed();
        samples.into_iter().flatten().for_each(|micros| self.micros += micros);
    }

    fn rate(&self) -> f64 {
        self.micros.len() as f64 / self.elapsed.as_secs_f64()
    }

    fn cells(&self) -> String {
        format!("{:.0} | {}", self.rate(), self.micros.value_at_quantile(0.99))
    }
}
