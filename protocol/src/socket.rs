//! Wraps a connection so that its incoming bytes wait in a buffer, which makes every read safe to cancel.

use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Error, ErrorKind, Result};

pub const READ_SIZE: usize = 8 << 10;
/// How long a refused peer may go on sending. Closing on unread bytes would discard our last words.
const LINGER: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Socket {
    stream: Box<dyn Stream>,
    pub received: BytesMut,
}

fn lost(cause: std::io::Error) -> Error {
    ErrorKind::Unavailable.error(format!("the connection failed: {cause}"))
}

impl Socket {
    pub fn new(stream: TcpStream) -> Result<Self> {
        // With Nagle's algorithm each call could wait 40 ms for an acknowledgement.
        stream.set_nodelay(true).map_err(lost)?;
        Ok(Self { stream: Box::new(stream), received: BytesMut::new() })
    }

    /// Takes the stream, with the bytes that were received and not used. The socket is then closed.
    pub fn take_stream(&mut self) -> impl Stream + use<> {
        let (reading, writing) =
            tokio::io::split(std::mem::replace(&mut self.stream, Box::new(tokio::io::empty())));
        tokio::io::join(AsyncReadExt::chain(std::io::Cursor::new(self.received.split()), reading), writing)
    }

    pub async fn accept_tls(&mut self, acceptor: &TlsAcceptor) -> Result<()> {
        self.stream = Box::new(acceptor.accept(self.take_stream()).await.map_err(lost)?);
        Ok(())
    }

    /// Turns to TLS as a client. The error is `Denied` if the peer is not the one that is wanted.
    pub async fn connect_tls(&mut self, connector: &TlsConnector, name: ServerName<'static>) -> Result<()> {
        let secured = connector.connect(name, self.take_stream()).await.map_err(|cause| match cause.kind() {
            std::io::ErrorKind::InvalidData => ErrorKind::Denied.error(format!("TLS failed: {cause}")),
            _ => lost(cause),
        });
        self.stream = Box::new(secured?);
        Ok(())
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
    pub fn is_stale(&mut self) -> bool {
        tokio::task::unconstrained(self.stream.read(&mut [0])).now_or_never().is_some()
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)
    }

    pub async fn hang_up(&mut self) {
        let linger = async {
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(LINGER, linger).await;
    }
}
