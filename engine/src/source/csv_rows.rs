//! The rows of one CSV file as text, and errors that name their line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use csv::StringRecord;
use datafusion::error::DataFusionError;

use super::column_name;
use crate::catalog::CsvOptions;
use crate::error::{Result, bail, failure, on_file};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Read after the file's last byte. It comes back as a row of its own unless a quote was left open.
const END_MARK: &str = "\n\u{0}end";

type Reader = csv::Reader<std::io::Chain<File, &'static [u8]>>;

pub struct CsvRows {
    pub path: PathBuf,
    /// The names in the header, if the file has one.
    pub header: Option<Vec<String>>,
    pub record: StringRecord,
    reader: Reader,
    skipped_lines: usize,
}

impl CsvRows {
    pub fn open(path: &Path, options: &CsvOptions) -> Result<Self> {
        let delimiter = options.delimiter.map_or_else(|| delimiter_of(path, options), Ok)?;
        let mut rows = Self::split_at(delimiter, path, options)?;
        if options.header && rows.advance()? {
            rows.header = Some(rows.record.iter().map(column_name).collect());
        }
        Ok(rows)
    }

    fn split_at(delimiter: u8, path: &Path, options: &CsvOptions) -> Result<Self> {
        let open = || {
            let mut lines = BufReader::new(File::open(path)?);
            let mut start = 0;
            for _ in 0..options.skip_lines {
                start += lines.skip_until(b'\n')? as u64;
            }
            let mut file = lines.into_inner();
            file.seek(SeekFrom::Start(start)).map(|_| file)
        };
        let bytes = open().map_err(on_file("read", path))?.chain(END_MARK.as_bytes());
        let reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(bytes);
        Ok(Self {
            path: path.to_owned(),
            header: None,
            record: StringRecord::new(),
            reader,
            skipped_lines: options.skip_lines,
        })
    }

    /// Moves `record` to the next row that is not blank.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let found = self.reader.read_record(&mut self.record).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { .. } => {
                    self.fault(self.start(), "the text is not UTF-8; save the file as UTF-8")
                }
                _ => on_file("read", &self.path)(error),
            })?;
            let text = self.record.as_slice();
            if !found || text == &END_MARK[1..] {
                return Ok(false);
            } else if text.ends_with(END_MARK) {
                return Err(self.fault(self.start(), "a quote is opened and never closed"));
            } else if !text.trim().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Where the current row starts, as a byte offset that [`CsvRows::fault`] turns into a line.
    pub fn start(&self) -> RowStart {
        RowStart(self.record.position().map_or(0, csv::Position::byte))
    }

    pub fn fault(&self, at: RowStart, problem: &str) -> DataFusionError {
        match self.line_number(at) {
            Ok(line) => failure!(Data, "{}, line {line}: {problem}", self.path.display()),
            Err(_) => failure!(Data, "{}: {problem}", self.path.display()),
        }
    }

    /// The reader's own count is off after CRLF and blank lines, so an error counts again.
    fn line_number(&self, RowStart(offset): RowStart) -> std::io::Result<usize> {
        let mut file = BufReader::new(File::open(&self.path)?);
        (0..self.skipped_lines).try_for_each(|_| file.skip_until(b'\n').map(drop))?;
        let mut line = self.skipped_lines + 1;
        for (position, byte) in (0..).zip(file.bytes()) {
            match byte? {
                b'\n' => line += 1,
                b'\r' => {}
                _ if position >= offset => break,
                _ => {}
            }
        }
        Ok(line)
    }
}

#[derive(Clone, Copy)]
pub struct RowStart(u64);

/// The one delimiter that splits the first row. A file with none has a single column.
fn delimiter_of(path: &Path, options: &CsvOptions) -> Result<u8> {
    let mut splitting = Vec::new();
    for delimiter in DELIMITERS {
        let mut rows = CsvRows::split_at(delimiter, path, options)?;
        if rows.advance().unwrap_or(false) && rows.record.len() > 1 {
            splitting.push(delimiter);
        }
    }
    match splitting[..] {
        [] => Ok(b','),
        [only] => Ok(only),
        [first, second, ..] => bail!(
            Data,
            "{}: its first row could be split at {:?} or at {:?}; choose with OPTIONS (delimiter = '…')",
            path.display(),
            char::from(first),
            char::from(second),
        ),
    }
}
