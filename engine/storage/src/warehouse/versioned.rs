//! Reads and writes JSON files that carry the version of their format, and a checksum.

use std::path::Path;

use bytes::Bytes;
use cubegate_base::digest::digest;
use cubegate_base::error::{Result, bail, failure, on_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::store::Stores;

/// The version of the stored format. Raise it when older code would misread what is written, and keep reading the older
/// versions.
const FORMAT: u32 = 3;

/// The envelope of a file's content. All but `format` is optional, so that a later format is named as such whatever
/// else it has.
#[derive(Serialize, Deserialize)]
struct Versioned<'a> {
    format: u32,
    checksum: Option<serde_json::Value>,
    /// The names of the file's folder and of the file, so that no other file can stand in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    place: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

pub fn decode_json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    let damaged = |cause| failure!(Storage, "{} is damaged: {cause}", path.display());
    let Versioned { format, checksum, place, content } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > FORMAT {
        bail!(
            Storage,
            "{} has format {format}, but this Cubegate reads only up to {FORMAT}: upgrade it",
            path.display()
        );
    }
    if let Some(place) = place.filter(|place| *place != place_of(path)) {
        bail!(Storage, "{} is damaged: it was written as {place}", path.display());
    }
    match content.map(RawValue::get).filter(|text| checksum == Some(digest(text).into())) {
        Some(text) => serde_json::from_str(text).map_err(damaged),
        None => bail!(Storage, "{} is damaged: its checksum is wrong", path.display()),
    }
}

fn place_of(path: &Path) -> String {
    let [name, folder] =
        [Some(path), path.parent()].map(|it| it.and_then(Path::file_name).unwrap_or_default());
    format!("{}/{}", folder.display(), name.display())
}

fn encode(path: &Path, place: Option<String>, content: &impl Serialize) -> Result<Bytes> {
    let content = to_raw_value(content).map_err(on_file("write", path))?;
    let checksum = Some(digest(content.get()).into());
    let whole = serde_json::to_vec(&Versioned { format: FORMAT, checksum, place, content: Some(&content) });
    whole.map(Bytes::from).map_err(on_file("write", path))
}

impl Stores {
    /// Reads and checks a JSON file. Returns `None` if there is no such file.
    pub fn read_json<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        self.of(path).read(path)?.map(|bytes| decode_json(path, &bytes)).transpose()
    }

    /// Returns the checksum that the file states for its content, or `None` if the file is missing or states none.
    pub fn stated_checksum(&self, path: &Path) -> Result<Option<String>> {
        let stated = |bytes: Bytes| {
            Some(serde_json::from_slice::<Versioned>(&bytes).ok()?.checksum?.as_str()?.to_owned())
        };
        Ok(self.of(path).read(path)?.and_then(stated))
    }

    /// Creates the file whole or not at all, and returns false if it exists. The caller syncs the folder.
    pub fn create_json(&self, path: &Path, content: &impl Serialize) -> Result<bool> {
        self.of(path).create(path, encode(path, None, content)?)
    }

    /// Like [`Self::create_json`], for a file that queries' answers depend on. Readers refuse it under any other name.
    pub fn create_in_place(&self, path: &Path, content: &impl Serialize) -> Result<bool> {
        self.of(path).create(path, encode(path, Some(place_of(path)), content)?)
    }

    /// Replaces the file atomically: a reader finds either the old content or the new.
    pub fn replace_json(&self, path: &Path, content: &impl Serialize) -> Result<()> {
        self.of(path).replace(path, encode(path, None, content)?)
    }
}
