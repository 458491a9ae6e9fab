//! Tests of real gateways and engines. They share one executable, since each takes long to link.

mod advice;
#[path = "../any_registry/mod.rs"]
mod any_registry;
mod command_line;
mod distinct_ids;
mod files;
mod mysql_wire;
mod operations;
mod processes;
mod sql_files;
mod stored_formats;
mod wire;

use cubegate_tests::{ENDLESS, Site};

fn site() -> Site {
    Site::new(env!("CARGO_BIN_EXE_cubegate"))
}
