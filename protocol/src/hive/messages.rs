//! Declares the structs of `TCLIService`, by their field ids. Ids from 1000 are Cubegate's own: they carry the parts of
//! [`crate::Backend`] that Hive lacks, and other clients skip them.

use std::collections::BTreeMap;

use thrift::protocol::{TInputProtocol, TOutputProtocol, TType};

use super::codec::{Binary, Decode, Encode, Input, Output, decode_as, structs};

/// The first version with columnar results.
pub const PROTOCOL_V6: i32 = 5;
pub const PROTOCOL_V10: i32 = 9;

pub mod status_code {
    pub const SUCCESS: i32 = 0;
    pub const SUCCESS_WITH_INFO: i32 = 1;
    pub const ERROR: i32 = 3;
}

pub mod operation_state {
    pub const INITIALIZED: i32 = 0;
    pub const RUNNING: i32 = 1;
    pub const FINISHED: i32 = 2;
    pub const CANCELED: i32 = 3;
    pub const ERROR: i32 = 5;
    pub const PENDING: i32 = 7;
    pub const TIMED_OUT: i32 = 8;
}

pub const FETCH_NEXT: i32 = 0;
pub const FETCH_FIRST: i32 = 4;
pub const FETCH_LOG: i16 = 1;
pub const INFO_DBMS_NAME: i32 = 17;

structs! {
    Arguments<T> { 1 => request: T }
    Reply<T> { 0 => response: T }

    TStatus { 1 => code: i32, 3 => sql_state: Option<String>, 4 => error_code: Option<i32>, 5 => message: Option<String> }
    THandleIdentifier { 1 => guid: Binary, 2 => secret: Binary }
    TSessionHandle { 1 => id: THandleIdentifier }
    TOperationHandle { 1 => id: THandleIdentifier, 2 => operation_type: i32, 3 => has_result_set: bool }
    StatusResp { 1 => status: TStatus }
    SessionReq { 1 => session: TSessionHandle }
    OperationReq { 1 => operation: TOperationHandle }
    OperationResp { 1 => status: TStatus, 2 => operation: Option<TOperationHandle>, 1000 => start: Option<TStart> }
    /// The status after a short wait, and the first page if there is one by then.
    TStart { 1 => status: GetOperationStatusResp, 2 => arrow: Option<Binary>, 3 => is_last: bool }
    TFirstFetch { 1 => max_rows: i64, 2 => fetcher: Option<i64> }

    OpenSessionReq {
        1 => protocol: i32,
        2 => username: Option<String>,
        3 => password: Option<String>,
        4 => configuration: BTreeMap<String, String>,
        /// The session outlives this connection.
        1000 => detached: bool,
        1001 => front: String,
        1002 => address: String,
        1003 => gateway: String,
    }
    OpenSessionResp {
        1 => status: TStatus,
        2 => protocol: i32,
        3 => session: Option<TSessionHandle>,
        4 => configuration: BTreeMap<String, String>,
    }

    GetInfoReq { 1 => session: TSessionHandle, 2 => info_type: i32 }
    TGetInfoValue { 1 => string: Option<String>, 2 => small_int: Option<i16>, 6 => length: Option<i64> }
    GetInfoResp { 1 => status: TStatus, 2 => value: TGetInfoValue }

    ExecuteStatementReq {
        1 => session: TSessionHandle,
        2 => statement: String,
        3 => conf_overlay: BTreeMap<String, String>,
        4 => run_async: bool,
        5 => timeout_seconds: i64,
        /// An Arrow IPC stream.
        1000 => parameters: Option<Binary>,
        1001 => describe_only: bool,
        1002 => timeout_milliseconds: Option<i64>,
        1003 => first_fetch: Option<TFirstFetch>,
        1004 => max_rows: Option<i64>,
    }
    /// The request of GetSchemas, GetColumns and GetFunctions. `name` is the table or the function.
    PatternReq { 1 => session: TSessionHandle, 3 => schema: Option<String>, 4 => name: Option<String>, 5 => column: Option<String> }
    GetTablesReq { 1 => session: TSessionHandle, 3 => schema: Option<String>, 4 => table: Option<String>, 5 => types: Vec<String> }

    GetOperationStatusReq { 1 => operation: TOperationHandle, 1000 => wait_milliseconds: Option<i64> }
    TProgress { 1 => done: i32, 2 => total: i32, 3 => step: String }
    TSessionStatus { 1 => database: String, 2 => autocommit: bool, 3 => in_transaction: bool }
    GetOperationStatusResp {
        1 => status: TStatus,
        2 => state: Option<i32>,
        3 => sql_state: Option<String>,
        4 => error_code: Option<i32>,
        5 => error_message: Option<String>,
        9 => has_result_set: Option<bool>,
        11 => modified_rows: Option<i64>,
        1000 => warnings: Option<Vec<TStatus>>,
        1001 => progress: Option<TProgress>,
        1002 => session: Option<TSessionStatus>,
    }

    TTypeQualifierValue { 1 => number: i32 }
    TTypeQualifiers { 1 => qualifiers: BTreeMap<String, TTypeQualifierValue> }
    TPrimitiveTypeEntry { 1 => type_id: i32, 2 => qualifiers: Option<TTypeQualifiers> }
    TTypeEntry { 1 => primitive: TPrimitiveTypeEntry }
    TTypeDesc { 1 => types: Vec<TTypeEntry> }
    TColumnDesc { 1 => name: String, 2 => type_desc: TTypeDesc, 3 => position: i32 }
    TTableSchema { 1 => columns: Vec<TColumnDesc> }
    GetResultSetMetadataReq { 1 => operation: TOperationHandle, 1000 => arrow: bool }
    GetResultSetMetadataResp { 1 => status: TStatus, 2 => schema: Option<TTableSchema>, 1000 => arrow: Option<Binary> }

    FetchResultsReq {
        1 => operation: TOperationHandle,
        2 => orientation: i32,
        3 => max_rows: i64,
        4 => fetch_type: i16,
        /// Answer with an Arrow IPC stream instead of a row set.
        1000 => arrow: bool,
        1001 => fetcher: Option<i64>,
    }
    TValues<T> { 1 => values: Vec<T>, 2 => nulls: Binary }
    TColumn {
        1 => booleans: Option<TValues<bool>>,
        2 => bytes: Option<TValues<i8>>,
        3 => shorts: Option<TValues<i16>>,
        4 => ints: Option<TValues<i32>>,
        5 => longs: Option<TValues<i64>>,
        6 => doubles: Option<TValues<f64>>,
        7 => strings: Option<TValues<String>>,
        8 => binaries: Option<TValues<Binary>>,
    }
    /// A row set as other servers send it.
    TRowSet { 3 => columns: Vec<TColumn>, 4 => packed_columns: Option<Binary> }
    FetchResultsResp<T> { 1 => status: TStatus, 2 => has_more_rows: bool, 3 => rows: Option<T>, 1000 => arrow: Option<Binary> }

    ConfirmPageReq { 1 => operation: TOperationHandle, 2 => fetcher: i64 }
    /// Asks for a [`crate::EngineReport`]. Both the topic and the report travel as JSON.
    GetEngineReportReq { 1 => topic: Option<String> }
    GetEngineReportResp { 1 => status: TStatus, 2 => report: String }
}
