//! Locates the files and folders in a deployment's home folder, and reads or makes its secret.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::{Setting, Settings, keys};

const SHORTEST_SECRET: usize = 16;

/// The folder that holds one deployment's settings, secret, registry, logs and, by default, warehouse.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// Returns the mode for a private file in `folder`. The folder's set-group-id bit says that engines of other OS users
/// need the file too.
pub fn private_mode(folder: &Path) -> u32 {
    if folder.metadata().is_ok_and(|found| found.mode() & 0o2000 != 0) { 0o660 } else { 0o600 }
}

impl Home {
    /// Opens the folder, creating it for its owner alone if it is missing.
    pub fn open(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        path.canonicalize().map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join("cubegate-defaults.conf")
    }

    pub fn registry(&self) -> PathBuf {
        self.0.join("registry")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn engine_log(&self, engine_id: &str) -> PathBuf {
        self.logs().join(format!("engine-{engine_id}.log"))
    }

    /// The scratch folder holds a folder for each running engine, named by its id, which the engine keeps locked.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    pub fn warehouse(&self, settings: &Settings) -> PathBuf {
        self.place(&settings.get(&keys::WAREHOUSE))
    }

    /// The storage tiers' locations, by name.
    pub fn tiers(&self, settings: &Settings) -> BTreeMap<String, PathBuf> {
        let given = settings
            .names(&keys::TIER_LOCATION)
            .map(|name| (name, settings.get_named(&keys::TIER_LOCATION, name)));
        given
            .filter(|(_, location)| !location.is_empty())
            .map(|(name, it)| (name.to_owned(), self.place(&it)))
            .collect()
    }

    fn place(&self, location: &str) -> PathBuf {
        match location.split_once("://") {
            Some(("s3" | "s3a", rest)) => format!("s3://{}", rest.trim_end_matches('/')).into(),
            _ => self.0.join(location),
        }
    }

    /// The cache folder holds copies of files that are on S3.
    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// The file that a setting names, if it names one.
    pub fn file(&self, settings: &Settings, setting: &Setting<String>) -> Option<PathBuf> {
        Some(settings.get(setting)).filter(|name| !name.is_empty()).map(|name| self.0.join(name))
    }

    /// The files with secrets, passwords and keys, which nobody may name in SQL.
    pub fn secret_files(&self, settings: &Settings) -> Vec<PathBuf> {
        let named = [&keys::SECRET_FILE, &keys::USERS_FILE, &keys::PRIVATE_KEY, &keys::HA_PRIVATE_KEY];
        let named = named.into_iter().filter_map(|setting| self.file(settings, setting));
        named.chain([self.0.join("secret"), self.settings_file()]).collect()
    }

    /// Returns the paths that only administrators may name in SQL, wherever they are.
    pub fn private_paths(&self, settings: &Settings) -> Vec<PathBuf> {
        let folders = [self.0.clone(), self.warehouse(settings)];
        self.secret_files(settings)
            .into_iter()
            .chain(folders)
            .chain(self.tiers(settings).into_values())
            .collect()
    }

    /// The secret that gateways and engines share. Without `secret.file`, the first process to ask makes it.
    pub fn secret(&self, settings: &Settings) -> io::Result<String> {
        let given = settings.get(&keys::SECRET_FILE);
        let path = self.0.join(if given.is_empty() { "secret" } else { &given });
        if given.is_empty() && !path.exists() {
            let mut random = [0; 32];
            getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(hex::encode(random).as_bytes())?;
            file.as_file().sync_all()?;
            if let Err(lost) = file.persist_noclobber(&path)
                && lost.error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(lost.error);
            }
        }
        let in_file = |cause: String| io::Error::other(format!("{}: {cause}", path.display()));
        let text = fs::read_to_string(&path).map_err(|error| in_file(error.to_string()))?;
        match text.trim_start_matches('\u{feff}').trim() {
            short if short.len() < SHORTEST_SECRET => {
                Err(in_file(format!("a secret has at least {SHORTEST_SECRET} characters")))
            }
            secret => Ok(secret.to_owned()),
        }
    }
}
