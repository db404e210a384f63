//! Writing header values and small bodies, each with one allocation.

use bytes::Bytes;
use http::HeaderValue;

use super::event::Policy;

/// The largest integer in a structured field (RFC 9651).
const LARGEST_NUMBER: u64 = 999_999_999_999_999;

/// Printable ASCII, whatever is put in. What does not fit is only counted.
pub(super) struct Text<'a> {
    room: &'a mut [u8],
    length: usize,
}

#[inline(always)]
pub(super) fn header(write: impl Fn(&mut Text<'_>)) -> HeaderValue {
    let finish = |text: &[u8]| HeaderValue::from_bytes(text).expect("it is printable ASCII");
    written::<64, _>(write, finish)
}

pub(super) fn body(write: impl Fn(&mut Text<'_>)) -> Bytes {
    written::<256, _>(write, Bytes::copy_from_slice)
}

/// Writes on the stack and, if that was too small, again with all the room that it takes.
#[inline(always)]
fn written<const USUAL: usize, T>(write: impl Fn(&mut Text<'_>), finish: impl Fn(&[u8]) -> T) -> T {
    let (mut stack, mut heap) = ([0; USUAL], Vec::new());
    let mut text = Text { room: &mut stack, length: 0 };
    loop {
        write(&mut text);
        if let Some(text) = text.room.get(..text.length) {
            return finish(text);
        }
        let length = text.length;
        heap.resize(length, 0);
        text = Text { room: &mut heap, length: 0 };
    }
}

impl Text<'_> {
    #[inline(always)]
    fn next(&mut self, length: usize) -> Option<&mut [u8]> {
        let start = self.length;
        self.length += length;
        self.room.get_mut(start..self.length)
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        if let Some(room) = self.next(bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self
    }

    /// Adds syntax, as it is.
    #[inline(always)]
    pub fn raw(&mut self, syntax: &'static str) -> &mut Self {
        self.put(syntax.as_bytes())
    }

    #[inline(always)]
    pub fn number(&mut self, number: u64) -> &mut Self {
        let mut rest = number.min(LARGEST_NUMBER);
        let digits = self.next(rest.max(1).ilog10() as usize + 1);
        for digit in digits.unwrap_or_default().iter_mut().rev() {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        self
    }

    /// Adds `text`, percent-encoded where it must be. The result is fit for `grpc-message` and,
    /// between quotes, for JSON and for a structured field.
    #[inline(always)]
    pub fn escaped(&mut self, text: &str) -> &mut Self {
        let hex = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        for byte in text.bytes() {
            match byte {
                b'"' | b'\\' | b'%' | ..b' ' | 0x7f.. => {
                    self.put(&[b'%', hex(byte >> 4), hex(byte & 15)])
                }
                _ => self.put(&[byte]),
            };
        }
        self
    }

    /// Adds a list with an item for each policy: its name in quotes, then its `parameters`.
    #[inline(always)]
    pub fn list<'p>(
        &mut self,
        policies: impl Iterator<Item = Policy<'p>>,
        parameters: impl Fn(&mut Self, Policy<'p>),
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
}
