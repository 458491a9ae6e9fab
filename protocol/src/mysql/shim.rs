//! Answers opensrv's callbacks: it prepares or runs a statement, and streams the result.

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use opensrv_mysql::{AsyncMysqlShim, ParamParser, QueryResultWriter, StatementMetaWriter};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::cells::{Encoding, RowEncoder};
use super::columns::{amendments, for_opensrv};
use super::connection::{Connection, PAGE};
use super::failure::Outcome;
use super::outbox::Outbox;
use super::own_statements::OwnStatement;
use crate::{ErrorKind, OperationHandle, Page, Result, Started, Statement};

/// Rows are sent once this many bytes of them have gathered.
const SEND_AT: usize = 128 << 10;

pub struct Shim(pub Arc<Mutex<Connection>>);

#[async_trait]
impl AsyncMysqlShim<Outbox> for Shim {
    type Error = io::Error;

    async fn on_query<'a>(
        &'a mut self,
        _: &'a str,
        results: QueryResultWriter<'a, Outbox>,
    ) -> io::Result<()> {
        self.answer(Encoding::Text, results).await
    }

    async fn on_execute<'a>(
        &'a mut self,
        _: u32,
        _: ParamParser<'a>,
        results: QueryResultWriter<'a, Outbox>,
    ) -> io::Result<()> {
        self.answer(Encoding::Binary, results).await
    }

    async fn on_prepare<'a>(
        &'a mut self,
        _: &'a str,
        reply: StatementMetaWriter<'a, Outbox>,
    ) -> io::Result<()> {
        let mut connection = self.0.lock().await;
        if let Err(failure) = connection.prepare(reply).await {
            connection.reply_failure(failure);
        }
        Ok(())
    }

    async fn on_close<'a>(&'a mut self, id: u32) {
        self.0.lock().await.prepared.close(id);
    }
}

impl Shim {
    async fn answer(&self, encoding: Encoding, results: QueryResultWriter<'_, Outbox>) -> io::Result<()> {
        let mut connection = self.0.lock().await;
        if let Err(failure) = connection.answer(encoding, results).await {
            connection.reply_failure(failure);
        }
        Ok(())
    }
}

fn only_page(batch: RecordBatch) -> Page {
    Page { schema: batch.schema(), batches: vec![batch], last: true }
}

impl Connection {
    async fn prepare(&mut self, reply: StatementMetaWriter<'_, Outbox>) -> Outcome<()> {
        let (statement, _) = std::mem::take(&mut self.agenda.current);
        self.turn_to(&statement.sql);
        // A client that is told of no columns takes those of each execution.
        let unknown = || SchemaRef::new(Schema::empty());
        let results = match OwnStatement::parse(&statement.words)? {
            Some(_) => unknown(),
            None => match self.describe(&statement.sql).await {
                Err(failure) if statement.parameters > 0 && failure.may_depend_on_values() => unknown(),
                described => described?,
            },
        };
        let parameters = Schema::new(vec![Field::new("?", DataType::Utf8, true); statement.parameters]);
        let (id, start) = (self.prepared.add(statement)?, self.wire.outbox.size());
        let (parameter_columns, result_columns) = (for_opensrv(&parameters), for_opensrv(&results));
        reply.reply(id, &parameter_columns, &result_columns).await?;
        let endings =
            amendments(&parameters, self.status_flags()).chain(amendments(&results, self.status_flags()));
        self.wire.outbox.amend(start, [Vec::new()].into_iter().chain(endings));
        Ok(())
    }

    async fn answer(&mut self, encoding: Encoding, results: QueryResultWriter<'_, Outbox>) -> Outcome<()> {
        let (statement, parameters) = std::mem::take(&mut self.agenda.current);
        self.turn_to(&statement.sql);
        let own = OwnStatement::parse(&statement.words)?;
        if !matches!(own, Some(OwnStatement::Conditions { .. })) {
            self.clear_conditions();
        }
        if let Some(own) = own {
            match own.run(self)? {
                Some(rows) => self.send_rows(only_page(rows), None, encoding, results).await?,
                None => self.reply_done(0),
            }
            return Ok(());
        }
        let Started { operation, status, page } =
            self.run(Statement { sql: statement.sql, parameters, ..Statement::default() }).await?;
        if !status.has_result {
            self.reply_done(status.affected_rows.unwrap_or(0));
            return Ok(());
        }
        let first = match page {
            Some(page) => page,
            None => self.attend(self.fetch(operation)).await?,
        };
        self.send_rows(first, Some(operation), encoding, results).await
    }

    fn fetch(&self, operation: OperationHandle) -> impl Future<Output = Result<Page>> + use<> {
        let (backend, user) = (self.server.backend.clone(), self.user.clone());
        async move { backend.fetch(&user, operation, PAGE).await }
    }

    async fn send_rows(
        &mut self,
        mut page: Page,
        operation: Option<OperationHandle>,
        encoding: Encoding,
        results: QueryResultWriter<'_, Outbox>,
    ) -> Outcome<()> {
        let (columns, outbox) = (for_opensrv(&page.schema), self.wire.outbox.clone());
        if columns.is_empty() {
            return Err(ErrorKind::Unsupported
                .error("MySQL's protocol cannot send rows without columns")
                .into());
        }
        let (start, mut encoder) = (outbox.size(), RowEncoder::new(encoding));
        let mut rows = results.start(&columns).await?;
        outbox.amend(start, [Vec::new()].into_iter().chain(amendments(&page.schema, self.status_flags())));
        loop {
            // The engine fills the next page while this one is sent.
            let unfinished = operation.filter(|_| !page.last && !page.batches.is_empty());
            let next =
                unfinished.map(|operation| AbortOnDropHandle::new(tokio::spawn(self.fetch(operation))));
            for batch in &page.batches {
                encoder.write(batch, &mut rows, &outbox)?;
                if outbox.size() >= SEND_AT {
                    self.wire.flush().await?;
                }
            }
            let Some(next) = next else { break };
            page = self
                .attend(async { next.await.map_err(|cause| ErrorKind::Internal.error(cause.to_string()))? })
                .await?;
        }
        if encoder.has_dropped_nanoseconds {
            self.warnings.push(
                ErrorKind::Truncated
                    .error("times were cut to microseconds; cast them to STRING for all digits")
                    .into(),
            );
        }
        self.reply_end_of_rows();
        Ok(())
    }
}
