use std::fs::File;

use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::Warehouse;
use crate::catalog::DataFile;
use crate::error::{Result, on_file};

/// A row group is buffered whole, so wide rows close one early.
const LARGEST_ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub enum Layout {
    Table,
    /// Small row groups, so that a filter on sorted dimensions skips nearly everything.
    Cuboid,
}

impl Layout {
    fn properties(self) -> WriterProperties {
        let rows = match self {
            Self::Table => 256 << 10,
            Self::Cuboid => 16 << 10,
        };
        WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(rows))
            .set_max_row_group_bytes(Some(LARGEST_ROW_GROUP_BYTES))
            .build()
    }
}

/// Writes and syncs one file, at a path from the warehouse's root.
pub async fn write_parquet(
    warehouse: &Warehouse,
    relative: String,
    layout: Layout,
    mut batches: SendableRecordBatchStream,
) -> Result<DataFile> {
    let (path, schema) = (warehouse.path(&relative), batches.schema());
    let file = File::create_new(&path).map_err(on_file("create", &path))?;
    let properties = layout.properties();
    let mut writer =
        ArrowWriter::try_new(&file, schema, Some(properties)).map_err(on_file("write", &path))?;
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch).map_err(on_file("write", &path))?;
        // A sorted input never pauses by itself, and the statement must stay cancellable.
        tokio::task::yield_now().await;
    }
    let rows = writer.close().map_err(on_file("write", &path))?.file_metadata().num_rows().cast_unsigned();
    let size = file.sync_all().and_then(|()| file.metadata()).map_err(on_file("sync", &path))?.len();
    Ok(DataFile { path: relative, size, rows })
}
