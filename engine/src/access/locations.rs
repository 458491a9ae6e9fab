//! The files that a user may name. They are judged where they really are, behind all links.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cubegate_conf::keys;
use cubegate_protocol::{ErrorKind, Principal};

use crate::catalog::{Content, Table};
use crate::context::{Context, Shared};
use crate::error::{Result, bail, on_file};
use crate::store::origin;

/// The bounds for somebody who is no administrator.
#[derive(Clone, Debug)]
pub struct Fence {
    user: String,
    allowed: Vec<PathBuf>,
    private: Vec<PathBuf>,
}

/// As far as it exists, with the rest as it is written.
fn resolved(path: &Path) -> PathBuf {
    if is_remote(path) {
        return path.to_owned();
    }
    let existing =
        path.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
    existing.unwrap_or_else(|| path.to_owned()).components().collect()
}

fn is_remote(path: &Path) -> bool {
    origin(path).is_some()
}

fn climbs(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Fence {
    pub fn around(engine: &Shared, who: &Principal) -> Option<Self> {
        let allowed = || engine.settings.for_user(who.user.name()).get(&keys::ALLOWED_LOCATIONS);
        (!who.is_administrator).then(|| Self {
            user: who.user.to_string(),
            allowed: allowed()
                .iter()
                .filter_map(|location| path_in(location).ok())
                .map(|path| resolved(&path))
                .collect(),
            private: engine.private_paths.clone(),
        })
    }

    /// The refusal is the same whether or not there is such a file.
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

/// A local path, or an address on S3 or HDFS.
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

/// The same as [`source_path`], but not on a server.
pub fn local_path(context: &Context, location: &str) -> Result<PathBuf> {
    match source_path(context, location)? {
        path if is_remote(&path) => {
            bail!(Unsupported, "this needs a local folder; s3:// and hdfs:// are not supported")
        }
        path => Ok(path),
    }
}

/// The path that a statement names, if its user may.
pub fn source_path(context: &Context, location: &str) -> Result<PathBuf> {
    let (path, fence) = (path_in(location), Fence::around(&context.engine, &context.who));
    let is_allowed =
        |path: &PathBuf| !is_remote(path) || fence.iter().all(|fence| fence.require_within(path).is_ok());
    if location.contains("://") && !path.as_ref().is_ok_and(is_allowed) {
        context.rights().require_administrator("name a network address outside source.allowed.locations")?;
    }
    let path = &path?;
    if let Some(fence) = fence {
        fence.require_within(path)?;
        // A second table on the same files would get round the first one's grants.
        if tables_at(context, path).any(|table| !context.rights().reads_whole(table)) {
            bail!(
                Forbidden,
                "{} has files of a table that user {} may not read in full",
                path.display(),
                context.who.user
            );
        }
    }
    if reaches_secret(&context.engine, &resolved(path)) {
        bail!(
            Forbidden,
            "{} is or holds a file with the server's secrets, which nobody may name",
            path.display()
        );
    }
    if climbs(path) { path.canonicalize().map_err(on_file("read", path)) } else { Ok(path.clone()) }
}

/// A table leaves out the hidden folders below its own.
fn reaches_secret(engine: &Shared, real: &Path) -> bool {
    let is_read = |rest: &Path| !rest.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut existing = engine.secret_files.iter().filter_map(|file| file.canonicalize().ok());
    existing.any(|file| file.strip_prefix(real).is_ok_and(is_read))
}

/// The same, for a folder that is to be written.
pub fn target_path(context: &Context, location: &str) -> Result<PathBuf> {
    let path = local_path(context, location)?;
    if tables_at(context, &path).next().is_some() {
        bail!(Invalid, "{} is in the folder of an external table, which would read it", path.display());
    } else if context.engine.directory.enforces_rights {
        let warning = "the copy has no grants or row filters: whoever may name its folder can read all of it";
        context.operation.warn(ErrorKind::Warning.error(warning));
    }
    Ok(path)
}

fn tables_at<'a>(context: &'a Context, path: &Path) -> impl Iterator<Item = &'a Arc<Table>> + use<'a> {
    let real = resolved(path);
    context.catalog.tables().filter(move |table| matches!(&table.content, Content::External { location, .. } if overlap(&real, &resolved(location))))
}
