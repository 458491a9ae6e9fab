//! Defines what a build stores besides cuboids: manifests, surveys and global dictionaries.

mod basis;
mod dictionary;
mod dictionary_files;
mod manifest;
mod survey;

pub use basis::ModelParts;
pub use dictionary::GlobalDictionary;
pub use dictionary_files::{DictionaryFile, DictionaryFiles};
pub use manifest::{BuiltCuboid, Manifest, SeenLookup, read_stored};
pub use survey::{CellStatistics, Survey};
