//! Answers the calls of one connection from a [`crate::Backend`].

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use futures::FutureExt;
use serde::de::DeserializeOwned;
use thrift::protocol::{TInputProtocol, TMessageIdentifier, TMessageType};
use thrift::{ApplicationError, ApplicationErrorKind};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::codec::{self, Decode, Encode, Input};
use super::columns::{RowSet, describe};
use super::convert::{read_arrow, write_arrow};
use super::info::{Info, info};
use super::messages::*;
use super::transport::garbled;
use crate::gate::{Visit, before};
use crate::{Credential, Server};
use crate::{
    ErrorKind, Fetch, Metadata, OpenSession, OperationHandle, Page, Request, Result, SessionHandle, Started,
    State, Statement, User,
};

/// The rows returned for a fetch that names no size.
const DEFAULT_FETCH_ROWS: usize = 1000;

pub struct Calls<'a> {
    server: &'a Server,
    visit: &'a Visit,
    user: Option<User>,
    pub protocol: i32,
    /// The sessions that close with the connection.
    sessions: Vec<(SessionHandle, TaskTrackerToken)>,
    /// Over HTTP, sessions outlive the connection, and can go on at another server.
    pub is_http: bool,
    pub fetcher: i64,
    /// The operation whose rows were last fetched.
    pub fetched: Option<OperationHandle>,
}

pub fn exception(name: &str, sequence: i32, kind: ApplicationErrorKind, message: &str) -> Result<Vec<u8>> {
    let error = ApplicationError::new(kind, message);
    codec::message(name, TMessageType::Exception, sequence, |output| {
        thrift::Error::write_application_error_to_out_protocol(&error, output)
    })
    .map_err(garbled)
}

fn request<T: Decode + Default>(input: &mut Input) -> Result<T> {
    Arguments::decode(input).map(|arguments| arguments.request).map_err(garbled)
}

fn from_json<T: DeserializeOwned>(text: Option<String>) -> Result<T> {
    let parsed = serde_json::from_str(&text.unwrap_or_default());
    parsed.map_err(|cause| {
        ErrorKind::Unsupported.error(format!("this version does not know the question: {cause}"))
    })
}

/// Encodes the response, or on failure what `failed` makes of the error's status.
fn reply<T: Encode>(
    call: &TMessageIdentifier,
    outcome: Result<T>,
    failed: fn(TStatus) -> T,
) -> Result<Vec<u8>> {
    let encode = |response| {
        codec::message(&call.name, TMessageType::Reply, call.sequence_number, |output| {
            Reply { response }.encode(output)
        })
    };
    match outcome.map(encode) {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(thrift::Error::Protocol(cell))) => {
            encode(failed(ErrorKind::Data.error(cell.message).into())).map_err(garbled)
        }
        Ok(Err(error)) => Err(garbled(error)),
        Err(error) => encode(failed(error.into())).map_err(garbled),
    }
}

fn acknowledge(call: &TMessageIdentifier, outcome: Result<()>) -> Result<Vec<u8>> {
    reply(call, outcome.map(|()| StatusResp::default()), |status| StatusResp { status })
}

impl<'a> Calls<'a> {
    pub fn new(server: &'a Server, visit: &'a Visit, user: Option<User>) -> Self {
        Self {
            server,
            visit,
            user,
            protocol: PROTOCOL_V10,
            sessions: Vec::new(),
            is_http: false,
            fetcher: Fetch::new_fetcher(),
            fetched: None,
        }
    }

    /// The reply to `message`. An error ends the connection, as does `hung_up`.
    pub async fn answer(&mut self, message: &[u8], hung_up: impl Future<Output = ()>) -> Result<Vec<u8>> {
        let mut input = codec::input(message).map_err(garbled)?;
        let call = input.read_message_begin().map_err(garbled)?;
        let failure = |kind, text: &str| exception(&call.name, call.sequence_number, kind, text);
        // These run to their end even if the client leaves, so that no session is left open unnoticed.
        let must_finish = matches!(call.name.as_str(), "OpenSession" | "CloseSession");
        let outcome = tokio::select! {
            biased;
            outcome = AssertUnwindSafe(self.dispatch(&call, &mut input)).catch_unwind() => outcome,
            () = hung_up, if !must_finish => return Err(ErrorKind::Unavailable.error("the client hung up")),
        };
        match outcome {
            Ok(Ok(Some(reply))) => Ok(reply),
            Ok(Ok(None)) => {
                failure(ApplicationErrorKind::UnknownMethod, &format!("Invalid method name: '{}'", call.name))
            }
            Ok(Err(error)) => failure(ApplicationErrorKind::ProtocolError, &error.message),
            Err(_) => {
                failure(ApplicationErrorKind::InternalError, "internal error: the server's log has the cause")
            }
        }
    }

    pub async fn close_sessions(&mut self) {
        let Some(user) = &self.user else { return };
        for (session, _holds_up_draining) in self.sessions.drain(..) {
            if let Err(error) = self.server.backend.close_session(user, session).await {
                tracing::debug!("cannot close session {} of a lost connection: {error}", session.0.id);
            }
        }
    }

    async fn dispatch(
        &mut self,
        call: &TMessageIdentifier,
        input: &mut Input<'_>,
    ) -> Result<Option<Vec<u8>>> {
        let backend = &self.server.backend;
        macro_rules! respond {
            ($response:ident, $outcome:expr) => {
                reply(call, $outcome, |status| $response { status, ..Default::default() })
            };
        }
        let reply = match call.name.as_str() {
            "OpenSession" => {
                let request: OpenSessionReq = request(input)?;
                self.protocol = request.protocol.clamp(0, PROTOCOL_V10);
                respond!(OpenSessionResp, self.open_session(request).await)
            }
            "CloseSession" => acknowledge(call, self.close_session(request(input)?).await),
            "ResetSession" => {
                let SessionReq { session } = request(input)?;
                acknowledge(
                    call,
                    async { backend.reset_session(self.user()?, session.handle()?).await }.await,
                )
            }
            // The value is a required union, so even a failure carries one.
            "GetInfo" => reply(call, self.info(request(input)?).await, |status| GetInfoResp {
                status,
                value: text(""),
            }),
            "ExecuteStatement" => respond!(OperationResp, self.execute(request(input)?).await),
            "GetOperationStatus" => respond!(GetOperationStatusResp, self.status(request(input)?).await),
            "GetResultSetMetadata" => respond!(GetResultSetMetadataResp, self.schema(request(input)?).await),
            "FetchResults" => reply(call, self.fetch(request(input)?).await, |status| FetchResultsResp {
                status,
                has_more_rows: false,
                rows: None,
                arrow: None,
            }),
            "CancelOperation" => {
                let OperationReq { operation } = request(input)?;
                acknowledge(call, async { backend.cancel(self.user()?, operation.handle()?).await }.await)
            }
            "CloseOperation" => {
                let OperationReq { operation } = request(input)?;
                acknowledge(
                    call,
                    async { backend.close_operation(self.user()?, operation.handle()?).await }.await,
                )
            }
            "ConfirmPage" => {
                let ConfirmPageReq { operation, fetcher } = request(input)?;
                acknowledge(
                    call,
                    async { backend.confirm_page(self.user()?, operation.handle()?, fetcher).await }.await,
                )
            }
            "GetEngineReport" => respond!(GetEngineReportResp, self.report(request(input)?).await),
            name => {
                let Some((session, metadata)) = metadata_request(name, input)? else { return Ok(None) };
                // JDBC fetches these without polling.
                respond!(OperationResp, self.start(session, Request::Metadata(metadata), true).await)
            }
        };
        reply.map(Some)
    }

    pub fn user(&self) -> Result<&User> {
        self.user.as_ref().ok_or_else(|| ErrorKind::Denied.error("open a session first"))
    }

    async fn open_session(&mut self, request: OpenSessionReq) -> Result<OpenSessionResp> {
        if request.protocol < PROTOCOL_V6 {
            return Err(ErrorKind::Unsupported
                .error("this client is too old: Cubegate needs HiveServer2 protocol V6 or later"));
        }
        let holds_up_draining = self.server.admit()?;
        if self.user.is_none() {
            let (name, password) =
                (request.username.unwrap_or_default(), request.password.unwrap_or_default());
            self.user = Some(
                before(self.visit.deadline, self.visit.log_in(&name, Credential::Password(&password)))
                    .await?,
            );
        }
        let (front, address, gateway) = (request.front, request.address, request.gateway);
        let opening =
            OpenSession { front, address, gateway, ..OpenSession::from_configuration(request.configuration) };
        let session = self.visit.open_session(self.server.backend.as_ref(), self.user()?, opening).await?;
        if !(self.is_http || request.detached && self.visit.is_at_engine()) {
            self.sessions.push((session, holds_up_draining));
        }
        Ok(OpenSessionResp { protocol: self.protocol, session: Some(session.into()), ..Default::default() })
    }

    async fn close_session(&mut self, request: SessionReq) -> Result<()> {
        let session = request.session.handle()?;
        let closed = self.server.backend.close_session(self.user()?, session).await;
        self.sessions.retain(|(open, _)| *open != session);
        closed
    }

    async fn report(&self, request: GetEngineReportReq) -> Result<GetEngineReportResp> {
        let report = self.server.backend.report(self.user()?, &from_json(request.topic)?).await?;
        let report = serde_json::json!(report).to_string();
        Ok(GetEngineReportResp { status: TStatus::default(), report })
    }

    async fn info(&self, request: GetInfoReq) -> Result<GetInfoResp> {
        self.server.backend.ping(self.user()?, request.session.handle()?).await?;
        let value = match info(request.info_type, self.user()?)?.1 {
            Info::Text(value) => text(&value),
            Info::Count(count) => TGetInfoValue { small_int: Some(count), ..Default::default() },
            Info::Length(length) => TGetInfoValue { length: Some(length), ..Default::default() },
        };
        Ok(GetInfoResp { status: TStatus::default(), value })
    }

    async fn execute(&self, request: ExecuteStatementReq) -> Result<OperationResp> {
        let parameters = request.parameters.map(|stream| read_arrow(Some(stream))).transpose()?;
        let milliseconds =
            request.timeout_milliseconds.unwrap_or(request.timeout_seconds.saturating_mul(1000));
        let statement = Statement {
            sql: request.statement,
            parameters: parameters.and_then(|(_, mut batches)| batches.pop()),
            settings: request.conf_overlay,
            timeout: (milliseconds > 0).then(|| Duration::from_millis(milliseconds.cast_unsigned())),
            max_rows: request.max_rows.map(i64::cast_unsigned),
            describe_only: request.describe_only,
        };
        let Some(TFirstFetch { max_rows, fetcher }) = request.first_fetch else {
            return self.start(request.session, Request::Statement(statement), !request.run_async).await;
        };
        let (fetch, session) = (self.fetch_of(max_rows, fetcher), request.session.handle()?);
        let Started { operation, status, page } =
            self.server.backend.start_and_fetch(self.user()?, session, statement, fetch).await?;
        let start = TStart {
            status: GetOperationStatusResp::new(status, self.protocol),
            arrow: page.as_ref().map(|page| write_arrow(&page.schema, &page.batches)).transpose()?,
            is_last: page.is_some_and(|page| page.last),
        };
        Ok(OperationResp {
            status: TStatus::default(),
            operation: Some(operation.into()),
            start: Some(start),
        })
    }

    async fn start(&self, session: TSessionHandle, request: Request, wait: bool) -> Result<OperationResp> {
        let (backend, user) = (&self.server.backend, self.user()?);
        let operation_type = operation_type(&request);
        let operation = backend.start(user, session.handle()?, request).await?;
        let mut handle = TOperationHandle { operation_type, ..operation.into() };
        if wait {
            handle.has_result_set = loop {
                let status = backend.status(user, operation, Duration::from_secs(60)).await?;
                match status.state {
                    State::Running => {}
                    State::Finished => break status.has_result,
                    // The client gets no handle that it could close.
                    State::Failed(error) => {
                        return backend.close_operation(user, operation).await.and(Err(error));
                    }
                }
            };
        }
        Ok(OperationResp { status: TStatus::default(), operation: Some(handle), start: None })
    }

    async fn status(&self, request: GetOperationStatusReq) -> Result<GetOperationStatusResp> {
        let asked = request.wait_milliseconds.map(|wait| Duration::from_millis(wait.max(0).cast_unsigned()));
        let wait = asked.unwrap_or(self.server.status_wait);
        let status = self.server.backend.status(self.user()?, request.operation.handle()?, wait).await?;
        Ok(GetOperationStatusResp::new(status, self.protocol))
    }

    async fn schema(&self, request: GetResultSetMetadataReq) -> Result<GetResultSetMetadataResp> {
        let schema = self.server.backend.schema(self.user()?, request.operation.handle()?).await?;
        let arrow = request.arrow.then(|| write_arrow(&schema, &[])).transpose()?;
        Ok(GetResultSetMetadataResp { status: TStatus::default(), schema: Some(describe(&schema)), arrow })
    }

    fn fetch_of(&self, max_rows: i64, fetcher: Option<i64>) -> Fetch {
        let max_rows = usize::try_from(max_rows).ok().filter(|rows| *rows > 0).unwrap_or(DEFAULT_FETCH_ROWS);
        Fetch { max_rows, rewind: false, fetcher: fetcher.or(Some(self.fetcher)) }
    }

    async fn fetch(&mut self, request: FetchResultsReq) -> Result<FetchResultsResp<RowSet>> {
        let (backend, user, operation) = (&self.server.backend, self.user()?, request.operation.handle()?);
        if ![FETCH_NEXT, FETCH_FIRST].contains(&request.orientation) {
            return Err(
                ErrorKind::Unsupported.error("results can be fetched only forwards or from the first row")
            );
        }
        let fetch = Fetch {
            rewind: request.orientation == FETCH_FIRST,
            ..self.fetch_of(request.max_rows, request.fetcher)
        };
        let page = if request.fetch_type == FETCH_LOG {
            let lines: ArrayRef =
                Arc::new(StringArray::from(backend.fetch_log(user, operation, fetch).await?));
            let batch = RecordBatch::try_from_iter([("operation_log", lines)])?;
            Page { schema: batch.schema(), batches: vec![batch], last: true }
        } else {
            let page = backend.fetch(user, operation, fetch).await?;
            self.fetched = (!page.batches.is_empty()).then_some(operation);
            page
        };
        let (rows, arrow) = match request.arrow {
            true => (None, Some(write_arrow(&page.schema, &page.batches)?)),
            false => (Some(RowSet::new(&page)?), None),
        };
        Ok(FetchResultsResp { status: TStatus::default(), has_more_rows: !page.last, rows, arrow })
    }
}

fn text(value: &str) -> TGetInfoValue {
    TGetInfoValue { string: Some(value.to_owned()), ..Default::default() }
}

fn metadata_request(name: &str, input: &mut Input) -> Result<Option<(TSessionHandle, Metadata)>> {
    let metadata = match name {
        "GetTypeInfo" => Metadata::TypeInfo,
        "GetCatalogs" => Metadata::Catalogs,
        "GetTableTypes" => Metadata::TableTypes,
        "GetPrimaryKeys" => Metadata::PrimaryKeys,
        "GetCrossReference" => Metadata::CrossReference,
        "GetTables" => {
            let GetTablesReq { session, schema, table, types } = request(input)?;
            return Ok(Some((session, Metadata::Tables { schema, table, types })));
        }
        "GetSchemas" | "GetColumns" | "GetFunctions" => {
            let PatternReq { session, schema, name: object, column } = request(input)?;
            let metadata = match name {
                "GetSchemas" => Metadata::Schemas { schema },
                "GetColumns" => Metadata::Columns { schema, table: object, column },
                _ => Metadata::Functions { function: object },
            };
            return Ok(Some((session, metadata)));
        }
        "GetDocuments" => {
            let PatternReq { session, name: subject, .. } = request(input)?;
            return Ok(Some((session, Metadata::Documents(from_json(subject)?))));
        }
        _ => return Ok(None),
    };
    Ok(Some((request::<SessionReq>(input)?.session, metadata)))
}

/// Hive's `TOperationType`.
fn operation_type(request: &Request) -> i32 {
    match request {
        Request::Statement(_) => 0,
        Request::Metadata(Metadata::TypeInfo) => 1,
        Request::Metadata(Metadata::Catalogs) => 2,
        Request::Metadata(Metadata::Schemas { .. }) => 3,
        Request::Metadata(Metadata::Tables { .. }) => 4,
        Request::Metadata(Metadata::TableTypes) => 5,
        Request::Metadata(Metadata::Columns { .. }) => 6,
        Request::Metadata(Metadata::Functions { .. }) => 7,
        Request::Metadata(Metadata::PrimaryKeys | Metadata::CrossReference | Metadata::Documents(_)) => 8,
    }
}
