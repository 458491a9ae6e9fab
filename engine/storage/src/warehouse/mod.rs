//! Manages the warehouse's folders and files. A file is written once, synced, and only then named by a commit.

mod data_file;
mod parquet;
mod pins;
mod stored;
mod versioned;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cubegate_base::error::{Result, bail, for_client, on_file};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::parquet::{
    FileWriter, ParquetFile, append_and_yield, write_parquet, write_split, write_split_with,
};
pub use data_file::DataFile;
pub use pins::{Pin, Pins};
pub use stored::StoredFile;
pub use versioned::decode_json;

use self::stored::Marks;
use crate::ids::WarehouseId;
use crate::store::{self, Stores};

/// The folder of the tiers. Below it are the tiers' names, and below those the ids of the warehouses that wrote there.
const TIERS: &str = "tiers";
const PROBE: &str = "conditional-write-probe";

#[derive(Clone, Debug)]
pub struct Warehouse {
    root: PathBuf,
    tiers: Arc<BTreeMap<String, Tier>>,
    pub marks: Arc<Marks>,
    pub stores: Stores,
}

/// A storage tier: the paths that start with `prefix` are in `folder`. A copy of the warehouse with another id has
/// those files within itself.
#[derive(Debug)]
struct Tier {
    prefix: String,
    folder: PathBuf,
}

/// A new folder of the warehouse, removed again unless a commit keeps it.
pub struct Draft {
    /// The folder's path from the warehouse's root.
    relative: String,
    /// The catalog version that the draft is written for. The folder's name starts with it, for the clean-up.
    pub base: u64,
    path: PathBuf,
    kept: bool,
    stores: Stores,
}

/// The part of the warehouse in which a draft is made.
#[derive(Clone, Copy)]
pub enum Area<'a> {
    Tables,
    /// Cubes are in the tier of that name, or else in the warehouse itself.
    Cubes(Option<&'a str>),
}

impl Warehouse {
    pub fn open(root: &Path, stores: Stores) -> Result<Self> {
        require_known_store(root)?;
        stores.of(root).create_folder(root)?;
        let root = match store::is_on_s3(root) {
            true => root.to_owned(),
            false => root.canonicalize().map_err(on_file("open the warehouse", root))?,
        };
        Ok(Self {
            marks: Marks::new(stores.clone(), root.join("damaged")).into(),
            stores,
            root,
            tiers: Arc::default(),
        })
    }

    pub fn with_tiers(self, locations: BTreeMap<String, PathBuf>) -> Result<Self> {
        if locations.is_empty() {
            return Ok(self);
        }
        for (name, location) in &locations {
            require_known_store(location)?;
            if location.canonicalize().as_ref().unwrap_or(location).starts_with(&self.root) {
                bail!(
                    Invalid,
                    "storage.tier.{name}.location is inside the warehouse; name a place elsewhere"
                );
            }
        }
        let id = self.id()?.to_string();
        let tiers = locations.into_iter().map(|(name, location)| {
            let tier = Tier { prefix: format!("{TIERS}/{name}/{id}/"), folder: location.join(&id) };
            (name, tier)
        });
        Ok(Self { tiers: Arc::new(tiers.collect()), ..self })
    }

    pub fn is_on_s3(&self) -> bool {
        store::is_on_s3(&self.root)
    }

    /// Fails if the store on S3 lacks conditional writes, without which one commit could replace another.
    pub fn require_conditional_writes(&self) -> Result<()> {
        let path = self.path(PROBE);
        let create = || self.stores.create_json(&path, &Uuid::new_v4());
        if self.is_on_s3() && create()? && create()? {
            bail!(
                Unsupported,
                "the store of {} lacks conditional writes: it overwrites an object despite If-None-Match, and would lose commits",
                self.root.display()
            );
        }
        Ok(())
    }

    /// Returns the warehouse's id, which the first caller creates.
    pub fn id(&self) -> Result<WarehouseId> {
        #[derive(Serialize, Deserialize)]
        struct Identity {
            id: WarehouseId,
        }

        let path = self.path("warehouse.json");
        loop {
            if let Some(Identity { id }) = self.stores.read_json(&path)? {
                return Ok(id);
            }
            self.stores.create_json(&path, &Identity { id: WarehouseId::random() })?;
            self.stores.sync_folder(&self.root)?;
        }
    }

    /// Says which file is gone, is marked as damaged, has another size or cannot be reached, if any is. A server is
    /// asked only once for each file.
    pub fn damage<'a>(&self, files: impl IntoIterator<Item = &'a DataFile>) -> Option<String> {
        self.find_damage(files).unwrap_or_else(|error| Some(for_client(&error).message))
    }

    /// Like [`Self::damage`], but asks afresh and fails on an outage, which jobs must not take for damage.
    pub fn damage_now<'a>(&self, files: impl IntoIterator<Item = &'a DataFile>) -> Result<Option<String>> {
        let files = Vec::from_iter(files);
        files.iter().map(|file| self.path(&file.path)).for_each(|path| self.stores.of(&path).forget(&path));
        self.find_damage(files)
    }

    fn find_damage<'a>(&self, files: impl IntoIterator<Item = &'a DataFile>) -> Result<Option<String>> {
        for file in files {
            let path = self.path(&file.path);
            if self.marks.has(&path) || self.stores.of(&path).size(&path)? != Some(file.size) {
                return Ok(Some(format!("its file {} is missing or damaged", path.display())));
            }
        }
        Ok(None)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        let in_tier = |tier: &Tier| Some(tier.folder.join(relative.strip_prefix(&tier.prefix)?));
        self.tiers.values().find_map(in_tier).unwrap_or_else(|| self.root.join(relative))
    }

    pub fn locate(&self, &DataFile { ref path, size, rows, checksum, .. }: &DataFile) -> StoredFile {
        StoredFile {
            path: self.path(path),
            size,
            rows,
            checksum,
            marks: Some(self.marks.clone()),
            stores: self.stores.clone(),
        }
    }

    /// Creates a folder so that it survives a power cut.
    pub fn create_folder(&self, relative: &str) -> Result<PathBuf> {
        let path = self.path(relative);
        self.stores.of(&path).create_folder(&path)?;
        let tops =
            || self.tiers.values().filter_map(|tier| tier.folder.parent()).chain([self.root.as_path()]);
        let mut parents =
            path.ancestors().skip(1).take_while(|parent| tops().any(|top| parent.starts_with(top)));
        parents.try_for_each(|parent| self.stores.sync_folder(parent)).map(|()| path.clone())
    }

    pub fn require_tier(&self, name: &str) -> Result<&str> {
        match self.tiers.get(&name.to_lowercase()) {
            Some(tier) => Ok(&tier.prefix),
            None => bail!(
                Invalid,
                "there is no storage tier '{name}'; it needs the setting storage.tier.{name}.location"
            ),
        }
    }

    pub fn draft(&self, area: Area, base: u64) -> Result<Draft> {
        let folder = match area {
            Area::Tables => "tables".to_owned(),
            Area::Cubes(tier) => format!("{}cubes", tier.map_or(Ok(""), |name| self.require_tier(name))?),
        };
        let relative = format!("{folder}/{base}-{}", Uuid::new_v4());
        Ok(Draft {
            path: self.create_folder(&relative)?,
            relative,
            base,
            kept: false,
            stores: self.stores.clone(),
        })
    }

    /// Returns the folders that have drafts in them.
    pub fn areas(&self) -> Result<Vec<PathBuf>> {
        let mut parents = vec![self.root.clone()];
        parents.extend(self.tiers.values().map(|tier| tier.folder.clone()));
        for name in self.stores.list(&self.root.join(TIERS))?.iter().filter(|it| it.is_folder) {
            parents.extend(self.stores.list(&name.path)?.into_iter().map(|copied| copied.path));
        }
        Ok(parents.iter().map(|parent| parent.join("cubes")).chain([self.root.join("tables")]).collect())
    }
}

impl Draft {
    pub fn sync(&self) -> Result<()> {
        self.stores.sync_folder(&self.path)
    }

    /// Returns the path, from the warehouse's root, of a file in the draft.
    pub fn file(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.relative)
    }

    pub fn keep(mut self) {
        self.kept = true;
    }
}

impl Drop for Draft {
    /// Removes a draft that was not kept. One on a server is left to the clean-up, so that nobody waits for it.
    fn drop(&mut self) {
        if !self.kept && !store::is_on_s3(&self.path) {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}

/// Refuses an address that is not on S3, unless it has already been taken for a folder's name and that folder exists.
fn require_known_store(place: &Path) -> Result<()> {
    if place.to_string_lossy().contains("://") && !store::is_on_s3(place) && !place.exists() {
        bail!(
            Unsupported,
            "a warehouse or a tier is a folder or on s3://, and cannot be {}",
            place.display()
        );
    }
    Ok(())
}

/// Returns the number that a file's name starts with, and the rest of the name.
pub fn numbered(path: &Path) -> Option<(u64, &str)> {
    let name = path.file_name()?.to_str()?;
    let (digits, rest) = name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
    Some((digits.parse().ok()?, rest))
}
