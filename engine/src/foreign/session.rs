//! Passes a session's statements on to its counterpart on the foreign server.

use std::sync::Arc;
use std::time::Duration;

use cubegate_base::error::{Result, bail, failure, wrap};
use cubegate_base::network;
use cubegate_base::rows::Outcome;
use cubegate_conf::is_for_other_engines;
use cubegate_planner::view::StatementView;
use cubegate_protocol::hive::Client;
use cubegate_protocol::{
    Backend, Error, ErrorKind, Fetch, OpenSession, OperationHandle, Request, SessionHandle, State, Statement,
    User,
};
use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};

use super::ForeignServer;

const PAGE_ROWS: usize = 10_000;
/// The pause between status calls, for a server that answers at once whether or not the statement has ended.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const LOG_PAGE: Fetch = Fetch::next(1000);

/// A session on the foreign server. The server closes it when this is dropped, since its connection then ends.
pub struct ForeignSession {
    client: Client,
    user: User,
    handle: SessionHandle,
}

/// An operation on the foreign server, which is canceled and closed when this is dropped.
struct ForeignOperation(Arc<ForeignSession>, OperationHandle);

/// Makes a call on the network threads, since the threads that compute have no sockets.
async fn call<T: Send + 'static>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Result<T> {
    let outcome = network::spawn(work).await.map_err(|cause| failure!(Internal, "{cause}"))?;
    outcome.map_err(|Error { kind, message }| {
        let kind = match kind {
            // Unavailable would be taken for this engine's failure.
            ErrorKind::Unavailable => ErrorKind::Storage,
            // Internal stands for any SQLSTATE that is not ours.
            ErrorKind::Internal => ErrorKind::Invalid,
            other => other,
        };
        wrap(kind.error(message.split("\n\tat ").next().unwrap_or_default()))
    })
}

impl ForeignSession {
    pub async fn open(server: &ForeignServer, user: &User, mut request: OpenSession) -> Result<Arc<Self>> {
        // A proxy user has been acted on already.
        request
            .settings
            .retain(|key, _| is_for_other_engines(key) && !key.starts_with("hive.server2.proxy."));
        request.settings =
            request.settings.into_iter().map(|(key, value)| (format!("set:hiveconf:{key}"), value)).collect();
        // Java's SASL takes no empty password.
        let password = if server.password.is_empty() { "anonymous" } else { &server.password };
        let (client, user) = (Client::new(&server.address, password), user.clone());
        call(async move {
            Ok(Arc::new(Self { handle: client.open_session(&user, request).await?, client, user }))
        })
        .await
    }

    pub async fn execute(self: &Arc<Self>, view: &StatementView, sql: &str) -> Result<Outcome> {
        if view.parameters.is_some() || view.describe_only {
            bail!(
                Unsupported,
                "this engine.type takes no parameters, and describes a statement only by running it"
            );
        }
        self.answer(view, Request::Statement(Statement::from(sql))).await
    }

    pub async fn answer(self: &Arc<Self>, view: &StatementView, request: Request) -> Result<Outcome> {
        let (session, notes) = (self.clone(), view.notes.clone());
        let (operation, schema, affected_rows) = call(async move {
            let Self { client, user, handle } = &*session;
            let operation =
                Arc::new(ForeignOperation(session.clone(), client.start(user, *handle, request).await?));
            loop {
                let status = client.status(user, operation.1, Duration::from_secs(1)).await?;
                // A server may keep no log.
                let lines = client.fetch_log(user, operation.1, LOG_PAGE).await.unwrap_or_default();
                lines.into_iter().for_each(|line| notes.log(line));
                match status.state {
                    State::Running => tokio::time::sleep(LOOK_INTERVAL).await,
                    State::Failed(error) => return Err(error),
                    State::Finished => {
                        return Ok((
                            operation.clone(),
                            client.schema(user, operation.1).await?,
                            status.affected_rows,
                        ));
                    }
                }
            }
        })
        .await?;
        if schema.fields().is_empty() {
            return Ok(Outcome::Done { affected_rows });
        }
        let pages = stream::try_unfold(Some(operation), ForeignOperation::next_page);
        let batches = pages.map_ok(|batches| stream::iter(batches.into_iter().map(Ok))).try_flatten();
        Ok(Outcome::Rows(Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
    }
}

impl ForeignOperation {
    async fn next_page(
        operation: Option<Arc<Self>>,
    ) -> Result<Option<(Vec<RecordBatch>, Option<Arc<Self>>)>> {
        let Some(operation) = operation else { return Ok(None) };
        call(async move {
            let Self(session, handle) = &*operation;
            let page = session.client.fetch(&session.user, *handle, Fetch::next(PAGE_ROWS)).await?;
            Ok(Some((page.batches, (!page.last).then_some(operation))))
        })
        .await
    }
}

impl Drop for ForeignOperation {
    fn drop(&mut self) {
        let (session, handle) = (self.0.clone(), self.1);
        network::runtime().spawn(async move {
            let _ = session.client.cancel(&session.user, handle).await;
            let _ = session.client.close_operation(&session.user, handle).await;
        });
    }
}
