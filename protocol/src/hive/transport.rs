//! Reads and writes whole Thrift messages on a socket, in SASL's frames or bare.

use std::time::Duration;

use bytes::{Buf, Bytes};
use thrift::protocol::{TInputProtocol, TType};
use thrift::{TransportError, TransportErrorKind};

use super::codec::HEADROOM;
use crate::socket::{READ_SIZE, Socket};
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

pub struct Transport {
    pub socket: Socket,
    pub framed: bool,
    pub max_message: usize,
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
    pub fn new(socket: Socket, max_message: usize) -> Self {
        Self { socket, framed: true, max_message }
    }

    pub async fn first_byte(&mut self) -> Result<u8> {
        self.socket.fill(1).await.map(|()| self.socket.received[0])
    }

    /// Completes when the peer hangs up.
    pub async fn closed(&mut self) {
        self.socket.closed(self.max_message).await;
    }

    async fn read_frame(&mut self, start: usize, limit: usize) -> Result<Bytes> {
        self.socket.fill(start + 4).await?;
        let length = (&self.socket.received[start..]).get_u32() as usize;
        if length > limit {
            return Err(ErrorKind::Exhausted
                .error(format!("a frame of {length} bytes exceeds the limit of {limit} bytes")));
        }
        self.socket.fill(start + 4 + length).await?;
        self.socket.received.advance(start + 4);
        Ok(self.socket.received.split_to(length).freeze())
    }

    pub async fn read_sasl(&mut self) -> Result<(u8, Bytes)> {
        Ok((self.first_byte().await?, self.read_frame(1, LONGEST_SASL_MESSAGE).await?))
    }

    pub async fn write_sasl(&mut self, status: u8, payload: &[u8]) -> Result<()> {
        let message = [&[status][..], &(payload.len() as u32).to_be_bytes(), payload].concat();
        self.socket.write(&message).await
    }

    pub async fn read_message(&mut self) -> Result<Bytes> {
        if self.framed {
            return self.read_frame(0, self.max_message).await;
        }
        self.socket.fill(1).await?;
        loop {
            let length = bare_message_length(&self.socket.received, self.max_message)?;
            let received = self.socket.received.len();
            if length.unwrap_or(received + 1) > self.max_message {
                return Err(too_long(self.max_message));
            }
            if let Some(length) = length {
                return Ok(self.socket.received.split_to(length).freeze());
            }
            self.socket.fill(received + 1).await?;
            // Each look starts over, so a long message is looked at when it has doubled or paused.
            if received > READ_SIZE {
                let pause = Duration::from_micros(received as u64 / 1000);
                let _ = tokio::time::timeout(pause, self.socket.fill(received * 2)).await;
            }
        }
    }

    /// Sends a message made by [`super::codec::message`], in one write.
    pub async fn write_message(&mut self, mut message: Vec<u8>) -> Result<()> {
        let length = u32::try_from(message.len() - HEADROOM).map_err(|_| too_long(u32::MAX as usize))?;
        message[..HEADROOM].copy_from_slice(&length.to_be_bytes());
        self.socket.write(&message[if self.framed { 0 } else { HEADROOM }..]).await
    }

    pub async fn hang_up(mut self) {
        self.socket.hang_up().await;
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
