//! Reads the warehouse's Parquet files, and marks those that turn out to be damaged.

use std::collections::HashSet;
use std::future::ready;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cubegate_base::error::{Result, failure, on_file};
use datafusion::error::DataFusionError;
use futures::FutureExt;
use parking_lot::RwLock;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::reader::Length;
use serde::{Deserialize, Serialize};

use crate::store::{self, Checksums, DAMAGED, Opened, Seal, Stores};

/// The marks of damaged files. Each is an empty file, by which other engines and later builds know of the damage.
#[derive(Debug)]
pub struct Marks {
    stores: Stores,
    pub folder: PathBuf,
    known: RwLock<HashSet<PathBuf>>,
}

impl Marks {
    pub fn new(stores: Stores, folder: PathBuf) -> Self {
        Self { stores, folder, known: RwLock::default() }
    }

    /// Returns the path of a file's mark, which is named for the file's draft and the file.
    pub fn of(&self, file: &Path) -> PathBuf {
        let [name, draft] =
            [Some(file), file.parent()].map(|it| it.and_then(Path::file_name).unwrap_or_default());
        self.folder.join(format!("{}.{}.mark", draft.display(), name.display()))
    }

    pub fn has(&self, file: &Path) -> bool {
        let known = self.known.read();
        !known.is_empty() && known.contains(&self.of(file))
    }

    /// Marks a file as damaged. If the mark cannot be written, the next reader finds the damage for itself.
    pub fn add(&self, file: &Path) {
        let mark = self.of(file);
        if self.known.write().insert(mark.clone()) {
            tracing::error!("{} {DAMAGED}", file.display());
            let _ = self.stores.of(&mark).overwrite(&mark, Bytes::new());
        }
    }

    fn remove(&self, file: &Path) {
        let mark = self.of(file);
        if self.known.write().remove(&mark) {
            let _ = self.stores.remove(&mark);
        }
    }

    /// Learns what other engines have found.
    pub fn refresh(&self) -> Result<()> {
        *self.known.write() = self.stores.list(&self.folder)?.into_iter().map(|mark| mark.path).collect();
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredFile {
    /// The file's absolute path.
    pub path: PathBuf,
    pub size: u64,
    pub rows: u64,
    pub checksum: Option<u32>,
    /// The warehouse's marks of damaged files. A cluster's executor has none.
    #[serde(skip)]
    pub(super) marks: Option<Arc<Marks>>,
    #[serde(skip)]
    pub(super) stores: Stores,
}

impl StoredFile {
    fn mark(&self) {
        self.marks.iter().for_each(|marks| marks.add(&self.path));
    }

    pub fn seal(&self) -> Option<Seal> {
        self.checksum.map(|checksum| Seal { size: self.size, checksum })
    }

    pub fn open(&self) -> Result<Opened> {
        let plain = self.stores.of(&self.path).open(&self.path, self.size)?;
        let Some(seal) = self.seal() else { return Ok(plain) };
        let file = self.clone();
        Ok(Opened::new(self.size, move |buffer, offset| {
            let range = offset..offset + buffer.len() as u64;
            let store = file.stores.of(&file.path);
            let is_damage = |cause: &io::Error| cause.kind() == io::ErrorKind::InvalidData;
            let mut read = file.read_checked(seal, &plain, range.clone());
            // The damage may be only in a cache's copy.
            if read.as_ref().is_err_and(is_damage) && store.drop_copy(&file.path, file.size) {
                read = file.read_checked(
                    seal,
                    &store.open(&file.path, file.size).map_err(io::Error::other)?,
                    range,
                );
            }
            let bytes = read.inspect_err(|cause| {
                if is_damage(cause) {
                    file.mark()
                }
            })?;
            buffer.copy_from_slice(&bytes);
            Ok(())
        }))
    }

    fn read_checked(&self, seal: Seal, plain: &Opened, range: Range<u64>) -> io::Result<Bytes> {
        let checksums = Checksums::of(&self.path, seal, |range| ready(plain.read(range)));
        let checksums = checksums.now_or_never().expect("its reads do not wait")?;
        checksums.checked(&self.path, &range, plain.read(checksums.blocks_of(&range))?)
    }

    /// Makes the error for a complaint of Parquet's reader. A local file without checksums is also marked as damaged,
    /// since the complaint is all there is to go by. On a server the complaint may tell of an outage instead.
    pub fn unreadable(&self, cause: impl std::fmt::Display) -> DataFusionError {
        if self.checksum.is_some() || store::is_on_s3(&self.path) {
            return failure!(Storage, "cannot read {} as Parquet: {cause}", self.path.display());
        }
        self.mark();
        failure!(Storage, "{} {DAMAGED}: cannot read it as Parquet: {cause}", self.path.display())
    }

    /// Reads the whole file, and says what is wrong with it, if anything. An error means that this could not be told.
    pub fn verify(&self) -> Result<Option<String>> {
        let path = &self.path;
        let store = self.stores.of(&self.path);
        store.forget(path);
        store.drop_copy(path, self.size);
        self.seal().into_iter().for_each(|seal| Checksums::forget(path, seal));
        let problem = match store.size(path)? {
            None => Some("it is missing".to_owned()),
            Some(size) if size != self.size => {
                Some(format!("it has {size} bytes, and {} were written", self.size))
            }
            Some(_) => self.problem_in_content()?,
        };
        if let Some(marks) = &self.marks {
            if problem.is_some() { marks.add(path) } else { marks.remove(path) }
        }
        Ok(problem)
    }

    fn problem_in_content(&self) -> Result<Option<String>> {
        let opened = self.open()?;
        for start in (0..opened.len()).step_by(1 << 20) {
            match opened.read(start..opened.len().min(start + (1 << 20))) {
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    return Ok(Some("a checksum is wrong".to_owned()));
                }
                read => drop(read.map_err(on_file("read", &self.path))?),
            }
        }
        if self.checksum.is_some() {
            return Ok(None);
        }
        let batches = ParquetRecordBatchReaderBuilder::try_new(opened).and_then(|reader| reader.build());
        let rows: Result<u64, _> =
            batches.and_then(|batches| batches.map(|batch| Ok(batch?.num_rows() as u64)).sum());
        Ok(match rows {
            Ok(rows) => {
                (self.rows != rows).then(|| format!("it has {rows} rows, and {} were written", self.rows))
            }
            Err(cause) => Some(format!("it cannot be read as Parquet: {cause}")),
        })
    }
}
