//! Lists a table's files with their versions, and reads their bytes, on a disk, S3 or HDFS.

mod objects;
mod sink_log;

use std::fs;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use cubegate_base::error::{Result, bail, on_file};
use cubegate_storage::access::AllowedLocations;
use cubegate_storage::store::{Stamp, server_of};
use cubegate_storage::warehouse::DataFile;
use serde::{Deserialize, Serialize};

use self::sink_log::{SINK_LOG, retain_committed};

/// The limit on nested folders. It is deeper than any real layout, and ends a loop of links.
pub(super) const DEEPEST_FOLDER: usize = 32;

/// File times advance in ticks, so a second write within one tick would not show. Reading starts after it.
pub const CLOCK_TICK: std::time::Duration = std::time::Duration::from_millis(12);

/// A file, or another part of a table. Equal versions hold equal rows. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileVersion {
    /// The path is absolute, or relative to the warehouse's root.
    pub path: PathBuf,
    pub size: u64,
    /// The inode's change time in nanoseconds, which unlike the modification time cannot be set back. It is 0 for the
    /// warehouse's own files, which never change.
    pub changed: i64,
    /// The inode's number, or for a file on a server a digest of its ETag.
    pub inode: u64,
    /// A digest of whatever else decides its rows, such as the values of its partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

impl From<&DataFile> for FileVersion {
    fn from(file: &DataFile) -> Self {
        Self::new(&file.path, file.size)
    }
}

impl FileVersion {
    pub fn new(path: impl Into<PathBuf>, size: u64) -> Self {
        Self { path: path.into(), size, changed: 0, inode: 0, tag: None }
    }

    pub fn stamped(path: impl Into<PathBuf>, Stamp { size, changed, inode }: Stamp) -> Self {
        Self { changed, inode, ..Self::new(path, size) }
    }

    /// Returns the stamp that reads are checked against. A file that never changes has none, as those of the warehouse
    /// and of Delta.
    pub fn stamp(&self) -> Option<Stamp> {
        let Self { size, changed, inode, .. } = *self;
        (inode != 0).then_some(Stamp { size, changed, inode })
    }

    /// Opens the file at an offset. Reading fails once the file is another version.
    pub fn open_at(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        if server_of(&self.path).is_some() {
            return Ok(Box::new(objects::Reader { file: self.clone(), offset }));
        }
        let mut file =
            self.stamp().map_or_else(|| fs::File::open(&self.path), |stamp| stamp.open(&self.path))?;
        file.seek(SeekFrom::Start(offset)).map(|_| Box::new(Reader(self.clone(), file)) as _)
    }

    pub fn open_buffered(&self) -> io::Result<impl Read + Send + use<>> {
        Ok(BufReader::with_capacity(self.size.clamp(1, 1 << 20) as usize, self.open_at(0)?))
    }
}

struct Reader(FileVersion, fs::File);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(version, file) = &*self;
        let length = (&self.1).read(buffer)?;
        version.stamp().map_or(Ok(()), |stamp| stamp.require_of(&version.path, file)).map(|()| length)
    }
}

/// Whether a name marks a file or folder that holds no data, or not yet all of it. `_day=1` is a partition.
pub(super) fn is_marker(name: &[u8]) -> bool {
    name.starts_with(b".")
        || name.starts_with(b"_") && !name.contains(&b'=')
        || name.ends_with(b"_$folder$")
        || name.ends_with(b"._COPYING_")
}

/// Refuses a folder with a Delta or Hudi log, since the files beside such a log also hold the rows that it has removed.
/// `name` is that of an entry of `folder`.
pub(super) fn require_no_log(folder: &Path, name: &[u8]) -> Result<()> {
    match name {
        b"_delta_log" => {
            bail!(Invalid, "{} has a Delta table; read that with STORED AS DELTA", folder.display())
        }
        b".hoodie" => bail!(Unsupported, "{} has a Hudi table, and those cannot be read", folder.display()),
        _ => Ok(()),
    }
}

/// Lists the file at `location`, or the files below it in the order of their paths.
pub fn list_files(location: &Path, allowed: Option<&AllowedLocations>) -> Result<Vec<FileVersion>> {
    allowed.map(|allowed| allowed.require_within(location)).transpose()?;
    let mut files = Vec::new();
    let log = location.join(SINK_LOG);
    let has_log = match server_of(location) {
        Some(_) => objects::list(location, &mut files)?,
        None => collect(location.to_owned(), 0, allowed, &mut files).map(|()| log.is_dir())?,
    };
    if has_log {
        retain_committed(&mut files, &list_files(&log, allowed)?)?;
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}

fn collect(
    path: PathBuf,
    depth: usize,
    allowed: Option<&AllowedLocations>,
    files: &mut Vec<FileVersion>,
) -> Result<()> {
    let found = fs::metadata(&path).map_err(on_file("read", &path))?;
    if path.to_str().is_none() {
        bail!(Storage, "the name of {} is not UTF-8", path.display());
    } else if found.is_file() {
        files.push(FileVersion::stamped(path, Stamp::of_file(&found)));
    } else if !found.is_dir() {
        bail!(Storage, "{} is neither a file nor a folder", path.display());
    } else if depth == DEEPEST_FOLDER {
        bail!(Storage, "{} is more than {DEEPEST_FOLDER} folders deep", path.display());
    } else {
        for entry in fs::read_dir(&path).map_err(on_file("list", &path))? {
            let entry = entry.map_err(on_file("list", &path))?;
            require_no_log(&path, entry.file_name().as_encoded_bytes())?;
            if !is_marker(entry.file_name().as_encoded_bytes()) {
                if let Some(allowed) =
                    allowed.filter(|_| !entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
                {
                    allowed.require_within(&entry.path())?;
                }
                collect(entry.path(), depth + 1, allowed, files)?;
            }
        }
    }
    Ok(())
}
