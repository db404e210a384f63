//! The response to a request that does not pass.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use http::{Response, StatusCode};

use super::fields::retry_seconds;
use super::{Event, Head, Verdict, text};
use crate::span::saturate;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// How a verdict is put in each protocol.
struct Wording {
    status: StatusCode,
    grpc_status: &'static str,
    /// In IANA's registry of problem types.
    problem: Option<&'static str>,
    title: &'static str,
}

impl Wording {
    fn of(verdict: Verdict) -> Self {
        let (status, grpc_status) = match verdict {
            Verdict::Limited | Verdict::Banned => (StatusCode::TOO_MANY_REQUESTS, "8"),
            Verdict::Full | Verdict::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "14"),
            Verdict::Denied => (StatusCode::FORBIDDEN, "7"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "13"),
        };
        let (problem, title) = match verdict {
            Verdict::Limited => (Some("quota-exceeded"), "Quota exceeded"),
            Verdict::Banned => (Some("abnormal-usage-detected"), "Abnormal usage detected"),
            Verdict::Full | Verdict::Unavailable => {
                (Some("temporary-reduced-capacity"), "Temporarily reduced capacity")
            }
            _ => (None, status.canonical_reason().unwrap_or_default()),
        };
        Self { status, grpc_status, problem, title }
    }
}

/// A refusal with a problem+json body (RFC 9457).
pub(super) fn problem(event: &Event<'_>) -> Response<Bytes> {
    let Wording { status, problem, title, .. } = Wording::of(event.verdict());
    let body = text::body(|body| {
        body.raw(r#"{"title":""#).raw(title).raw(r#"","status":"#).number(status.as_u16().into());
        if let Some(problem) = problem {
            body.raw(r#","type":"https://iana.org/assignments/http-problem-types#"#).raw(problem);
            body.raw(r#"","violated-policies":["#)
                .list(event.deciding_policies(), |_, _| {})
                .raw("]");
        }
        if let Some(error) = event.error() {
            body.raw(r#","detail":""#).escaped(&error.to_string()).raw("\"");
        }
        body.raw("}");
    });

    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
    if let Some(seconds) = event.decision().as_ref().and_then(retry_seconds) {
        headers.insert(RETRY_AFTER, seconds.into());
    }
    response
}

/// A refusal in gRPC's terms, if the request is gRPC: 200, no body, and the status in the headers.
pub(super) fn grpc(event: &Event<'_>) -> Option<Response<Bytes>> {
    let content_type = grpc_content_type(event.request())?;
    let Wording { grpc_status, title, .. } = Wording::of(event.verdict());
    let message = match event.error() {
        Some(error) => text::header(|text| _ = text.escaped(&error.to_string())),
        None => HeaderValue::from_static(title),
    };
    // A negative pushback tells the client not to retry.
    let pushback = match event.decision().and_then(|binding| binding.retry_after()) {
        Some(wait) => {
            saturate(wait.as_nanos().div_ceil(1_000_000)).clamp(1, i32::MAX as u64).into()
        }
        None => HeaderValue::from_static("-1"),
    };

    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(GRPC_STATUS, HeaderValue::from_static(grpc_status));
    headers.insert(GRPC_MESSAGE, message);
    headers.insert(GRPC_PUSHBACK, pushback);
    Some(response)
}

fn grpc_content_type(request: Head<'_>) -> Option<&'static str> {
    let content_type = request.headers.get(CONTENT_TYPE)?.as_bytes();
    let base = content_type.split(|byte| b"+;".contains(byte)).next()?.trim_ascii();
    ["application/grpc", "application/grpc-web", "application/grpc-web-text"]
        .into_iter()
        .find(|known| base.eq_ignore_ascii_case(known.as_bytes()))
}
