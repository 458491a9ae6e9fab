//! `cubegate import-kylin` prints the `CREATE CUBE` statement for an Apache Kylin model and cube.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cubegate_gateway::kylin_import::{Import, import};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's JSON, from model_desc or the API
    model: PathBuf,
    /// The cube's JSON, from cube_desc or the API
    cube: PathBuf,
}

fn read(file: &Path) -> Result<Value> {
    Ok(serde_json::from_str(std::fs::read_to_string(file)?.trim_start_matches('\u{feff}'))?)
}

pub fn run(Arguments { model, cube }: Arguments) -> Result<()> {
    let documents =
        [model, cube].map(|file| read(&file).with_context(|| format!("cannot read {}", file.display())));
    let Import { statement, notes } = import(documents.into_iter().collect::<Result<_>>()?)?;
    for note in notes {
        // A name with a line break must not end the comment.
        writeln!(stdout(), "-- Note: {}.", note.replace(char::is_control, " "))?;
    }
    Ok(writeln!(stdout(), "{statement};")?)
}
