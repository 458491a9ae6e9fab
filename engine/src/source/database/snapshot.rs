//! Lets all scans of one statement see one moment of a PostgreSQL server, although each has a login of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OnceCell, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Server;
use crate::error::Result;
use crate::network;

#[derive(Default)]
pub struct Snapshot {
    scans: AtomicUsize,
    /// Its name on the server, and the task that keeps the exporting transaction open.
    exported: OnceCell<(String, AbortOnDropHandle<()>)>,
}

impl Snapshot {
    /// While the statement is planned.
    pub fn expect_scan(&self) {
        self.scans.fetch_add(1, Ordering::Relaxed);
    }

    /// None if there is only one scan, which sees one moment by itself.
    pub async fn name(&self, server: &Server) -> Result<Option<&str>> {
        if !server.is_postgres() || self.scans.load(Ordering::Relaxed) < 2 {
            return Ok(None);
        }
        let export = async || {
            let (own, (sender, name)) = (server.clone(), oneshot::channel());
            let holder = AbortOnDropHandle::new(network::runtime().spawn(async move {
                let (name, _link) = match own.export_snapshot().await {
                    Ok((name, link)) => (Ok(name), Some(link)),
                    Err(error) => (Err(error), None),
                };
                let _ = sender.send(name);
                std::future::pending().await
            }));
            Result::<_>::Ok((name.await.map_err(|cause| server.endpoint.failure(cause))??, holder))
        };
        Ok(Some(&self.exported.get_or_try_init(export).await?.0))
    }
}
