//! Defines the functions without arguments that are constant for one statement: its time, its session, its variables.

use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, Timelike, Utc};
use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_base::error::Result;
use cubegate_protocol::mysql::SERVER_VERSION;
use cubegate_protocol::{PRODUCT, VERSION};
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use crate::time::Zone;

/// The facts about a statement and its session that the session functions return.
pub struct SessionFacts<'a> {
    pub database: &'a str,
    pub user: &'a str,
    pub connection_id: Option<i64>,
    pub started: DateTime<Utc>,
}

type Supplier = fn(&SessionFacts, &SqlSetting, NaiveDateTime) -> Option<ScalarValue>;

fn timestamp(clock: NaiveDateTime) -> Option<ScalarValue> {
    Some(ScalarValue::TimestampMicrosecond(Some(clock.and_utc().timestamp_micros()), None))
}

fn date(clock: NaiveDateTime) -> Option<ScalarValue> {
    Some(ScalarValue::Date32(Some(Date32Type::from_naive_date(clock.date()))))
}

const USER: &[&str] = &["current_user", "session_user", "system_user", "user"];

/// The names of each session function, and the supplier of its value. A supplier's last argument is the statement's
/// start, as local time in the SQL's time zone.
const SUPPLIERS: &[(&[&str], Supplier)] = &[
    (&["current_database", "current_schema", "database", "schema"], |session, _, _| {
        Some(session.database.into())
    }),
    (USER, |session, setting, _| match setting.dialect {
        SqlDialect::Hive => Some(session.user.into()),
        SqlDialect::Mysql => Some(format!("{}@%", session.user).into()),
    }),
    (&["version"], |_, setting, _| match setting.dialect {
        SqlDialect::Hive => Some(format!("{PRODUCT} {VERSION}").into()),
        SqlDialect::Mysql => Some(SERVER_VERSION.into()),
    }),
    (&["connection_id"], |session, _, _| Some(ScalarValue::Int64(session.connection_id))),
    (&["last_insert_id"], |_, _, _| Some(0_i64.into())),
    (&["current_timezone"], |_, setting, _| Some(setting.time_zone.as_str().into())),
    (&["now", "current_timestamp", "localtimestamp", "sysdate"], |_, setting, now| match setting.dialect {
        SqlDialect::Hive => timestamp(now),
        SqlDialect::Mysql => timestamp(now.with_nanosecond(0)?),
    }),
    (&["exact_now"], |_, _, now| timestamp(now)),
    (&["current_date", "curdate", "today"], |_, _, now| date(now)),
    (&["current_time", "curtime"], |_, _, now| {
        Some(ScalarValue::Time64Nanosecond(Some(i64::from(now.num_seconds_from_midnight()) * 1_000_000_000)))
    }),
    (&["utc_timestamp"], |session, _, _| timestamp(session.started.naive_utc().with_nanosecond(0)?)),
    (&["utc_date"], |session, _, _| date(session.started.naive_utc())),
    (&["epoch_now"], |session, _, _| Some(session.started.timestamp().into())),
];

pub fn session_function_names() -> impl Iterator<Item = &'static str> {
    SUPPLIERS.iter().flat_map(|(names, _)| names.iter().copied())
}

/// Returns the session function of this name, if there is one. In a row filter, the functions that name the user give
/// `viewer`, in any dialect.
pub fn session_function(
    name: &str,
    session: &SessionFacts,
    setting: &SqlSetting,
    viewer: Option<&str>,
) -> Option<Arc<ScalarUDF>> {
    let value = if let Some(viewer) = viewer.filter(|_| USER.contains(&name)) {
        viewer.into()
    } else {
        let (_, source) = SUPPLIERS.iter().find(|(names, _)| names.contains(&name))?;
        source(session, setting, Zone::named(&setting.time_zone).ok()?.show(session.started).naive_local())?
    };
    Some(session_constant(name, value))
}

/// Makes a function that always gives this value. A variable is such a function too, named with its `@`.
pub fn session_constant(name: &str, value: ScalarValue) -> Arc<ScalarUDF> {
    Arc::new(
        Constant { name: name.to_owned(), value, signature: Signature::nullary(Volatility::Stable) }.into(),
    )
}

/// Whether [`session_constant`] made the function. Two calls of such a function are equal only if their values are.
pub fn is_session_constant(function: &ScalarUDF) -> bool {
    (function.inner().as_ref() as &dyn std::any::Any).is::<Constant>()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Constant {
    name: String,
    value: ScalarValue,
    signature: Signature,
}

impl ScalarUDFImpl for Constant {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.value.clone()))
    }
}
