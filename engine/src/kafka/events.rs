//! Decodes events into rows. Receivers and tails share this, so they agree on which events count.

use std::collections::BTreeMap;
use std::ops::Range;

use cubegate_base::error::Result;
use cubegate_connectors::text::{JsonColumns, Notation, Style};
use cubegate_storage::catalog::schema_of;
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, StringBuilder};
use datafusion::arrow::compute::{DatePart, date_part, filter_record_batch};
use datafusion::arrow::datatypes::Int32Type;

use super::options::StreamOptions;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// The years that an event's time may have. Both ends of each window must be times that clients can show.
const YEARS: Range<i32> = 1..9999;

/// A partition and an offset.
pub type EventPosition = (i32, i64);

pub struct Rejected {
    pub origin: EventPosition,
    pub reason: String,
    /// The event's text, or None for a gap in the offsets.
    pub event: Option<String>,
}

pub struct Events {
    pub rows: RecordBatch,
    /// The partition and offset of each row.
    pub origins: Vec<EventPosition>,
    pub rejected: Vec<Rejected>,
}

pub struct Decoder {
    options: StreamOptions,
    style: Style,
    columns: JsonColumns,
    builders: Vec<StringBuilder>,
    /// Each event that is in the builders, with its place in `texts`. It may yet have to be rejected.
    taken: Vec<(EventPosition, Range<usize>)>,
    texts: String,
    rejected: Vec<Rejected>,
    bytes: usize,
}

impl Decoder {
    pub fn new(options: &StreamOptions) -> Result<Self> {
        Ok(Self {
            options: options.clone(),
            style: Style::new(Notation::Json, &options.text)?,
            columns: JsonColumns::new(&options.columns),
            builders: options.columns.iter().map(|_| StringBuilder::new()).collect(),
            taken: Vec::new(),
            texts: String::new(),
            rejected: Vec::new(),
            bytes: 0,
        })
    }

    pub fn is_full(&self) -> bool {
        self.taken.len() + self.rejected.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub fn push(&mut self, partition: i32, offset: i64, event: &[u8]) {
        self.bytes += event.len();
        let (reason, event) = match str::from_utf8(event).map(|text| text.trim_start_matches('\u{feff}')) {
            Err(_) => ("it is not UTF-8".to_owned(), event.escape_ascii().to_string()),
            Ok("") => ("it is empty".to_owned(), String::new()),
            Ok(text) => match self.columns.take(text, &mut self.builders) {
                Err(reason) => (reason, text.to_owned()),
                Ok(()) => {
                    self.taken.push(((partition, offset), self.texts.len()..self.texts.len() + text.len()));
                    return self.texts.push_str(text);
                }
            },
        };
        self.rejected.push(Rejected { origin: (partition, offset), reason, event: Some(event) });
    }

    /// Returns the events that were pushed since the last call.
    pub fn finish(&mut self) -> Result<Events> {
        let mut reasons = BTreeMap::new();
        let mut columns = Vec::new();
        for (place, (column, builder)) in self.options.columns.iter().zip(&mut self.builders).enumerate() {
            let texts = builder.finish();
            let parsed = self.style.parse(&texts, &column.column_type)?;
            for row in parsed.misfits {
                reasons.entry(row).or_insert_with(|| self.style.complaint(column, texts.value(row)));
            }
            if place == self.options.time {
                let years = date_part(&parsed.values, DatePart::Year)?;
                for (row, year) in years.as_primitive::<Int32Type>().iter().enumerate() {
                    let problem = match year {
                        Some(year) if YEARS.contains(&year) => continue,
                        Some(_) => "the event's time is not in the years 1 to 9998",
                        None => "the event has no time",
                    };
                    reasons.entry(row).or_insert_with(|| format!("column '{}': {problem}", column.name));
                }
            }
            columns.push(parsed.values);
        }
        let (taken, texts) = (std::mem::take(&mut self.taken), std::mem::take(&mut self.texts));
        let fits = BooleanArray::from_iter((0..taken.len()).map(|row| Some(!reasons.contains_key(&row))));
        let rows =
            filter_record_batch(&RecordBatch::try_new(schema_of(&self.options.columns), columns)?, &fits)?;
        let origins = taken
            .iter()
            .zip(fits.values())
            .filter(|(_, fits)| *fits)
            .map(|((origin, _), _)| *origin)
            .collect();
        let misfits = reasons.into_iter().map(|(row, reason)| {
            let (origin, text) = taken[row].clone();
            Rejected { origin, reason, event: Some(texts[text].to_owned()) }
        });
        self.bytes = 0;
        Ok(Events { rows, origins, rejected: self.rejected.drain(..).chain(misfits).collect() })
    }
}
