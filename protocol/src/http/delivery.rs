//! Tells an engine whether a page of rows has reached its HTTP client, whose next fetch may come on another connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::socket::Stream;
use crate::{OperationHandle, PAGE_LOST, Server, User};

/// How long a connection that we have closed is watched for a reset.
const LINGER: Duration = Duration::from_secs(10);

/// Identifies a page of rows. As an extension of a response whose body is one frame, it has the page confirmed once
/// that is sent.
#[derive(Clone)]
pub struct Delivery {
    pub user: User,
    pub operation: OperationHandle,
    pub fetcher: i64,
}

/// The page that the next flush completes, and whether it goes straight to the client. A proxy may end any
/// connection with a reset.
pub(crate) type Outgoing = Arc<Mutex<Option<(Delivery, bool)>>>;

/// A client's operating system resets a connection that is closed with bytes unread. That shows a page to be lost.
pub(crate) struct Tracked {
    stream: Box<dyn Stream>,
    server: Arc<Server>,
    outgoing: Outgoing,
    /// The page that was sent last, until the client sends anything or closes in good order.
    doubtful: Option<Delivery>,
    is_secure: bool,
}

impl Delivery {
    fn report(self, server: &Server, fetcher: i64) {
        let backend = server.backend.clone();
        // If this fails, so does the client's next fetch.
        server
            .dependents
            .spawn(async move { backend.confirm_page(&self.user, self.operation, fetcher).await });
    }

    fn report_if_reset<T>(self, server: &Server, next_read: &io::Result<T>) {
        if next_read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset) {
            self.report(server, PAGE_LOST);
        }
    }
}

impl Tracked {
    pub fn new(stream: Box<dyn Stream>, server: Arc<Server>, outgoing: Outgoing, is_secure: bool) -> Self {
        Self { stream, server, outgoing, doubtful: None, is_secure }
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        // With TLS, most clients leave our closing message unread.
        let Some(page) = self.doubtful.take().filter(|_| !self.is_secure) else { return };
        let (mut stream, server) =
            (std::mem::replace(&mut self.stream, Box::new(tokio::io::empty())), self.server.clone());
        tokio::spawn(tokio::time::timeout(LINGER, async move {
            page.report_if_reset(&server, &stream.read_u8().await);
        }));
    }
}

impl AsyncRead for Tracked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        if let Some(page) = self.doubtful.take() {
            page.report_if_reset(&self.server, &read);
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Tracked {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        let sent = self.outgoing.lock().take();
        if let Some((page, is_direct)) = sent {
            page.clone().report(&self.server, page.fetcher);
            self.doubtful = is_direct.then_some(page);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
