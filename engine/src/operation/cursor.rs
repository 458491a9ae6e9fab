//! Cuts a stream of batches into the pages that a client asks for.

use std::collections::VecDeque;

use cubegate_protocol::{ErrorKind, Fetch, Result};
use datafusion::arrow::array::{Array, RecordBatch};
use tokio::sync::mpsc::Receiver;
use tokio::sync::mpsc::error::TryRecvError;

/// A page ends near this size whatever was asked for, which is what bounds a gateway's memory.
const PAGE_BYTES: usize = 4 << 20;
/// A result can be read again from its start until this much of it has been fetched.
const REWINDABLE_BYTES: usize = 16 << 20;

pub struct ResultCursor {
    incoming: Receiver<RecordBatch>,
    ready: VecDeque<RecordBatch>,
    /// The batches that were served, kept for a rewind. This is None once there were too many to keep.
    served: Option<Vec<RecordBatch>>,
    served_bytes: usize,
    drained: bool,
}

fn bytes_in(batch: &RecordBatch) -> usize {
    let bytes = |column: &dyn Array| {
        column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size())
    };
    batch.columns().iter().map(|column| bytes(column)).sum()
}

impl ResultCursor {
    /// No incoming batch may be empty.
    pub fn new(incoming: Receiver<RecordBatch>) -> Self {
        Self { incoming, ready: VecDeque::new(), served: Some(Vec::new()), served_bytes: 0, drained: false }
    }

    /// Returns the next page, and whether the stream has ended. Waits only for the page's first row, so it is safe to
    /// cancel.
    pub async fn next_page(&mut self, fetch: Fetch) -> Result<(Vec<RecordBatch>, bool)> {
        if fetch.rewind {
            self.rewind()?;
        }
        if self.ready.is_empty() {
            self.ready.extend(self.incoming.recv().await);
        }
        let (mut page, mut rows_left, mut bytes_left) = (Vec::new(), fetch.max_rows.max(1), PAGE_BYTES);
        while let Some(batch) = self.next_ready() {
            if rows_left == 0 || bytes_left == 0 {
                self.ready.push_front(batch);
                break;
            }
            let row_bytes = bytes_in(&batch).div_ceil(batch.num_rows()).max(1);
            let rows = batch.num_rows().min(rows_left).min(bytes_left.div_ceil(row_bytes));
            if rows < batch.num_rows() {
                self.ready.push_front(batch.slice(rows, batch.num_rows() - rows));
            }
            page.push(batch.slice(0, rows));
            (rows_left, bytes_left) = (rows_left - rows, bytes_left.saturating_sub(rows * row_bytes));
            self.served_bytes += rows * row_bytes;
        }
        match &mut self.served {
            Some(served) if self.served_bytes <= REWINDABLE_BYTES => served.extend_from_slice(&page),
            too_many => *too_many = None,
        }
        Ok((page, self.drained && self.ready.is_empty()))
    }

    fn next_ready(&mut self) -> Option<RecordBatch> {
        self.ready.pop_front().or_else(|| {
            let received = self.incoming.try_recv();
            self.drained = matches!(received, Err(TryRecvError::Disconnected));
            received.ok()
        })
    }

    fn rewind(&mut self) -> Result<()> {
        let Some(served) = &mut self.served else {
            let limit = REWINDABLE_BYTES >> 20;
            return Err(ErrorKind::Exhausted
                .error(format!("a result cannot be rewound after {limit} MiB; run the query again")));
        };
        served.drain(..).rev().for_each(|batch| self.ready.push_front(batch));
        self.served_bytes = 0;
        Ok(())
    }
}
