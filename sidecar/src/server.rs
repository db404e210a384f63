//! The life of the process: listening, reloading and draining.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::available_parallelism;
use std::time::Duration;

use axum::http::Request;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitServiceServer, SERVICE_NAME,
};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tonic::body::Body;
use tonic_health::ServingStatus;
use tower::{Service, service_fn};

use crate::limits::Limits;
use crate::options::Options;
use crate::store::Store;
use crate::workers::Workers;
use crate::{log, metrics, read_config};

/// Room for several copies of the largest header that Envoy takes by default, 60 KiB.
const MOST_REQUEST_BYTES: usize = 256 << 10;

const LONGEST_DRAIN: Duration = Duration::from_secs(5);

/// In the health protocol, the empty name is the server as a whole.
const HEALTH_NAMES: [&str; 2] = ["", SERVICE_NAME];

pub fn handle(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|error| format!("cannot handle signals: {error}"))
}

/// Serves until told to stop.
pub async fn serve<S: Store>(
    limits: Limits<S>,
    options: &Options,
    mut hangup: Signal,
) -> Result<(), String> {
    let mut terminate = handle(SignalKind::terminate())?;
    let mut interrupt = handle(SignalKind::interrupt())?;
    let limits = Arc::new(limits);
    if let Some(address) = options.metrics {
        let (listener, address) = bind(address).await?;
        tokio::spawn(axum::serve(listener, metrics::router(Arc::clone(&limits))).into_future());
        log(format_args!("metrics at http://{address}/metrics"));
    }

    let (listener, address) = bind(options.listen).await?;
    let (mut health, mut health_service) = tonic_health::server::health_reporter();
    for name in HEALTH_NAMES {
        health.set_service_status(name, ServingStatus::Serving).await;
    }
    let mut service = RateLimitServiceServer::from_arc(Arc::clone(&limits))
        .max_decoding_message_size(MOST_REQUEST_BYTES);
    // Quicker than tonic's router. Each service answers `UNIMPLEMENTED` to a path that it lacks.
    let route = service_fn(move |request: Request<Body>| {
        let is_health = request.uri().path().starts_with("/grpc.health.");
        if is_health { health_service.call(request) } else { service.call(request) }
    });
    let workers = options
        .threads
        .map_or_else(available_parallelism, Ok)
        .and_then(|threads| Workers::start(threads, listener, route))
        .map_err(|error| format!("cannot start threads: {error}"))?;
    log(format_args!("serving {} rules on {address}", limits.rules.load().all.len()));

    loop {
        tokio::select! {
            _ = hangup.recv() => {
                let (limits, path) = (Arc::clone(&limits), options.config.clone());
                // Awaited, so that reloads come one at a time.
                spawn_blocking(move || reload(&limits, &path)).await.ok();
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }

    log("draining");
    for name in HEALTH_NAMES {
        health.set_service_status(name, ServingStatus::NotServing).await;
        // Ends the streams that watch it, which would otherwise hold the drain open.
        health.clear_service_status(name).await;
    }
    if timeout(LONGEST_DRAIN, workers.drain()).await.is_err() {
        log(format_args!("warning: closing the connections still open after {LONGEST_DRAIN:?}"));
    }
    Ok(())
}

async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), String> {
    let bound = TcpListener::bind(address).await.and_then(|listener| {
        let address = listener.local_addr()?;
        Ok((listener, address))
    });
    bound.map_err(|error| format!("cannot listen on {address}: {error}"))
}

fn reload<S: Store>(limits: &Limits<S>, path: &Path) {
    match read_config(path).and_then(|config| limits.apply(config)) {
        Ok(()) => {
            limits.totals.reloads.fetch_add(1, Relaxed);
            log(format_args!("reloaded {} rules", limits.rules.load().all.len()));
        }
        Err(error) => {
            limits.totals.failed_reloads.fetch_add(1, Relaxed);
            log(format_args!("error: {error} (the running rules stay in force)"));
        }
    }
}
