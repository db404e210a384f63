//! A body that is the service's or the layer's.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    /// The body of a response from [`RateLimit`](super::RateLimit): the inner service's, or a
    /// refusal's.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    #[project = SourceProjection]
    #[derive(Debug)]
    enum Source<B> {
        Service { #[pin] body: B },
        Refusal { unsent: Bytes },
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn of_service(body: B) -> Self {
        Self { source: Source::Service { body } }
    }

    pub(super) fn of_refusal(unsent: Bytes) -> Self {
        Self { source: Source::Refusal { unsent } }
    }
}

/// An empty body, which layers such as CORS need for answers of their own.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::of_refusal(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().source.project() {
            SourceProjection::Service { body } => body.poll_frame(context),
            SourceProjection::Refusal { unsent } => {
                Poll::Ready((!unsent.is_empty()).then(|| Ok(Frame::data(std::mem::take(unsent)))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Service { body } => body.is_end_stream(),
            Source::Refusal { unsent } => unsent.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Service { body } => body.size_hint(),
            Source::Refusal { unsent } => SizeHint::with_exact(unsent.len() as u64),
        }
    }
}
