//! Reads Hive's own text format, TEXTFILE, whose fields are matched by position and have no quotes.

use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Column, TextOptions};
use datafusion::arrow::array::StringBuilder;
use datafusion::catalog::Session;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlan;

use super::lines::{Lines, fault};
use super::text_reader::{TextReader, TextRows};
use super::{Format, Reading};
use crate::files::FileVersion;
use crate::text::{Notation, Separators, Style, split};

#[derive(Clone)]
pub struct HiveText(pub TextOptions);

struct Fields {
    lines: Lines,
    separators: Separators,
    projection: Vec<usize>,
    has_one_column: bool,
    /// The number of fields in the first row.
    width: Option<usize>,
}

impl TextRows for Fields {
    fn advance(&mut self) -> Result<Option<usize>> {
        while self.lines.advance()? {
            if self.has_one_column || !self.lines.line.is_empty() {
                return Ok(Some(self.lines.line.len()));
            }
        }
        Ok(None)
    }

    fn cells(&mut self, builders: &mut [StringBuilder]) -> Result<(), String> {
        let Separators { levels: [delimiter, ..], escape, .. } = self.separators;
        let fields = Vec::from_iter(split(&self.lines.line, delimiter, escape));
        let width = *self.width.get_or_insert(fields.len());
        if fields.len() != width {
            return Err(format!("expected {width} fields, as in the first row, but found {}", fields.len()));
        } else if width == 1
            && !self.has_one_column
            && self.lines.line.contains([',', ';', '\t', '|', '\u{1}'])
        {
            return Err(format!(
                "the row has no {:?}; name the delimiter with FIELDS TERMINATED BY",
                char::from(delimiter)
            ));
        }
        for (place, builder) in self.projection.iter().zip(builders) {
            builder.append_option(fields.get(*place).and_then(|text| self.separators.unless_null(text)));
        }
        Ok(())
    }

    fn place(&self) -> u64 {
        self.lines.number
    }

    fn fault(&self, line: u64, problem: &str) -> DataFusionError {
        fault(&self.lines.file, line, problem)
    }
}

impl HiveText {
    fn read(
        &self,
        file: &FileVersion,
        columns: &[Column],
        projection: &[usize],
    ) -> Result<TextReader<Fields>> {
        let TextOptions { delimiter, item_delimiter, key_delimiter, escape, .. } = self.0;
        let separators = Separators {
            levels: [
                delimiter.unwrap_or(1),
                item_delimiter.unwrap_or(2),
                key_delimiter.unwrap_or(3),
                4,
                5,
                6,
                7,
                8,
            ],
            escape,
            null: self.0.null_text.clone().unwrap_or_else(|| "\\N".to_owned()),
        };
        let open = || {
            Ok(Fields {
                lines: Lines::open(file, &self.0)?,
                separators: separators.clone(),
                projection: projection.to_vec(),
                has_one_column: columns.len() == 1,
                width: None,
            })
        };
        let wanted = projection.iter().map(|place| columns[*place].clone()).collect();
        TextReader::new(
            open,
            wanted,
            Style::new(Notation::Hive(separators.clone()), &self.0)?,
            self.0.skip_footer_lines,
        )
    }
}

#[async_trait]
impl Format for HiveText {
    async fn columns(
        &self,
        _: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>> {
        if declared.is_empty() {
            bail!(
                Invalid,
                "a TEXTFILE does not name its columns; list them after the table's name, or use CSV"
            );
        }
        let all = Vec::from_iter(0..declared.len());
        files.iter().try_for_each(|file| self.read(file, &declared, &all)?.next_rows().map(drop))?;
        Ok(declared)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let (text, columns, projection) =
            (self.clone(), reading.columns.to_vec(), reading.projection.to_vec());
        Ok(reading.file_by_file(session, ("text", 100), move |file| text.read(file, &columns, &projection)))
    }
}
