//! An operation is one run of a statement, with its state, its log, and the rows on their way to the client.

mod admission;
mod cursor;
mod history;
mod producer;
mod records;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_base::notes::Notes;
use cubegate_base::work::{Cancellation, Work};
use cubegate_cubes::route::RouteReport;
use cubegate_protocol::report::OperationReport;
use cubegate_protocol::{ErrorKind, Fetch, PAGE_LOST, Page, Progress, Result, State, Status, report};
use cubegate_storage::warehouse::Pin;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use admission::Admission;
pub use history::History;

use self::admission::AdmissionPermit;
use self::cursor::ResultCursor;
use self::producer::Producer;
use crate::session::{Activity, Session, excerpt};

/// How many batches are computed ahead of the client. A result that fits is complete before the operation is finished.
const READ_AHEAD: usize = 4;
/// How long a cancel waits to see the work stop.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// How long a fetch waits to hear that another fetcher's page has arrived.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

pub struct Operation {
    pub id: Uuid,
    pub session: Arc<Session>,
    pub activity: Activity,
    /// The statement's text as listings show it.
    pub statement: String,
    pub started: DateTime<Utc>,
    pub ended: OnceLock<DateTime<Utc>>,
    /// The route of the statement's query, if it runs one.
    route: Mutex<Option<Arc<RouteReport>>>,
    status: watch::Sender<Status>,
    schema: OnceLock<SchemaRef>,
    pub notes: Arc<Notes>,
    /// How many lines of the log have been fetched.
    fetched_lines: Mutex<usize>,
    /// Says where the last plan was sent, if it was meant for the cluster.
    pub placement: Mutex<Option<String>>,
    cursor: tokio::sync::Mutex<ResultCursor>,
    /// The fetcher that has the last page, until the page is known to have arrived.
    fetcher: watch::Sender<Option<i64>>,
    has_lost_page: AtomicBool,
    pub cancellation: Cancellation,
    work: Arc<Work>,
    stopped: CancellationToken,
    /// The pin that keeps the files which the statement reads, until the last row is computed.
    pin: Mutex<Option<Pin>>,
    permit: Mutex<Option<AdmissionPermit>>,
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
            fetcher: watch::Sender::default(),
            has_lost_page: false.into(),
            route: Mutex::default(),
            status: watch::Sender::default(),
            schema: OnceLock::new(),
            notes: Arc::default(),
            fetched_lines: Mutex::default(),
            placement: Mutex::default(),
            cursor: ResultCursor::new(incoming).into(),
            cancellation: Cancellation { token: CancellationToken::new(), timeout },
            stopped: CancellationToken::new(),
            pin: Mutex::default(),
            permit: Mutex::default(),
        });
        (operation.clone(), Producer { operation, batches, computed_for: Duration::ZERO, max_rows: u64::MAX })
    }

    pub fn hold(&self, pin: Pin) {
        *self.pin.lock() = Some(pin);
    }

    /// Gives up the pin and the admission permit, for a statement that from here on only waits for work elsewhere.
    pub fn stand_aside(&self) {
        self.pin.lock().take();
        self.permit.lock().take();
    }

    pub fn route(&self) -> Option<Arc<RouteReport>> {
        self.route.lock().clone()
    }

    /// Notes a query's route unless one is noted already, and returns the route of the statement's first query.
    pub fn note_route(&self, report: RouteReport) -> Arc<RouteReport> {
        self.route.lock().get_or_insert_with(|| report.into()).clone()
    }

    pub fn forget_route(&self) {
        self.route.lock().take();
    }

    pub fn show_progress(&self, progress: Progress) {
        self.status.send_modify(|status| status.progress = Some(progress));
    }

    async fn wait_while_running(&self) {
        let _ = self.status.subscribe().wait_for(|status| status.state != State::Running).await;
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.is_cancelled()
    }

    fn current_status(&self) -> Status {
        let mut status = self.status.borrow().clone();
        status.warnings = self.notes.warnings();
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
        let _ = tokio::time::timeout(wait, self.wait_while_running()).await;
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
        self.wait_while_running().await;
        self.failure()?;
        Ok(self.schema.get().cloned().unwrap_or_else(|| Arc::new(Schema::empty())))
    }

    pub async fn fetch(&self, fetch: Fetch) -> Result<Page> {
        let schema = self.schema().await?;
        let mut cursor = self.cursor.lock().await;
        let has_arrived = |holder: &Option<i64>| fetch.rewind || holder.is_none() || *holder == fetch.fetcher;
        if tokio::time::timeout(CONFIRMATION_WAIT, self.fetcher.subscribe().wait_for(has_arrived).map(drop))
            .await
            .is_err()
        {
            self.lose_page();
        }
        self.failure()?;
        let (batches, last) = cursor.next_page(fetch).await?;
        self.fetcher.send_replace(fetch.fetcher.filter(|_| !batches.is_empty()));
        // A stream that broke off must not look like one that ended.
        self.failure().map(|()| Page { schema, batches, last })
    }

    fn lose_page(&self) {
        self.has_lost_page.store(true, Ordering::Relaxed);
        self.abandon();
    }

    pub fn confirm_page(&self, fetcher: i64) {
        if fetcher == PAGE_LOST {
            self.lose_page();
        }
        self.fetcher.send_if_modified(|holder| holder.take_if(|holder| *holder == fetcher).is_some());
    }

    pub fn fetch_log(&self, fetch: Fetch) -> Vec<String> {
        let mut fetched = self.fetched_lines.lock();
        let first = if fetch.rewind { 0 } else { *fetched };
        let lines = self.notes.log_lines(first, fetch.max_rows);
        *fetched = first + lines.len();
        lines
    }

    pub fn abandon(&self) {
        self.work.stop();
        self.cancellation.token.cancel();
    }

    /// Stops the work, and waits a while for it to end. Only the producer sets the state, so a write that has committed
    /// is never reported as canceled.
    pub async fn cancel(&self) {
        self.abandon();
        let _ = tokio::time::timeout(CANCEL_WAIT, self.stopped.cancelled()).await;
    }
}
