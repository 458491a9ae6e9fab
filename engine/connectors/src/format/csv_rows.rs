//! Reads the rows of one CSV file as text, and makes errors that name their line.

use std::io::{Chain, ErrorKind, Read};

use csv::StringRecord;
use cubegate_base::error::{Result, on_file};
use cubegate_base::work::checkpoint;
use cubegate_storage::catalog::{Column, TextOptions};
use datafusion::error::DataFusionError;

use super::csv_header::{find_header, split_at};
use super::csv_quotes::{QuoteWatch, Quoting};
use super::lines::{NOT_UTF8, Text, fault, misdecoding, open_text, read_line};
use crate::files::FileVersion;
use crate::names::column_name;

/// This mark is read after the file's last byte. It comes back as a row of its own unless a quote was left open.
const END_MARK: &str = "\n\u{0}end";
const TEXT_AFTER_QUOTE: &str = "text follows a closing quote. If quotes are escaped as Spark does it, add \
OPTIONS (escape = '\\\\'); if they are plain text, OPTIONS (quote = '')";

pub struct CsvRows {
    pub file: FileVersion,
    pub options: TextOptions,
    /// The names in the header, if the file has one.
    pub header: Option<Vec<String>>,
    /// Whether the header has a space after each delimiter, as in `id, city`.
    is_spaced: bool,
    pub record: StringRecord,
    pub quoting: Quoting,
    /// A row of quoted empty fields is data if it has this many.
    pub width: usize,
    reader: csv::Reader<QuoteWatch<Chain<Text, &'static [u8]>>>,
}

impl CsvRows {
    /// `columns` are the table's, if it has any yet.
    pub fn open(file: &FileVersion, options: &TextOptions, columns: &[Column]) -> Result<Self> {
        let (delimiter, title_rows) = find_header(file, options, columns)?;
        let text = open_text(file, options)?.chain(END_MARK.as_bytes());
        let reader = split_at(delimiter, options, QuoteWatch::new(text, delimiter, options));
        let mut rows = Self {
            file: file.clone(),
            options: options.clone(),
            header: None,
            is_spaced: false,
            record: StringRecord::new(),
            quoting: Quoting::default(),
            width: usize::MAX,
            reader,
        };
        (0..title_rows).try_for_each(|_| rows.advance().map(drop))?;
        if options.header && rows.advance()? {
            rows.require_closed_fields().map_err(|problem| rows.fault(rows.start(), &problem))?;
            rows.header = Some(rows.record.iter().map(column_name).collect());
            let mut spaces = rows.record.iter().map(|name| name.starts_with(' '));
            rows.is_spaced = spaces.next() == Some(false) && spaces.all(|has_space| has_space);
        }
        Ok(rows)
    }

    /// Moves `record` to the next row that is not blank.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let found = self.reader.read_record(&mut self.record).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { .. } => self.fault(self.start(), NOT_UTF8),
                csv::ErrorKind::Io(cause) if cause.kind() == ErrorKind::FileTooLarge => self.fault(
                    self.start(),
                    "the row is longer than 64 MB, or a quote is opened and never closed",
                ),
                _ => on_file("read", &self.file.path)(error),
            })?;
            let text = self.record.as_slice();
            let end = self.reader.position().byte();
            self.quoting = self.reader.get_mut().up_to(end);
            if !found || text == &END_MARK[1..] {
                return Ok(false);
            } else if text.ends_with(END_MARK) {
                return Err(self.fault(self.start(), "a quote is opened and never closed"));
            } else if let Some(problem) = misdecoding(text, &self.options) {
                return Err(self.fault(self.start(), &problem));
            } else if !text.trim().is_empty()
                || self.quoting.has_quoted_empty && self.record.len() >= self.width
            {
                return Ok(true);
            }
            checkpoint()?;
        }
    }

    /// Returns a field of the current row, without a space that belongs to the delimiter.
    pub fn field(&self, place: usize) -> &str {
        let text = &self.record[place];
        text.strip_prefix(' ').filter(|_| self.is_spaced && place > 0).unwrap_or(text)
    }

    /// Fails if text follows a closing quote. Stray quotes would otherwise change a value, or merge rows.
    pub fn require_closed_fields(&self) -> Result<(), String> {
        match self.quoting.has_text_after_quote {
            true => Err(TEXT_AFTER_QUOTE.to_owned()),
            false => Ok(()),
        }
    }

    /// Returns where the current row starts, as a byte offset that [`CsvRows::fault`] turns into a line.
    pub fn start(&self) -> u64 {
        self.record.position().map_or(0, csv::Position::byte)
    }

    pub fn fault(&self, offset: u64, problem: &str) -> DataFusionError {
        self.line_number(offset).map_or_else(|error| error, |line| fault(&self.file, line, problem))
    }

    /// Counts the lines up to an offset anew, since the reader's own count is off after CRLF and blank lines.
    fn line_number(&self, offset: u64) -> Result<u64> {
        let mut text = open_text(&self.file, &self.options)?;
        let mut position = 0;
        let mut number = self.options.skip_lines as u64;
        loop {
            let mut line = Vec::new();
            let taken = read_line(&mut text, &mut line).map_err(on_file("read", &self.file.path))?;
            number += 1;
            checkpoint()?;
            if taken == 0 || position >= offset && !line.is_empty() {
                return Ok(number);
            }
            position += taken as u64;
        }
    }
}
