//! Prints results as they arrive, in bounded memory.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;
use arrow::datatypes::SchemaRef;
use comfy_table::{Cell, CellAlignment, Table, presets};
use cubegate_protocol::Page;
use cubegate_protocol::text::{cell_writers, csv};

/// A longer result is printed as several tables, each aligned by itself.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub struct Printer {
    format: Format,
    raw: bool,
    /// The result's schema, which is unknown until the first page.
    schema: Option<SchemaRef>,
    has_rows: bool,
    table_rows: Vec<Vec<Cell>>,
}

/// Shows control characters as escapes, so that data cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() && c != '\n';
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn report(error: &anyhow::Error) {
    eprintln!("Error: {}", printable(&format!("{error:#}")));
}

impl Printer {
    pub fn new(format: Format, raw: bool) -> Self {
        Self { format, raw, schema: None, has_rows: false, table_rows: Vec::new() }
    }

    pub fn print(&mut self, page: Page) -> Result<()> {
        let is_first = self.schema.replace(page.schema.clone()).is_none();
        let bytes = match self.format {
            Format::Table => self.table(&page)?.into_bytes(),
            Format::Csv => csv(&page, is_first, self.raw)?,
            Format::Json => self.json(&page, is_first)?.into_bytes(),
        };
        Ok(std::io::stdout().write_all(&bytes)?)
    }

    pub fn finish(mut self) -> Result<()> {
        let end = match (self.format, self.schema.clone()) {
            (Format::Table, Some(schema)) if !self.has_rows || !self.table_rows.is_empty() => {
                self.take_table(&schema)
            }
            (Format::Json, Some(_)) => "]\n".to_owned(),
            _ => String::new(),
        };
        Ok(std::io::stdout().write_all(end.as_bytes())?)
    }

    fn table(&mut self, page: &Page) -> Result<String> {
        let mut text = String::new();
        for batch in &page.batches {
            let writers = cell_writers(batch)?;
            for row in 0..batch.num_rows() {
                let cells = writers
                    .iter()
                    .map(|writer| Ok(Cell::new(printable(writer.text(row)?.as_deref().unwrap_or("NULL")))));
                self.table_rows.push(cells.collect::<Result<_>>()?);
                self.has_rows = true;
                if self.table_rows.len() == TABLE_ROWS {
                    text += &self.take_table(&page.schema);
                }
            }
        }
        Ok(text)
    }

    fn take_table(&mut self, schema: &SchemaRef) -> String {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_FULL_CONDENSED);
        table
            .set_header(schema.fields().iter().map(|field| printable(field.name())))
            .add_rows(self.table_rows.drain(..));
        for (column, _) in
            table.column_iter_mut().zip(schema.fields()).filter(|(_, field)| field.data_type().is_numeric())
        {
            column.set_cell_alignment(CellAlignment::Right);
        }
        format!("{table}\n")
    }

    /// Formats a page as JSON. Each result is one array, with an object on each line.
    fn json(&mut self, page: &Page, is_first: bool) -> Result<String> {
        let (keys, mut text) = (json_keys(&page.schema), String::from(if is_first { "[" } else { "" }));
        for batch in &page.batches {
            let writers = cell_writers(batch)?;
            for row in 0..batch.num_rows() {
                text += if std::mem::replace(&mut self.has_rows, true) { ",\n {" } else { "{" };
                for (place, (key, writer)) in keys.iter().zip(&writers).enumerate() {
                    text.extend([if place == 0 { "" } else { "," }, key, ":"]);
                    writer.write_json(row, &mut text)?;
                }
                text.push('}');
            }
        }
        Ok(text)
    }
}

/// Returns the column names as quoted JSON keys. A name that repeats gets a number, since readers of JSON would keep
/// only one of them.
fn json_keys(schema: &SchemaRef) -> Vec<String> {
    let mut taken = HashSet::new();
    let keys = schema.fields().iter().map(|field| {
        let mut spellings = [field.name().clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{}_{number}", field.name())));
        serde_json::Value::from(spellings.find(|key| taken.insert(key.clone()))).to_string()
    });
    keys.collect()
}
