//! Writes and verifies the checksums within a Parquet file. This is a stored format.
//!
//! The checksums stand between the file's body and its footer, where no reader looks, so the file stays plain Parquet:
//!
//! ```text
//! body | a CRC-32 for each 16 KiB of it | the body's length | the CRC-32 of all else after the body | footer
//! ```

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use cubegate_base::cache::{Weighed, WeighedCache, weighed_cache};

use super::DAMAGED;

const BLOCK_BYTES: u64 = 16 << 10;
/// A Parquet file ends with this many bytes: the footer's length and `PAR1`.
const ENDING_BYTES: u64 = 8;
/// The bytes that the body's length and the last checksum take.
const TRAILER_BYTES: u64 = 12;
/// Most files have less than this after their body, so that one request gets it all.
const LIKELY_TAIL_BYTES: u64 = 16 << 10;

static KNOWN: LazyLock<WeighedCache<(PathBuf, Seal), Checksums>> = LazyLock::new(|| weighed_cache(16 << 20));

/// What the catalog knows of a file, so that no other can stand in its place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Seal {
    pub size: u64,
    /// The last of the file's checksums, which covers the others.
    pub checksum: u32,
}

#[derive(Clone)]
pub struct Checksums {
    body: u64,
    /// The bytes that follow the body, which have been checked.
    tail: Bytes,
}

impl Weighed for Checksums {
    fn bytes(&self) -> usize {
        self.tail.len() + 256
    }
}

fn mismatch(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} {DAMAGED}: a checksum is wrong", path.display()))
}

fn number<const N: usize>(bytes: &[u8], offset: u64) -> Option<[u8; N]> {
    bytes.get(offset as usize..)?.first_chunk().copied()
}

fn footer_bytes(end: &[u8]) -> Option<u64> {
    let length = number(end, (end.len() as u64).checked_sub(ENDING_BYTES)?)?;
    Some(u64::from(u32::from_le_bytes(length)) + ENDING_BYTES)
}

fn checksum_of(before: &[u8], after: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(before);
    hasher.update(after);
    hasher.finalize().to_le_bytes()
}

/// Adds the checksums to a Parquet file that has just been written, and returns the last of them.
pub fn add_checksums(file: &File) -> io::Result<u32> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    };
    let size = file.metadata()?.len();
    let body = size - footer_bytes(&read(size - ENDING_BYTES..size)?).ok_or(io::ErrorKind::UnexpectedEof)?;
    let footer = read(body..size)?;
    let mut tail = Vec::new();
    let step = 16 * BLOCK_BYTES;
    for start in (0..body).step_by(step as usize) {
        let blocks = read(start..body.min(start + step))?;
        tail.extend(blocks.chunks(BLOCK_BYTES as usize).flat_map(|block| checksum_of(block, &[])));
    }
    tail.extend(body.to_le_bytes());
    let last = checksum_of(&tail, &footer);
    tail.extend(last);
    tail.extend(footer);
    file.write_all_at(&tail, body).map(|()| u32::from_le_bytes(last))
}

impl Checksums {
    /// Reads and verifies a file's checksums. They are cached for the next reader, since the file never changes.
    pub async fn of<F: Future<Output = io::Result<Bytes>>>(
        path: &Path,
        seal: Seal,
        read: impl Fn(Range<u64>) -> F,
    ) -> io::Result<Self> {
        let key = (path.to_owned(), seal);
        let size = seal.size;
        if let Some(known) = KNOWN.get(&key) {
            return Ok(known);
        }
        let mut end = read(size.saturating_sub(LIKELY_TAIL_BYTES)..size).await?;
        let footer =
            footer_bytes(&end).filter(|it| it + TRAILER_BYTES <= size).ok_or_else(|| mismatch(path))?;
        if footer + TRAILER_BYTES > end.len() as u64 {
            end = read(size - footer - TRAILER_BYTES..size).await?;
        }
        let after_body = |body: u64| body.div_ceil(BLOCK_BYTES) * 4 + TRAILER_BYTES + footer;
        let body = (end.len() as u64).checked_sub(footer + TRAILER_BYTES).and_then(|at| number(&end, at));
        let body =
            body.map(u64::from_le_bytes).filter(|body| size.checked_sub(*body) == Some(after_body(*body)));
        let body = body.ok_or_else(|| mismatch(path))?;
        let tail = match end.len().checked_sub((size - body) as usize) {
            Some(start) => Bytes::copy_from_slice(&end[start..]),
            None => read(body..size).await?,
        };
        let (before, after) = tail.split_at(tail.len().saturating_sub(footer as usize));
        let is_sound = |(before, last): (&[u8], &[u8; 4])| {
            *last == seal.checksum.to_le_bytes() && *last == checksum_of(before, after)
        };
        if !before.split_last_chunk().is_some_and(is_sound) {
            return Err(mismatch(path));
        }
        let checksums = Self { body, tail };
        KNOWN.insert(key, checksums.clone());
        Ok(checksums)
    }

    /// Drops a file's cached checksums, so that the next reader checks the file's footer again.
    pub fn forget(path: &Path, seal: Seal) {
        KNOWN.remove(&(path.to_owned(), seal));
    }

    /// Returns the bytes of the whole blocks that must be read for a range.
    pub fn blocks_of(&self, range: &Range<u64>) -> Range<u64> {
        if range.start >= self.body.min(range.end) {
            return 0..0;
        }
        range.start / BLOCK_BYTES * BLOCK_BYTES
            ..range.end.min(self.body).next_multiple_of(BLOCK_BYTES).min(self.body)
    }

    /// Checks `blocks`, which were read as [`Self::blocks_of`] says, and returns the bytes of the range.
    pub fn checked(&self, path: &Path, range: &Range<u64>, blocks: Bytes) -> io::Result<Bytes> {
        let wanted = self.blocks_of(range);
        let mut numbered = blocks.chunks(BLOCK_BYTES as usize).zip(wanted.start / BLOCK_BYTES..);
        if blocks.len() as u64 != wanted.end - wanted.start
            || !numbered.all(|(block, place)| number(&self.tail, place * 4) == Some(checksum_of(block, &[])))
        {
            return Err(mismatch(path));
        }
        let within = |part: Range<u64>| {
            let place = |offset: u64| (offset.clamp(part.start, part.end) - part.start) as usize;
            place(range.start)..place(range.end)
        };
        let (of_body, of_tail) = (
            blocks.slice(within(wanted)),
            self.tail.slice(within(self.body..self.body + self.tail.len() as u64)),
        );
        Ok(if of_tail.is_empty() { of_body } else { [of_body, of_tail].concat().into() })
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::io::Write;

    use futures::FutureExt;

    use super::*;

    fn read_all(bytes: &Bytes, checksum: u32, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let path = Path::new("checked");
        let seal = Seal { size: bytes.len() as u64, checksum };
        let read = |range: Range<u64>| bytes.slice(range.start as usize..range.end as usize);
        Checksums::forget(path, seal);
        let checksums = Checksums::of(path, seal, |range| ready(Ok(read(range)))).now_or_never().unwrap()?;
        ranges.iter().map(|range| checksums.checked(path, range, read(checksums.blocks_of(range)))).collect()
    }

    #[test]
    fn any_range_reads_as_written_and_any_flipped_bit_is_noticed() {
        let mut dice = fastrand::Rng::with_seed(1);
        for (body, footer) in [(4, 30), (16_384, 9), (16_385, 16_370), (300_000, 40_000)] {
            let mut plain = Vec::from_iter(std::iter::repeat_with(|| dice.u8(..)).take(body + footer));
            plain.extend((footer as u32).to_le_bytes().iter().chain(b"PAR1"));
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let last = file.write_all(&plain).and_then(|()| add_checksums(file.as_file())).unwrap();
            let stored = Bytes::from(std::fs::read(file.path()).unwrap());
            assert!(stored.starts_with(&plain[..body]) && stored.ends_with(&plain[body..]));

            for _ in 0..100 {
                let start = dice.usize(..=stored.len());
                let end = dice.usize(start..=stored.len());
                let ranges = [start as u64..end as u64, 0..stored.len() as u64];
                assert_eq!(
                    read_all(&stored, last, &ranges).unwrap(),
                    [stored.slice(start..end), stored.clone()]
                );
            }
            let edges =
                (body - 4..body + 100).chain(stored.len() - 12..stored.len()).filter(|it| *it < stored.len());
            for place in Vec::from_iter(edges.chain((0..50).map(|_| dice.usize(..stored.len())))) {
                let mut flipped = stored.to_vec();
                flipped[place] ^= 1 << dice.u8(..8);
                let ranges = [0..0, place as u64..place as u64 + 1];
                assert_eq!(
                    read_all(&flipped.into(), last, &ranges).unwrap_err().kind(),
                    io::ErrorKind::InvalidData
                );
            }
        }
    }
}
