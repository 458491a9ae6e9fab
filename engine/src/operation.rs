//! One running statement: its state, its log, and the rows on their way to the client.

use std::any::Any;
use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use cubegate_protocol::report::{self, OperationReport};
use cubegate_protocol::{Error, ErrorKind, Fetch, Page, Progress, Result, State, Status};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::activity::Activity;
use crate::catalog::{Content, Object, Table, outlived_grace};
use crate::context::Shared;
use crate::cursor::Cursor;
use crate::error::{for_client, wrap};
use crate::execute::Outcome;
use crate::history::excerpt;
use crate::route::RouteReport;
use crate::session::Session;
use crate::storage::Pin;
use crate::turns::{Turn, Turns};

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
    pub route: OnceLock<RouteReport>,
    status: watch::Sender<Status>,
    schema: OnceLock<SchemaRef>,
    /// The lines, and how many of them were fetched.
    log: Mutex<(Vec<String>, usize)>,
    cursor: tokio::sync::Mutex<Cursor>,
    /// Who has the last page, until it is known to have arrived.
    courier: watch::Sender<Option<i64>>,
    has_lost_page: AtomicBool,
    canceled: CancellationToken,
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

/// The working side of an operation.
pub struct Producer {
    operation: Arc<Operation>,
    batches: mpsc::Sender<RecordBatch>,
    /// Time spent waiting for the client to fetch does not count.
    computed_for: Duration,
    pub max_rows: u64,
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
            session,
            activity: Activity::new(),
            statement: excerpt(statement),
            started: Utc::now(),
            ended: OnceLock::new(),
            courier: watch::Sender::default(),
            has_lost_page: false.into(),
            route: OnceLock::new(),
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
            route: self.route.get().map(RouteReport::summary),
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
            self.has_lost_page.store(true, Ordering::Relaxed);
            self.abandon();
        }
        self.failure()?;
        let (batches, last) = cursor.next_page(fetch).await?;
        self.courier.send_replace(fetch.courier.filter(|_| !batches.is_empty()));
        // A stream that broke off must not look like one that ended.
        self.failure().map(|()| Page { schema, batches, last })
    }

    pub fn confirm_page(&self, courier: i64) {
        self.courier.send_if_modified(|holder| holder.take_if(|holder| *holder == courier).is_some());
    }

    pub fn fetch_log(&self, fetch: Fetch) -> Vec<String> {
        let (lines, fetched) = &mut *self.log.lock();
        let start = if fetch.rewind { 0 } else { *fetched };
        *fetched = lines.len().min(start.saturating_add(fetch.max_rows));
        lines[start..*fetched].to_vec()
    }

    pub fn abandon(&self) {
        self.canceled.cancel();
    }

    /// Only the producer sets the state, so a write that has committed is never reported as canceled.
    pub async fn cancel(&self) {
        self.abandon();
        let _ = tokio::time::timeout(CANCEL_WAIT, self.stopped.cancelled()).await;
    }
}

impl Producer {
    /// Does the work and streams its rows. `record` hears the outcome before any client can.
    pub async fn run(
        mut self,
        engine: &Shared,
        work: impl Future<Output = crate::error::Result<Outcome>>,
        record: impl FnOnce(Result<u64>),
    ) {
        let operation = self.operation.clone();
        let outcome = tokio::select! {
            biased;
            () = operation.canceled.cancelled() => Err(canceled()),
            outcome = contain_panic(self.produce(&engine.turns, work)) => outcome,
        };
        if let Err(error) = &outcome
            && error.kind == ErrorKind::Internal
        {
            tracing::error!("{error}");
        }
        let pin = operation.pin.lock().take();
        operation.stand_aside();
        let was_swept =
            || pin.is_some_and(|pin| engine.log.current().is_ok_and(|catalog| pin.version() < catalog.swept));
        let outcome = outcome.map_err(|error| {
            if error.kind == ErrorKind::Storage && was_swept() { outlived_grace() } else { error }
        });
        record(outcome.clone());
        let outcome = outcome.map_err(|error| operation.fit_for_user(error));
        operation.status.send_modify(|status| {
            status.state = outcome.map_or_else(State::Failed, |_| State::Finished);
            // Within the change, so whoever sees the stream end also sees why.
            drop(self.batches);
        });
        operation.stopped.cancel();
    }

    async fn produce(
        &mut self,
        turns: &Turns,
        work: impl Future<Output = crate::error::Result<Outcome>>,
    ) -> Result<u64> {
        let session = self.operation.session.clone();
        let turn = self.compute(turns.take(&session, false)).await?;
        *self.operation.turn.lock() = Some(turn);
        let mut stream = match self.compute(work).await? {
            Outcome::Rows(stream) => stream,
            Outcome::Done { affected_rows } => {
                self.operation.status.send_modify(|status| status.affected_rows = affected_rows);
                return Ok(affected_rows.unwrap_or(0));
            }
        };
        self.operation.schema.get_or_init(|| stream.schema());
        self.operation.status.send_if_modified(|status| {
            status.has_result = true;
            false
        });
        let mut rows = 0;
        while let Some(batch) = self.compute(stream.try_next()).await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let batch = batch.slice(0, (self.max_rows - rows).min(batch.num_rows() as u64) as usize);
            rows += batch.num_rows() as u64;
            let waits_for_client = self.batches.capacity() == 0;
            if waits_for_client {
                self.operation.turn.lock().take();
                let finish = |status: &mut Status| {
                    std::mem::replace(&mut status.state, State::Finished) == State::Running
                };
                self.operation.status.send_if_modified(finish);
            }
            // The receiver is in the operation, which we hold.
            let _ = self.batches.send(batch).await;
            if rows == self.max_rows {
                break;
            } else if waits_for_client {
                let turn = self.compute(turns.take(&session, true)).await?;
                *self.operation.turn.lock() = Some(turn);
            }
        }
        Ok(rows)
    }

    async fn compute<T>(&mut self, step: impl Future<Output = crate::error::Result<T>>) -> Result<T> {
        let Some(timeout) = self.operation.timeout else {
            return step.await.map_err(|error| for_client(&error));
        };
        let left = timeout.checked_sub(self.computed_for).ok_or_else(|| timed_out(timeout))?;
        let started = Instant::now();
        let outcome = tokio::time::timeout(left, step).await;
        self.computed_for += started.elapsed();
        outcome.map_err(|_| timed_out(timeout))?.map_err(|error| for_client(&error))
    }
}

fn timed_out(timeout: Duration) -> Error {
    ErrorKind::TimedOut.error(format!("the statement timed out after {timeout:?}"))
}

fn canceled() -> Error {
    ErrorKind::Canceled.error("the statement was canceled")
}

pub async fn contain_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    ErrorKind::Internal
        .error(format!("internal error, a bug in Cubegate: {}", text.unwrap_or("a panic without a message")))
}
