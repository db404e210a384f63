//! Writing header values and small bodies.

use bytes::Bytes;
use http::HeaderValue;
use smallvec::SmallVec;

use super::event::Policy;

/// The largest integer in a structured field (RFC 9651).
const LARGEST_NUMBER: u64 = 999_999_999_999_999;

/// Printable ASCII, whatever is put in.
#[derive(Default)]
pub(super) struct Text(SmallVec<[u8; 256]>);

impl Text {
    /// Adds syntax, as it is.
    #[inline(always)]
    pub fn raw(&mut self, syntax: &'static str) -> &mut Self {
        self.0.extend_from_slice(syntax.as_bytes());
        self
    }

    #[inline(always)]
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(itoa::Buffer::new().format(number.min(LARGEST_NUMBER)).as_bytes());
        self
    }

    /// Adds `text`, percent-encoded where it must be. The result is fit for `grpc-message` and,
    /// between quotes, for JSON and for a structured field.
    #[inline]
    pub fn escaped(&mut self, text: &str) -> &mut Self {
        for byte in text.bytes() {
            match byte {
                b' '..=b'~' if !b"\"\\%".contains(&byte) => self.0.push(byte),
                _ => self.0.extend_from_slice(format!("%{byte:02X}").as_bytes()),
            }
        }
        self
    }

    /// Adds a list with an item for each policy: its name in quotes, then its `parameters`.
    #[inline(always)]
    pub fn list<'a>(
        &mut self,
        policies: impl Iterator<Item = Policy<'a>>,
        parameters: impl Fn(&mut Self, Policy<'a>),
    ) -> &mut Self {
        for (index, policy) in policies.enumerate() {
            if index > 0 {
                self.raw(", ");
            }
            self.raw("\"").escaped(policy.name);
            if let Some(number) = policy.number {
                self.raw("-").number(number as u64);
            }
            parameters(self.raw("\""), policy);
        }
        self
    }

    #[inline(always)]
    pub fn to_header(&self) -> HeaderValue {
        HeaderValue::from_bytes(&self.0).expect("printable ASCII is a valid header value")
    }

    pub fn to_body(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }
}
