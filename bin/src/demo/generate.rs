//! Writes the benchmark's tables as Parquet. The same scale always gives the same rows.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::tables::{TABLES, Table};

const KEYS_PER_FILE: u64 = 750_000;
const KEYS_PER_BATCH: u64 = 10_000;
const ROW_GROUP_ROWS: usize = 256 << 10;

fn pieces(keys: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    keys.clone().step_by(length as usize).map(move |start| start..keys.end.min(start + length))
}

/// Makes a folder for each table under `folder`. Files that are there already are kept: each appears whole or not at
/// all.
pub fn generate(folder: &Path, scale: f64) -> Result<()> {
    let files_of = |(seed, table): (u64, &'static Table)| {
        pieces(0..(table.keys)(scale), KEYS_PER_FILE).map(move |keys| (seed, table, keys))
    };
    let files: Vec<_> = (0..).zip(&TABLES).flat_map(files_of).collect();
    let (next, bar) =
        (AtomicUsize::new(0), ProgressBar::new(files.len() as u64).with_finish(ProgressFinish::AndClear));
    let work = || {
        while let Some((seed, table, keys)) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            let path = folder.join(table.name).join(format!("{:04}.parquet", keys.start / KEYS_PER_FILE));
            if !path.exists() {
                let random = fastrand::Rng::with_seed(seed << 48 | keys.start);
                write(&path, table, keys.clone(), scale, random)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            bar.inc(1);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..std::thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| anyhow!("the generator failed"))?)
    })
}

fn write(path: &Path, table: &Table, keys: Range<u64>, scale: f64, mut random: fastrand::Rng) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Tables ignore files whose names start with a dot.
    let draft = folder.join(format!(".{}", keys.start));
    let (file, schema) = (File::create(&draft)?, (table.rows)(0..0, scale, &mut random)?.schema());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let mut writer = ArrowWriter::try_new(&file, schema, Some(properties.build()))?;
    for keys in pieces(keys, KEYS_PER_BATCH) {
        writer.write(&(table.rows)(keys, scale, &mut random)?)?;
    }
    writer.close()?;
    file.sync_all()?;
    Ok(fs::rename(draft, path)?)
}
