//! Finds a CSV file's delimiter, and its header below any title.

use std::io::Read;

use cubegate_base::error::{Result, bail, on_file};
use cubegate_storage::catalog::{Column, TextOptions};

use super::lines::open_text;
use crate::files::FileVersion;
use crate::names::column_name;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MOST_TITLE_ROWS: usize = 20;
const SAMPLE_ROWS: usize = 2 * MOST_TITLE_ROWS;
const SAMPLE_BYTES: usize = 256 << 10;

/// A row of the sample that is not blank.
struct Row {
    names: Vec<String>,
    follows_blank: bool,
}

impl Row {
    fn fits(&self, width: usize) -> bool {
        self.names.len() >= width && named_width(&self.names) <= width
    }
}

/// Counts the fields up to the last that is not empty, since spreadsheets pad rows with empty fields.
pub fn named_width(header: &[String]) -> usize {
    header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

fn first_rows(sample: &[u8], delimiter: u8, options: &TextOptions) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut follows_blank = false;
    for record in split_at(delimiter, options, sample).byte_records().map_while(|record| record.ok()) {
        let names = Vec::from_iter(record.iter().map(|field| column_name(&String::from_utf8_lossy(field))));
        let rest = &sample[record.position().map_or(0, |it| it.byte() as usize)..];
        // A row that ends in CRLF leaves its LF to the next.
        let is_after_cr = sample[..sample.len() - rest.len()].ends_with(b"\r") && rest.starts_with(b"\n");
        follows_blank |= matches!(rest.get(usize::from(is_after_cr)), Some(b'\r' | b'\n'));
        if named_width(&names) == 0 {
            follows_blank = true;
        } else if rows.len() == SAMPLE_ROWS {
            return rows;
        } else {
            rows.push(Row { names, follows_blank: std::mem::take(&mut follows_blank) });
        }
    }
    // The sample may end within the last row.
    if sample.len() == SAMPLE_BYTES && rows.len() > 1 {
        rows.pop();
    }
    rows
}

/// Whether the first row has several fields, and most of the others as many.
fn is_table(rows: &[Row]) -> bool {
    let width = rows.first().map_or(0, |row| named_width(&row.names));
    width > 1 && 2 * rows[1..].iter().filter(|row| row.fits(width)).count() > rows.len() - 1
}

/// Whether the rows before `place` can only be a title. Above two columns of words, one field could as well be the
/// header of texts that have a delimiter in them.
fn is_below_title(rows: &[Row], place: usize) -> bool {
    let (title, header, body) = (&rows[..place], &rows[place], &rows[place + 1..]);
    let width = named_width(&header.names);
    let widest_title = title.iter().map(|it| named_width(&it.names)).max();
    let is_value =
        |text: &String| text.contains(|it: char| it.is_ascii_digit()) && !text.contains(char::is_alphabetic);
    let names = &header.names[..width];
    let is_header = width > 1
        && names.iter().enumerate().all(|(at, name)| !is_value(name) && !names[..at].contains(name))
        && !body.is_empty()
        && body.iter().all(|row| row.fits(width));
    let has_values = body.iter().flat_map(|row| &row.names).any(is_value);
    is_header
        && widest_title.is_some_and(|widest| match widest {
            _ if header.follows_blank => widest < width,
            1 => has_values || width > 2,
            _ => has_values && 2 * widest <= width,
        })
}

/// Returns the delimiter, and how many rows stand above the header.
pub fn find_header(file: &FileVersion, options: &TextOptions, columns: &[Column]) -> Result<(u8, usize)> {
    let mut sample = Vec::new();
    let read = open_text(file, options)?.take(SAMPLE_BYTES as u64).read_to_end(&mut sample);
    read.map_err(on_file("read", &file.path))?;
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let readings = Vec::from_iter(delimiters.iter().map(|it| (*it, first_rows(&sample, *it, options))));
    let places = (0..=MOST_TITLE_ROWS).filter(|_| options.header);
    let candidates = places
        .flat_map(|place| readings.iter().filter(move |it| place < it.1.len()).map(move |it| (it, place)));
    let may_have_title = !readings.iter().any(|(_, rows)| is_table(rows));
    let score = |rows: &[Row], place: usize| match columns {
        [] => usize::from(may_have_title && is_below_title(rows, place)),
        _ => columns.iter().filter(|column| rows[place].names.contains(&column.name)).count(),
    };
    let scored = candidates.map(|((delimiter, rows), place)| (score(rows, place), *delimiter, place));
    // One name alone could be a value in a file that has no header.
    let least = columns.len().clamp(1, 2);
    let best =
        scored.filter(|it| it.0 >= least).reduce(|best, next| if next.0 > best.0 { next } else { best });
    let place = best.map_or(0, |(.., place)| place);
    let splitting =
        readings.iter().filter(|(_, rows)| rows.get(place).is_some_and(|row| row.names.len() > 1));
    match (best, &Vec::from_iter(splitting.map(|(delimiter, _)| *delimiter))[..]) {
        (Some((_, delimiter, 1..)), _) | (_, &[delimiter]) => Ok((delimiter, place)),
        (_, []) => Ok((delimiters[0], place)),
        (Some((named, delimiter, _)), _) if named == columns.len() && named > 1 => Ok((delimiter, place)),
        (_, [first, second, ..]) => bail!(
            Data,
            "{}: its first row could be split at {:?} or at {:?}; choose with OPTIONS (delimiter = '…')",
            file.path.display(),
            char::from(*first),
            char::from(*second),
        ),
    }
}

pub fn split_at<R: Read>(delimiter: u8, options: &TextOptions, text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .quote(options.quote.unwrap_or(b'"'))
        .escape(options.escape)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}
