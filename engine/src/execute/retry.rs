//! The failures after which a statement runs again. They come before it has given a row or committed anything.

use cubegate_conf::{Routing, keys};
use cubegate_protocol::{Error, ErrorKind};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;

use crate::compute::{Lane, Running};
use crate::context::Context;
use crate::error::{Result, for_client, wrap};
use crate::operation::contain_panic;
use crate::session::refused;
use crate::store::{CHANGED, DAMAGED};

pub const MOST_RETRIES: usize = 4;

/// Starts a plan. DataFusion's rules can combine into steps that do not fit together, so after an internal error it
/// starts once more without most of them.
pub async fn run(context: &Context, plan: &LogicalPlan, lane: Lane) -> Result<Running> {
    let runner = context.runner()?;
    let first = contain_panic(async { Ok(runner.run(plan.clone(), lane).await) }).await;
    match first.unwrap_or_else(|panic| Err(wrap(panic))) {
        Err(error)
            if matches!(lane, Lane::Parallel | Lane::Serial)
                && for_client(&error).kind == ErrorKind::Internal =>
        {
            let warning = "the query was planned again with fewer rules, after an internal error";
            tracing::error!("{warning}: {error}");
            context.operation.warn(ErrorKind::Warning.error(warning));
            runner.run(plan.clone(), Lane::Cautious).await
        }
        outcome => outcome,
    }
}

/// What the next try works with. It goes by the message, since readers and executors pass on nothing else.
pub fn after(context: &Context, error: &DataFusionError) -> Result<Option<Context>> {
    let (Error { kind, message }, settings) = (for_client(error), &context.state.settings);
    // A COMMIT that has lost would find nothing to commit, and so succeed.
    if kind == ErrorKind::Conflict {
        return Ok(None);
    }
    let is_from_cube = context.operation.route().is_some_and(|route| !route.hits.is_empty());
    let (again, line) = if message.contains(CHANGED) {
        (context.renewed(|_| ())?, "Starting again, since a file has changed")
    } else if message.contains(DAMAGED) && is_from_cube && settings.get(&keys::CUBE_ROUTING) == Routing::Auto
    {
        let mut again = context.renewed(|_| ())?;
        again.state.settings.impose(&keys::CUBE_ROUTING, Routing::Off.name()).map_err(refused)?;
        (again, "Starting again without cubes, since a file is damaged")
    } else {
        return Ok(None);
    };
    tracing::warn!("{line}: {message}");
    context.operation.log(line.to_owned());
    context.operation.forget_route();
    Ok(Some(again))
}
