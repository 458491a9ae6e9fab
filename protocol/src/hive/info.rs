//! Provides the facts that ODBC's SQLGetInfo asks for by number.

use std::fmt;

use super::messages::INFO_DBMS_NAME;
use crate::{ErrorKind, PRODUCT, Result, User, VERSION};

pub enum Info {
    Text(String),
    Count(i16),
    Length(i64),
}

impl fmt::Display for Info {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(formatter),
            Self::Count(count) => count.fmt(formatter),
            Self::Length(length) => length.fmt(formatter),
        }
    }
}

/// Returns the fact with this number, and its name in `TGetInfoType`.
pub fn info(number: i32, user: &User) -> Result<(&'static str, Info)> {
    let text = |text: &str| Info::Text(text.to_owned());
    let no_limit = Info::Count(0);
    let name_length = Info::Length(255);
    Ok(match number {
        0 => ("CLI_MAX_DRIVER_CONNECTIONS", no_limit),
        1 => ("CLI_MAX_CONCURRENT_ACTIVITIES", no_limit),
        2 => ("CLI_DATA_SOURCE_NAME", text(PRODUCT)),
        13 => ("CLI_SERVER_NAME", text(PRODUCT)),
        14 => ("CLI_SEARCH_PATTERN_ESCAPE", text("\\")),
        INFO_DBMS_NAME => ("CLI_DBMS_NAME", text(PRODUCT)),
        18 => ("CLI_DBMS_VER", text(VERSION)),
        25 => ("CLI_DATA_SOURCE_READ_ONLY", text("N")),
        29 => ("CLI_IDENTIFIER_QUOTE_CHAR", text("`")),
        30 => ("CLI_MAX_COLUMN_NAME_LEN", name_length),
        32 => ("CLI_MAX_SCHEMA_NAME_LEN", name_length),
        35 => ("CLI_MAX_TABLE_NAME_LEN", name_length),
        46 => ("CLI_TXN_CAPABLE", Info::Count(0)),
        47 => ("CLI_USER_NAME", text(user.name())),
        10005 => ("CLI_MAX_IDENTIFIER_LEN", name_length),
        10006 => ("CLI_ODBC_KEYWORDS", text("CUBE,CUBES,CUBOIDS,DIMENSIONS,MEASURES,SEGMENTS")),
        other => return Err(ErrorKind::Unsupported.error(format!("GetInfo type {other} is not supported"))),
    })
}
