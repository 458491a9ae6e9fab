//! Imports run one way: between the crates, and between the modules of each.

mod crates;
mod modules;

use std::path::{Path, PathBuf};

/// The engine's crates from the bottom up. Each may use only those before it.
const LAYERS: [&str; 11] = [
    "base",
    "storage",
    "functions",
    "syntax",
    "optimizer",
    "scan",
    "connectors",
    "exec",
    "planner",
    "cubes",
    "engine",
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// The folders that have a crate.
fn crate_folders() -> Vec<PathBuf> {
    let folders = entries(&root()).chain(entries(&root().join("engine")));
    folders.filter(|folder| folder.join("Cargo.toml").exists()).collect()
}
