//! Parses and checks a stream's OPTIONS.

use std::num::NonZeroU16;
use std::time::Duration;

use cubegate_base::error::{Result, about, bail, failure, suggestion};
use cubegate_conf::{Period, Value};
use cubegate_connectors::registry::KAFKA;
use cubegate_connectors::text::{Notation, Style};
use cubegate_cubes::model::retention;
use cubegate_functions::time::Unit;
use cubegate_storage::catalog::{Column, ColumnType, TextOptions, WrittenOptions};

/// The options that cannot be altered.
pub const FIXED: [&str; 5] = ["format", "start", "timestamp", "topic", "window"];
const OTHERS: [&str; 7] =
    ["commit_interval", "connection", "date_format", "grace", "receivers", "retention", "timestamp_format"];
pub const LONGEST_TOPIC: usize = 249;

#[derive(Clone, PartialEq)]
pub struct StreamOptions {
    pub columns: Vec<Column>,
    /// The position of the column with each event's time.
    pub time: usize,
    pub text: TextOptions,
    pub starts_at_end: bool,
    pub window: Unit,
    pub grace: Duration,
    pub commit_interval: Duration,
    pub retention: Option<(u16, Unit)>,
    pub receivers: usize,
}

pub fn is_of_connection(key: &str) -> bool {
    KAFKA.options.contains(&key)
}

fn value<T: Value>(options: &WrittenOptions, key: &str, default: &str) -> Result<T> {
    let text = options.get(key).map_or(default, String::as_str);
    T::parse(text).map_err(|expected| failure!(Invalid, "option {key} must be {expected}, not '{text}'"))
}

fn choice(options: &WrittenOptions, key: &str, choices: &[&'static str]) -> Result<&'static str> {
    let text = options.get(key).map_or(choices[0], String::as_str);
    let chosen = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text));
    chosen.ok_or_else(|| failure!(Invalid, "option {key} is '{}', not '{text}'", choices.join("' or '")))
}

impl StreamOptions {
    pub fn of(columns: &[Column], options: &WrittenOptions) -> Result<Self> {
        let known = || FIXED.iter().chain(&OTHERS).chain(KAFKA.options).copied();
        if let Some(key) = options.keys().find(|key| known().all(|known| known != *key)) {
            bail!(Invalid, "unknown option '{key}' of a stream{}", suggestion(key, known()));
        }
        let is_time = |column: &Column| {
            options.get("timestamp").is_some_and(|name| name.to_lowercase() == column.name)
                && matches!(column.column_type, ColumnType::Timestamp { .. })
        };
        let Some(time) = columns.iter().position(is_time) else {
            bail!(Invalid, "option timestamp must name the TIMESTAMP column that has each event's time")
        };
        let (date_format, timestamp_format) =
            (options.get("date_format").cloned(), options.get("timestamp_format").cloned());
        let text = TextOptions { date_format, timestamp_format, ..TextOptions::default() };
        Style::new(Notation::Json, &text)?;
        choice(options, "format", &["json"])?;
        let kept = options.get("retention").map(|text| retention(text)).transpose();
        Ok(Self {
            columns: columns.to_vec(),
            time,
            text,
            starts_at_end: choice(options, "start", &["earliest", "latest"])? == "latest",
            window: Unit::named(choice(options, "window", &["HOUR", "DAY"])?)?,
            grace: value(options, "grace", "5m")?,
            commit_interval: value::<Period>(options, "commit_interval", "10s")?.0,
            retention: kept.map_err(|error| about("option retention", error))?,
            receivers: value::<NonZeroU16>(options, "receivers", "1")?.get().into(),
        })
    }
}
