//! CSV text as typed columns. A value that does not fit its column is an error, never a NULL.

use std::sync::LazyLock;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Float32Type, Float64Type};
use regex::RegexSet;

use super::csv_rows::{CsvRows, RowStart};
use crate::catalog::{Column, ColumnType, CsvOptions, schema_of};
use crate::error::{Result, suggestion};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;
const TITLE_HINT: &str = "If a title stands above the header, add OPTIONS (skip_lines = 'N')";

/// Reads chosen columns of one file.
pub struct CsvColumns {
    rows: CsvRows,
    /// Each column with its place in a row.
    wanted: Vec<(Column, usize)>,
    width: usize,
    null_text: Option<String>,
}

impl CsvColumns {
    pub fn new(
        rows: CsvRows,
        options: &CsvOptions,
        columns: &[Column],
        projection: &[usize],
    ) -> Result<Self> {
        let mut wanted = Vec::new();
        for &index in projection {
            let column = &columns[index];
            wanted.push((
                column.clone(),
                rows.header.as_ref().map_or(Ok(index), |names| place_of(column, names, &rows))?,
            ));
        }
        let width = rows.header.as_ref().map_or(columns.len(), |names| named_width(names));
        Ok(Self { rows, wanted, width, null_text: options.null_text.clone() })
    }

    /// The next rows, still as text.
    pub fn next_texts(&mut self) -> Result<Option<(Vec<StringArray>, Vec<RowStart>)>> {
        let mut builders: Vec<_> = self.wanted.iter().map(|_| StringBuilder::new()).collect();
        let (mut starts, mut bytes) = (Vec::new(), 0);
        while starts.len() < BATCH_ROWS && bytes < BATCH_BYTES && self.rows.advance()? {
            let (record, width) = (&self.rows.record, self.width);
            if record.len() < width || record.iter().skip(width).any(|extra| !extra.trim().is_empty()) {
                let hint = if starts.is_empty() { format!(". {TITLE_HINT}") } else { String::new() };
                let problem = format!("expected {width} fields but found {}{hint}", record.len());
                return Err(self.rows.fault(self.rows.start(), &problem));
            }
            for ((column, place), builder) in self.wanted.iter().zip(&mut builders) {
                let text = if column.column_type == ColumnType::String {
                    &record[*place]
                } else {
                    record[*place].trim()
                };
                builder.append_option(
                    Some(text).filter(|text| !text.is_empty() && Some(*text) != self.null_text.as_deref()),
                );
            }
            bytes += record.as_slice().len();
            starts.push(self.rows.start());
        }
        Ok((!starts.is_empty()).then(|| (builders.iter_mut().map(StringBuilder::finish).collect(), starts)))
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some((texts, starts)) = self.next_texts()? else { return Ok(None) };
        let arrays = self.wanted.iter().zip(&texts).map(|((column, _), texts)| {
            parse(texts, &column.column_type)?.map_err(|row| {
                let problem = format!(
                    "column '{}': '{}' is not a valid {}",
                    column.name,
                    texts.value(row),
                    column.column_type
                );
                self.rows.fault(starts[row], &problem)
            })
        });
        let columns: Vec<_> = self.wanted.iter().map(|(column, _)| column.clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(starts.len()));
        Ok(Some(RecordBatch::try_new_with_options(
            schema_of(&columns),
            arrays.collect::<Result<_>>()?,
            &options,
        )?))
    }
}

/// Spreadsheets pad rows with empty fields.
pub fn named_width(header: &[String]) -> usize {
    header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

/// A header's name for a place. One that has none is called as in Spark.
pub fn name_at(header: &[String], place: usize) -> String {
    header.get(place).filter(|name| !name.is_empty()).cloned().unwrap_or_else(|| format!("_c{place}"))
}

fn place_of(column: &Column, header: &[String], rows: &CsvRows) -> Result<usize> {
    let name = &column.name;
    let mut places = (0..named_width(header)).filter(|place| name_at(header, *place) == *name);
    let problem = match (places.next(), places.next()) {
        (Some(place), None) => return Ok(place),
        (Some(_), Some(_)) => format!("the header names column '{name}' twice"),
        (None, _) => {
            let hint = suggestion(name, header.iter().map(String::as_str));
            format!(
                "the header has no column '{name}'{hint} ({TITLE_HINT}; if there is no header, header = 'false')"
            )
        }
    };
    Err(rows.fault(rows.start(), &problem))
}

/// The typed values, or the first row that does not parse.
fn parse(texts: &StringArray, column_type: &ColumnType) -> Result<std::result::Result<ArrayRef, usize>> {
    let values = cast(texts, &column_type.to_arrow())?;
    // The cast would make infinity of a number that is too large, and drop the time from a date.
    let is_lost = |row: usize| match column_type {
        _ if values.is_null(row) => true,
        ColumnType::Float => {
            values.as_primitive::<Float32Type>().value(row).is_infinite() && has_digit(texts.value(row), b'0')
        }
        ColumnType::Double => {
            values.as_primitive::<Float64Type>().value(row).is_infinite() && has_digit(texts.value(row), b'0')
        }
        ColumnType::Date => {
            texts.value(row).split_once([' ', 'T']).is_some_and(|(_, time)| has_digit(time, b'1'))
        }
        _ => false,
    };
    Ok((0..texts.len()).find(|row| texts.is_valid(*row) && is_lost(*row)).map_or(Ok(values), Err))
}

fn has_digit(text: &str, least: u8) -> bool {
    text.bytes().any(|byte| (least..=b'9').contains(&byte))
}

/// Narrowest first. Each pattern is stricter than the parser, so that a code such as 007, or a number
/// too long for its type, stays the text that it is.
const GUESSES: [(ColumnType, &str); 5] = [
    (ColumnType::Boolean, r"^(?i:true|false)$"),
    (ColumnType::BigInt, r"^[+-]?(0|[1-9][0-9]*)$"),
    (ColumnType::Double, r"^[+-]?(0|[1-9][0-9]{0,14}|(0|[1-9][0-9]*)?\.[0-9]+)([eE][+-]?[0-9]+)?$"),
    (ColumnType::Date, r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"),
    (
        ColumnType::Timestamp { nanoseconds: false, zoned: false },
        r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?(Z|[+-][0-9]{2}:?[0-9]{2})?)?$",
    ),
];

static PATTERNS: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(GUESSES.map(|(_, pattern)| pattern)).expect("the patterns are valid"));

/// The types that all of a column's values so far could have.
#[derive(Clone, Default)]
pub struct TypeGuess {
    ruled_out: [bool; GUESSES.len()],
    has_values: bool,
}

impl TypeGuess {
    pub fn observe(&mut self, texts: &StringArray) -> Result<()> {
        let trimmed: StringArray =
            texts.iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty())).collect();
        for text in trimmed.iter().flatten() {
            self.has_values = true;
            if self.ruled_out.contains(&false) {
                let matches = PATTERNS.matches(text);
                self.ruled_out
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, out)| *out |= !matches.matched(index));
            }
        }
        for (out, (column_type, _)) in self.ruled_out.iter_mut().zip(&GUESSES) {
            *out = *out || parse(&trimmed, column_type)?.is_err();
        }
        Ok(())
    }

    pub fn column_type(&self) -> ColumnType {
        let narrowest = self.ruled_out.iter().position(|out| !out).filter(|_| self.has_values);
        narrowest.map_or(ColumnType::String, |index| GUESSES[index].0.clone())
    }
}
