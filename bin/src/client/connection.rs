//! Holds the terminal client's session, whose statements show their progress and can be canceled with Ctrl-C.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use cubegate_protocol::hive::Client;
use cubegate_protocol::{Backend, Fetch, OperationHandle, Page, SessionHandle, Started, State, Status};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::{Target, printable};

/// How often the log and the progress bar are brought up to date.
const REFRESH: Duration = Duration::from_millis(100);
const PAGE: Fetch = Fetch::next(65_536);

pub struct Connection {
    pub target: Target,
    pub shows_progress: bool,
    client: Client,
    session: SessionHandle,
}

impl Connection {
    pub async fn open(target: Target) -> Result<Self> {
        let client = Client::new(&target.address, &target.password).trusting(target.trust.clone());
        let session = client.open_session(&target.user, target.session.clone()).await?;
        Ok(Self { target, shows_progress: true, client, session })
    }

    pub async fn is_alive(&self) -> bool {
        self.client.ping(&self.target.user, self.session).await.is_ok()
    }

    pub async fn close(self) {
        let _ = self.client.close_session(&self.target.user, self.session).await;
    }

    /// Runs one statement. If it has a result, `take` gets at least one page.
    pub async fn run(&self, sql: &str, mut take: impl FnMut(Page) -> Result<()>) -> Result<Status> {
        let mut interrupts = signal(SignalKind::interrupt()).context("cannot listen for Ctrl-C")?;
        let user = &self.target.user;
        let mut starting = self.client.start_and_fetch(user, self.session, sql.into(), PAGE);
        let (started, is_interrupted) = tokio::select! {
            started = &mut starting => (started?, false),
            _ = interrupts.recv() => tokio::select! {
                started = starting => (started?, true),
                _ = interrupts.recv() => bail!("stopped waiting for the server; the statement may still run"),
            },
        };
        let (operation, is_closed) = (started.operation, started.is_closed());
        let interruption = async {
            if !is_interrupted || is_closed {
                interrupts.recv().await;
            }
        };
        let outcome = tokio::select! {
            biased;
            () = interruption => tokio::select! {
                outcome = self.cancel(operation) => outcome,
                _ = interrupts.recv() => bail!("stopped waiting for the server; the statement may still run"),
            },
            outcome = self.follow(started, &mut take) => outcome,
        };
        if !is_closed {
            let _ = self.client.close_operation(user, operation).await;
        }
        outcome
    }

    async fn follow(
        &self,
        Started { operation, status, page: mut first }: Started,
        take: &mut impl FnMut(Page) -> Result<()>,
    ) -> Result<Status> {
        let status = if first.is_some() { status } else { self.wait(operation).await? };
        status.warnings.iter().for_each(|warning| eprintln!("Warning: {}", printable(&warning.message)));
        let mut has_more = status.has_result;
        while has_more {
            let page = match first.take() {
                Some(page) => page,
                None => self.client.fetch(&self.target.user, operation, PAGE).await?,
            };
            has_more = !page.last;
            take(page)?;
        }
        Ok(status)
    }

    /// A write that committed before the cancel arrived has succeeded, and says so.
    async fn cancel(&self, operation: OperationHandle) -> Result<Status> {
        self.client.cancel(&self.target.user, operation).await?;
        match self.wait(operation).await? {
            Status { has_result: true, .. } => bail!("the statement was canceled"),
            committed => Ok(committed),
        }
    }

    async fn wait(&self, operation: OperationHandle) -> Result<Status> {
        let (user, mut bar) = (&self.target.user, None);
        loop {
            let status = self.client.status(user, operation, REFRESH).await?;
            if let Some(progress) = status.progress.as_ref().filter(|_| self.shows_progress) {
                let bar = bar.get_or_insert_with(|| progress_bar(progress.total));
                bar.set_position(progress.done.into());
                bar.set_message(printable(&progress.step).into_owned());
            }
            if self.shows_progress && (status.state == State::Running || bar.is_some()) {
                for line in self.client.fetch_log(user, operation, PAGE).await? {
                    let print = || eprintln!("{}", printable(&line));
                    bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
                }
            }
            match status.state {
                State::Running => {}
                State::Finished => return Ok(status),
                State::Failed(error) => return Err(error.into()),
            }
        }
    }
}

/// Makes a progress bar, which is drawn only on a terminal.
fn progress_bar(total: u32) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:24}] {percent:>3}% {elapsed:>3} {wide_msg}")
        .expect("the template is valid");
    ProgressBar::new(total.into())
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}
