//! Gives errors and warnings MySQL's numbers and SQLSTATEs.

use crate::{Error, ErrorKind};

pub type Outcome<T> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub code: Code,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code {
    pub number: u16,
    pub sql_state: &'static str,
}

const fn code(number: u16, sql_state: &'static str) -> Code {
    Code { number, sql_state }
}

pub const BAD_HANDSHAKE: Code = code(1043, "08S01");
pub const UNKNOWN_COMMAND: Code = code(1047, "08S01");
pub const SYNTAX: Code = code(1064, "42000");
pub const EMPTY_QUERY: Code = code(1065, "42000");
pub const NO_SUCH_CONNECTION: Code = code(1094, "HY000");
pub const KILL_DENIED: Code = code(1095, "HY000");
pub const PACKET_TOO_LARGE: Code = code(1153, "08S01");
pub const PACKETS_OUT_OF_ORDER: Code = code(1156, "08S01");
pub const WRONG_ARGUMENTS: Code = code(1210, "HY000");
pub const UNKNOWN_STATEMENT: Code = code(1243, "HY000");
pub const INVALID_TEXT: Code = code(1300, "HY000");
pub const TOO_MANY_PARAMETERS: Code = code(1390, "HY000");
pub const NO_CURSOR: Code = code(1421, "HY000");
pub const TOO_MANY_STATEMENTS: Code = code(1461, "42000");
pub const MALFORMED_PACKET: Code = code(1835, "HY000");
const GONE: Code = code(1053, "08S01");
const GENERAL: Code = code(1105, "HY000");
const UNSUPPORTED: Code = code(1235, "42000");
const BAD_VALUE: Code = code(1292, "22007");
const INTERNAL: Code = code(1815, "HY000");
const EXPIRED: Code = code(4031, "HY000");

impl Code {
    pub fn failure(self, message: impl Into<String>) -> Failure {
        Failure { code: self, message: message.into() }
    }
}

impl Failure {
    /// Clients and pools replace a session only if its connection closes.
    pub fn ends_connection(&self) -> bool {
        [GONE, EXPIRED, PACKET_TOO_LARGE, PACKETS_OUT_OF_ORDER].contains(&self.code)
    }

    /// Whether a statement that cannot be planned without its parameters may still run with them.
    pub fn may_depend_on_values(&self) -> bool {
        [GENERAL, UNSUPPORTED, BAD_VALUE, INTERNAL].contains(&self.code)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::Syntax => SYNTAX,
            ErrorKind::DatabaseNotFound => code(1049, "42000"),
            ErrorKind::TableNotFound => code(1146, "42S02"),
            ErrorKind::ColumnNotFound => code(1054, "42S22"),
            ErrorKind::AmbiguousColumn => code(1052, "23000"),
            ErrorKind::FunctionNotFound => code(1305, "42000"),
            ErrorKind::VariableNotFound => code(1193, "HY000"),
            ErrorKind::AlreadyExists => code(1050, "42S01"),
            ErrorKind::DatabaseExists => code(1007, "HY000"),
            ErrorKind::Unsupported => UNSUPPORTED,
            ErrorKind::Data => BAD_VALUE,
            ErrorKind::OutOfRange => code(1690, "22003"),
            ErrorKind::DivisionByZero => code(1365, "22012"),
            ErrorKind::ReadOnly => code(1792, "25006"),
            ErrorKind::Storage => code(1030, "HY000"),
            ErrorKind::Conflict => code(1213, "40001"),
            ErrorKind::Denied => code(1045, "28000"),
            ErrorKind::Forbidden => code(1142, "42000"),
            ErrorKind::Exhausted => code(1041, "HY000"),
            ErrorKind::Canceled => code(1317, "70100"),
            ErrorKind::TimedOut => code(3024, "HY000"),
            ErrorKind::UnknownHandle => EXPIRED,
            ErrorKind::Draining | ErrorKind::Unavailable => GONE,
            ErrorKind::Internal => INTERNAL,
            ErrorKind::Invalid | ErrorKind::Warning => GENERAL,
            ErrorKind::Truncated => code(1265, "01000"),
        };
        code.failure(error.message)
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Error::from(error).into()
    }
}

/// Packets are parsed from memory and written to memory, so an I/O error means that one is malformed.
impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Self {
        MALFORMED_PACKET.failure(format!("malformed packet: {cause}"))
    }
}

pub fn utf8<'a>(bytes: &'a [u8], what: &str) -> Outcome<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| INVALID_TEXT.failure(format!("{what} is not UTF-8; set the client to utf8mb4")))
}
