//! Converts between the types of [`crate::Backend`] and their Thrift forms, in both directions.

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use uuid::Uuid;

use super::codec::Binary;
use super::messages::*;
use crate::{
    Error, ErrorKind, Handle, OperationHandle, Progress, Result, SessionHandle, SessionStatus, State, Status,
};

impl From<Error> for TStatus {
    fn from(error: Error) -> Self {
        let sql_state = Some(error.kind.sql_state().to_owned());
        Self { code: status_code::ERROR, sql_state, error_code: Some(0), message: Some(error.message) }
    }
}

fn error(sql_state: Option<String>, message: Option<String>) -> Error {
    ErrorKind::from_sql_state(&sql_state.unwrap_or_default()).error(message.unwrap_or_default())
}

impl TStatus {
    pub fn into_result(self) -> Result<()> {
        if [status_code::SUCCESS, status_code::SUCCESS_WITH_INFO].contains(&self.code) {
            Ok(())
        } else {
            Err(error(self.sql_state, self.message))
        }
    }
}

impl From<Handle> for THandleIdentifier {
    fn from(handle: Handle) -> Self {
        Self { guid: Binary(handle.id.into()), secret: Binary(handle.signature.into()) }
    }
}

impl THandleIdentifier {
    fn handle(&self) -> Result<Handle> {
        match (Uuid::from_slice(&self.guid.0), self.secret.0.as_slice().try_into()) {
            (Ok(id), Ok(signature)) => Ok(Handle { id, signature }),
            _ => Err(ErrorKind::UnknownHandle.error("a handle must have a 16-byte id and a 16-byte secret")),
        }
    }
}

impl From<SessionHandle> for TSessionHandle {
    fn from(session: SessionHandle) -> Self {
        Self { id: session.0.into() }
    }
}

impl TSessionHandle {
    pub fn handle(&self) -> Result<SessionHandle> {
        self.id.handle().map(SessionHandle)
    }
}

impl From<OperationHandle> for TOperationHandle {
    fn from(operation: OperationHandle) -> Self {
        Self { id: operation.0.into(), operation_type: 0, has_result_set: true }
    }
}

impl TOperationHandle {
    pub fn handle(&self) -> Result<OperationHandle> {
        self.id.handle().map(OperationHandle)
    }
}

impl GetOperationStatusResp {
    pub fn new(status: Status, protocol: i32) -> Self {
        let (state, error) = match status.state {
            State::Running => (operation_state::RUNNING, None),
            State::Finished => (operation_state::FINISHED, None),
            State::Failed(error) => match error.kind {
                ErrorKind::Canceled => (operation_state::CANCELED, Some(error)),
                // Older clients do not know this state, and impyla crashes on it.
                ErrorKind::TimedOut if protocol >= PROTOCOL_V10 => (operation_state::TIMED_OUT, Some(error)),
                _ => (operation_state::ERROR, Some(error)),
            },
        };
        Self {
            status: TStatus::default(),
            state: Some(state),
            sql_state: error.as_ref().map(|error| error.kind.sql_state().to_owned()),
            error_code: error.as_ref().map(|_| 0),
            error_message: error.map(|error| error.message),
            has_result_set: (state == operation_state::FINISHED).then_some(status.has_result),
            modified_rows: status.affected_rows.map(u64::cast_signed),
            warnings: (!status.warnings.is_empty())
                .then(|| status.warnings.into_iter().map(TStatus::from).collect()),
            session: status.session.map(|SessionStatus { database, autocommit, in_transaction }| {
                TSessionStatus { database, autocommit, in_transaction }
            }),
            progress: status.progress.map(|Progress { done, total, step }| TProgress {
                done: done.cast_signed(),
                total: total.cast_signed(),
                step,
            }),
        }
    }

    pub fn into_status(self) -> Result<Status> {
        self.status.into_result()?;
        let state = match self.state {
            Some(operation_state::INITIALIZED | operation_state::PENDING | operation_state::RUNNING) => {
                State::Running
            }
            Some(operation_state::FINISHED) => State::Finished,
            Some(operation_state::CANCELED | operation_state::TIMED_OUT) if self.error_message.is_none() => {
                State::Failed(ErrorKind::Canceled.error("the server has canceled the statement"))
            }
            _ => State::Failed(error(self.sql_state, self.error_message)),
        };
        Ok(Status {
            state,
            has_result: self.has_result_set.unwrap_or_default(),
            affected_rows: self.modified_rows.map(i64::cast_unsigned),
            warnings: self.warnings.into_iter().flatten().map(|it| error(it.sql_state, it.message)).collect(),
            session: self.session.map(|TSessionStatus { database, autocommit, in_transaction }| {
                SessionStatus { database, autocommit, in_transaction }
            }),
            progress: self.progress.map(|TProgress { done, total, step }| Progress {
                done: done.cast_unsigned(),
                total: total.cast_unsigned(),
                step,
            }),
        })
    }
}

pub fn write_arrow(schema: &Schema, batches: &[RecordBatch]) -> Result<Binary> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(Binary(writer.into_inner()?))
}

pub fn read_arrow(stream: Option<Binary>) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let stream = stream
        .ok_or_else(|| ErrorKind::Unavailable.error("the server is not Cubegate: it sent no Arrow data"))?;
    let reader = StreamReader::try_new(stream.0.as_slice(), None)?;
    Ok((reader.schema(), reader.collect::<std::result::Result<_, _>>()?))
}
