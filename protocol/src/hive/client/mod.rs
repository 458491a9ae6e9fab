//! Presents a remote gateway, engine or other HiveServer2 server as a [`Backend`].

mod connections;

use std::collections::HashMap;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use thrift::protocol::{TInputProtocol, TMessageType};
use uuid::Uuid;

pub use connections::Probe;

use super::codec::{self, Binary, Decode, Encode};
use super::convert::{read_arrow, write_arrow};
use super::messages::*;
use super::row_sets::schema_of;
use super::transport::{Transport, garbled};
use crate::tls::Trust;
use crate::{
    Backend, EngineReport, Error, ErrorKind, Fetch, Metadata, OpenSession, OperationHandle, Page, Request,
    Result, Secret, SessionHandle, Started, Statement, Status, Topic, User,
};

enum Login {
    Password(String),
    Gateway { engine_id: String, secret: Secret, always_encrypts: bool },
}

/// A Thrift client whose calls may overlap: each takes an idle connection, or makes one.
pub struct Client {
    address: String,
    login: Login,
    trust: Option<Trust>,
    fetcher: i64,
    idle: Mutex<HashMap<User, Vec<Transport>>>,
    /// The connections that sessions were opened on. They stay unused, so that abandoning a call does
    /// not end a session, while the death of this process does.
    anchors: Mutex<Vec<(SessionHandle, Transport)>>,
    /// The type of each open operation that is not a statement. Other servers find an operation only with its type.
    operation_types: Mutex<HashMap<Uuid, i32>>,
}

impl Client {
    /// A client whose sessions end when it is dropped.
    pub fn new(address: &str, password: &str) -> Self {
        Self::with_login(address, Login::Password(password.to_owned()))
    }

    /// Makes the client use TLS if `trust` is given. The certificate must be for the address's host.
    pub fn trusting(self, trust: Option<Trust>) -> Self {
        Self { trust, ..self }
    }

    /// A gateway's client of an engine. Its sessions outlive it. Beyond loopback it always encrypts.
    pub fn for_engine(address: &str, engine_id: &str, secret: Secret, always_encrypts: bool) -> Self {
        Self::with_login(address, Login::Gateway { engine_id: engine_id.to_owned(), secret, always_encrypts })
    }

    fn with_login(address: &str, login: Login) -> Self {
        Self {
            address: address.to_owned(),
            login,
            trust: None,
            fetcher: Fetch::new_fetcher(),
            idle: Mutex::default(),
            anchors: Mutex::default(),
            operation_types: Mutex::default(),
        }
    }

    /// Cancelling a call drops its connection, so no reply is ever taken for another call's.
    async fn call<T: Decode + Default>(&self, user: &User, name: &str, request: impl Encode) -> Result<T> {
        let mut transport = self.connection(user).await?;
        let response = exchange(&mut transport, name, request).await?;
        self.release(user, transport);
        Ok(response)
    }

    fn on_wire(&self, operation: OperationHandle) -> TOperationHandle {
        let operation_type = self.operation_types.lock().get(&operation.0.id).copied().unwrap_or_default();
        TOperationHandle { operation_type, ..operation.into() }
    }

    async fn command(&self, user: &User, name: &str, request: impl Encode) -> Result<()> {
        self.call::<StatusResp>(user, name, request).await?.status.into_result()
    }

    async fn page(
        &self,
        user: &User,
        operation: OperationHandle,
        fetch: Fetch,
        fetch_type: i16,
    ) -> Result<Page> {
        let request = FetchResultsReq {
            operation: self.on_wire(operation),
            orientation: if fetch.rewind { FETCH_FIRST } else { FETCH_NEXT },
            max_rows: i64::try_from(fetch.max_rows).unwrap_or(i64::MAX),
            fetch_type,
            arrow: true,
            fetcher: fetch.fetcher.or(Some(self.fetcher)),
        };
        let response: FetchResultsResp<TRowSet> = self.call(user, "FetchResults", request).await?;
        response.status.into_result()?;
        if response.arrow.is_none() {
            let schema = match fetch_type {
                FETCH_LOG => Schema::new(vec![Field::new("line", DataType::Utf8, true)]).into(),
                _ => self.schema(user, operation).await?,
            };
            // Hive always says that there are no more rows.
            let batch = response.rows.unwrap_or_default().into_batch(&schema)?;
            return Ok(Page { schema, last: batch.is_none(), batches: Vec::from_iter(batch) });
        }
        let (schema, batches) = read_arrow(response.arrow)?;
        Ok(Page { schema, batches, last: !response.has_more_rows })
    }

    async fn execute(
        &self,
        user: &User,
        session: SessionHandle,
        statement: Statement,
        first_fetch: Option<TFirstFetch>,
    ) -> Result<OperationResp> {
        let parameters: Option<Binary> =
            statement.parameters.map(|row| write_arrow(&row.schema(), &[row])).transpose()?;
        let request = ExecuteStatementReq {
            session: session.into(),
            statement: statement.sql,
            conf_overlay: statement.settings,
            run_async: true,
            timeout_seconds: 0,
            parameters,
            describe_only: statement.describe_only,
            timeout_milliseconds: statement.timeout.map(milliseconds),
            first_fetch,
            max_rows: statement.max_rows.map(u64::cast_signed),
        };
        self.call(user, "ExecuteStatement", request).await
    }

    async fn ask(&self, user: &User, session: TSessionHandle, metadata: Metadata) -> Result<OperationResp> {
        let all = PatternReq { session, ..Default::default() };
        let (name, request) = match metadata {
            Metadata::TypeInfo => ("GetTypeInfo", all),
            Metadata::Catalogs => ("GetCatalogs", all),
            Metadata::TableTypes => ("GetTableTypes", all),
            Metadata::PrimaryKeys => ("GetPrimaryKeys", all),
            Metadata::CrossReference => ("GetCrossReference", all),
            Metadata::Schemas { schema } => ("GetSchemas", PatternReq { schema, ..all }),
            Metadata::Columns { schema, table, column } => {
                ("GetColumns", PatternReq { schema, name: table, column, ..all })
            }
            Metadata::Functions { function } => {
                ("GetFunctions", PatternReq { name: function.or(Some("%".to_owned())), ..all })
            }
            Metadata::Documents(subject) => {
                ("GetDocuments", PatternReq { name: Some(json!(subject).to_string()), ..all })
            }
            Metadata::Tables { schema, table, types } => {
                return self
                    .call(user, "GetTables", GetTablesReq { session: all.session, schema, table, types })
                    .await;
            }
        };
        self.call(user, name, request).await
    }
}

async fn exchange<T: Decode + Default>(
    transport: &mut Transport,
    name: &str,
    request: impl Encode,
) -> Result<T> {
    let call = codec::message(name, TMessageType::Call, 0, |output| Arguments { request }.encode(output));
    transport.write_message(call.map_err(garbled)?).await?;
    let reply = transport.read_message().await?;
    let mut input = codec::input(&reply).map_err(garbled)?;
    if input.read_message_begin().map_err(garbled)?.message_type == TMessageType::Exception {
        let exception =
            thrift::Error::read_application_error_from_in_protocol(&mut input).map_err(garbled)?;
        return Err(ErrorKind::Invalid.error(exception.message));
    }
    Reply::decode(&mut input).map(|reply| reply.response).map_err(garbled)
}

fn no_handle() -> Error {
    ErrorKind::Unavailable.error("the server's reply has no handle")
}

fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

#[async_trait]
impl Backend for Client {
    async fn open_session(&self, caller: &User, request: OpenSession) -> Result<SessionHandle> {
        let mut configuration = request.settings;
        configuration.extend(
            request.variables.into_iter().map(|(name, value)| (format!("set:hivevar:{name}"), value)),
        );
        configuration.extend(request.database.map(|name| ("use:database".to_owned(), name)));
        let detached = matches!(self.login, Login::Gateway { .. });
        let (protocol, front, address, gateway) =
            (PROTOCOL_V10, request.front, request.address, request.gateway);
        let request = OpenSessionReq {
            protocol,
            configuration,
            detached,
            front,
            address,
            gateway,
            ..Default::default()
        };
        let mut transport = self.connection(caller).await?;
        let response: OpenSessionResp = exchange(&mut transport, "OpenSession", request).await?;
        response.status.into_result()?;
        let session = response.session.ok_or_else(no_handle)?.handle()?;
        if detached {
            self.release(caller, transport);
        } else {
            self.anchors.lock().push((session, transport));
        }
        Ok(session)
    }

    async fn ping(&self, caller: &User, session: SessionHandle) -> Result<()> {
        self.command(caller, "GetInfo", GetInfoReq { session: session.into(), info_type: INFO_DBMS_NAME })
            .await
    }

    async fn reset_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        self.command(caller, "ResetSession", SessionReq { session: session.into() }).await
    }

    async fn close_session(&self, caller: &User, session: SessionHandle) -> Result<()> {
        let closed = self.command(caller, "CloseSession", SessionReq { session: session.into() }).await;
        self.anchors.lock().retain(|(open, _)| *open != session);
        closed
    }

    async fn start(
        &self,
        caller: &User,
        session: SessionHandle,
        request: Request,
    ) -> Result<OperationHandle> {
        let response: OperationResp = match request {
            Request::Metadata(metadata) => self.ask(caller, session.into(), metadata).await?,
            Request::Statement(statement) => self.execute(caller, session, statement, None).await?,
        };
        response.status.into_result()?;
        let operation = response.operation.ok_or_else(no_handle)?;
        let handle = operation.handle()?;
        if operation.operation_type != 0 && matches!(self.login, Login::Password(_)) {
            self.operation_types.lock().insert(handle.0.id, operation.operation_type);
        }
        Ok(handle)
    }

    async fn start_and_fetch(
        &self,
        caller: &User,
        session: SessionHandle,
        statement: Statement,
        fetch: Fetch,
    ) -> Result<Started> {
        let max_rows = i64::try_from(fetch.max_rows).unwrap_or(i64::MAX);
        let first_fetch = TFirstFetch { max_rows, fetcher: fetch.fetcher.or(Some(self.fetcher)) };
        let response = self.execute(caller, session, statement, Some(first_fetch)).await?;
        response.status.into_result()?;
        let operation = response.operation.ok_or_else(no_handle)?.handle()?;
        // Another kind of server has only started the statement.
        let Some(TStart { status, arrow, is_last }) = response.start else {
            return Ok(Started { operation, status: Status::default(), page: None });
        };
        let rows = arrow.map(|stream| read_arrow(Some(stream))).transpose()?;
        let page = rows.map(|(schema, batches)| Page { schema, batches, last: is_last });
        Ok(Started { operation, status: status.into_status()?, page })
    }

    async fn status(&self, caller: &User, operation: OperationHandle, wait: Duration) -> Result<Status> {
        let request = GetOperationStatusReq {
            operation: self.on_wire(operation),
            wait_milliseconds: Some(milliseconds(wait)),
        };
        self.call::<GetOperationStatusResp>(caller, "GetOperationStatus", request).await?.into_status()
    }

    async fn schema(&self, caller: &User, operation: OperationHandle) -> Result<SchemaRef> {
        let request = GetResultSetMetadataReq { operation: self.on_wire(operation), arrow: true };
        let response: GetResultSetMetadataResp = self.call(caller, "GetResultSetMetadata", request).await?;
        response.status.into_result()?;
        match response.arrow {
            None => Ok(schema_of(response.schema.unwrap_or_default())),
            arrow => Ok(read_arrow(arrow)?.0),
        }
    }

    async fn fetch(&self, caller: &User, operation: OperationHandle, fetch: Fetch) -> Result<Page> {
        self.page(caller, operation, fetch, 0).await
    }

    async fn confirm_page(&self, caller: &User, operation: OperationHandle, fetcher: i64) -> Result<()> {
        self.command(caller, "ConfirmPage", ConfirmPageReq { operation: self.on_wire(operation), fetcher })
            .await
    }

    async fn report(&self, caller: &User, topic: &Topic) -> Result<EngineReport> {
        let request = GetEngineReportReq { topic: Some(json!(topic).to_string()) };
        let response: GetEngineReportResp = self.call(caller, "GetEngineReport", request).await?;
        response.status.into_result()?;
        serde_json::from_str(&response.report)
            .map_err(|cause| ErrorKind::Internal.error(format!("malformed report: {cause}")))
    }

    async fn fetch_log(
        &self,
        caller: &User,
        operation: OperationHandle,
        fetch: Fetch,
    ) -> Result<Vec<String>> {
        let page = self.page(caller, operation, fetch, FETCH_LOG).await?;
        let columns = page.batches.iter().filter_map(|batch| batch.columns().first()?.as_string_opt::<i32>());
        Ok(columns.flatten().flatten().map(str::to_owned).collect())
    }

    async fn cancel(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        self.command(caller, "CancelOperation", OperationReq { operation: self.on_wire(operation) }).await
    }

    async fn close_operation(&self, caller: &User, operation: OperationHandle) -> Result<()> {
        let request = OperationReq { operation: self.on_wire(operation) };
        self.operation_types.lock().remove(&operation.0.id);
        self.command(caller, "CloseOperation", request).await
    }
}
