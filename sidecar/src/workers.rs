//! The threads that serve gRPC.
//!
//! Each has a runtime of its own, and keeps the connections that it is dealt. Such a runtime answers
//! every call that has arrived before it writes. A work-stealing one writes after each, which takes
//! over half as much CPU again.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::{io, thread};

use axum::http::{Request, Response};
use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::transport::Server;
use tower::Service;

pub struct Workers {
    dealer: JoinHandle<()>,
    /// Each thread holds a receiver until it ends.
    stop: watch::Sender<()>,
}

impl Workers {
    pub fn start<S>(threads: NonZeroUsize, listener: TcpListener, service: S) -> io::Result<Self>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
    {
        let stop = watch::Sender::new(());
        let mut hands = Vec::new();
        for _ in 0..threads.get() {
            let (hand, dealt) = mpsc::unbounded_channel();
            let (service, mut stopped) = (service.clone(), stop.subscribe());
            let runtime = Builder::new_current_thread().enable_all().build()?;
            thread::Builder::new().name("worker".into()).spawn(move || {
                let incoming = UnboundedReceiverStream::new(dealt).map(TcpStream::from_std);
                let signal = async { stopped.changed().await.unwrap_or_default() };
                runtime.block_on(
                    Server::builder().serve_with_incoming_shutdown(service, incoming, signal),
                )
            })?;
            hands.push(hand);
        }
        Ok(Self { dealer: tokio::spawn(deal(listener, hands)), stop })
    }

    /// Stops listening, asks clients to leave, and waits for the calls under way.
    pub async fn drain(self) {
        self.stop.send_replace(());
        self.dealer.abort();
        self.stop.closed().await;
    }
}

/// Gives each new connection to the next thread.
async fn deal(mut listener: TcpListener, hands: Vec<mpsc::UnboundedSender<std::net::TcpStream>>) {
    for hand in hands.iter().cycle() {
        // This one waits out errors, such as a lack of file descriptors.
        let (stream, _) = Listener::accept(&mut listener).await;
        if let Ok(stream) = stream.set_nodelay(true).and_then(|()| stream.into_std()) {
            hand.send(stream).ok();
        }
    }
}
