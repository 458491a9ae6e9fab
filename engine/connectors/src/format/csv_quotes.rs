//! Watches the quotes of a CSV text as it is read. The `csv` crate takes any text after a closing quote, and does not
//! tell `""` from an empty field.

use std::collections::VecDeque;
use std::io::{self, Read};

use cubegate_storage::catalog::TextOptions;
use memchr::{memchr, memchr2};

use super::lines::LONGEST_LINE;

/// What a row's quotes show.
#[derive(Clone, Copy, Default)]
pub struct Quoting {
    pub has_text_after_quote: bool,
    pub has_quoted_empty: bool,
}

#[derive(Clone, Copy)]
enum State {
    Outside,
    Inside,
    Escaped,
    /// The last byte was a quote that closes the field, unless another follows.
    Closed,
    /// Only spaces have followed the closing quote.
    Padded,
}

enum Finding {
    TextAfterQuote,
    QuotedEmpty,
}

pub struct QuoteWatch<R> {
    text: R,
    delimiter: u8,
    quote: u8,
    escape: u8,
    state: State,
    /// The offsets of the next byte, and of the last opening quote.
    offset: u64,
    opened: u64,
    /// The offset of the row that is being read.
    row_start: u64,
    last_byte: u8,
    /// The findings in the rows that the parser has not reached, each with its offset.
    findings: VecDeque<(u64, Finding)>,
}

impl<R> QuoteWatch<R> {
    pub fn new(text: R, delimiter: u8, options: &TextOptions) -> Self {
        let quote = options.quote.unwrap_or(b'"');
        Self {
            text,
            delimiter,
            quote,
            escape: options.escape.unwrap_or(quote),
            state: State::Outside,
            offset: 0,
            opened: 0,
            row_start: 0,
            last_byte: b'\n',
            findings: VecDeque::new(),
        }
    }

    /// Returns what the quotes show in the text from the last call's `end` to this one.
    pub fn up_to(&mut self, end: u64) -> Quoting {
        self.row_start = end;
        let mut quoting = Quoting::default();
        while let Some((_, finding)) = self.findings.pop_front_if(|(offset, _)| *offset < end) {
            match finding {
                Finding::TextAfterQuote => quoting.has_text_after_quote = true,
                Finding::QuotedEmpty => quoting.has_quoted_empty = true,
            }
        }
        quoting
    }

    fn scan(&mut self, bytes: &[u8]) {
        let mut at = 0;
        let delimiter = self.delimiter;
        let ends_field = |byte: u8| byte == delimiter || matches!(byte, b'\r' | b'\n');
        while let Some(skipped) = match self.state {
            State::Outside => memchr(self.quote, &bytes[at..]),
            State::Inside => memchr2(self.quote, self.escape, &bytes[at..]),
            _ => (at < bytes.len()).then_some(0),
        } {
            at += skipped;
            let (byte, offset) = (bytes[at], self.offset + at as u64);
            self.state = match self.state {
                State::Outside if ends_field(*bytes[..at].last().unwrap_or(&self.last_byte)) => {
                    self.opened = offset;
                    State::Inside
                }
                State::Outside => State::Outside,
                State::Inside if byte == self.quote => State::Closed,
                State::Inside => State::Escaped,
                State::Escaped => State::Inside,
                State::Closed if byte == self.quote => State::Inside,
                State::Closed | State::Padded if ends_field(byte) => {
                    if offset == self.opened + 2 {
                        self.findings.push_back((self.opened, Finding::QuotedEmpty));
                    }
                    State::Outside
                }
                State::Closed | State::Padded if byte == b' ' => State::Padded,
                State::Closed | State::Padded => {
                    self.findings.push_back((offset, Finding::TextAfterQuote));
                    State::Outside
                }
            };
            at += 1;
        }
        self.offset += bytes.len() as u64;
        self.last_byte = *bytes.last().unwrap_or(&self.last_byte);
    }
}

impl<R: Read> Read for QuoteWatch<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The parser would hold all that follows an open quote.
        if self.offset - self.row_start > LONGEST_LINE as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.text.read(buffer).inspect(|length| self.scan(&buffer[..*length]))
    }
}
