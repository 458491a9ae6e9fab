//! Provides an open file whose parts can be read from several threads, as Parquet's reader does.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

/// Fills the buffer with what is at the offset.
type ReadAt = dyn Fn(&mut [u8], u64) -> io::Result<()> + Send + Sync;

const HEADER_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Opened {
    size: u64,
    read_at: Arc<ReadAt>,
}

pub struct RangeReader(Opened, u64);

impl Opened {
    pub fn new(
        size: u64,
        read_at: impl Fn(&mut [u8], u64) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { size, read_at: Arc::new(read_at) }
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.end > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        (self.read_at)(&mut bytes, range.start).map(|()| bytes.into())
    }

    pub fn reader(&self, offset: u64, buffer_bytes: usize) -> BufReader<RangeReader> {
        BufReader::with_capacity(buffer_bytes, RangeReader(self.clone(), offset))
    }
}

impl Read for RangeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, offset) = self;
        let length = file.size.saturating_sub(*offset).min(buffer.len() as u64);
        (file.read_at)(&mut buffer[..length as usize], *offset)?;
        *offset += length;
        Ok(length as usize)
    }
}

impl Length for Opened {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Opened {
    type T = BufReader<RangeReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.reader(start, HEADER_BYTES))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read(start..start.saturating_add(length as u64))?)
    }
}
