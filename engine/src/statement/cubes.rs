//! Carries out BUILD, REFRESH, MERGE, ALTER, OPTIMIZE and PURGE CUBE.

use cubegate_base::error::{Result, about, bail};
use cubegate_cubes::definition::altered_cube;
use cubegate_cubes::design;
use cubegate_functions::time::Unit;
use cubegate_storage::catalog::{Built, Change, Cube, JobKind, JobState, Name, Task};
use cubegate_storage::ids::JobId;
use cubegate_syntax::command::CubeChange;
use datafusion::arrow::array::RecordBatch;

use crate::context::StatementContext;
use crate::job;

pub async fn start_job(context: &StatementContext, name: &Name, task: Task) -> Result<JobId> {
    let cube = context.view.catalog.cube(name)?;
    if let Some(range) = &task.range {
        let Some(partitioning) = &cube.definition.partitioning else {
            bail!(Invalid, "cube {name} has no PARTITION BY, and so no ranges")
        };
        for bound in [range.start, range.end] {
            if Unit::named(&partitioning.every)?.start_of(bound)? != bound {
                bail!(
                    Invalid,
                    "{bound} is not the start of a {}, by which cube {name} is partitioned",
                    partitioning.every
                );
            }
        }
        if range.is_empty() {
            bail!(Invalid, "the range is empty: TO is not included, and must be after FROM");
        }
    }
    job::submit(context, cube, Task { is_on_cluster: context.runner().is_on_cluster(), ..task }).await
}

/// Alters a cube, and returns the backfill job that this has started, if any.
pub async fn alter(context: &StatementContext, name: &Name, change: &CubeChange) -> Result<Option<JobId>> {
    let is_of_shape = !matches!(change, CubeChange::Enable(_) | CubeChange::SetOptions(_));
    let (id, hold) = (JobId::random(), if is_of_shape { job::hold(&context.engine).await? } else { None });
    let mut backfills = false;
    context.commit(None, |catalog| {
        let cube = catalog.cube(name)?;
        let altered = altered_cube(&context.with_catalog(catalog.clone()).cubes(), cube, change);
        let altered = altered.map_err(|error| about(&format!("cube {name}"), error))?;
        let is_queued = catalog.jobs().any(|job| {
            job.cube_id == cube.id() && job.task.kind == JobKind::Backfill && job.state == JobState::Pending
        });
        let has_segments = !cube.built.segments.is_empty() || job::is_busy(catalog, cube);
        backfills = altered.definition.revision != cube.definition.revision && has_segments && !is_queued;
        let backfill = || {
            job::submission(
                catalog,
                cube,
                (
                    id,
                    Task {
                        is_on_cluster: context.runner().is_on_cluster(),
                        ..Task::whole(JobKind::Backfill)
                    },
                ),
                context.session.user.name(),
                hold.as_ref(),
            )
        };
        Ok(backfills
            .then(backfill)
            .transpose()?
            .into_iter()
            .chain([Change::PutCube(altered.into())])
            .collect())
    })?;
    if backfills {
        context.operation.notes.log(format!("Job {id} brings the segments up to date"));
        hold.into_iter().for_each(|hold| hold.attend(id));
    }
    Ok(backfills.then_some(id))
}

pub async fn optimize(context: &StatementContext, name: &Name, waits: bool) -> Result<RecordBatch> {
    let optimized = design::optimized(&context.cubes(), context.view.catalog.cube(name)?).await;
    let (cuboids, changes) = optimized.map_err(|error| about(&format!("cube {name}"), error))?;
    if let Some(id) = alter(context, name, &CubeChange::SetCuboids(cuboids)).await?.filter(|_| waits) {
        job::follow(context, id).await?;
    }
    Ok(changes)
}

pub fn purge(context: &StatementContext, name: &Name) -> Result<()> {
    context.commit(None, |catalog| {
        let cube = catalog.cube(name)?;
        let purged = Change::PutCube(Cube { built: Built::default(), ..Cube::clone(cube) }.into());
        Ok([job::cancel_all(catalog, cube), vec![purged]].concat())
    })
}
