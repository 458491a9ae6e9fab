//! Turns the rows of a text file into batches of typed columns.

use cubegate_base::error::Result;
use cubegate_base::work::checkpoint;
use cubegate_storage::catalog::Column;
use datafusion::arrow::array::{StringArray, StringBuilder};
use datafusion::error::DataFusionError;

use super::{BATCH_BYTES, BATCH_ROWS};
use crate::feed::Rows;
use crate::text::Style;

/// How a format cuts a file into rows, and those into the wanted columns' texts.
pub trait TextRows {
    /// Moves to the next row, and returns its length.
    fn advance(&mut self) -> Result<Option<usize>>;

    /// Appends one text to each builder, or says what is wrong with the row.
    fn cells(&mut self, builders: &mut [StringBuilder]) -> Result<(), String>;

    /// Returns the place of the current row, in the terms of [`TextRows::fault`].
    fn place(&self) -> u64;

    fn fault(&self, place: u64, problem: &str) -> DataFusionError;
}

pub struct TextReader<R> {
    rows: R,
    columns: Vec<Column>,
    pub style: Style,
    rows_left: usize,
}

impl<R: TextRows> TextReader<R> {
    /// A file with a footer is read twice, first to count its rows.
    pub fn new(
        open: impl Fn() -> Result<R>,
        columns: Vec<Column>,
        style: Style,
        footer: usize,
    ) -> Result<Self> {
        let mut rows_left = usize::MAX;
        if footer > 0 {
            let mut rows = open()?;
            let mut count = 0_usize;
            while rows.advance()?.is_some() {
                count += 1;
                checkpoint()?;
            }
            rows_left = count.saturating_sub(footer);
        }
        Ok(Self { rows: open()?, columns, style, rows_left })
    }

    /// Returns the next rows, still as text, with their places.
    pub fn next_texts(&mut self) -> Result<Option<(Vec<StringArray>, Vec<u64>)>> {
        let mut builders = Vec::from_iter(self.columns.iter().map(|_| StringBuilder::new()));
        let mut places = Vec::new();
        let mut bytes = 0;
        while places.len() < BATCH_ROWS.min(self.rows_left) && bytes < BATCH_BYTES {
            let Some(length) = self.rows.advance()? else { break };
            self.rows.cells(&mut builders).map_err(|problem| self.rows.fault(self.rows.place(), &problem))?;
            bytes += length;
            places.push(self.rows.place());
        }
        self.rows_left -= places.len();
        Ok((!places.is_empty()).then(|| (builders.iter_mut().map(StringBuilder::finish).collect(), places)))
    }

    pub fn next_rows(&mut self) -> Result<Option<Rows>> {
        let Some((texts, places)) = self.next_texts()? else { return Ok(None) };
        let columns = self.columns.iter().zip(&texts).map(|(column, texts)| {
            let parsed = self.style.parse(texts, &column.column_type)?;
            match parsed.misfits.first() {
                Some(row) => {
                    Err(self.rows.fault(places[*row], &self.style.complaint(column, texts.value(*row))))
                }
                None => Ok(parsed.values),
            }
        });
        Ok(Some((columns.collect::<Result<_>>()?, places.len())))
    }
}

impl<R: TextRows> Iterator for TextReader<R> {
    type Item = Result<Rows>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_rows().transpose()
    }
}
