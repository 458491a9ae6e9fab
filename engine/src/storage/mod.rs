//! The warehouse folder. Its files are written once, synced, and only then named by a commit.

mod parquet;
mod versioned;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::parquet::{Layout, ParquetFile, write_parquet};
pub use versioned::{create_json, read_json};

use crate::catalog::DataFile;
use crate::error::{Result, on_file};

#[derive(Clone, Debug)]
pub struct Warehouse {
    root: PathBuf,
}

/// A new folder of the warehouse, removed again unless a commit keeps it.
pub struct Draft {
    /// From the warehouse's root.
    pub relative: String,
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

    pub fn draft(&self, relative: String) -> Result<Draft> {
        Ok(Draft { path: self.create_folder(&relative)?, relative, kept: false })
    }
}

impl Draft {
    pub fn sync(&self) -> Result<()> {
        sync_folder(&self.path).map_err(on_file("sync", &self.path))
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
