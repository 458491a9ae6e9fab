//! Finds the rows in each row's frame, for the frames that need no look at the sort key's values.

use std::ops::Range;

use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::scalar::ScalarValue;

use super::layout::Layout;

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Partition,
    Peers,
    /// So many rows after the current one.
    Rows(i64),
}

#[derive(Clone, Copy)]
pub struct Frame {
    start: Edge,
    end: Edge,
}

impl Frame {
    pub fn of(frame: &WindowFrame) -> Option<Self> {
        let edge = |bound: &WindowFrameBound| match (bound, frame.units) {
            _ if bound.is_unbounded() => Some(Edge::Partition),
            (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) => Some(Edge::Rows(0)),
            (WindowFrameBound::CurrentRow, _) => Some(Edge::Peers),
            (WindowFrameBound::Preceding(ScalarValue::UInt64(rows)), WindowFrameUnits::Rows) => {
                Some(Edge::Rows(-i64::from(u32::try_from((*rows)?).ok()?)))
            }
            (WindowFrameBound::Following(ScalarValue::UInt64(rows)), WindowFrameUnits::Rows) => {
                Some(Edge::Rows(u32::try_from((*rows)?).ok()?.into()))
            }
            _ => None,
        };
        Some(Self { start: edge(&frame.start_bound)?, end: edge(&frame.end_bound)? })
    }

    /// Whether each frame begins with its partition.
    pub fn only_grows(self) -> bool {
        self.start == Edge::Partition
    }

    pub fn is_whole_partition(self) -> bool {
        self.only_grows() && self.end == Edge::Partition
    }

    /// Calls `visit` with the frame of each row of a partition, counted from the partition's start.
    pub(super) fn each(self, layout: &Layout, partition: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let (first, length) = (partition.start, partition.len());
        for peers in layout.peers(partition).map(|peers| peers.start - first..peers.end - first) {
            for row in peers.clone() {
                let place = |edge: Edge, of_partition: usize, of_peers: usize, row: usize| match edge {
                    Edge::Partition => of_partition,
                    Edge::Peers => of_peers,
                    Edge::Rows(after) => (row as i64 + after).clamp(0, length as i64) as usize,
                };
                let (start, end) =
                    (place(self.start, 0, peers.start, row), place(self.end, length, peers.end, row + 1));
                visit(start.min(end)..end);
            }
        }
    }
}
