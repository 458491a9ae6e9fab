//! Starts the builds that cubes' schedules call for.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::catalog::{Cube, JobKind, Task};
use crate::context::{Context, Shared};
use crate::cube::{Options, Standing};
use crate::error::Result;
use crate::job;

/// When each cube was last due.
#[derive(Default)]
pub struct Schedules(HashMap<Uuid, DateTime<Utc>>);

impl Schedules {
    pub async fn start_due(&mut self, engine: &Arc<Shared>) -> Result<()> {
        let (catalog, known, now) = (engine.log.polled()?, std::mem::take(&mut self.0), Utc::now());
        let mut due = Vec::new();
        for cube in catalog.cubes().filter(|cube| !cube.is_disabled) {
            let Some(schedule) = Options::of(cube)?.schedule else { continue };
            // A time that passed while no job engine ran is made up for.
            let last_built = || {
                cube.built.segments.iter().map(|segment| segment.built).max().unwrap_or(cube.origin.created)
            };
            let last = known.get(&cube.origin.id).copied().unwrap_or_else(last_built);
            let is_due = schedule.find_next_occurrence(&last, false).is_ok_and(|next| next <= now)
                && !job::is_busy(&catalog, cube);
            self.0.insert(cube.origin.id, if is_due { now } else { last });
            due.extend(is_due.then_some(cube));
        }
        let mut outcome = Ok(());
        for cube in due {
            outcome = start(engine, cube).await.and(outcome);
        }
        outcome
    }
}

async fn start(engine: &Arc<Shared>, cube: &Arc<Cube>) -> Result<()> {
    let context = Context::in_background(engine, &cube.origin.owner)?;
    // If the cube cannot even be looked at, the job is what tells its owner so.
    match Standing::of_all_files(&context, cube).and_then(|standing| standing.summary()) {
        Ok((_, None)) => Ok(()),
        _ => job::submit(&context, cube, Task::whole(JobKind::Build)).await.map(drop),
    }
}
