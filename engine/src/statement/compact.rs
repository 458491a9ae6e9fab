//! Carries out OPTIMIZE TABLE, which packs small files into larger ones. Each write keeps its name and learns its place
//! in the new file, so no segment becomes stale.

use std::collections::BTreeMap;

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Name, TableFile, schema_of};
use cubegate_storage::warehouse::{Area, FileWriter, ParquetFile, append_and_yield};
use futures::TryStreamExt;

use super::delete::{replace_files, rows_in_order};
use super::write::managed;
use crate::context::StatementContext;

const SMALL_BYTES: u64 = 32_000_000;
const PACKED_BYTES: u64 = 128_000_000;

/// Returns, for each new file, the positions of the writes that go into it.
fn packs(files: &[TableFile]) -> Vec<Vec<usize>> {
    let mut by_holder = BTreeMap::<_, Vec<usize>>::new();
    for (place, file) in files.iter().enumerate() {
        by_holder.entry((&file.partition, &file.holder().path)).or_default().push(place);
    }
    let live_rows = |places: &[usize]| places.iter().map(|place| files[*place].written.rows).sum::<u64>();
    let mut packs = Vec::<(u64, Vec<usize>)>::new();
    for places in by_holder.into_values() {
        let first = &files[places[0]];
        let holder = files[places[0]].holder();
        // A file that still holds deleted rows is written again, whatever its size.
        if holder.size < SMALL_BYTES || live_rows(&places) < holder.rows {
            match packs.last_mut().filter(|(bytes, pack)| {
                files[pack[0]].partition == first.partition && bytes + holder.size <= PACKED_BYTES
            }) {
                Some((bytes, pack)) => {
                    *bytes += holder.size;
                    pack.extend(places);
                }
                None => packs.push((holder.size, places)),
            }
        }
    }
    let is_one_whole_file = |pack: &[usize]| {
        let holder = files[pack[0]].holder();
        pack.iter().all(|place| files[*place].holder() == holder) && live_rows(pack) == holder.rows
    };
    packs.into_iter().map(|(_, pack)| pack).filter(|pack| !is_one_whole_file(pack)).collect()
}

pub async fn compact(context: &StatementContext, name: &Name) -> Result<()> {
    let table = managed(&context.view.catalog, name)?;
    let source = context.view.source(name)?;
    let (draft, mut moved, packs) = (context.draft(Area::Tables)?, Vec::new(), packs(table.files()));
    for (number, mut pack) in packs.iter().cloned().enumerate() {
        pack.sort_unstable();
        let path = draft.file(format!("rows-{number}.parquet"));
        let schema = schema_of(&table.stored_columns());
        let mut file = ParquetFile::create(&context.engine.warehouse, path, schema)?;
        for place in &pack {
            let mut rows = rows_in_order(context, &source, *place).await?;
            while let Some(batch) = rows.try_next().await? {
                append_and_yield(&mut file, &batch).await?;
            }
        }
        let packed = file.finish()?;
        let mut first = 0;
        for write in pack.iter().map(|place| &table.files()[*place]) {
            moved.push(TableFile { moved_to: Some((packed.clone(), first)), ..write.clone() });
            first += write.written.rows;
        }
        if first != packed.rows {
            bail!(Storage, "the files of {name} hold {} rows where {first} were written", packed.rows);
        }
    }
    context.operation.notes.log(format!(
        "Packed the rows of {} writes into {} files",
        moved.len(),
        packs.len()
    ));
    replace_files(
        context,
        table,
        Some(draft),
        moved.iter().map(|file| file.written.path.clone()).collect(),
        moved,
    )
}
