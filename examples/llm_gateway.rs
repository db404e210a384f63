//! A gateway to a language model that limits both requests and tokens.
//!
//!     cargo run --example llm_gateway
//!
//! A call's tokens are known only when it ends. So the gateway reserves an estimate, and settles
//! for the real count: the rest is refunded, and an overrun becomes debt.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use nanolimit::{Limiter, reserve_all};

const MAX_WAIT: Duration = Duration::from_secs(1);

struct Gateway {
    requests: Limiter,
    tokens: Limiter,
}

impl Gateway {
    /// Runs `model`, which gives the tokens that it used, within the team's limits.
    fn call(
        &self,
        team: &str,
        estimate: u64,
        model: impl FnOnce() -> u64,
    ) -> Result<(), Box<dyn Error>> {
        let limits = [self.requests.key(team), self.tokens.key(team).cost(estimate)];
        let tokens = reserve_all(limits, MAX_WAIT)?.remove(1);
        // In async code, `wait_all` reserves and sleeps in one step.
        thread::sleep(tokens.delay());
        Ok(tokens.settle(model())?)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let gateway = Gateway {
        requests: Limiter::new("300/min burst 3".parse()?, 1_000)?,
        tokens: Limiter::new("60000/min burst 4000".parse()?, 1_000)?,
    };

    let start = Instant::now();
    let calls =
        [(3_000, 500), (3_000, 800), (3_000, 900), (9_000, 100), (1_000, 6_000), (100, 100)];
    for (estimate, used) in calls {
        let outcome = match gateway.call("research", estimate, || used) {
            Ok(()) => {
                let left = gateway.tokens.key("research").peek().remaining();
                format!("used {used}, {left} left")
            }
            Err(refusal) => format!("refused: {refusal}"),
        };
        println!("{:.1} s  estimate {estimate:>4}: {outcome}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
