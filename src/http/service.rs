//! The tower service and its future.

use std::fmt;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::ResponseBody;
use super::fields::Fields;
use super::gate::{Admission, Answer, Gate};
use crate::{Backend, Limiter};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer). Clones share its limits.
#[derive(Clone)]
pub struct RateLimit<S, B = Limiter> {
    pub(super) inner: S,
    pub(super) gate: Arc<Gate<B>>,
    pub(super) peer: Option<IpAddr>,
}

impl<S, B> RateLimit<S, B> {
    /// Says whose connection this service is for. Bare hyper needs it; axum and tonic put the
    /// address in each request.
    #[must_use]
    pub fn with_peer(self, peer: SocketAddr) -> Self {
        Self { peer: Some(peer.ip()), ..self }
    }
}

impl<S, B, In, Out> Service<Request<In>> for RateLimit<S, B>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    B: Backend,
    In: Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, Result<Self::Response, S::Error>>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let pending = match self.gate.admit(&mut head, self.peer) {
            Admission::Now(answer) => {
                let call = || self.inner.call(Request::from_parts(head, body));
                return ResponseFuture::new(answer, call);
            }
            Admission::Later(pending) => pending,
        };

        // Gives up whatever `poll_ready` reserved, so that a waiting request keeps no other out.
        self.inner = self.inner.clone();
        let (gate, mut inner) = (Arc::clone(&self.gate), self.inner.clone());
        let future = Box::pin(async move {
            let answer = gate.finish(&mut head, pending).await;
            if let Answer::Pass(_) = answer {
                poll_fn(|context| inner.poll_ready(context)).await?;
            }
            ResponseFuture::new(answer, || inner.call(Request::from_parts(head, body))).await
        });
        ResponseFuture { state: State::Waiting { future } }
    }
}

#[cfg(feature = "grpc")]
impl<S: tonic::server::NamedService, B> tonic::server::NamedService for RateLimit<S, B> {
    const NAME: &'static str = S::NAME;
}

impl<S: fmt::Debug, B> fmt::Debug for RateLimit<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit")
            .field("name", &self.gate.name)
            .field("inner", &self.inner)
            .finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of [`RateLimit`], around the inner service's future `F`, with the output `T`.
    pub struct ResponseFuture<F, T> {
        #[pin]
        state: State<F, T>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, T> {
        Passed { #[pin] future: F, fields: Option<Fields> },
        Refused { response: Option<Box<Response<Bytes>>> },
        Waiting { future: Pin<Box<dyn Future<Output = T> + Send>> },
    }
}

impl<F, T> ResponseFuture<F, T> {
    #[inline(always)]
    fn new(answer: Answer, call: impl FnOnce() -> F) -> Self {
        let state = match answer {
            Answer::Pass(fields) => State::Passed { future: call(), fields },
            Answer::Refuse(response) => State::Refused { response: Some(response) },
        };
        Self { state }
    }
}

impl<F, Out, E> Future for ResponseFuture<F, Result<Response<ResponseBody<Out>>, E>>
where
    F: Future<Output = Result<Response<Out>, E>>,
{
    type Output = Result<Response<ResponseBody<Out>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            StateProjection::Passed { future, fields } => {
                let mut response = ready!(future.poll(context))?;
                if let Some(fields) = fields.take() {
                    fields.add_to(response.headers_mut());
                }
                Poll::Ready(Ok(response.map(ResponseBody::of_service)))
            }
            StateProjection::Refused { response } => {
                let response = response.take().expect("a future is not polled after it is done");
                Poll::Ready(Ok(response.map(ResponseBody::of_refusal)))
            }
            StateProjection::Waiting { future } => future.as_mut().poll(context),
        }
    }
}

impl<F, T> fmt::Debug for ResponseFuture<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
