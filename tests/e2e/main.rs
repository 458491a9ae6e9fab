//! Tests of real gateways and engines. They share one executable, since each takes long to link.

mod command_line;
mod crate_graph;
mod files;
mod operations;
mod processes;
mod sql_files;
mod stored_formats;
mod wire;

use cubegate_tests::Site;

fn site() -> Site {
    Site::new(env!("CARGO_BIN_EXE_cubegate"))
}

/// Runs until it is stopped.
const ENDLESS: &str = "SELECT MAX(value % 7) FROM generate_series(1, 9000000000000000000)";
