//! Carries out SET, in all its forms.

use cubegate_base::error::Result;
use cubegate_planner::plan::Planner;
use cubegate_protocol::ErrorKind;
use cubegate_syntax::command::{Assigned, Assignment};
use cubegate_syntax::normalize::Query;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::query::run_routed;
use super::transactions;
use crate::context::StatementContext;
use crate::session::SessionState;

pub fn set(context: &StatementContext, key: &str, value: &str) -> Result<()> {
    let warning = context.session.change(|state| state.set(key, value))?;
    warning.into_iter().for_each(|warning| context.operation.notes.warn(ErrorKind::Warning.error(warning)));
    Ok(())
}

/// Makes the assignments of one SET. All of them take effect, or none.
pub async fn assign(context: &StatementContext, assignments: Vec<Assignment>) -> Result<()> {
    let mut values = Vec::new();
    for Assignment { name, value } in assignments {
        values.push(match value {
            Assigned::Default => (name, None),
            Assigned::Text(text) => (name, Some(text.into())),
            Assigned::Query(query) => (name, Some(only_value(context, &query).await?)),
        });
    }
    let assign_all = |state: &mut SessionState| {
        values.iter().map(|(name, value)| state.assign(name, value.clone())).collect::<Result<Vec<_>>>()
    };
    if !context.state.mysql.autocommit() {
        let mut after = SessionState::clone(&context.state);
        assign_all(&mut after)?;
        if after.mysql.autocommit() {
            transactions::commit(context)?;
        }
    }
    let warnings = context.session.change(assign_all)?;
    warnings
        .into_iter()
        .flatten()
        .for_each(|warning| context.operation.notes.warn(ErrorKind::Warning.error(warning)));
    Ok(())
}

async fn only_value(context: &StatementContext, query: &Query) -> Result<ScalarValue> {
    let batches: Vec<_> =
        run_routed(context, Planner::new(&context.view).plan(query)?).await?.try_collect().await?;
    match batches.iter().find(|batch| batch.num_rows() > 0) {
        Some(batch) => ScalarValue::try_from_array(batch.column(0), 0).map(ScalarValue::compacted),
        None => Ok(ScalarValue::Null),
    }
}
