//! Sends a result while it is computed, a page at a time.

use std::io;

use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::http::StatusCode;
use cubegate_protocol::text::{cell_writers, csv};
use cubegate_protocol::{OperationHandle, Page, Result};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::caller::Errand;
use super::failure::{Answer, Failure};

/// A result that fails within this many bytes still gets an error's status.
const HELD_BACK: usize = 1 << 20;

pub enum Layout {
    /// `document` gives the JSON without its rows, and is told whether some were left out. The rows go into its last
    /// `[]`.
    Json {
        as_text: bool,
        document: Box<dyn Fn(bool) -> String + Send + Sync>,
    },
    Csv {
        raw: bool,
    },
    Arrow(Box<StreamWriter<Vec<u8>>>),
}

pub struct Outflow {
    pub errand: Errand,
    pub operation: OperationHandle,
    pub layout: Layout,
    /// The rows to leave out, and the most to send after them.
    pub skipped: usize,
    pub most: usize,
}

#[derive(Default)]
struct Position {
    has_begun: bool,
    fetched: usize,
    sent: usize,
}

impl Layout {
    fn write(&mut self, page: &Page, at: &Position, is_cut: bool) -> Result<Vec<u8>> {
        match self {
            Self::Csv { .. } if page.schema.fields().is_empty() => Ok(Vec::new()),
            Self::Csv { raw } => csv(page, !at.has_begun, *raw),
            Self::Arrow(writer) => {
                page.batches.iter().try_for_each(|batch| writer.write(batch))?;
                if page.last {
                    writer.finish()?;
                }
                Ok(std::mem::take(writer.get_mut()))
            }
            Self::Json { as_text, document } => {
                let document = document(is_cut);
                let (before, after) = document.split_at(document.rfind("[]").map_or(0, |at| at + 1));
                let mut text = String::from(if at.has_begun { "" } else { before });
                write_rows(page, *as_text, at.sent == 0, &mut text)?;
                Ok((text + if page.last { after } else { "" }).into())
            }
        }
    }
}

fn write_rows(page: &Page, as_text: bool, mut is_first: bool, out: &mut String) -> Result<()> {
    for batch in &page.batches {
        let writers = cell_writers(batch)?;
        for row in 0..batch.num_rows() {
            out.push_str(if std::mem::take(&mut is_first) { "[" } else { ",\n[" });
            for (place, cells) in writers.iter().enumerate() {
                out.push_str(if place == 0 { "" } else { "," });
                match as_text {
                    true => out.push_str(&Value::from(cells.text(row)?).to_string()),
                    false => cells.write_json(row, out)?,
                }
            }
            out.push(']');
        }
    }
    Ok(())
}

impl Outflow {
    /// The next bytes, and whether they are the last.
    async fn next(&mut self, at: &mut Position) -> Answer<(Vec<u8>, bool)> {
        let end = self.skipped.saturating_add(self.most);
        // One more than is wanted shows whether any are left out.
        let mut page = self.errand.fetch(self.operation, (end - at.fetched).saturating_add(1)).await?;
        for batch in &mut page.batches {
            let [from, to] =
                [self.skipped, end].map(|bound| bound.saturating_sub(at.fetched).min(batch.num_rows()));
            at.fetched += batch.num_rows();
            *batch = batch.slice(from, to - from);
        }
        page.batches.retain(|batch| batch.num_rows() > 0);
        page.last |= at.fetched > end;
        let bytes = self.layout.write(&page, at, at.fetched > end)?;
        (at.has_begun, at.sent) = (true, at.fetched.saturating_sub(self.skipped));
        Ok((bytes, page.last))
    }

    pub async fn into_body(mut self) -> Answer<Body> {
        let (mut start, mut at) = (Vec::new(), Position::default());
        while start.len() < HELD_BACK {
            let (bytes, is_last) = self.next(&mut at).await?;
            start.extend(bytes);
            if is_last {
                self.errand.finish().await;
                return Ok(start.into());
            }
        }
        if !self.errand.caller.can_stream {
            let reason = "a result of over a megabyte needs HTTP/1.1, also from a proxy";
            return Err(Failure::new(StatusCode::UPGRADE_REQUIRED, reason));
        }
        let rest = stream::unfold(Some(Ok((self, at))), |state| async move {
            match state? {
                Ok((mut outflow, mut at)) => Some(match outflow.next(&mut at).await {
                    Ok((bytes, false)) => (Ok(bytes), Some(Ok((outflow, at)))),
                    Ok((bytes, true)) => {
                        outflow.errand.finish().await;
                        (Ok(bytes), None)
                    }
                    Err(failure) => {
                        (Ok(format!("\nError: {}\n", failure.message).into()), Some(Err(failure.message)))
                    }
                }),
                // The response breaks off, so that no client takes it for whole. The pause lets the cause go out first.
                Err(cause) => {
                    tokio::task::yield_now().await;
                    Some((Err(io::Error::other(cause)), None))
                }
            }
        });
        Ok(Body::from_stream(stream::iter([Ok(start)]).chain(rest)))
    }
}
