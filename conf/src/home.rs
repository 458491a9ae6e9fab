use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::{Settings, keys};

/// The folder that holds one deployment's settings, secret, registry, logs and, by default, warehouse.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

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

    pub fn scratch(&self, engine_id: &str) -> PathBuf {
        self.0.join("scratch").join(engine_id)
    }

    pub fn warehouse(&self, settings: &Settings) -> PathBuf {
        self.0.join(settings.get(&keys::WAREHOUSE))
    }

    /// The secret that gateways and engines share. The first process to ask makes it.
    pub fn secret(&self) -> io::Result<String> {
        let path = self.0.join("secret");
        if !path.exists() {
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
        match fs::read_to_string(&path)?.trim() {
            "" => Err(io::Error::other(format!(
                "{} is empty; delete it to have a new one made",
                path.display()
            ))),
            secret => Ok(secret.to_owned()),
        }
    }
}
