//! Decides which files a user may name. A path is checked where it really leads, behind all links.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cubegate_base::error::{Result, bail, on_file};
use cubegate_protocol::ErrorKind;
use cubegate_storage::access::{climbs, is_remote, overlap, path_in, resolved};
use cubegate_storage::catalog::{Content, Table};

use crate::context::{EngineState, StatementContext};

/// Returns the path as [`source_path`] does, but refuses one on S3 or HDFS.
pub fn local_path(context: &StatementContext, location: &str) -> Result<PathBuf> {
    match source_path(context, location)? {
        path if is_remote(&path) => {
            bail!(Unsupported, "this needs a local folder; s3:// and hdfs:// are not supported")
        }
        path => Ok(path),
    }
}

/// Returns the path that a statement names, if its user may name it.
pub fn source_path(context: &StatementContext, location: &str) -> Result<PathBuf> {
    let path = path_in(location);
    let allowed = context.view.services.connectors.allowed_locations(&context.view.who);
    let is_allowed = |path: &PathBuf| {
        !is_remote(path) || allowed.iter().all(|allowed| allowed.require_within(path).is_ok())
    };
    if location.contains("://") && !path.as_ref().is_ok_and(is_allowed) {
        context
            .view
            .rights()
            .require_administrator("name a network address outside source.allowed.locations")?;
    }
    let path = &path?;
    if let Some(allowed) = allowed {
        allowed.require_within(path)?;
        // A second table on the same files would get round the first one's grants.
        if tables_at(context, path).any(|table| !context.view.rights().reads_whole(table)) {
            bail!(
                Forbidden,
                "{} has files of a table that user {} may not read in full",
                path.display(),
                context.view.who.user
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

/// Whether a table at `real` would read a secret file. A table leaves out the hidden folders below its own.
fn reaches_secret(engine: &EngineState, real: &Path) -> bool {
    let is_read = |rest: &Path| !rest.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut existing = engine.secret_files.iter().filter_map(|file| file.canonicalize().ok());
    existing.any(|file| file.strip_prefix(real).is_ok_and(is_read))
}

/// Returns the local folder that a statement is to write, if its user may name it and no external table would read it.
pub fn target_path(context: &StatementContext, location: &str) -> Result<PathBuf> {
    let path = local_path(context, location)?;
    if tables_at(context, &path).next().is_some() {
        bail!(Invalid, "{} is in the folder of an external table, which would read it", path.display());
    } else if context.engine.directory.enforces_rights {
        let warning = "the copy has no grants or row filters: whoever may name its folder can read all of it";
        context.operation.notes.warn(ErrorKind::Warning.error(warning));
    }
    Ok(path)
}

fn tables_at<'a>(
    context: &'a StatementContext,
    path: &Path,
) -> impl Iterator<Item = &'a Arc<Table>> + use<'a> {
    let real = resolved(path);
    context.view.catalog.tables().filter(move |table| matches!(&table.content, Content::External { location, .. } if overlap(&real, &resolved(location))))
}
