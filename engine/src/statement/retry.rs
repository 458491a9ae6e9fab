//! Decides after which failures a statement runs again. They come before it has given a row or committed anything.

use cubegate_base::error::{Result, for_client};
use cubegate_conf::{Routing, keys};
use cubegate_protocol::{Error, ErrorKind};
use cubegate_storage::store::{CHANGED, DAMAGED};
use datafusion::error::DataFusionError;

use crate::context::StatementContext;

pub const MOST_RETRIES: usize = 4;

/// Returns the context for the next try, or None if there is to be none. It goes by the error's message, since readers
/// and executors pass on nothing else.
pub fn after(context: &StatementContext, error: &DataFusionError) -> Result<Option<StatementContext>> {
    let Error { kind, message } = for_client(error);
    let settings = &context.state.settings;
    // A COMMIT that has lost a conflict would find nothing to commit on a second try, and so succeed.
    if kind == ErrorKind::Conflict {
        return Ok(None);
    }
    let is_from_cube = context.operation.route().is_some_and(|route| !route.hits.is_empty());
    let (again, line) = if message.contains(CHANGED) {
        (context.renewed(|_| ())?, "Starting again, since a file has changed")
    } else if message.contains(DAMAGED) && is_from_cube && settings.get(&keys::CUBE_ROUTING) == Routing::Auto
    {
        let again = context.renewed(|_| ())?.with_setting(&keys::CUBE_ROUTING, Routing::Off.name())?;
        (again, "Starting again without cubes, since a file is damaged")
    } else {
        return Ok(None);
    };
    tracing::warn!("{line}: {message}");
    context.operation.notes.log(line.to_owned());
    context.operation.forget_route();
    Ok(Some(again))
}
