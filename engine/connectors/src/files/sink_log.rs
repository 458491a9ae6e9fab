//! Reads the log in which Spark's streaming sink lists the files that it has committed. Its failed tasks leave others.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};

use cubegate_base::error::{Result, bail, on_file};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::FileVersion;

pub const SINK_LOG: &str = "_spark_metadata";

#[derive(Deserialize)]
struct Entry {
    path: String,
    action: String,
}

/// Returns the file name in an address. The folder may have been moved since, but the files' names are unique.
fn name_in(address: &str) -> String {
    percent_decode_str(address.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
}

/// Keeps only the committed files. `log` has a file for each batch, and one that ends in `.compact` holds all earlier
/// batches too.
pub fn retain_committed(files: &mut Vec<FileVersion>, log: &[FileVersion]) -> Result<()> {
    let mut batches = Vec::from_iter(log.iter().filter_map(|file| {
        let name = file.path.file_name()?.to_str()?;
        let number = name.strip_suffix(".compact").unwrap_or(name);
        Some((number.parse::<u64>().ok()?, number != name, file))
    }));
    batches.sort_by_key(|(number, ..)| *number);
    let first = batches.iter().rposition(|(_, is_compact, _)| *is_compact);
    let mut committed = HashSet::new();
    let start = first.map_or(0, |place| batches[place].0);
    for (expected, (number, _, file)) in (start..).zip(&batches[first.unwrap_or(0)..]) {
        if *number != expected {
            bail!(Storage, "{} is missing", file.path.with_file_name(expected.to_string()).display());
        }
        // The first line has the log's version.
        for line in BufReader::new(file.open_buffered().map_err(on_file("read", &file.path))?).lines().skip(1)
        {
            let line = line.map_err(on_file("read", &file.path))?;
            let Entry { path, action } = serde_json::from_str(&line).map_err(on_file("read", &file.path))?;
            match action.as_str() {
                "add" => committed.insert(name_in(&path)),
                _ => committed.remove(&name_in(&path)),
            };
        }
    }
    files.retain(|file| {
        file.path.file_name().is_some_and(|name| committed.contains(&*name.to_string_lossy()))
    });
    Ok(())
}
