//! Opens a file as text, whatever its compression and encoding, and reads its lines.

use std::io::{self, BufRead, BufReader, Read};

use cubegate_base::error::{Result, bail, failure, on_file};
use cubegate_storage::catalog::TextOptions;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::files::FileVersion;

pub const LONGEST_LINE: usize = 64_000_000;
pub const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8, or name its encoding in OPTIONS";

pub type Text = BufReader<Box<dyn Read + Send>>;

/// Opens the file's text after the lines that the options skip.
pub fn open_text(file: &FileVersion, options: &TextOptions) -> Result<Text> {
    let ending = file.path.extension().and_then(|it| it.to_str()).unwrap_or_default().to_lowercase();
    let compression = match ending.as_str() {
        "gz" | "gzip" => FileCompressionType::GZIP,
        "bz2" => FileCompressionType::BZIP2,
        "xz" => FileCompressionType::XZ,
        "zst" | "zstd" => FileCompressionType::ZSTD,
        "zip" | "snappy" | "deflate" | "lz4" | "lzo" => {
            bail!(Unsupported, "{}: text may be compressed as .gz, .bz2, .xz or .zst", file.path.display())
        }
        _ => FileCompressionType::UNCOMPRESSED,
    };
    let bytes = compression.convert_read(file.open_buffered().map_err(on_file("read", &file.path))?)?;
    let decoded = DecodeReaderBytesBuilder::new()
        .encoding(options.encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes())))
        .utf8_passthru(true)
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    let mut text: Text = BufReader::with_capacity(64 << 10, Box::new(decoded));
    for _ in 0..options.skip_lines {
        read_line(&mut text, &mut Vec::new()).map_err(on_file("read", &file.path))?;
    }
    Ok(text)
}

/// Returns a complaint if the text is not in the declared encoding. A decoder puts U+FFFD for what it cannot read.
pub fn misdecoding(text: &str, options: &TextOptions) -> Option<String> {
    let encoding = options.encoding.as_ref().filter(|_| text.contains(char::REPLACEMENT_CHARACTER))?;
    Some(format!("the text is not {encoding}"))
}

/// Appends a line without its LF, CRLF or CR. Returns how many bytes it has taken.
pub fn read_line(text: &mut Text, line: &mut Vec<u8>) -> io::Result<usize> {
    let mut taken = 0;
    while line.len() <= LONGEST_LINE {
        let buffer = text.fill_buf()?;
        let length = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(buffer.len());
        let end = buffer.get(length).copied();
        line.extend(&buffer[..length]);
        text.consume(length + usize::from(end.is_some()));
        taken += length + usize::from(end.is_some());
        if end == Some(b'\r') && text.fill_buf()?.starts_with(b"\n") {
            text.consume(1);
            taken += 1;
        }
        if end.is_some() || length == 0 {
            return Ok(taken);
        }
    }
    Err(io::Error::other("a line is longer than 64 MB"))
}

pub fn fault(file: &FileVersion, line: u64, problem: &str) -> datafusion::error::DataFusionError {
    failure!(Data, "{}, line {line}: {problem}", file.path.display())
}

pub struct Lines {
    pub file: FileVersion,
    options: TextOptions,
    pub text: Text,
    pub line: String,
    pub number: u64,
}

impl Lines {
    pub fn open(file: &FileVersion, options: &TextOptions) -> Result<Self> {
        let text = open_text(file, options)?;
        let number = options.skip_lines as u64;
        Ok(Self { file: file.clone(), options: options.clone(), text, line: String::new(), number })
    }

    pub fn advance(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        let taken = read_line(&mut self.text, &mut bytes).map_err(on_file("read", &self.file.path))?;
        self.number += 1;
        self.decode(bytes).map(|()| taken > 0)
    }

    /// Makes the bytes the current line.
    pub fn decode(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.line = String::from_utf8(bytes).map_err(|_| fault(&self.file, self.number, NOT_UTF8))?;
        match misdecoding(&self.line, &self.options) {
            Some(problem) => Err(fault(&self.file, self.number, &problem)),
            None => Ok(()),
        }
    }
}
