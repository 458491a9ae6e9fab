//! Checks the storage for a gateway's readiness probe.

use std::path::Path;

use cubegate_base::error::{for_client, is_outage};
use cubegate_protocol::{ErrorKind, Result};
use cubegate_storage::catalog::CatalogLog;
use cubegate_storage::store::{Stores, is_on_s3};
use cubegate_storage::warehouse::Warehouse;
use nix::sys::statvfs::statvfs;

/// The fewest free bytes that a disk must have. With less, hardly any write succeeds.
const LEAST_ROOM: u64 = 1 << 20;

/// Reads the catalog as a starting engine would. Its errors name no path, since anybody may see them.
pub fn check_storage(warehouse: &Path, home: &Path) -> Result<()> {
    let refuse = |reason: &str| Err(ErrorKind::Unavailable.error(reason));
    for (folder, name) in [(warehouse, "the warehouse"), (home, "the home folder")] {
        if statvfs(folder).is_ok_and(|disk| disk.blocks_available() * disk.fragment_size() < LEAST_ROOM) {
            return refuse(&format!("the disk of {name} is full"));
        }
    }
    if !is_on_s3(warehouse) && !warehouse.exists() {
        return refuse("the warehouse's folder is gone");
    }
    let Err(error) = Warehouse::open(warehouse, Stores::default()).and_then(|it| CatalogLog::open(&it))
    else {
        return Ok(());
    };
    tracing::warn!("not ready: {}", for_client(&error));
    match is_outage(&error) {
        true => refuse("the warehouse cannot be reached; the gateway's log says why"),
        false => refuse("the catalog is damaged or cannot be read; the gateway's log says where"),
    }
}
