//! Opens and pools logins to MySQL and PostgreSQL, and runs queries on them. Every value comes back as text.

use std::sync::Arc;
use std::time::Instant;

use cubegate_base::digest::digest;
use cubegate_base::error::{Result, for_client, wrap};
use cubegate_base::network;
use datafusion::arrow::array::{StringArray, StringBuilder};
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlRow, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, Row as _, SqlSafeStr, Statement};
use tokio::sync::mpsc;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::POSTGRESQL;
use crate::endpoint::{Endpoint, Tls};

/// The most idle logins that the pool keeps, for all connections together.
const MOST_IDLE: usize = 16;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;
const MOST_CHANGE_ROWS: usize = 10_000;

pub enum Link {
    Postgres(PgConnection),
    /// A login to MySQL, with the server's id for it.
    Mysql(MySqlConnection, u64),
}

enum Row {
    Postgres(PgRow),
    Mysql(MySqlRow),
}

/// A batch of rows: an array of texts for each column, and the number of rows.
pub type Texts = (Vec<StringArray>, usize);

#[derive(Clone, Default)]
pub struct Scan {
    /// The query, which we have generated.
    pub sql: String,
    /// How many of the query's first columns are left out.
    pub skipped: usize,
    /// For each remaining column, whether it holds bytes, which then come in hexadecimal.
    pub is_bytes: Vec<bool>,
    pub snapshot: Option<String>,
}

/// Returns the server's message alone. sqlx would add the line of the server's own source code.
fn plainly(error: sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

impl Row {
    fn cells(&self) -> sqlx::Result<Vec<Option<&[u8]>>> {
        match self {
            Self::Postgres(row) => (0..row.len())
                .map(|place| Ok(row.try_get_unchecked::<Option<&str>, _>(place)?.map(str::as_bytes)))
                .collect(),
            Self::Mysql(row) => (0..row.len()).map(|place| row.try_get_unchecked(place)).collect(),
        }
    }
}

impl Link {
    async fn open(endpoint: &Endpoint, password: Option<&str>) -> sqlx::Result<Self> {
        let user = endpoint.option("user").unwrap_or_default();
        let authorities = endpoint.option("ca_file");
        if endpoint.kind == &POSTGRESQL {
            let modes = [PgSslMode::Disable, PgSslMode::Prefer, PgSslMode::Require, PgSslMode::VerifyFull];
            let mut options = PgConnectOptions::new_without_pgpass()
                .host(&endpoint.host)
                .port(endpoint.port)
                .username(user)
                .password(password.unwrap_or_default())
                .database(endpoint.option("database").unwrap_or(user))
                .application_name("cubegate")
                .ssl_mode(modes[endpoint.tls as usize]);
            if let Some(file) = authorities {
                options = options.ssl_root_cert(file);
            }
            return options
                .extra_float_digits(None)
                .disable_statement_logging()
                .connect()
                .await
                .map(Self::Postgres);
        }
        let mode = match endpoint.tls {
            Tls::Disabled => MySqlSslMode::Disabled,
            Tls::Preferred => MySqlSslMode::Preferred,
            Tls::Required => MySqlSslMode::Required,
            Tls::Verified => MySqlSslMode::VerifyIdentity,
        };
        let mut options = MySqlConnectOptions::new()
            .host(&endpoint.host)
            .port(endpoint.port)
            .username(user)
            .ssl_mode(mode)
            .pipes_as_concat(false);
        if let Some(password) = password.filter(|password| !password.is_empty()) {
            options = options.password(password);
        }
        if let Some(file) = authorities {
            options = options.ssl_ca(file);
        }
        let mut link = options.disable_statement_logging().connect().await?;
        // A scan pauses for as long as its client does.
        link.execute("SET SESSION TRANSACTION READ ONLY; SET SESSION net_write_timeout = 86400").await?;
        // The server's own limit would cut a scan short.
        link.execute("SET SESSION sql_select_limit = 18446744073709551615").await?;
        let id = link.fetch_one("SELECT CONNECTION_ID()").await?.try_get_unchecked(0)?;
        Ok(Self::Mysql(link, id))
    }

    /// Begins a transaction on PostgreSQL. A pooler may give the session to others between transactions, so all
    /// settings end with the transaction.
    async fn begin(&mut self, snapshot: Option<&str>) -> sqlx::Result<()> {
        let Self::Postgres(link) = self else { return Ok(()) };
        let import = snapshot.map(|name| format!("SET TRANSACTION SNAPSHOT '{}';", name.replace('\'', "''")));
        // The last setting makes a query end when we hang up. Versions before 14, and those on Windows, refuse it.
        let sql = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}
            SET LOCAL extra_float_digits = 3; SET LOCAL idle_in_transaction_session_timeout = 0;
            DO $$ BEGIN SET LOCAL client_connection_check_interval = 500; EXCEPTION WHEN OTHERS THEN NULL; END $$",
            import.unwrap_or_default()
        );
        link.execute(AssertSqlSafe(sql)).await.map(drop)
    }

    async fn end(&mut self) -> sqlx::Result<()> {
        let Self::Postgres(link) = self else { return Ok(()) };
        link.clear_cached_statements().await?;
        link.execute("ROLLBACK").await.map(drop)
    }

    async fn ping(&mut self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(link) => link.ping().await,
            Self::Mysql(link, _) => link.ping().await,
        }
    }

    /// Checks that the text is one query by preparing it, since a server prepares only a single statement.
    async fn is_one_query(&mut self, sql: &str) -> sqlx::Result<bool> {
        let sql = AssertSqlSafe(sql.to_owned()).into_sql_str();
        Ok(match self {
            Self::Postgres(link) => !link.prepare(sql).await?.columns().is_empty(),
            Self::Mysql(link, _) => !link.prepare(sql).await?.columns().is_empty(),
        })
    }

    async fn execute(&mut self, sql: &str) -> sqlx::Result<()> {
        self.rows(sql).try_for_each(async |_| Ok(())).await
    }

    fn rows(&mut self, sql: &str) -> BoxStream<'_, sqlx::Result<Row>> {
        let sql = AssertSqlSafe(sql.to_owned());
        match self {
            Self::Postgres(link) => link.fetch(sql).map_ok(Row::Postgres).boxed(),
            Self::Mysql(link, _) => link.fetch(sql).map_ok(Row::Mysql).boxed(),
        }
    }
}

#[derive(Clone)]
pub struct Server {
    pub endpoint: Endpoint,
    cache: Arc<LinkPool>,
}

/// Kills a MySQL query when dropped, unless defused. MySQL would go on with a query whose client has hung up.
struct Abandon(Option<(Server, u64)>);

impl Abandon {
    fn defuse(mut self) {
        self.0 = None;
    }
}

impl Drop for Abandon {
    fn drop(&mut self) {
        if let Some((server, id)) = self.0.take() {
            network::runtime().spawn(async move {
                if let Ok(mut link) = server.link().await {
                    let _ = network::within(
                        server.endpoint.timeout,
                        link.rows(&format!("KILL QUERY {id}")).try_next(),
                    )
                    .await;
                }
            });
        }
    }
}

/// Spawns a task, and streams the batches that it sends and then its error, if it has one.
pub(super) fn received<T>(spawn: impl FnOnce(mpsc::Sender<Texts>) -> T) -> BoxStream<'static, Result<Texts>>
where
    T: Future<Output = Result<Result<()>, JoinError>> + Send + 'static,
{
    let (sender, batches) = mpsc::channel(2);
    Box::pin(stream::try_unfold((batches, spawn(sender)), async |(mut batches, task)| {
        match batches.recv().await {
            Some(batch) => Ok(Some((batch, (batches, task)))),
            None => task.await.map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))?.map(|()| None),
        }
    }))
}

/// One transaction of MySQL's, in which several scans run one after another.
#[derive(Default)]
pub(super) struct SharedTransaction {
    /// The login, while no scan uses it.
    resting: Option<(Server, Link)>,
    /// Why the login was lost. A new one would see another moment.
    failure: Option<cubegate_protocol::Error>,
}

impl SharedTransaction {
    pub async fn send(&mut self, server: &Server, scan: &Scan, batches: mpsc::Sender<Texts>) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(wrap(failure.clone()));
        }
        let mut link = match self.resting.take() {
            Some((_, link)) => link,
            None => server.with_consistent_snapshot().await?,
        };
        let sent = server.send(&mut link, scan, batches).await;
        match &sent {
            Ok(()) => self.resting = Some((server.clone(), link)),
            Err(error) => self.failure = Some(for_client(error)),
        }
        sent
    }
}

impl Drop for SharedTransaction {
    fn drop(&mut self) {
        if let Some((server, mut link)) = self.resting.take() {
            network::runtime().spawn(async move {
                if link.execute("ROLLBACK").await.is_ok() {
                    server.keep(link).await;
                }
            });
        }
    }
}

impl Server {
    pub fn new(endpoint: Endpoint, cache: &Arc<LinkPool>) -> Self {
        Self { endpoint, cache: cache.clone() }
    }

    /// Returns a login. One that was left in a good state is used again, if its server still answers.
    async fn link(&self) -> Result<Link> {
        let endpoint = &self.endpoint;
        let password = self.endpoint.password()?;
        let idle = self.cache.lock().extract_if(.., |(own, ..)| own == endpoint).next();
        let linked = network::within(endpoint.timeout, async {
            let linked = match idle {
                Some((_, mut link, _)) => match link.ping().await {
                    Ok(()) => Ok(link),
                    Err(_) => Link::open(endpoint, password.as_deref()).await,
                },
                None => Link::open(endpoint, password.as_deref()).await,
            };
            linked.map_err(plainly)
        });
        linked.await.map_err(|cause| endpoint.failure(cause))
    }

    fn unless_finished(&self, link: &Link) -> Abandon {
        Abandon(if let Link::Mysql(_, id) = link { Some((self.clone(), *id)) } else { None })
    }

    async fn keep(&self, mut link: Link) {
        if link.end().await.is_err() {
            return;
        }
        let mut links = self.cache.lock();
        if links.len() < MOST_IDLE {
            links.push((self.endpoint.clone(), link, Instant::now()));
        }
    }

    async fn in_transaction(&self, snapshot: Option<&str>) -> Result<Link> {
        let mut link = self.link().await?;
        let begun =
            network::within(self.endpoint.timeout, async { link.begin(snapshot).await.map_err(plainly) });
        begun.await.map_err(|cause| self.endpoint.failure(cause))?;
        Ok(link)
    }

    async fn with_consistent_snapshot(&self) -> Result<Link> {
        let mut link = self.link().await?;
        let begin =
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT";
        let begun =
            network::within(self.endpoint.timeout, async { link.execute(begin).await.map_err(plainly) });
        begun.await.map_err(|cause| self.endpoint.failure(cause))?;
        Ok(link)
    }

    /// Exports a snapshot, and returns its name with the link. The name is valid while the link lasts.
    pub(super) async fn export_snapshot(&self) -> Result<(String, Link)> {
        let mut link = self.in_transaction(None).await?;
        let failed = |cause| self.endpoint.failure(plainly(cause));
        let rows: Vec<_> = link.rows("SELECT pg_export_snapshot()").try_collect().await.map_err(failed)?;
        let cells = rows.first().map(Row::cells).transpose().map_err(failed)?.unwrap_or_default();
        Ok((cells.into_iter().flatten().map(String::from_utf8_lossy).collect(), link))
    }

    /// Runs a scan on a login of its own. Dropping the stream ends the login.
    pub fn read(&self, scan: Scan) -> BoxStream<'static, Result<Texts>> {
        let server = self.clone();
        received(|batches| {
            AbortOnDropHandle::new(network::runtime().spawn(async move {
                let mut link = server.in_transaction(scan.snapshot.as_deref()).await?;
                server.send(&mut link, &scan, batches).await?;
                server.keep(link).await;
                Ok(())
            }))
        })
    }

    async fn send(&self, link: &mut Link, scan: &Scan, batches: mpsc::Sender<Texts>) -> Result<()> {
        let failed = |cause| self.endpoint.failure(plainly(cause));
        let abandon = self.unless_finished(link);
        let mut rows = link.rows(&scan.sql);
        let mut builders = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        loop {
            let row = rows.try_next().await.map_err(failed)?;
            if count > 0 && (row.is_none() || count == BATCH_ROWS || bytes > BATCH_BYTES) {
                let _ = batches.send((builders.iter_mut().map(StringBuilder::finish).collect(), count)).await;
                (count, bytes) = (0, 0);
            }
            let Some(row) = row else { break };
            let cells = row.cells().map_err(failed)?;
            let cells = cells.get(scan.skipped..).unwrap_or_default();
            builders.resize_with(cells.len(), StringBuilder::new);
            for (place, (builder, cell)) in builders.iter_mut().zip(cells).enumerate() {
                match scan.is_bytes.get(place) {
                    Some(true) => builder.append_option(cell.map(hex::encode)),
                    _ => builder.append_option(
                        cell.map(str::from_utf8).transpose().map_err(|cause| self.endpoint.failure(cause))?,
                    ),
                }
                bytes += cell.map_or(0, <[u8]>::len);
            }
            count += 1;
        }
        abandon.defuse();
        Ok(())
    }

    /// Runs a user's query, and returns a digest of its text, the server and account that answered, and its rows in any
    /// order. The rollback also undoes what the query may have set.
    pub async fn digest_of(&self, database: &str, query: &str) -> Result<String> {
        let (server, query) = (self.clone(), query.trim_end().trim_end_matches(';').to_owned());
        let database = self.quoted(database);
        let choice = if self.is_postgres() {
            format!("SET LOCAL search_path = {database}, public")
        } else {
            format!("USE {database}")
        };
        let task = network::runtime().spawn(async move {
            let mut link = server.in_transaction(None).await?;
            let failed = |cause| server.endpoint.failure(plainly(cause));
            link.rows(&choice).try_next().await.map_err(failed)?;
            if !link.is_one_query(&query).await.map_err(failed)? {
                return Err(server.endpoint.failure("the statement is no query"));
            }
            let abandon = server.unless_finished(&link);
            let sql = match server.is_postgres() {
                true => query.clone(),
                false => format!("START TRANSACTION READ ONLY;\n{query}\n;ROLLBACK"),
            };
            let digests = link
                .rows(&sql)
                .take(MOST_CHANGE_ROWS + 1)
                .map(|row| Ok(digest(format!("{:?}", row?.cells()?))));
            let mut digests: Vec<_> = digests.try_collect().await.map_err(failed)?;
            if digests.len() > MOST_CHANGE_ROWS {
                return Err(server
                    .endpoint
                    .failure(format!("the query has more than {MOST_CHANGE_ROWS} rows")));
            }
            abandon.defuse();
            server.keep(link).await;
            digests.sort();
            let Endpoint { host, port, .. } = &server.endpoint;
            let account = ["database", "user"].map(|key| server.endpoint.option(key));
            Ok(digest(serde_json::json!([host, port, account, query, digests]).to_string()))
        });
        // A lock on the server would otherwise stall builds for good. Logging in has a timeout of its own.
        network::within(2 * self.endpoint.timeout, AbortOnDropHandle::new(task))
            .await
            .map_err(|cause| self.endpoint.failure(cause))?
    }
}

/// The logins that nobody is using, each with the time of its last use.
pub type LinkPool = parking_lot::Mutex<Vec<(Endpoint, Link, Instant)>>;
