//! A stream is a table of a Kafka topic's events: its stored files, and the topic's tail beyond their offsets.
//!
//! A receiver's lease only shares out the work. What stores each event once is that a commit has both the files and
//! the offsets, and goes through only if it continues from the offsets in the catalog.

mod assignment;
mod fragments;
mod maintenance;
mod receiver;
mod retention;
mod windows;

use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_storage::catalog::{Catalog, Stream, Table};
use cubegate_storage::ids::TableId;

pub use assignment::{PartitionAssigner, ReceiverStatus, statuses};
pub use fragments::reject_columns;
pub use maintenance::StreamMaintainers;
pub use windows::unready_windows;

/// Finds a stream by its id, since it may have been renamed.
fn find(catalog: &Catalog, id: TableId) -> Result<(&Arc<Table>, &Stream)> {
    catalog
        .streams()
        .find(|(table, _)| table.id() == id)
        .ok_or_else(|| failure!(Conflict, "the stream has been dropped"))
}

fn rejects_of<'a>(catalog: &'a Catalog, stream: &Stream) -> Result<&'a Arc<Table>> {
    let table = catalog.tables().find(|table| table.id() == stream.rejects);
    table.ok_or_else(|| failure!(Storage, "the stream's table for rejected events is gone"))
}
