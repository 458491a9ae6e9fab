//! Frees the jobs of engines that are gone, and takes up those that nobody holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use cubegate_base::error::Result;
use cubegate_conf::keys;
use cubegate_cubes::journal::Journal;
use cubegate_ha::Space;
use cubegate_protocol::ErrorKind;
use cubegate_storage::catalog::{Change, Job, JobState};
use cubegate_storage::ids::LeaseId;

use super::holder::{Hold, end};
use crate::context::EngineState;

/// A job fails once it has lost this many engines, so that one which kills each engine does not go round for ever.
const MOST_LOSSES: u32 = 5;

/// Each holder's last sign of life, and when this engine first saw it. Hosts' clocks then need not agree.
#[derive(Default)]
pub struct JobMonitor(HashMap<LeaseId, (Option<SystemTime>, Instant)>);

impl JobMonitor {
    pub async fn free_orphans(&mut self, engine: &EngineState) -> Result<()> {
        let catalog = engine.log.polled()?;
        let foreign = catalog
            .jobs()
            .filter_map(|job| Some((job, job.holder.filter(|it| !engine.jobs.held.contains_key(it))?)));
        let (foreign, known) = (Vec::from_iter(foreign), std::mem::take(&mut self.0));
        if foreign.is_empty() {
            return Ok(());
        }
        let leases = engine.jobs.registry.list(&Space::Jobs).await.ok();
        for (job, holder) in foreign {
            let life = Journal::of(&engine.warehouse, job.id).last_life()?;
            let since = known
                .get(&holder)
                .filter(|(last, _)| *last == life)
                .map_or_else(Instant::now, |(_, since)| *since);
            self.0.insert(holder, (life, since));
            if leases.as_ref().is_some_and(|leases| leases.iter().all(|lease| lease.id != holder.to_string()))
            {
                free(engine, job, "its engine has ended")?;
            } else if since.elapsed() > engine.settings.get(&keys::JOB_LEASE).0 {
                free(engine, job, "its engine gave no sign of life")?;
            }
        }
        Ok(())
    }

    pub async fn adopt(engine: &Arc<EngineState>) -> Result<()> {
        let is_free = |job: &&Arc<Job>| job.state == JobState::Pending && job.holder.is_none();
        let catalog = engine.log.polled()?;
        let mut taken = Vec::new();
        for job in Vec::from_iter(catalog.jobs().filter(is_free)) {
            taken.push((job.id, Hold::take(engine).await?));
        }
        if taken.is_empty() {
            return Ok(());
        }
        engine.log.commit(None, |catalog| {
            let held = taken.iter().filter_map(|(id, hold)| {
                Some(Job { holder: Some(hold.id), ..Job::clone(catalog.job(*id).ok().filter(is_free)?) })
            });
            Ok(held.map(|job| Change::PutJob(job.into())).collect())
        })?;
        taken.into_iter().for_each(|(id, hold)| hold.attend(id));
        Ok(())
    }
}

fn free(engine: &EngineState, seen: &Job, cause: &str) -> Result<()> {
    let losses = seen.losses + u32::from(seen.state == JobState::Running);
    if losses == MOST_LOSSES {
        let error = ErrorKind::Unavailable
            .error(format!("the job lost its engine {MOST_LOSSES} times; last, {cause}"));
        return end(engine, seen.id, seen.holder, Some(&error));
    }
    let mut is_freed = false;
    engine.log.commit(None, |catalog| {
        let job = catalog.job(seen.id).ok().filter(|job| job.holder == seen.holder);
        is_freed = job.is_some();
        let freed = job.map(|job| Job { state: JobState::Pending, holder: None, losses, ..Job::clone(job) });
        Ok(freed.into_iter().map(|job| Change::PutJob(job.into())).collect())
    })?;
    if is_freed {
        Journal::of(&engine.warehouse, seen.id).log(&format!("Waiting for the job engine: {cause}"));
    }
    Ok(())
}
