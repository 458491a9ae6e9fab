//! Decides which files a user may name. A path is checked where it really leads, behind all links.

use std::path::{Component, Path, PathBuf};

use cubegate_base::error::{Result, bail};
use cubegate_conf::{Settings, keys};
use cubegate_protocol::Principal;

use crate::store::server_of;

/// The locations that a user who is no administrator may name.
#[derive(Clone, Debug)]
pub struct AllowedLocations {
    user: String,
    allowed: Vec<PathBuf>,
    private: Vec<PathBuf>,
}

/// Resolves the links in a path as far as the path exists, and leaves the rest as it is written.
pub fn resolved(path: &Path) -> PathBuf {
    if is_remote(path) {
        return path.to_owned();
    }
    let existing =
        path.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
    existing.unwrap_or_else(|| path.to_owned()).components().collect()
}

pub fn is_remote(path: &Path) -> bool {
    server_of(path).is_some()
}

pub fn climbs(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl AllowedLocations {
    /// Returns the user's allowed locations, or `None` for an administrator, who may name any. `private` lists what
    /// only administrators may name.
    pub fn of(who: &Principal, settings: &Settings, private: &[PathBuf]) -> Option<Self> {
        let allowed = || settings.for_user(who.user.name()).get(&keys::ALLOWED_LOCATIONS);
        (!who.is_administrator).then(|| Self {
            user: who.user.to_string(),
            allowed: allowed()
                .iter()
                .filter_map(|location| path_in(location).ok())
                .map(|path| resolved(&path))
                .collect(),
            private: private.to_vec(),
        })
    }

    /// Fails unless the user may name the path. The refusal is the same whether or not there is such a file.
    pub fn require_within(&self, path: &Path) -> Result<()> {
        let real = resolved(path);
        let is_dangling = real.ancestors().any(Path::is_symlink);
        let is_private = || self.private.iter().any(|private| overlap(&real, &resolved(private)));
        if climbs(&real) || is_dangling || !self.allowed.iter().any(|it| real.starts_with(it)) || is_private()
        {
            bail!(
                Forbidden,
                "{} is outside the source.allowed.locations of user {}",
                path.display(),
                self.user
            );
        }
        Ok(())
    }
}

/// Parses a location, which is a local path or an address on S3 or HDFS.
pub fn path_in(location: &str) -> Result<PathBuf> {
    let path = location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
    match path.split_once("://") {
        _ if path.starts_with('/') => Ok(Path::new(path).components().collect()),
        Some(("hdfs", rest)) if !climbs(Path::new(rest)) => Ok(path.trim_end_matches('/').into()),
        Some(("s3" | "s3a", rest)) if !climbs(Path::new(rest)) => {
            Ok(format!("s3://{}", rest.trim_end_matches('/')).into())
        }
        Some((scheme, _)) => bail!(
            Unsupported,
            "a location is a local path, or on s3:// or hdfs:// without '..'; this {scheme}:// is not supported"
        ),
        None => bail!(Invalid, "the location '{location}' must be an absolute path on the engine's machine"),
    }
}
