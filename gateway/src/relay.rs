use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use cubegate_ha::{EngineKey, Entry, Lease, Registry, ShareLevel, Space};
use cubegate_protocol::{
    Backend, Error, ErrorKind, Fetch, Handle, OpenSession, OperationHandle, Page, Request, Result, Secret,
    SessionHandle, Status, User,
};

use crate::engines::{Engines, Link};
use crate::stop::stop_engines;
use crate::{Launcher, registry_failure};

/// How long a login waits for an unreachable engine to leave the registry before it gives up.
const DEATH_NOTICE: Duration = Duration::from_secs(2);

pub struct Gateway {
    engines: Engines,
    secret: Secret,
}

impl Gateway {
    pub fn new(registry: Arc<dyn Registry>, launcher: Launcher, secret: Secret) -> Self {
        Self { engines: Engines::new(registry, launcher, secret.clone()), secret }
    }

    /// Announces this gateway. Give the lease back to [`Gateway::stop`].
    pub async fn register(&self, address: String) -> Result<Box<dyn Lease>> {
        let (registry, space) = (&self.engines.registry, Space::gateways());
        let _not_while_the_last_one_stops = registry.lock(&space).await.map_err(registry_failure)?;
        let id = uuid::Uuid::new_v4().to_string();
        let entry = Entry { space, id, address, pid: std::process::id(), attributes: Default::default() };
        registry.register(&entry).await.map_err(registry_failure)
    }

    /// Leaves the registry. The last gateway to leave takes the engines with it.
    pub async fn stop(&self, registration: Box<dyn Lease>) -> Result<()> {
        *self.engines.stopping.write().await = true;
        let (registry, space) = (self.engines.registry.as_ref(), Space::gateways());
        let _lock = registry.lock(&space).await.map_err(registry_failure)?;
        drop(registration);
        if registry.list(&space).await.map_err(registry_failure)?.is_empty() {
            stop_engines(registry).await?;
        }
        Ok(())
    }

    async fn engine_of(&self, caller: &User, handle: Handle) -> Result<Arc<Link>> {
        handle.verify(caller, &self.secret)?;
        self.engines.find(handle.engine()).await
    }

    fn explain(&self, link: &Arc<Link>, error: Error) -> Error {
        if error.kind != ErrorKind::Unavailable {
            return error;
        }
        self.engines.forget(link);
        error.kind.error(format!("the engine of this session (process {}) is gone: {error}", link.entry.pid))
    }
}

/// Makes the same call on the engine that issued the handle.
macro_rules! relay {
    ($gateway:ident.$call:ident($caller:ident, $handle:ident $(, $argument:ident)?)) => {{
        let link = $gateway.engine_of($caller, $handle.0).await?;
        link.client.$call($caller, $handle $(, $argument)?).await.map_err(|error| $gateway.explain(&link, error))
    }};
}

#[async_trait]
impl Backend for Gateway {
    async fn open_session(&self, caller: &User, request: OpenSession) -> Result<SessionHandle> {
        let key = EngineKey::new(ShareLevel::User, caller.name());
        let mut link = self.engines.find_or_launch(&key).await?;
        let mut outcome = link.client.open_session(caller, request.clone()).await;
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable) {
            // A dying engine closes its port a moment before its entry goes.
            let (space, seen) = (key.space(), [link.entry.clone()]);
            let _ = tokio::time::timeout(DEATH_NOTICE, self.engines.registry.watch(&space, &seen)).await;
            link = self.engines.find_or_launch(&key).await?;
            outcome = link.client.open_session(caller, request).await;
        }
        outcome.map_err(|error| self.explain(&link, error))
    }

    async fn ping(&self, caller: &User, session: SessionHandle) -> Result<()> {
        relay!(self.ping(caller, session))
    }

    async fn reset_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        relay!(self.reset_session(caller, session))
    }

    async fn close_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        relay!(self.close_session(caller, session))
    }

    async fn start(
        &self,
        caller: &User,
        session: SessionHandle,
        request: Request,
    ) -> Result<OperationHandle> {
        relay!(self.start(caller, session, request))
    }

    async fn status(&self, caller: &User, operation: OperationHandle, wait: Duration) -> Result<Status> {
        relay!(self.status(caller, operation, wait))
    }

    async fn schema(&self, caller: &User, operation: OperationHandle) -> Result<SchemaRef> {
        relay!(self.schema(caller, operation))
    }

    async fn fetch(&self, caller: &User, operation: OperationHandle, fetch: Fetch) -> Result<Page> {
        relay!(self.fetch(caller, operation, fetch))
    }

    async fn fetch_log(
        &self,
        caller: &User,
        operation: OperationHandle,
        fetch: Fetch,
    ) -> Result<Vec<String>> {
        relay!(self.fetch_log(caller, operation, fetch))
    }

    async fn cancel(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        relay!(self.cancel(caller, operation))
    }

    async fn close_operation(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        relay!(self.close_operation(caller, operation))
    }
}
