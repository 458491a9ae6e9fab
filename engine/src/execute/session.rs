//! The statements that change only their session: SET, and those of transactions.
//!
//! Each statement commits by itself. A transaction only remembers whether it wrote, so that ROLLBACK can say so.

use cubegate_protocol::ErrorKind;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::query::run_routed;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::session::Transaction;
use crate::sql::{Assigned, Assignment, Planner, Query, TransactionStep};

pub fn set(context: &Context, key: &str, value: &str) -> Result<()> {
    let warning = context.session.change(|state| state.set(key, value))?;
    warning.into_iter().for_each(|warning| context.operation.warn(ErrorKind::Warning.error(warning)));
    Ok(())
}

/// All take effect, or none.
pub async fn assign(context: &Context, assignments: Vec<Assignment>) -> Result<()> {
    let mut values = Vec::new();
    for Assignment { name, value } in assignments {
        values.push(match value {
            Assigned::Default => (name, None),
            Assigned::Text(text) => (name, Some(text.into())),
            Assigned::Query(query) => (name, Some(only_value(context, &query).await?)),
        });
    }
    let warnings = context.session.change(|state| {
        let warnings =
            values.into_iter().map(|(name, value)| state.assign(&name, value)).collect::<Result<Vec<_>>>();
        if state.mysql.autocommit() && !context.state.mysql.autocommit() {
            state.transaction = None;
        }
        warnings
    })?;
    warnings
        .into_iter()
        .flatten()
        .for_each(|warning| context.operation.warn(ErrorKind::Warning.error(warning)));
    Ok(())
}

async fn only_value(context: &Context, query: &Query) -> Result<ScalarValue> {
    let batches: Vec<_> =
        run_routed(context, Planner::new(context).plan(query)?).await?.try_collect().await?;
    match batches.iter().find(|batch| batch.num_rows() > 0) {
        Some(batch) => ScalarValue::try_from_array(batch.column(0), 0).map(ScalarValue::compacted),
        None => Ok(ScalarValue::Null),
    }
}

pub fn transact(context: &Context, step: TransactionStep) -> Result<()> {
    let next = match step {
        TransactionStep::Begin { is_read_only } => Some(Transaction { is_read_only, has_written: false }),
        TransactionStep::Commit | TransactionStep::Rollback => None,
    };
    let ended = context.session.change(|state| Ok(std::mem::replace(&mut state.transaction, next)))?;
    if matches!(step, TransactionStep::Rollback) && ended.is_some_and(|ended| ended.has_written) {
        let warning = "the changes could not be rolled back: each statement commits by itself";
        context.operation.warn(ErrorKind::NotRolledBack.error(warning));
    }
    Ok(())
}

pub fn require_writable(context: &Context) -> Result<()> {
    if context.state.mysql.is_read_only() || context.state.transaction.is_some_and(|open| open.is_read_only) {
        bail!(ReadOnly, "cannot write in a READ ONLY transaction");
    }
    Ok(())
}

pub fn note_write(context: &Context) -> Result<()> {
    context.session.change(|state| {
        if state.transaction.is_some() || !state.mysql.autocommit() {
            state.transaction = Some(Transaction { is_read_only: false, has_written: true });
        }
        Ok(())
    })
}
