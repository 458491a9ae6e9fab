//! Whole Thrift messages over a socket: in SASL's frames, or bare.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use thrift::protocol::{TInputProtocol, TType};
use thrift::{TransportError, TransportErrorKind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::codec::HEADROOM;
use crate::{Error, ErrorKind, Result};

pub mod sasl {
    pub const START: u8 = 1;
    pub const OK: u8 = 2;
    pub const BAD: u8 = 3;
    pub const COMPLETE: u8 = 5;
}

/// The first byte of a strict binary Thrift message.
pub const THRIFT_MARK: u8 = 0x80;
const LONGEST_SASL_MESSAGE: usize = 64 << 10;
const READ_SIZE: usize = 8 << 10;
/// How long a refused peer may go on sending. Closing on unread bytes would discard our last words.
const LINGER: Duration = Duration::from_secs(2);

pub struct Transport {
    socket: TcpStream,
    received: BytesMut,
    pub framed: bool,
    max_message: usize,
}

fn lost(cause: std::io::Error) -> Error {
    ErrorKind::Unavailable.error(format!("the connection failed: {cause}"))
}

/// A Thrift error with its detail, which its `Display` leaves out.
pub fn garbled(error: thrift::Error) -> Error {
    let cause = match error {
        thrift::Error::Protocol(error) => error.message,
        thrift::Error::Transport(_) => "it ends too early".to_owned(),
        other => other.to_string(),
    };
    ErrorKind::Unavailable.error(format!("malformed Thrift message: {cause}"))
}

impl Transport {
    pub fn new(socket: TcpStream, max_message: usize) -> Result<Self> {
        // With Nagle's algorithm each call could wait 40 ms for an acknowledgement.
        socket.set_nodelay(true).map_err(lost)?;
        Ok(Self { socket, received: BytesMut::new(), framed: true, max_message })
    }

    /// Safe to cancel, as is everything that only reads: bytes stay in the buffer until used.
    async fn fill(&mut self, length: usize) -> Result<()> {
        while self.received.len() < length {
            // Grows with what has arrived, not with what the peer announced.
            self.received.reserve(self.received.len().max(READ_SIZE));
            if self.socket.read_buf(&mut self.received).await.map_err(lost)? == 0 {
                return Err(ErrorKind::Unavailable.error("the connection was closed"));
            }
        }
        Ok(())
    }

    pub async fn first_byte(&mut self) -> Result<u8> {
        self.fill(1).await.map(|()| self.received[0])
    }

    /// Completes when the peer hangs up.
    pub async fn closed(&mut self) {
        while self.received.len() < self.max_message {
            if self.fill(self.received.len() + 1).await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Whether a connection that should be silent has been closed by its peer.
    pub fn is_stale(&self) -> bool {
        !matches!(self.socket.try_read(&mut [0]), Err(error) if error.kind() == std::io::ErrorKind::WouldBlock)
    }

    async fn read_frame(&mut self, start: usize, limit: usize) -> Result<Bytes> {
        self.fill(start + 4).await?;
        let length = (&self.received[start..]).get_u32() as usize;
        if length > limit {
            return Err(ErrorKind::Exhausted
                .error(format!("a frame of {length} bytes exceeds the limit of {limit} bytes")));
        }
        self.fill(start + 4 + length).await?;
        self.received.advance(start + 4);
        Ok(self.received.split_to(length).freeze())
    }

    pub async fn read_sasl(&mut self) -> Result<(u8, Bytes)> {
        Ok((self.first_byte().await?, self.read_frame(1, LONGEST_SASL_MESSAGE).await?))
    }

    pub async fn write_sasl(&mut self, status: u8, payload: &[u8]) -> Result<()> {
        let message = [&[status][..], &(payload.len() as u32).to_be_bytes(), payload].concat();
        self.socket.write_all(&message).await.map_err(lost)
    }

    pub async fn read_message(&mut self) -> Result<Bytes> {
        if self.framed {
            return self.read_frame(0, self.max_message).await;
        }
        self.fill(1).await?;
        loop {
            let length = bare_message_length(&self.received, self.max_message)?;
            let received = self.received.len();
            if length.unwrap_or(received + 1) > self.max_message {
                return Err(too_long(self.max_message));
            }
            if let Some(length) = length {
                return Ok(self.received.split_to(length).freeze());
            }
            self.fill(received + 1).await?;
            // Each look starts over, so a long message is looked at when it has doubled or paused.
            if received > READ_SIZE {
                let pause = Duration::from_micros(received as u64 / 1000);
                let _ = tokio::time::timeout(pause, self.fill(received * 2)).await;
            }
        }
    }

    /// Sends a message made by [`super::codec::message`], in one write.
    pub async fn write_message(&mut self, mut message: Vec<u8>) -> Result<()> {
        let length = u32::try_from(message.len() - HEADROOM).map_err(|_| too_long(u32::MAX as usize))?;
        message[..HEADROOM].copy_from_slice(&length.to_be_bytes());
        self.socket.write_all(&message[if self.framed { 0 } else { HEADROOM }..]).await.map_err(lost)
    }

    pub async fn hang_up(mut self) {
        let _ = self.socket.shutdown().await;
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut self.socket, &mut tokio::io::sink())).await;
    }
}

fn too_long(limit: usize) -> Error {
    ErrorKind::Exhausted.error(format!("a message exceeds the limit of {limit} bytes"))
}

/// The length of the message that opens `bytes`, or none if it has not all arrived.
fn bare_message_length(bytes: &[u8], limit: usize) -> Result<Option<usize>> {
    let mut rest = bytes;
    let limits = thrift::TConfiguration::builder().max_message_size(None).max_frame_size(None);
    let limits =
        limits.max_string_size(Some(limit)).max_container_size(Some(limit)).build().map_err(garbled)?;
    let mut input = thrift::protocol::TBinaryInputProtocol::with_config(&mut rest, true, limits);
    match input.read_message_begin().and_then(|_| input.skip(TType::Struct)) {
        Ok(()) => Ok(Some(bytes.len() - rest.len())),
        Err(thrift::Error::Transport(TransportError { kind: TransportErrorKind::EndOfFile, .. })) => Ok(None),
        Err(thrift::Error::Protocol(error)) if error.kind == thrift::ProtocolErrorKind::SizeLimit => {
            Err(too_long(limit))
        }
        Err(error) => Err(garbled(error)),
    }
}
