//! Starts the builds that cubes' schedules call for.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use cubegate_base::error::Result;
use cubegate_cubes::model::Options;
use cubegate_cubes::reason::{CubeStatus, Verdict};
use cubegate_cubes::validity::Validity;
use cubegate_storage::catalog::{Cube, JobKind, Task};
use cubegate_storage::ids::CubeId;

use crate::context::{EngineState, StatementContext};
use crate::job;

/// The time at which each cube was last due for a build.
#[derive(Default)]
pub struct Schedules(HashMap<CubeId, DateTime<Utc>>);

impl Schedules {
    pub async fn start_due(&mut self, engine: &Arc<EngineState>) -> Result<()> {
        let (catalog, known, now) = (engine.log.polled()?, std::mem::take(&mut self.0), Utc::now());
        let mut due = Vec::new();
        for cube in catalog.cubes().filter(|cube| !cube.is_disabled) {
            let Some(schedule) = Options::of(cube)?.schedule else { continue };
            // A time that passed while no job engine ran is made up for.
            let last_built = || {
                cube.built.segments.iter().map(|segment| segment.built).max().unwrap_or(cube.origin.created)
            };
            let last = known.get(&cube.id()).copied().unwrap_or_else(last_built);
            let is_due = schedule.find_next_occurrence(&last, false).is_ok_and(|next| next <= now)
                && !job::is_busy(&catalog, cube);
            self.0.insert(cube.id(), if is_due { now } else { last });
            due.extend(is_due.then_some(cube));
        }
        let mut outcome = Ok(());
        for cube in due {
            outcome = start(engine, cube).await.and(outcome);
        }
        outcome
    }
}

async fn start(engine: &Arc<EngineState>, cube: &Arc<Cube>) -> Result<()> {
    let context = StatementContext::in_background(engine, &cube.origin.owner)?;
    // If the cube's validity cannot even be checked, the job is what tells its owner so.
    match Validity::of_all_files(&context.cubes(), cube)
        .and_then(|validity| validity.status(context.view.started))
    {
        Ok(CubeStatus::Worst(Verdict::Ready)) => Ok(()),
        _ => job::submit(&context, cube, Task::whole(JobKind::Build)).await.map(drop),
    }
}
