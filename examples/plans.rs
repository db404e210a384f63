//! An API whose customers are on plans, each with a limit for the second and one for the day.
//!
//!     cargo run --example plans

use std::error::Error;
use std::time::Duration;

use nanolimit::{Clock, Decision, Limiter, Quota, check_all};

/// A row of the customer database.
struct Customer {
    name: &'static str,
    limits: [Quota; 2],
}

fn admit(limiter: &Limiter, customer: &Customer) -> Result<Decision, nanolimit::Error> {
    // Every plan shares one table, and a handle is cheap enough to make for each request.
    let pace = limiter.with_quota(customer.limits[0])?;
    let volume = limiter.with_quota(customer.limits[1])?;
    // A request that one limit refuses is not charged to the other.
    Ok(check_all([pace.key(customer.name), volume.key(customer.name)]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let customers = [
        Customer { name: "free", limits: ["2/s".parse()?, "5/day".parse()?] },
        Customer { name: "pro", limits: ["10/s burst 15".parse()?, "100000/day".parse()?] },
    ];

    // A key takes a slot under each of its quotas. A real service leaves the clock out.
    let clock = Clock::manual();
    let limiter =
        Limiter::builder(Quota::per_second(2), 2 * 10_000).clock(clock.clone()).build()?;

    for second in 0..4 {
        clock.set(Duration::from_secs(second));
        for customer in &customers {
            let mut served = 0;
            let refusal = loop {
                match admit(&limiter, customer)? {
                    decision if decision.is_allowed() => served += 1,
                    refusal => break refusal,
                }
            };
            println!("{second} s  {:<4}  {served:>2} served, then {refusal}", customer.name);
        }
    }
    Ok(())
}
