//! The registry of one machine: a file for each entry, alive while its holder keeps it locked.

use std::fmt::Write as _;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use crate::{Entry, Lease, Registry, RegistryError, Result, Space};

/// A holder's death releases its lock without any file event, so waiting means looking again.
const POLL: Duration = Duration::from_millis(3);
/// File systems allow 255 bytes in a name.
const LONGEST_NAME: usize = 200;

pub struct LocalRegistry {
    root: PathBuf,
}

struct LockedFile {
    file: File,
    remove: Option<PathBuf>,
}

impl Lease for LockedFile {}

impl Drop for LockedFile {
    fn drop(&mut self) {
        if let Some(path) = &self.remove {
            let _ = fs::remove_file(path);
        }
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.file.unlock();
    }
}

impl LocalRegistry {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn folder(&self, space: &Space) -> PathBuf {
        space.segments().iter().fold(self.root.clone(), |folder, segment| folder.join(escape(segment)))
    }
}

/// Turns any text into a relative path that no other text shares, even where names ignore case.
fn escape(segment: &str) -> String {
    let mut name = String::from("_");
    let mut start = 0;
    for byte in segment.bytes() {
        if name.len() - start > LONGEST_NAME {
            name.push_str("+/");
            start = name.len();
        }
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' => name.push(char::from(byte)),
            _ => drop(write!(name, "%{byte:02x}")),
        }
    }
    name
}

fn at(place: &Path) -> impl Fn(io::Error) -> RegistryError {
    move |cause| RegistryError { place: place.display().to_string(), cause: cause.to_string() }
}

fn publish(folder: &Path, entry: &Entry) -> io::Result<LockedFile> {
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.as_file().lock()?;
    draft.write_all(&serde_json::to_vec(entry)?)?;
    let path = folder.join(format!("{}.json", uuid::Uuid::new_v4()));
    Ok(LockedFile { file: draft.persist(&path)?, remove: Some(path) })
}

fn collect_live(path: &Path, entries: &mut Vec<Entry>) -> io::Result<()> {
    let outcome = if path.extension().is_some_and(|extension| extension == "json") {
        File::open(path).and_then(|file| match file.try_lock_shared() {
            Ok(()) => fs::remove_file(path),
            Err(TryLockError::WouldBlock) => {
                entries.push(serde_json::from_reader(BufReader::new(file))?);
                Ok(())
            }
            Err(TryLockError::Error(error)) => Err(error),
        })
    } else if path.is_dir() {
        fs::read_dir(path)
            .and_then(|mut children| children.try_for_each(|child| collect_live(&child?.path(), entries)))
    } else {
        Ok(())
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[async_trait]
impl Registry for LocalRegistry {
    async fn register(&self, entry: &Entry) -> Result<Box<dyn Lease>> {
        let folder = self.folder(&entry.space);
        Ok(Box::new(publish(&folder, entry).map_err(at(&folder))?))
    }

    async fn list(&self, space: &Space) -> Result<Vec<Entry>> {
        let folder = self.folder(space);
        let mut entries = Vec::new();
        collect_live(&folder, &mut entries).map_err(at(&folder))?;
        entries.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(entries)
    }

    async fn watch(&self, space: &Space, seen: &[Entry]) -> Result<Vec<Entry>> {
        loop {
            let entries = self.list(space).await?;
            if entries != seen {
                return Ok(entries);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn lock(&self, space: &Space) -> Result<Box<dyn Lease>> {
        let folder = self.folder(space);
        // The file stays: removing it would let a waiter and a newcomer lock two different files.
        let file = fs::create_dir_all(&folder)
            .and_then(|()| File::create(folder.join("lock")))
            .map_err(at(&folder))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Box::new(LockedFile { file, remove: None })),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
                Err(TryLockError::Error(error)) => return Err(at(&folder)(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(owner: &str) -> Entry {
        let space = Space::engines().child(owner);
        Entry {
            space,
            id: owner.to_owned(),
            address: "127.0.0.1:1".to_owned(),
            pid: 1,
            attributes: Default::default(),
        }
    }

    #[tokio::test]
    async fn an_entry_lasts_as_long_as_its_lease() {
        let root = tempfile::tempdir().unwrap();
        let registry = LocalRegistry::new(root.path().to_owned());
        let lease = registry.register(&entry("ann")).await.unwrap();
        let seen = registry.watch(&Space::engines(), &[]).await.unwrap();
        assert_eq!(seen, [entry("ann")]);
        drop(lease);
        assert_eq!(registry.watch(&Space::engines(), &seen).await.unwrap(), []);
    }

    #[tokio::test]
    async fn the_file_of_a_dead_holder_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let registry = LocalRegistry::new(root.path().to_owned());
        let left =
            publish(&registry.folder(&Space::engines()), &entry("ann")).unwrap().remove.take().unwrap();
        assert!(left.exists());
        assert_eq!(registry.list(&Space::engines()).await.unwrap(), []);
        assert!(!left.exists());
    }

    #[tokio::test]
    async fn any_name_gets_a_space_of_its_own_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let registry = LocalRegistry::new(root.path().join("registry"));
        let long = "倉".repeat(80);
        let owners = ["", ".", "../../x", "/etc", "Ann", "ann", "a.json", "lock", &long, &long[..90]];
        let mut leases = Vec::new();
        for owner in owners {
            leases.push(registry.register(&entry(owner)).await.unwrap());
        }
        for owner in owners {
            assert_eq!(registry.list(&entry(owner).space).await.unwrap(), [entry(owner)]);
        }
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[tokio::test]
    async fn a_lock_has_one_holder_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let registry = LocalRegistry::new(root.path().to_owned());
        let space = Space::gateways();
        let first = registry.lock(&space).await.unwrap();
        let mut second = registry.lock(&space);
        assert!(tokio::time::timeout(Duration::ZERO, &mut second).await.is_err());
        drop(first);
        assert!(second.await.is_ok());
    }
}
