//! Buffers the packets on their way to the client. Ours and opensrv's share one run of sequence numbers.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::AsyncWrite;

pub const HEADER: usize = 4;
/// A part of this length says that its packet goes on.
const LONGEST_PART: usize = 0xff_ffff;

#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<Packets>>);

#[derive(Default)]
struct Packets {
    bytes: Vec<u8>,
    next_number: u8,
    is_continued: bool,
}

pub fn part_length(header: &[u8]) -> usize {
    u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize
}

pub fn header(length: usize, number: u8) -> [u8; HEADER] {
    let [low, middle, high, _] = (length as u32).to_le_bytes();
    [low, middle, high, number]
}

impl Packets {
    fn push_part(&mut self, part: &[u8]) {
        self.bytes.extend_from_slice(&header(part.len(), self.next_number));
        self.bytes.extend_from_slice(part);
        self.next_number = self.next_number.wrapping_add(1);
        self.is_continued = part.len() == LONGEST_PART;
    }
}

impl Outbox {
    pub fn push(&self, payload: &[u8]) {
        payload.chunks(LONGEST_PART).for_each(|part| self.0.lock().push_part(part));
        self.end_packet();
    }

    /// A packet that fills its last part needs an empty one after it, which opensrv omits.
    pub fn end_packet(&self) {
        let mut packets = self.0.lock();
        if packets.is_continued {
            packets.push_part(&[]);
        }
    }

    pub fn next_number(&self) -> u8 {
        self.0.lock().next_number
    }

    pub fn reply_to(&self, number: u8) {
        self.0.lock().next_number = number.wrapping_add(1);
    }

    pub fn size(&self) -> usize {
        self.0.lock().bytes.len()
    }

    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().bytes)
    }

    /// Overwrites the end of each short packet that came after the outbox had the size `start`.
    pub fn amend(&self, start: usize, endings: impl IntoIterator<Item = Vec<u8>>) {
        let (bytes, mut end) = (&mut self.0.lock().bytes, start);
        for ending in endings {
            end += HEADER + part_length(&bytes[end..]);
            bytes[end - ending.len()..end].copy_from_slice(&ending);
        }
    }
}

/// opensrv writes each part as a header and a body in one call. It never has to wait.
impl AsyncWrite for Outbox {
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let [_, part] = slices else { return Poll::Ready(Err(io::ErrorKind::Unsupported.into())) };
        self.0.lock().push_part(part);
        Poll::Ready(Ok(HEADER + part.len()))
    }

    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, _: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
