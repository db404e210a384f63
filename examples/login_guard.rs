//! A login guard that counts only failures.
//!
//!     cargo run --example login_guard
//!
//! Each attempt is charged before the password is checked, and refunded if it was right. Peeking
//! first and charging failures afterwards would let any number of parallel guesses through.

use std::error::Error;
use std::thread;
use std::time::Duration;

use nanolimit::{Decision, Limiter, Quota};

/// Whether the password is right, or the refusal if it was not looked at.
fn log_in(failures: &Limiter, user: &str, password: &str) -> Result<bool, Decision> {
    let attempt = failures.key(user).reserve(Duration::ZERO)?;
    let is_right = verify(password);
    if is_right {
        attempt.settle(0).expect("only an overrun can fail");
    }
    Ok(is_right)
}

/// Stands in for a slow password hash.
fn verify(password: &str) -> bool {
    thread::sleep(Duration::from_millis(20));
    password == "correct horse"
}

fn main() -> Result<(), Box<dyn Error>> {
    let failures = &Limiter::new(Quota::per_hour(5), 100_000)?;

    let logins = (0..20).filter(|_| log_in(failures, "alice", "correct horse") == Ok(true)).count();
    println!("alice: {logins} of 20 logins with the right password succeeded");

    let verified = thread::scope(|scope| {
        let guess = |n| scope.spawn(move || log_in(failures, "bob", &format!("guess {n}")));
        let guesses: Vec<_> = (0..200).map(guess).collect();
        guesses.into_iter().filter_map(|guess| guess.join().expect("a guess panicked").ok()).count()
    });
    println!("bob: {verified} of 200 parallel guesses were verified");
    println!("bob: {}", failures.key("bob").peek());

    // After a password reset by mail, say.
    failures.key("bob").reset();
    println!("bob, once reset: {}", failures.key("bob").peek());
    Ok(())
}
