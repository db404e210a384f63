//! A rate limit service for Envoy. `docs/sidecar.md` is its manual.

mod config;
mod limits;
mod metrics;
mod options;
mod server;
mod store;
mod unit;
mod workers;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::SignalKind;

use crate::config::Config;
use crate::limits::Limits;
use crate::options::Options;
use crate::server::{handle, serve};
use crate::store::{Local, Shared};

// This thread has the signals, the metrics and the Redis connection. Calls are for `workers`.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> Result<(), String> {
    // Before anything slow: until then, SIGHUP ends the process.
    let hangup = handle(SignalKind::hangup())?;
    let config = read_config(&options.config)?;
    let local = Local { when_full: options.when_full, ..Local::default() };
    if options.check {
        // Some mistakes show only when a limiter is built.
        let rules = Limits::new(local, options.capacity, config)?.rules.into_inner();
        // The verdict stands even if nobody reads the list to its end.
        rules.all.iter().try_for_each(|live| writeln!(io::stdout(), "{}", live.rule)).ok();
        return Ok(());
    }
    match &options.redis {
        Some(url) => {
            let shared = Shared::connect(url).await?;
            serve(Limits::new(shared, options.capacity, config)?, &options, hangup).await
        }
        None => serve(Limits::new(local, options.capacity, config)?, &options, hangup).await,
    }
}

fn read_config(path: &Path) -> Result<Config, String> {
    let config = Config::read(path)?;
    config.warnings.iter().for_each(|warning| log(format_args!("warning: {warning}")));
    Ok(config)
}

/// Unlike `eprintln!`, this survives a log collector that has gone away.
fn log(message: impl Display) {
    io::stderr().write_all(format!("{message}\n").as_bytes()).ok();
}
