//! Functions without arguments whose values hold for one statement: its time, its session, its variables.

use std::sync::Arc;

use chrono::{NaiveDateTime, Timelike};
use cubegate_protocol::mysql::{CONNECTION_ID, SERVER_VERSION};
use cubegate_protocol::{PRODUCT, VERSION};
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use super::zone::Zone;
use crate::catalog::{SqlDialect, SqlSetting};
use crate::context::Context;
use crate::error::Result;

type Source = fn(&Context, &SqlSetting, NaiveDateTime) -> Option<ScalarValue>;

fn timestamp(clock: NaiveDateTime) -> Option<ScalarValue> {
    Some(ScalarValue::TimestampMicrosecond(Some(clock.and_utc().timestamp_micros()), None))
}

fn date(clock: NaiveDateTime) -> Option<ScalarValue> {
    Some(ScalarValue::Date32(Some(Date32Type::from_naive_date(clock.date()))))
}

const USER: &[&str] = &["current_user", "session_user", "system_user", "user"];

/// Each gets the statement's start on the clock of the SQL's zone.
const SOURCES: &[(&[&str], Source)] = &[
    (&["current_database", "current_schema", "database", "schema"], |context, _, _| {
        Some(context.sql_setting.database.as_str().into())
    }),
    (USER, |context, setting, _| match setting.dialect {
        SqlDialect::Hive => Some(context.session.user.name().into()),
        SqlDialect::Mysql => Some(format!("{}@%", context.session.user).into()),
    }),
    (&["version"], |_, setting, _| match setting.dialect {
        SqlDialect::Hive => Some(format!("{PRODUCT} {VERSION}").into()),
        SqlDialect::Mysql => Some(SERVER_VERSION.into()),
    }),
    (&["connection_id"], |context, _, _| {
        Some(ScalarValue::Int64(context.state.variables.get(CONNECTION_ID).and_then(|id| id.parse().ok())))
    }),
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
    (&["utc_timestamp"], |context, _, _| timestamp(context.started.naive_utc().with_nanosecond(0)?)),
    (&["utc_date"], |context, _, _| date(context.started.naive_utc())),
    (&["epoch_now"], |context, _, _| Some(context.started.timestamp().into())),
];

pub fn session_function_names() -> impl Iterator<Item = &'static str> {
    SOURCES.iter().flat_map(|(names, _)| names.iter().copied())
}

/// A variable is such a function too, named with its `@`. In a row filter the user is its `viewer`, in any dialect.
pub fn session_function(
    name: &str,
    context: &Context,
    setting: &SqlSetting,
    viewer: Option<&str>,
) -> Option<Arc<ScalarUDF>> {
    let value = if name.starts_with('@') {
        context.state.variable(name).ok()?
    } else if let Some(viewer) = viewer.filter(|_| USER.contains(&name)) {
        viewer.into()
    } else {
        let (_, source) = SOURCES.iter().find(|(names, _)| names.contains(&name))?;
        source(context, setting, Zone::named(&setting.time_zone).ok()?.show(context.started).naive_local())?
    };
    Some(Arc::new(
        Constant { name: name.to_owned(), value, signature: Signature::nullary(Volatility::Stable) }.into(),
    ))
}

/// Two calls of such a function are equal only if their values are.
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
