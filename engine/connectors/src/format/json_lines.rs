//! Reads files that have a JSON object on each line, or one array of objects.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, bail, suggestion};
use cubegate_base::work::checkpoint;
use cubegate_storage::catalog::{Column, ColumnType, TextOptions};
use datafusion::arrow::array::StringBuilder;
use datafusion::catalog::Session;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlan;

use super::json_array::JsonArray;
use super::lines::{Lines, fault};
use super::text_reader::{TextReader, TextRows};
use super::{Format, Reading, keep_as_text};
use crate::files::FileVersion;
use crate::text::{JsonColumns, JsonShape, Notation, Place, Style, entries_of, quote_specials};

/// The size of a batch of lines whose types are guessed together.
const GUESS_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct JsonLines(pub TextOptions);

struct Objects(Lines, JsonColumns, Option<JsonArray>);

impl TextRows for Objects {
    fn advance(&mut self) -> Result<Option<usize>> {
        while match &mut self.2 {
            Some(array) => array.advance(&mut self.0)?,
            None => self.0.advance()?,
        } {
            if !self.0.line.trim().is_empty() {
                quote_specials(&mut self.0.line);
                return Ok(Some(self.0.line.len()));
            }
            checkpoint()?;
        }
        Ok(None)
    }

    fn cells(&mut self, builders: &mut [StringBuilder]) -> Result<(), String> {
        self.1.take(&self.0.line, builders)
    }

    fn place(&self) -> u64 {
        self.0.number
    }

    fn fault(&self, line: u64, problem: &str) -> DataFusionError {
        fault(&self.0.file, line, problem)
    }
}

impl JsonLines {
    fn objects(&self, file: &FileVersion, columns: &[Column]) -> Result<Objects> {
        let mut lines = Lines::open(file, &self.0)?;
        let array = JsonArray::of(&mut lines)?;
        Ok(Objects(lines, JsonColumns::new(columns), array))
    }

    fn read(&self, file: &FileVersion, columns: &[Column]) -> Result<TextReader<Objects>> {
        TextReader::new(
            || self.objects(file, columns),
            columns.to_vec(),
            Style::new(Notation::Json, &self.0)?,
            0,
        )
    }

    async fn shape(&self, files: &[FileVersion]) -> Result<JsonShape> {
        let style = Style::new(Notation::Json, &self.0)?;
        let mut shape = JsonShape::default();
        for (number, file) in files.iter().enumerate() {
            let mut objects = self.objects(file, &[])?;
            let mut lines = String::new();
            let mut places = Vec::new();
            loop {
                let has_ended = objects.advance()?.is_none();
                if has_ended || lines.len() > GUESS_BYTES {
                    shape.observe(
                        &style,
                        &Vec::from_iter(std::mem::take(&mut lines).lines().zip(places.drain(..))),
                        0,
                    )?;
                    tokio::task::yield_now().await;
                }
                if has_ended {
                    break;
                }
                entries_of(&objects.0.line).map_err(|problem| objects.fault(objects.place(), &problem))?;
                lines.extend([objects.0.line.trim(), "\n"]);
                places.push(Place(number, objects.place()));
            }
        }
        Ok(shape)
    }

    async fn guess(&self, files: &[FileVersion]) -> Result<Vec<Column>> {
        let shape = self.shape(files).await?;
        let style = Style::new(Notation::Json, &self.0)?;
        for (name, guess) in
            shape.scalars().filter(|(name, _)| !self.0.text_columns.iter().any(|it| it == name))
        {
            if let Some((Place(number, line), doubt)) = guess.doubt(&style, name) {
                return Err(fault(&files[number], line, &doubt));
            }
        }
        let mut columns = Self::columns_in(&shape)?;
        keep_as_text(&self.0, &mut columns).map(|()| columns)
    }

    fn columns_in(shape: &JsonShape) -> Result<Vec<Column>> {
        match shape.column_type() {
            ColumnType::Struct(fields) => {
                Ok(fields.into_iter().map(|(name, found)| Column::new(name, found)).collect())
            }
            ColumnType::Map(..) => {
                bail!(Exhausted, "the objects have more than 1000 keys; list the table's columns")
            }
            _ => Ok(Vec::new()),
        }
    }
}

#[async_trait]
impl Format for JsonLines {
    async fn columns(
        &self,
        _: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>> {
        let is_declared = !declared.is_empty();
        let columns = if is_declared { declared } else { self.guess(files).await? };
        let mut unseen = Vec::from_iter(0..columns.len());
        for file in files {
            let first = self.read(file, &columns)?.next_rows()?;
            first.inspect(|(values, count)| unseen.retain(|place| values[*place].null_count() == *count));
        }
        // A key may be rare or still to come, but a column whose name nearly matches a key is misspelled.
        let found = if is_declared && !unseen.is_empty() {
            self.shape(files).await.and_then(|shape| Self::columns_in(&shape)).unwrap_or_default()
        } else {
            Vec::new()
        };
        let undeclared =
            || found.iter().map(|it| it.name.as_str()).filter(|key| columns.iter().all(|it| it.name != *key));
        for name in unseen
            .into_iter()
            .map(|place| &columns[place].name)
            .filter(|name| found.iter().all(|it| it.name != **name))
        {
            let hint = suggestion(name, undeclared());
            if !hint.is_empty() {
                bail!(ColumnNotFound, "no object has the key '{name}'{hint}");
            }
        }
        Ok(columns)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (json, wanted) = (self.clone(), reading.wanted());
        Ok(reading.file_by_file(session, ("JSON", 200), move |file| json.read(file, &wanted)))
    }
}
