//! Reads CSV files as a table, and guesses the columns' types if none are declared.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, bail, suggestion};
use cubegate_storage::catalog::{Column, ColumnType, TextOptions};
use datafusion::arrow::array::StringBuilder;
use datafusion::catalog::Session;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlan;

use super::csv_header::named_width;
use super::csv_rows::CsvRows;
use super::text_reader::{TextReader, TextRows};
use super::{Format, Reading, keep_as_text};
use crate::files::FileVersion;
use crate::text::{Notation, Place, Style, TypeGuess};

const TITLE_HINT: &str = "If a title stands above the header, add OPTIONS (skip_lines = 'N')";

#[derive(Clone)]
pub struct Csv(pub TextOptions);

struct CsvCells {
    rows: CsvRows,
    /// Each wanted column's place in a row, unless it was added after this file, and whether it keeps its spaces.
    wanted: Vec<(Option<usize>, bool)>,
    is_first: bool,
}

/// Returns a name for each field. One that the header does not name is called as in Spark, such as `_c0`.
fn names_in(header: &[String], width: usize) -> Vec<String> {
    let name_at = |place| header.get(place).filter(|name: &&String| !name.is_empty()).cloned();
    (0..width).map(|place| name_at(place).unwrap_or_else(|| format!("_c{place}"))).collect()
}

impl CsvRows {
    fn names(&self) -> Option<Vec<String>> {
        self.header.as_ref().map(|header| names_in(header, named_width(header)))
    }
}

impl Csv {
    fn read(
        &self,
        file: &FileVersion,
        all: &[FileVersion],
        (columns, projection): (&[Column], &[usize]),
    ) -> Result<TextReader<CsvCells>> {
        let open = || {
            let mut rows = CsvRows::open(file, &self.0, columns)?;
            let names = rows.names();
            let mut wanted = Vec::new();
            for &index in projection {
                let Column { name, column_type, .. } = &columns[index];
                let place = match &names {
                    Some(names) => self
                        .place_of(name, names, (all, columns))
                        .map_err(|it| rows.fault(rows.start(), &it))?,
                    None => Some(index),
                };
                wanted.push((place, *column_type == ColumnType::String));
            }
            rows.width = names.map_or(columns.len(), |names| names.len());
            Ok(CsvCells { rows, wanted, is_first: true })
        };
        let wanted = projection.iter().map(|index| columns[*index].clone()).collect();
        TextReader::new(open, wanted, Style::new(Notation::Plain, &self.0)?, self.0.skip_footer_lines)
    }

    /// Finds a column among a header's names. Returns `None` if another file shows that the column was added later, and
    /// is not just misspelled in this one.
    fn place_of(
        &self,
        name: &str,
        names: &[String],
        (all, columns): (&[FileVersion], &[Column]),
    ) -> Result<Option<usize>, String> {
        let has_grown = |other: &FileVersion| {
            let more = CsvRows::open(other, &self.0, columns).ok().and_then(|rows| rows.names());
            more.is_some_and(|more| {
                more.iter().any(|it| it == name) && names.iter().all(|own| more.contains(own))
            })
        };
        let mut places = (0..names.len()).filter(|place| names[*place] == name);
        match (places.next(), places.next()) {
            (Some(_), Some(_)) => Err(format!("the header names column '{name}' twice")),
            (None, _) if !all.iter().rev().any(has_grown) => {
                let hint = suggestion(name, names.iter().map(String::as_str));
                Err(format!(
                    "the header has no column '{name}'{hint} ({TITLE_HINT}; if there is no header, header = 'false')"
                ))
            }
            (place, _) => Ok(place),
        }
    }

    /// Returns the columns of the widest header, or of the first row, as strings.
    fn text_columns(&self, files: &[FileVersion]) -> Result<Vec<Column>> {
        let mut headers = Vec::new();
        for file in files {
            let mut rows = CsvRows::open(file, &self.0, &[])?;
            match rows.names() {
                Some(names) => headers.push((file.path.display(), names)),
                None if headers.is_empty() && rows.advance()? => {
                    headers.push((file.path.display(), names_in(&[], rows.record.len())))
                }
                None => {}
            }
        }
        let Some((widest, all)) = headers.iter().rev().max_by_key(|(_, names)| names.len()) else {
            return Ok(Vec::new());
        };
        for (file, names) in &headers {
            if let Some(name) = names.iter().find(|name| !all.contains(name)) {
                bail!(
                    Invalid,
                    "{file} has a column '{name}' that {widest} lacks; correct its header, or list the table's columns"
                );
            }
        }
        Ok(all.iter().map(|name| Column::new(name, ColumnType::String)).collect())
    }
}

impl TextRows for CsvCells {
    fn advance(&mut self) -> Result<Option<usize>> {
        Ok(self.rows.advance()?.then(|| self.rows.record.as_slice().len()))
    }

    fn cells(&mut self, builders: &mut [StringBuilder]) -> Result<(), String> {
        self.rows.require_closed_fields()?;
        let record = &self.rows.record;
        let width = self.rows.width;
        let is_first = std::mem::take(&mut self.is_first);
        if record.len() < width || record.iter().skip(width).any(|extra| !extra.trim().is_empty()) {
            let hint = if is_first { format!(". {TITLE_HINT}") } else { String::new() };
            return Err(format!("expected {width} fields but found {}{hint}", record.len()));
        }
        let null_text = self.rows.options.null_text.as_deref();
        for ((place, keeps_spaces), builder) in self.wanted.iter().zip(builders) {
            let text =
                place.map(|place| if *keeps_spaces { self.rows.field(place) } else { record[place].trim() });
            builder.append_option(text.filter(|text| !text.is_empty() && Some(*text) != null_text));
        }
        Ok(())
    }

    fn place(&self) -> u64 {
        self.rows.start()
    }

    fn fault(&self, place: u64, problem: &str) -> DataFusionError {
        self.rows.fault(place, problem)
    }
}

#[async_trait]
impl Format for Csv {
    /// Reads every row, so that no late value contradicts a type.
    async fn columns(
        &self,
        _: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>> {
        if let Some(Column { name, column_type, .. }) =
            declared.iter().find(|it| it.column_type.to_arrow().is_nested())
        {
            bail!(Unsupported, "column '{name}': a CSV file cannot hold the type {column_type}");
        }
        let is_declared = !declared.is_empty();
        let mut columns = if is_declared { declared } else { self.text_columns(files)? };
        let all = Vec::from_iter(0..columns.len());
        let mut guesses = vec![TypeGuess::default(); columns.len()];
        for (number, file) in files.iter().enumerate() {
            let mut reader = self.read(file, files, (&columns, &all))?;
            if is_declared {
                reader.next_rows()?;
                continue;
            }
            while let Some((texts, places)) = reader.next_texts()? {
                let place = |row: usize| Place(number, places[row]);
                guesses
                    .iter_mut()
                    .zip(&texts)
                    .try_for_each(|(guess, texts)| guess.observe(&reader.style, texts, place))?;
                tokio::task::yield_now().await;
            }
        }
        if !is_declared {
            let style = Style::new(Notation::Plain, &self.0)?;
            for (column, guess) in columns.iter_mut().zip(guesses) {
                let doubt = guess.doubt(&style, &column.name);
                if let Some((Place(number, offset), doubt)) =
                    doubt.filter(|_| !self.0.text_columns.contains(&column.name))
                {
                    return Err(CsvRows::open(&files[number], &self.0, &[])?.fault(offset, &doubt));
                }
                column.column_type = guess.column_type();
            }
            keep_as_text(&self.0, &mut columns)?;
        }
        Ok(columns)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (csv, all) = (self.clone(), reading.listing.clone());
        let (columns, projection) = (reading.columns.to_vec(), reading.projection.to_vec());
        Ok(reading
            .file_by_file(session, ("CSV", 100), move |file| csv.read(file, &all, (&columns, &projection))))
    }
}
