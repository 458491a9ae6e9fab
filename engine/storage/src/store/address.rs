//! Splits a path into the address of its server and its name there.

use std::path::Path;

use cubegate_base::error::{Result, on_file};
use object_store::path::Path as ObjectPath;

pub const S3: &str = "s3://";
const HDFS: &str = "hdfs://";

pub fn is_on_s3(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(S3.as_bytes())
}

/// Returns the path's server, such as `hdfs://host:8020` or `s3://bucket`, or `None` for a local path.
pub fn server_of(path: &Path) -> Option<&str> {
    let path = path.to_str()?;
    let rest = path.strip_prefix(S3).or(path.strip_prefix(HDFS))?;
    Some(&path[..path.len() - rest.len() + rest.find('/').unwrap_or(rest.len())])
}

/// Returns the path's name within its [`object_store`](super::object_store). A local path has one too.
pub fn object_path(path: &Path) -> Result<ObjectPath> {
    match server_of(path) {
        Some(origin) => ObjectPath::parse(&path.to_string_lossy()[origin.len()..]),
        None => ObjectPath::from_absolute_path(path),
    }
    .map_err(on_file("read", path))
}
