//! JSON files that carry the version of their format.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail, failure, on_file};

/// Raise it when older code would misread what is written, and keep reading the older numbers.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct FormatOnly {
    format: u32,
}

/// Returns none if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.map_err(on_file("read", path))?,
    };
    let damaged = |cause| failure!(Storage, "{} is damaged: {cause}", path.display());
    let FormatOnly { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if format > FORMAT {
        bail!(
            Storage,
            "{} has format {format}, but this Cubegate reads only up to {FORMAT}: upgrade it",
            path.display()
        );
    }
    Ok(Some(serde_json::from_slice::<Versioned<T>>(&bytes).map_err(damaged)?.content))
}

/// Creates the file whole or not at all, and returns false if it exists. The caller syncs the folder.
pub fn create_json(path: &Path, content: &impl Serialize) -> Result<bool> {
    let create = || {
        let subject_to_umask = std::fs::Permissions::from_mode(0o666);
        let mut draft =
            tempfile::Builder::new().permissions(subject_to_umask).tempfile_in(path.with_file_name(""))?;
        draft.write_all(&serde_json::to_vec(&Versioned { format: FORMAT, content })?)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path).map_err(|lost| lost.error)
    };
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|_| true).map_err(on_file("write", path)),
    }
}
