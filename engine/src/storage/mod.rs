//! The warehouse folder. Its files are written once, synced, and only then named by a commit.

mod parquet;
mod pins;
mod versioned;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::parquet::{
    FileWriter, ParquetFile, append_and_yield, write_parquet, write_split, write_split_with,
};
pub use pins::{Pin, Pins};
pub use versioned::{create_json, create_json_as, digest, read_json, replace_json};

use crate::catalog::DataFile;
use crate::error::{Result, on_file};

#[derive(Clone, Debug)]
pub struct Warehouse {
    root: PathBuf,
}

/// A new folder of the warehouse, removed again unless a commit keeps it.
pub struct Draft {
    /// From the warehouse's root.
    relative: String,
    /// The version of the catalog that it is written for. Its name starts with this, for the clean-up.
    pub base: u64,
    path: PathBuf,
    kept: bool,
}

impl Warehouse {
    pub fn open(root: &Path) -> Result<Self> {
        let root = fs::create_dir_all(root)
            .and_then(|()| root.canonicalize())
            .map_err(on_file("open the warehouse", root))?;
        Ok(Self { root })
    }

    /// The first to ask makes it.
    pub fn id(&self) -> Result<Uuid> {
        #[derive(Serialize, Deserialize)]
        struct Identity {
            id: Uuid,
        }

        let path = self.path("warehouse.json");
        loop {
            if let Some(Identity { id }) = read_json(&path)? {
                return Ok(id);
            }
            create_json(&path, &Identity { id: Uuid::new_v4() })?;
            sync_folder(&self.root).map_err(on_file("sync", &self.root))?;
        }
    }

    /// Says which file is gone or has another size, if one is.
    pub fn damage<'a>(&self, files: impl IntoIterator<Item = &'a DataFile>) -> Option<String> {
        files.into_iter().find_map(|file| {
            let path = self.path(&file.path);
            let size = std::fs::metadata(&path).map(|found| found.len());
            (size.ok() != Some(file.size))
                .then(|| format!("its file {} is missing or damaged", path.display()))
        })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Creates a folder so that it survives a power cut.
    pub fn create_folder(&self, relative: &str) -> Result<PathBuf> {
        let path = self.path(relative);
        fs::create_dir_all(&path).map_err(on_file("create", &path))?;
        for parent in path.ancestors().skip(1).take_while(|parent| parent.starts_with(&self.root)) {
            sync_folder(parent).map_err(on_file("sync", parent))?;
        }
        Ok(path)
    }

    pub fn draft(&self, area: Area, base: u64) -> Result<Draft> {
        let relative = format!("{}/{base}-{}", area.folder(), Uuid::new_v4());
        Ok(Draft { path: self.create_folder(&relative)?, relative, base, kept: false })
    }
}

/// Where drafts are made.
#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    Tables,
    Cubes,
}

impl Area {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Tables => "tables",
            Self::Cubes => "cubes",
        }
    }
}

impl Draft {
    pub fn sync(&self) -> Result<()> {
        sync_folder(&self.path).map_err(on_file("sync", &self.path))
    }

    /// From the warehouse's root.
    pub fn file(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.relative)
    }

    pub fn keep(mut self) {
        self.kept = true;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// What a folder holds. One that is missing holds nothing.
pub fn entries_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    match listed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        other => other.map_err(on_file("list", folder)),
    }
}

/// The number that a name starts with, and the rest of it.
pub fn numbered(path: &Path) -> Option<(u64, &str)> {
    let name = path.file_name()?.to_str()?;
    let (digits, rest) = name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
    Some((digits.parse().ok()?, rest))
}

/// False also if that cannot be told.
pub fn is_older_than(age: std::time::Duration, path: &Path) -> bool {
    let modified = path.metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|since| since > age))
}
