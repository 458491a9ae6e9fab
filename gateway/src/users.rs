//! Implements `authentication = FILE`: one JSON file holds the users, their groups and the hashes of their passwords.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use async_trait::async_trait;
use cubegate_conf::private_mode;
use cubegate_protocol::{
    Account, Authenticator, Credential, Error, ErrorKind, Result, ScrambleKeys, Successions, User,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

const FORMAT: u32 = 1;
/// A hash takes a core and 19 MB, which a flood of logins must not take from everybody else.
static HASHING: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

/// The contents of the file. This is a stored format, as is [`Record`].
#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    format: u32,
    users: BTreeMap<String, Record>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    removed: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    successions: Successions,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    hash: String,
    mysql: ScrambleKeys,
    groups: Vec<String>,
}

/// The inode, the size and the change time.
type Version = (u64, u64, i64, i64);

pub struct UsersFile {
    path: PathBuf,
    known: Mutex<Option<(Version, Arc<Stored>)>>,
}

fn invalid(message: impl Display) -> Error {
    ErrorKind::Invalid.error(message.to_string())
}

impl Record {
    fn new(password: &str, groups: Vec<String>) -> Result<Self> {
        if password.is_empty() || password.contains(char::is_control) {
            return Err(invalid(
                "a password must not be empty, or have line breaks or other control characters",
            ));
        }
        let hash = Argon2::default().hash_password(password.as_bytes()).map_err(invalid)?.to_string();
        Ok(Self { hash, mysql: ScrambleKeys::of(password), groups })
    }
}

impl UsersFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, known: Mutex::default() }
    }

    fn fault(&self, cause: impl Display) -> Error {
        ErrorKind::Storage.error(format!("{}: {cause}", self.path.display()))
    }

    /// Returns the file's current contents. There are no users before the file exists.
    fn stored(&self) -> Result<Arc<Stored>> {
        let found = match fs::metadata(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Arc::default()),
            found => found.map_err(|cause| self.fault(cause))?,
        };
        let version = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
        let mut known = self.known.lock();
        if let Some((_, users)) = known.as_ref().filter(|(seen, _)| *seen == version) {
            return Ok(users.clone());
        } else if found.mode() & 0o077 & !private_mode(&self.path.with_file_name("")) != 0 {
            return Err(self.fault("others than its owner have access to it; run chmod 600 on it"));
        }
        let text = fs::read_to_string(&self.path).map_err(|cause| self.fault(cause))?;
        // serde's own words could quote a hash.
        let damaged =
            |cause: serde_json::Error| self.fault(format!("it is damaged at line {}", cause.line()));
        let text = text.trim_start_matches('\u{feff}');
        let Versioned { format } = serde_json::from_str(text).map_err(damaged)?;
        if format > FORMAT {
            return Err(self.fault(format!(
                "it has format {format}, but this Cubegate reads only up to {FORMAT}: upgrade it"
            )));
        }
        let stored = serde_json::from_str(text).map_err(damaged)?;
        Ok(known.insert((version, Arc::new(stored))).1.clone())
    }

    /// Reads the file as `stored` does, but only logs the cause of a failure: whoever logs in must not learn the
    /// server's paths.
    fn for_logins(&self) -> Result<Arc<Stored>> {
        self.stored().map_err(|error| {
            tracing::error!("{error}");
            ErrorKind::Unavailable.error("the file of users cannot be read; the server's log says why")
        })
    }

    fn record(&self, user: &User) -> Result<Option<Record>> {
        Ok(self.for_logins()?.users.get(user.name()).cloned())
    }

    fn edit(&self, change: impl FnOnce(&mut Stored) -> Result<()>) -> Result<()> {
        let (folder, failed) = (self.path.with_file_name(""), |cause: io::Error| self.fault(cause));
        let lock = File::open(&folder).and_then(|folder| folder.lock().map(|()| folder)).map_err(failed)?;
        let mut stored = Stored { format: FORMAT, ..Stored::clone(&*self.stored()?) };
        change(&mut stored)?;
        let write = || {
            let mut file = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(private_mode(&folder)))
                .tempfile_in(&folder)?;
            file.write_all(&serde_json::to_vec_pretty(&stored)?)?;
            file.as_file().sync_all()?;
            // An edit by root must leave the file readable for the server.
            let owner = fs::metadata(&self.path).or_else(|_| lock.metadata())?.uid();
            if nix::unistd::geteuid().is_root() {
                std::os::unix::fs::fchown(file.as_file(), Some(owner), None)?;
            }
            file.persist(&self.path)?;
            lock.sync_all()
        };
        write().map_err(failed)
    }

    /// Returns the users' names, with their groups.
    pub fn list(&self) -> Result<Vec<(String, Vec<String>)>> {
        Ok(self.stored()?.users.iter().map(|(name, record)| (name.clone(), record.groups.clone())).collect())
    }

    pub fn add(&self, name: &str, password: &str, groups: Vec<String>) -> Result<()> {
        if name.trim() != name
            || name.contains([':', '?'])
            || User::new(name)? == User::operator()
            || name.is_empty()
        {
            return Err(invalid(format!(
                "no client could log in as '{name}': a name has no ':' or '?', and no space at its ends"
            )));
        }
        let record = Record::new(password, checked(groups)?)?;
        self.edit(|Stored { users, removed, successions, .. }| {
            if users.insert(name.to_owned(), record).is_some() {
                return Err(invalid(format!("user {name} already exists")));
            } else if removed.remove(name) {
                Arc::make_mut(successions).insert(name.to_owned(), chrono::Utc::now());
            }
            Ok(())
        })
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.edit(|Stored { users, removed, .. }| {
            removed.insert(users.remove_entry(name).ok_or_else(|| no_user(name))?.0);
            Ok(())
        })
    }

    pub fn set_password(&self, name: &str, password: &str) -> Result<()> {
        self.edit(|Stored { users, .. }| {
            let record = users.get_mut(name).ok_or_else(|| no_user(name))?;
            Record::new(password, record.groups.clone()).map(|new| *record = new)
        })
    }

    pub fn set_groups(&self, name: &str, groups: Vec<String>) -> Result<()> {
        let groups = checked(groups)?;
        self.edit(|Stored { users, .. }| {
            users.get_mut(name).map(|record| record.groups = groups).ok_or_else(|| no_user(name))
        })
    }
}

fn no_user(name: &str) -> Error {
    invalid(format!("there is no user {name}"))
}

fn checked(groups: Vec<String>) -> Result<Vec<String>> {
    match groups.iter().find(|group| group.is_empty() || group.contains(',') || User::new(group).is_err()) {
        Some(group) => {
            Err(invalid(format!("{group:?} is not the name of one group; repeat --group for several")))
        }
        None => Ok(groups),
    }
}

#[async_trait]
impl Authenticator for UsersFile {
    async fn accepts(&self, user: &User, credential: Credential<'_>) -> Result<bool> {
        let record = self.record(user)?;
        let password = match credential {
            Credential::Scramble { nonce, answer } => {
                return Ok(record.is_some_and(|it| it.mysql.accept(nonce, answer)));
            }
            Credential::Password(password) => password.as_bytes().to_vec(),
        };
        let turn = HASHING.acquire().await;
        let verify = move || {
            let (_turn, argon2) = (turn, Argon2::default());
            match record.and_then(|record| PasswordHash::new(&record.hash).ok()) {
                Some(hash) => argon2.verify_password(&password, &hash).is_ok(),
                // An unknown name is hashed too, so that the time does not tell which names exist.
                None => std::hint::black_box(argon2.hash_password(&password)).is_ok_and(|_| false),
            }
        };
        tokio::task::spawn_blocking(verify)
            .await
            .map_err(|cause| ErrorKind::Internal.error(cause.to_string()))
    }

    fn successions(&self) -> Result<Successions> {
        Ok(self.for_logins()?.successions.clone())
    }

    async fn account(&self, user: &User) -> Result<Option<Account>> {
        Ok(self.record(user)?.map(|record| Account {
            user: user.clone(),
            groups: record.groups,
            stamp: record.hash,
        }))
    }
}
