//! Declares how commits and manifests name a file of the warehouse. This is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// The path from the warehouse's root.
    pub path: String,
    pub size: u64,
    pub rows: u64,
    /// The checksum that covers the file's own checksums, and so tells it from any other. Formats 1 and 2 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u32>,
    /// The file with the inverted indexes, if this file is a cuboid that has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<Box<DataFile>>,
}

impl DataFile {
    pub fn with_index(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.index.as_deref())
    }
}
