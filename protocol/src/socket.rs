//! A connection whose incoming bytes wait in a buffer, so that every read is safe to cancel.

use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Error, ErrorKind, Result};

pub const READ_SIZE: usize = 8 << 10;
/// How long a refused peer may go on sending. Closing on unread bytes would discard our last words.
const LINGER: Duration = Duration::from_secs(2);

pub struct Socket {
    stream: TcpStream,
    pub received: BytesMut,
}

fn lost(cause: std::io::Error) -> Error {
    ErrorKind::Unavailable.error(format!("the connection failed: {cause}"))
}

impl Socket {
    pub fn new(stream: TcpStream) -> Result<Self> {
        // With Nagle's algorithm each call could wait 40 ms for an acknowledgement.
        stream.set_nodelay(true).map_err(lost)?;
        Ok(Self { stream, received: BytesMut::new() })
    }

    /// Reads until the buffer holds `length` bytes.
    pub async fn fill(&mut self, length: usize) -> Result<()> {
        while self.received.len() < length {
            // Grows with what has arrived, not with what the peer announced.
            self.received.reserve(self.received.len().max(READ_SIZE));
            if self.stream.read_buf(&mut self.received).await.map_err(lost)? == 0 {
                return Err(ErrorKind::Unavailable.error("the connection was closed"));
            }
        }
        Ok(())
    }

    /// Completes when the peer hangs up, unless it has first sent `most` bytes that nobody has used.
    pub async fn closed(&mut self, most: usize) {
        while self.received.len() < most {
            if self.fill(self.received.len() + 1).await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Whether a connection that should be silent has been closed by its peer.
    pub fn is_stale(&self) -> bool {
        !matches!(self.stream.try_read(&mut [0]), Err(error) if error.kind() == std::io::ErrorKind::WouldBlock)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await.map_err(lost)
    }

    pub async fn hang_up(&mut self) {
        let _ = self.stream.shutdown().await;
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
    }
}
