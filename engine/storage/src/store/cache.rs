//! Caches pieces of remote files that never change, in a folder that a machine's engines share.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cubegate_base::digest::digest;
use cubegate_base::error::{Result, for_client};
use parking_lot::Mutex;

use super::Store;
use super::disk::{Disk, draft};
use super::opened::Opened;

const PIECE_BYTES: u64 = 4 << 20;
/// Each listing of the folder frees the limit divided by this, so the folder need not be listed for each piece.
const SHARES: u64 = 16;
/// A piece's time of modification says when it was last read, to within this.
const RECENT: Duration = Duration::from_secs(1);

pub struct DiskCache {
    folder: PathBuf,
    limit: u64,
    /// The bytes that this process may still add before it lists the folder again.
    allowance: Mutex<u64>,
}

impl DiskCache {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, allowance: Mutex::default() }
    }

    /// Opens a file through the cache, which calls `fetch` for missing pieces. `name` must stand for one content only.
    pub fn open(
        &'static self,
        name: &str,
        size: u64,
        fetch: impl Fn(Range<u64>) -> Result<Bytes> + Send + Sync + 'static,
    ) -> Opened {
        let stem = digest(name);
        // The piece that was last fetched stays in memory, since the folder may have no room for it.
        let last = Mutex::new((u64::MAX, Bytes::new()));
        Opened::new(size, move |mut buffer, mut offset| {
            while !buffer.is_empty() {
                let (number, within) = (offset / PIECE_BYTES, offset % PIECE_BYTES);
                let (part, rest) = buffer.split_at_mut(buffer.len().min((PIECE_BYTES - within) as usize));
                let path = self.folder.join(format!("{stem}-{number}"));
                if read_piece(&path, part, within).is_err() {
                    let (held, mut piece) = last.lock().clone();
                    if held != number {
                        let range = number * PIECE_BYTES..size.min((number + 1) * PIECE_BYTES);
                        piece = fetch(range).map_err(|error| io::Error::other(for_client(&error).message))?;
                        let _ = self
                            .keep(&path, &piece)
                            .inspect_err(|error| tracing::warn!("cannot add to the cache: {error}"));
                        *last.lock() = (number, piece.clone());
                    }
                    let wanted = piece.get(within as usize..within as usize + part.len());
                    part.copy_from_slice(wanted.ok_or(io::ErrorKind::UnexpectedEof)?);
                }
                (offset, buffer) = (offset + part.len() as u64, rest);
            }
            Ok(())
        })
    }

    /// Removes a file's pieces from the cache, so that the next reader fetches them again.
    pub fn drop_pieces(&self, name: &str, size: u64) {
        let stem = digest(name);
        for number in 0..size.div_ceil(PIECE_BYTES) {
            let _ = fs::remove_file(self.folder.join(format!("{stem}-{number}")));
        }
    }

    fn keep(&self, path: &Path, piece: &[u8]) -> Result<()> {
        let bytes = piece.len() as u64;
        let mut allowance = self.allowance.lock();
        if bytes > self.limit {
            return Ok(());
        }
        Disk.create_folder(&self.folder)?;
        if bytes > *allowance {
            *allowance = bytes.max(self.limit / SHARES);
            self.shrink_to(self.limit - *allowance)?;
        }
        *allowance -= bytes;
        draft(path, piece)?.persist(path).map_err(io::Error::from)?;
        Ok(())
    }

    fn shrink_to(&self, most: u64) -> Result<()> {
        let mut pieces = Disk.list(&self.folder)?;
        let mut total = 0;
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.modified));
        for piece in pieces {
            total += piece.size;
            if total > most {
                let _ = fs::remove_file(piece.path);
            }
        }
        Ok(())
    }
}

fn read_piece(path: &Path, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let file = File::open(path)?;
    if file.metadata()?.modified()?.elapsed().is_ok_and(|since| since > RECENT) {
        let _ = file.set_modified(SystemTime::now());
    }
    file.read_exact_at(buffer, offset)
}
