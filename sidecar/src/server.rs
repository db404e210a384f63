//! The life of the process: listening, reloading and draining.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitServiceServer, SERVICE_NAME,
};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

use crate::limits::Limits;
use crate::options::Options;
use crate::store::Store;
use crate::{log, metrics, read_config};

/// Room for several copies of the largest header that Envoy takes by default, 60 KiB.
const MOST_REQUEST_BYTES: usize = 256 << 10;

const LONGEST_DRAIN: Duration = Duration::from_secs(5);

/// In the health protocol, the empty name is the server as a whole.
const HEALTH_NAMES: [&str; 2] = ["", SERVICE_NAME];

pub struct Signals {
    hangup: Signal,
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }
}

/// Serves until told to stop. Calls run on the runtime's workers, so a reload holds none up.
pub async fn serve<S: Store>(
    limits: Limits<S>,
    options: &Options,
    mut signals: Signals,
) -> Result<(), String> {
    let limits = Arc::new(limits);
    if let Some(address) = options.metrics {
        let (listener, address) = bind(address).await?;
        tokio::spawn(axum::serve(listener, metrics::router(Arc::clone(&limits))).into_future());
        log(format_args!("metrics at http://{address}/metrics"));
    }

    let (listener, address) = bind(options.listen).await?;
    let (mut health, health_service) = tonic_health::server::health_reporter();
    for name in HEALTH_NAMES {
        health.set_service_status(name, ServingStatus::Serving).await;
    }
    let service = RateLimitServiceServer::from_arc(Arc::clone(&limits))
        .max_decoding_message_size(MOST_REQUEST_BYTES);
    let (stop, stopped) = oneshot::channel::<()>();
    let router = Server::builder().add_service(health_service).add_service(service);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let mut server = tokio::spawn(router.serve_with_incoming_shutdown(incoming, async {
        stopped.await.ok();
    }));
    log(format_args!("serving {} rules on {address}", limits.rules.load().all.len()));

    loop {
        tokio::select! {
            _ = signals.hangup.recv() => reload(&limits, &options.config),
            _ = signals.terminate.recv() => break,
            _ = signals.interrupt.recv() => break,
            ended = &mut server => return Err(format!("the server stopped: {ended:?}")),
        }
    }

    log("draining");
    for name in HEALTH_NAMES {
        health.set_service_status(name, ServingStatus::NotServing).await;
        // Ends the streams that watch it, which would otherwise hold the drain open.
        health.clear_service_status(name).await;
    }
    drop(stop);
    if timeout(LONGEST_DRAIN, server).await.is_err() {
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
