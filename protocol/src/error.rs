//! Defines the errors and warnings that clients see, and the SQLSTATE of each kind.

pub type Result<T> = std::result::Result<T, Error>;

/// A failure, or a warning, as a client sees it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

macro_rules! error_kinds {
    ($($(#[$doc:meta])* $kind:ident = $sql_state:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorKind { $($(#[$doc])* $kind),+ }

        impl ErrorKind {
            pub fn sql_state(self) -> &'static str {
                match self { $(Self::$kind => $sql_state),+ }
            }

            pub fn from_sql_state(sql_state: &str) -> Self {
                match sql_state { $($sql_state => Self::$kind,)+ _ => Self::Internal }
            }
        }
    };
}

error_kinds! {
    Syntax = "42601",
    /// The request is well formed, but makes no sense.
    Invalid = "42000",
    DatabaseNotFound = "3F000",
    TableNotFound = "42S02",
    ColumnNotFound = "42S22",
    AmbiguousColumn = "42702",
    FunctionNotFound = "42883",
    VariableNotFound = "42704",
    AlreadyExists = "42S01",
    DatabaseExists = "42P04",
    Unsupported = "0A000",
    /// A value could not be parsed or converted.
    Data = "22000",
    OutOfRange = "22003",
    DivisionByZero = "22012",
    /// A write in a session that has declared itself read-only.
    ReadOnly = "25006",
    /// A file is missing, damaged or cannot be written.
    Storage = "58030",
    /// Another statement got in the way. Running this one again may succeed.
    Conflict = "40001",
    /// The login is refused.
    Denied = "28000",
    /// The user lacks a right.
    Forbidden = "42501",
    /// A limit of size or memory was reached.
    Exhausted = "53000",
    Canceled = "HY008",
    TimedOut = "HYT00",
    /// The session or operation is closed, or belongs to somebody else.
    UnknownHandle = "HY010",
    /// The server takes no new sessions. Another may.
    Draining = "08004",
    /// The peer cannot be reached, or broke the protocol.
    Unavailable = "08S01",
    /// A bug in Cubegate.
    Internal = "XX000",
    /// Any warning but the following ones.
    Warning = "01000",
    /// A warning that digits were dropped.
    Truncated = "01004",
}

impl ErrorKind {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        ErrorKind::Data.error(error.to_string())
    }
}
