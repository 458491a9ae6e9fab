//! One running statement: its state, its log, and the rows on their way to the client.

mod panics;
mod producer;
mod records;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_protocol::report::{self, OperationReport};
use cubegate_protocol::{Error, ErrorKind, Fetch, PAGE_LOST, Page, Progress, Result, State, Status};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use panics::{contain_panic, is_abandonment};
pub use producer::Producer;

use crate::activity::Activity;
use crate::catalog::{Content, Object, Table};
use crate::cursor::Cursor;
use crate::error::wrap;
use crate::history::excerpt;
use crate::route::RouteReport;
use crate::session::Session;
use crate::turns::Turn;
use crate::warehouse::Pin;
use crate::work::{Work, canceled, timed_out};

/// Batches computed ahead of the client. A result that fits is complete before the operation is finished.
const READ_AHEAD: usize = 4;
/// How long a cancel waits to see the work stop.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// How long a fetch waits to hear that another courier's page has arrived.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

pub struct Operation {
    pub id: Uuid,
    pub session: Arc<Session>,
    pub activity: Activity,
    /// As listings show it.
    pub statement: String,
    pub started: DateTime<Utc>,
    pub ended: OnceLock<DateTime<Utc>>,
    /// Set by statements that run a query.
    route: Mutex<Option<Arc<RouteReport>>>,
    status: watch::Sender<Status>,
    schema: OnceLock<SchemaRef>,
    /// The lines, and how many of them were fetched.
    log: Mutex<(Vec<String>, usize)>,
    cursor: tokio::sync::Mutex<Cursor>,
    /// Who has the last page, until it is known to have arrived.
    courier: watch::Sender<Option<i64>>,
    has_lost_page: AtomicBool,
    canceled: CancellationToken,
    work: Arc<Work>,
    stopped: CancellationToken,
    /// It keeps the files that the statement reads, until the last row is computed.
    pin: Mutex<Option<Pin>>,
    turn: Mutex<Option<Turn>>,
    timeout: Option<Duration>,
    /// For the audit log.
    pub used: Mutex<BTreeSet<String>>,
    /// Set if it reads more than its user may see. It has the words by which errors refer to such tables.
    concealed: Mutex<Option<Vec<String>>>,
}

impl Operation {
    pub fn new(
        id: Uuid,
        session: Arc<Session>,
        statement: &str,
        timeout: Option<Duration>,
    ) -> (Arc<Self>, Producer) {
        let (batches, incoming) = mpsc::channel(READ_AHEAD);
        let operation = Arc::new(Self {
            id,
            work: Work::new(Some(session.user.clone())),
            session,
            activity: Activity::new(),
            statement: excerpt(statement),
            started: Utc::now(),
            ended: OnceLock::new(),
            courier: watch::Sender::default(),
            has_lost_page: false.into(),
            route: Mutex::default(),
            status: watch::Sender::default(),
            schema: OnceLock::new(),
            log: Mutex::default(),
            cursor: Cursor::new(incoming).into(),
            canceled: CancellationToken::new(),
            stopped: CancellationToken::new(),
            pin: Mutex::default(),
            turn: Mutex::default(),
            timeout,
            used: Mutex::default(),
            concealed: Mutex::default(),
        });
        (operation.clone(), Producer { operation, batches, computed_for: Duration::ZERO, max_rows: u64::MAX })
    }

    pub fn hold(&self, pin: Pin) {
        *self.pin.lock() = Some(pin);
    }

    /// For a statement that from now on only waits for work elsewhere.
    pub fn stand_aside(&self) {
        self.pin.lock().take();
        self.turn.lock().take();
    }

    pub fn wait_for<T>(
        &self,
        work: impl Future<Output = crate::error::Result<T>>,
    ) -> crate::error::Result<T> {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let timed = async {
            tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| Err(wrap(timed_out(timeout))))
        };
        let work = self.canceled.run_until_cancelled(timed);
        let outcome = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work));
        outcome.unwrap_or_else(|| Err(wrap(canceled())))
    }

    pub fn route(&self) -> Option<Arc<RouteReport>> {
        self.route.lock().clone()
    }

    /// Returns that of the statement's first query.
    pub fn note_route(&self, report: RouteReport) -> Arc<RouteReport> {
        self.route.lock().get_or_insert_with(|| report.into()).clone()
    }

    pub fn forget_route(&self) {
        self.route.lock().take();
    }

    pub fn note_use(&self, object: &Object) {
        self.used.lock().insert(object.to_string());
    }

    pub fn conceal(&self, table: &Table) {
        let location =
            if let Content::External { location, .. } = &table.content { location.to_str() } else { None };
        let marks = location.map(str::to_owned).into_iter().chain([format!("table {}: ", table.name)]);
        self.concealed.lock().get_or_insert_default().extend(marks);
    }

    pub fn is_concealed(&self) -> bool {
        self.concealed.lock().is_some()
    }

    /// An error about a file names it, and may quote any of its rows.
    pub fn fit_for_user(&self, error: Error) -> Error {
        let is_about_file = |locations: &Vec<String>| {
            error.kind == ErrorKind::Storage
                || locations.iter().any(|location| error.message.contains(location))
        };
        match self.concealed.lock().as_ref().is_some_and(is_about_file) {
            true => ErrorKind::Storage.error("a table's files cannot be read; its owner can see why"),
            false => error,
        }
    }

    pub fn log(&self, line: String) {
        self.log.lock().0.push(line);
    }

    pub fn warn(&self, warning: Error) {
        self.log(format!("Warning: {warning}"));
        self.status.send_modify(|status| status.warnings.push(warning));
    }

    pub fn show_progress(&self, progress: Progress) {
        self.status.send_modify(|status| status.progress = Some(progress));
    }

    async fn settled(&self) {
        let _ = self.status.subscribe().wait_for(|status| status.state != State::Running).await;
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.is_cancelled()
    }

    fn current_status(&self) -> Status {
        let mut status = self.status.borrow().clone();
        if self.has_lost_page.load(Ordering::Relaxed) {
            let message = "a page of the result may have been lost with a gateway or a connection; run the statement again";
            status.state = State::Failed(ErrorKind::Conflict.error(message));
        }
        status
    }

    fn failure(&self) -> Result<()> {
        match self.current_status().state {
            State::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn status(&self, wait: Duration) -> Status {
        let _ = tokio::time::timeout(wait, self.settled()).await;
        Status { session: Some(self.session.status()), ..self.current_status() }
    }

    pub fn report(&self) -> OperationReport {
        let Status { state, progress, .. } = self.current_status();
        let error = if let State::Failed(error) = &state { Some(error) } else { None };
        OperationReport {
            id: self.id,
            session: self.session.id,
            user: self.session.user.to_string(),
            login: self.session.login.to_string(),
            statement: self.statement.clone(),
            started: self.started,
            ended: self.ended.get().copied(),
            outcome: (state != State::Running).then(|| report::Outcome::of(error.map(|error| error.kind))),
            error: error.map(|error| excerpt(&error.message)),
            progress: progress.map(|it| (f64::from(it.done) / f64::from(it.total), it.step)),
            route: self.route().map(|route| route.summary()),
        }
    }

    pub async fn schema(&self) -> Result<SchemaRef> {
        self.settled().await;
        self.failure()?;
        Ok(self.schema.get().cloned().unwrap_or_else(|| Arc::new(Schema::empty())))
    }

    pub async fn fetch(&self, fetch: Fetch) -> Result<Page> {
        let schema = self.schema().await?;
        let mut cursor = self.cursor.lock().await;
        let has_arrived = |holder: &Option<i64>| fetch.rewind || holder.is_none() || *holder == fetch.courier;
        if tokio::time::timeout(CONFIRMATION_WAIT, self.courier.subscribe().wait_for(has_arrived).map(drop))
            .await
            .is_err()
        {
            self.lose_page();
        }
        self.failure()?;
        let (batches, last) = cursor.next_page(fetch).await?;
        self.courier.send_replace(fetch.courier.filter(|_| !batches.is_empty()));
        // A stream that broke off must not look like one that ended.
        self.failure().map(|()| Page { schema, batches, last })
    }

    fn lose_page(&self) {
        self.has_lost_page.store(true, Ordering::Relaxed);
        self.abandon();
    }

    pub fn confirm_page(&self, courier: i64) {
        if courier == PAGE_LOST {
            self.lose_page();
        }
        self.courier.send_if_modified(|holder| holder.take_if(|holder| *holder == courier).is_some());
    }

    pub fn fetch_log(&self, fetch: Fetch) -> Vec<String> {
        let (lines, fetched) = &mut *self.log.lock();
        let start = if fetch.rewind { 0 } else { *fetched };
        *fetched = lines.len().min(start.saturating_add(fetch.max_rows));
        lines[start..*fetched].to_vec()
    }

    pub fn abandon(&self) {
        self.work.stop();
        self.canceled.cancel();
    }

    /// Only the producer sets the state, so a write that has committed is never reported as canceled.
    pub async fn cancel(&self) {
        self.abandon();
        let _ = tokio::time::timeout(CANCEL_WAIT, self.stopped.cancelled()).await;
    }
}
