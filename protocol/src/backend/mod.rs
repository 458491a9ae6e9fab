//! Defines the [`Backend`] trait, which every front calls, with its requests and results.

mod handle;

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

pub use self::handle::{EngineTag, Handle, OperationHandle, SessionHandle};
use crate::documents::Subject;
use crate::{EngineReport, Error, Result, Topic, User};

pub(crate) const PROXY_USER: &str = "hive.server2.proxy.user";

const SHORT_QUERY: Duration = Duration::from_millis(50);

/// Sessions and their operations, as every front sees them. Each call names its authenticated caller,
/// who must own the handle.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn open_session(&self, caller: &User, request: OpenSession) -> Result<SessionHandle>;

    /// Fails unless the session is alive.
    async fn ping(&self, caller: &User, session: SessionHandle) -> Result<()>;

    /// Closes the session's operations, and restores the settings and database that it opened with.
    async fn reset_session(&self, caller: &User, session: SessionHandle) -> Result<()>;

    async fn close_session(&self, caller: &User, session: SessionHandle) -> Result<()>;

    /// Returns at once. The outcome, even a syntax error, comes through [`Backend::status`].
    async fn start(&self, caller: &User, session: SessionHandle, request: Request)
    -> Result<OperationHandle>;

    /// Starts a statement, and if it soon has a result, fetches the first page. For a short query that is one call in
    /// place of four. The caller cannot cancel meanwhile.
    async fn start_and_fetch(
        &self,
        caller: &User,
        session: SessionHandle,
        statement: Statement,
        fetch: Fetch,
    ) -> Result<Started> {
        let operation = self.start(caller, session, Request::Statement(statement)).await?;
        let (status, mut page) = (self.status(caller, operation, SHORT_QUERY).await?, None);
        if status.state == State::Finished && status.has_result && status.progress.is_none() {
            // The caller's own fetch will meet the same error.
            page = self.fetch(caller, operation, fetch).await.ok();
        }
        if page.as_ref().is_some_and(|page| page.last) {
            self.close_operation(caller, operation).await?;
        }
        Ok(Started { operation, status, page })
    }

    /// Returns when the operation no longer runs, or after `wait`.
    async fn status(&self, caller: &User, operation: OperationHandle, wait: Duration) -> Result<Status>;

    /// The columns of the result, none if the statement has no result. Waits for the operation.
    async fn schema(&self, caller: &User, operation: OperationHandle) -> Result<SchemaRef>;

    /// The next rows. A page is empty only at the end. Waits for the operation.
    async fn fetch(&self, caller: &User, operation: OperationHandle, fetch: Fetch) -> Result<Page>;

    /// Says that the last page which `fetcher` fetched has gone out to the client whole.
    async fn confirm_page(&self, caller: &User, operation: OperationHandle, fetcher: i64) -> Result<()>;

    /// The next lines of the operation's log, without waiting for more.
    async fn fetch_log(&self, caller: &User, operation: OperationHandle, fetch: Fetch)
    -> Result<Vec<String>>;

    async fn cancel(&self, caller: &User, operation: OperationHandle) -> Result<()>;

    /// Cancels and forgets the operation. Closing twice is harmless.
    async fn close_operation(&self, caller: &User, operation: OperationHandle) -> Result<()>;

    /// An engine's state, for gateways and operators. It does not count as use of any session.
    async fn report(&self, caller: &User, topic: &Topic) -> Result<EngineReport>;
}

#[derive(Clone, Debug, Default)]
pub struct OpenSession {
    /// The values for `${name}` in statements.
    pub variables: BTreeMap<String, String>,
    pub database: Option<String>,
    pub settings: BTreeMap<String, String>,
    /// The front that the client came to, and the client's address. The gate fills both in.
    pub front: String,
    pub address: String,
    /// The id of the gateway, if the session ends with a connection to it.
    pub gateway: String,
}

/// As the fetcher of [`Backend::confirm_page`], it says that a confirmed page has not been read after all.
pub const PAGE_LOST: i64 = i64::MIN;

impl OpenSession {
    /// Reads what a JDBC URL's path, `?` and `#` parts have become.
    pub fn from_configuration(configuration: BTreeMap<String, String>) -> Self {
        let mut request = Self::default();
        for (key, value) in configuration {
            let bare = key.strip_prefix("set:").unwrap_or(&key);
            let variable = bare.strip_prefix("hivevar:");
            match variable.or(bare.strip_prefix("hiveconf:")).unwrap_or(bare) {
                "use:database" => request.database = Some(value).filter(|name| !name.is_empty()),
                "use:catalog" => {}
                "kyuubi.session.proxy.user" => drop(request.settings.insert(PROXY_USER.to_owned(), value)),
                name if variable.is_some() => drop(request.variables.insert(name.to_owned(), value)),
                name => drop(request.settings.insert(name.to_owned(), value)),
            }
        }
        request
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    Statement(Statement),
    Metadata(Metadata),
}

#[derive(Clone, Debug, Default)]
pub struct Statement {
    pub sql: String,
    /// One row, with a column for each `?`.
    pub parameters: Option<RecordBatch>,
    /// Settings for this statement alone.
    pub settings: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    /// The result ends after this many rows.
    pub max_rows: Option<u64>,
    /// Work out the result's columns, but run and change nothing.
    pub describe_only: bool,
}

impl From<&str> for Statement {
    fn from(sql: &str) -> Self {
        Self { sql: sql.to_owned(), ..Self::default() }
    }
}

/// The catalog calls, of which all but the last are JDBC's. Names are LIKE patterns, and `None` matches everything.
#[derive(Clone, Debug)]
pub enum Metadata {
    TypeInfo,
    Catalogs,
    TableTypes,
    Schemas {
        schema: Option<String>,
    },
    Tables {
        schema: Option<String>,
        table: Option<String>,
        types: Vec<String>,
    },
    Columns {
        schema: Option<String>,
        table: Option<String>,
        column: Option<String>,
    },
    Functions {
        function: Option<String>,
    },
    PrimaryKeys,
    CrossReference,
    /// Each row of the answer is one JSON text.
    Documents(Subject),
}

impl Metadata {
    /// Whether any HiveServer2 server can be asked.
    pub fn is_standard(&self) -> bool {
        !matches!(self, Self::PrimaryKeys | Self::CrossReference | Self::Documents(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    /// The result can be fetched. Rows are computed as they are fetched, so a later page may still fail.
    Finished,
    /// Includes cancellation and timeout, told apart by the error's kind.
    Failed(Error),
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub state: State,
    pub has_result: bool,
    pub affected_rows: Option<u64>,
    pub warnings: Vec<Error>,
    pub progress: Option<Progress>,
    pub session: Option<SessionStatus>,
}

/// What MySQL's replies say about the session.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionStatus {
    pub database: String,
    pub autocommit: bool,
    pub in_transaction: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub done: u32,
    pub total: u32,
    pub step: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub max_rows: usize,
    /// Start again from the first row.
    pub rewind: bool,
    /// Identifies who takes the page to the client. Fetches carry no position, so a fetcher's next fetch shows that its
    /// last page arrived. A fetch by another fails the operation, unless [`Backend::confirm_page`] has confirmed it.
    pub fetcher: Option<i64>,
}

impl Fetch {
    pub const fn next(max_rows: usize) -> Self {
        Self { max_rows, rewind: false, fetcher: None }
    }

    pub fn new_fetcher() -> i64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        (high ^ low).cast_signed()
    }
}

#[derive(Clone, Debug)]
pub struct Page {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// No rows follow. It may be false on the last page that has rows.
    pub last: bool,
}

#[derive(Clone, Debug)]
pub struct Started {
    pub operation: OperationHandle,
    pub status: Status,
    /// The first page, if it came in time. If it is also the last, the operation has been closed.
    pub page: Option<Page>,
}

impl Started {
    pub fn is_closed(&self) -> bool {
        self.page.as_ref().is_some_and(|page| page.last)
    }
}
