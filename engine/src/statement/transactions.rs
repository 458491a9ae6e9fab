//! Begins, commits and rolls back a session's transaction.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_storage::transaction::Transaction;
use cubegate_syntax::command::{TransactionStep, Write};

use crate::context::StatementContext;

fn take_open(context: &StatementContext) -> Result<Option<Arc<Transaction>>> {
    context.session.change(|state| Ok(state.transaction.take()))
}

pub fn commit(context: &StatementContext) -> Result<()> {
    take_open(context)?.map_or(Ok(()), |open| open.commit(&context.engine.log))
}

pub fn step(context: &StatementContext, step: TransactionStep) -> Result<()> {
    match step {
        TransactionStep::Begin { is_read_only } => {
            commit(context)?;
            let begun = Transaction::begin(is_read_only);
            context.session.change(|state| Ok(state.transaction.replace(begun))).map(drop)
        }
        TransactionStep::Commit => commit(context),
        TransactionStep::Rollback => take_open(context).map(|open| drop(open.inspect(|it| it.roll_back()))),
    }
}

/// Begins or commits a transaction, as the write needs. If it does either, it returns the context in which the
/// statement goes on.
pub fn before(context: &StatementContext, write: &Write) -> Result<Option<StatementContext>> {
    let (mysql, open) = (&context.state.mysql, &context.state.transaction);
    if mysql.is_read_only() || open.as_ref().is_some_and(|open| open.is_read_only) {
        bail!(ReadOnly, "cannot write in a READ ONLY transaction");
    }
    let is_of_rows = matches!(write, Write::Insert(_) | Write::Delete(..) | Write::Truncate(..));
    let transaction = match open {
        Some(_) if !is_of_rows => commit(context).map(|()| None)?,
        None if is_of_rows && !mysql.autocommit() => context.session.change(|state| {
            Ok(Some(state.transaction.get_or_insert_with(|| Transaction::begin(false)).clone()))
        })?,
        _ => return Ok(None),
    };
    context.renewed(|state| state.transaction = transaction).map(Some)
}
