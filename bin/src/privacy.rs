//! Keeps what Cubegate writes from other OS users.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use cubegate_conf::{Home, Settings, private_mode};
use nix::sys::stat::{Mode, umask};

/// Only these folders are surely ours. The home and the warehouse themselves may hold anything.
const IN_HOME: [&str; 4] = ["cache", "logs", "registry", "scratch"];
const IN_WAREHOUSE: [&str; 7] = ["catalog", "cubes", "history", "jobs", "receivers", "tables", "tiers"];

/// Sets the umask for all that this process and its children create, and restricts those of our folders that were made
/// open to everybody.
pub fn keep_files_private(home: &Home, settings: &Settings) {
    let warehouse = home.warehouse(settings);
    let is_for_group = (private_mode(home.path()) | private_mode(&warehouse)) & 0o060 != 0;
    let (mask, bits) =
        if is_for_group { (Mode::S_IRWXO, 0o007) } else { (Mode::S_IRWXG | Mode::S_IRWXO, 0o077) };
    umask(mask);
    let folders =
        IN_HOME.map(|it| home.path().join(it)).into_iter().chain(IN_WAREHOUSE.map(|it| warehouse.join(it)));
    for folder in folders {
        let mode = folder.metadata().map_or(0, |found| found.permissions().mode());
        // A folder of another owner stays as that owner wants it.
        if mode & 0o007 != 0 {
            let _ = fs::set_permissions(folder, Permissions::from_mode(mode & !bits));
        }
    }
}
