//! Carries out the steps of a job: survey, design, build, expire, merge and compact.

use std::sync::Arc;

use cubegate_base::error::{Result, about, bail, for_client};
use cubegate_conf::{ComputeMode, keys};
use cubegate_cubes::build;
use cubegate_cubes::build::{StepOutput, plan};
use cubegate_cubes::design::{first_design, is_owed_a_design};
use cubegate_cubes::journal::{JobProgress, Journal};
use cubegate_cubes::model::{Options, Slot};
use cubegate_cubes::segment::DictionaryFiles;
use cubegate_cubes::validity::Validity;
use cubegate_protocol::ErrorKind;
use cubegate_storage::catalog::{Built, Catalog, Change, Cube, Job, JobKind};

use crate::access::require_cube_sources;
use crate::context::{EngineState, StatementContext};

/// How often a job is tried after conflicts, such as a file that changed while it was read.
const TRIES: usize = 3;
/// The guessed shares of the work. How much there is to merge shows only at the end.
const SURVEY_SHARE: f64 = 0.05;
const BUILD_SHARE: f64 = 0.9;

struct JobRun {
    engine: Arc<EngineState>,
    /// The job as it was when this engine started it.
    job: Job,
    steps: JobProgress,
    has_worked: bool,
}

pub async fn carry_out(engine: Arc<EngineState>, job: Job) -> Result<()> {
    let steps = JobProgress::new(Journal::of(&engine.warehouse, job.id));
    let mut work = JobRun { engine, job, steps, has_worked: false };
    let mut tries = 1;
    loop {
        match work.all().await {
            Err(error) if for_client(&error).kind == ErrorKind::Conflict && tries < TRIES => {
                work.steps.log(&format!("Starting again: {}", for_client(&error)));
                tries += 1;
            }
            outcome => return outcome,
        }
    }
}

impl JobRun {
    /// Returns a context and the cube's validity, for the cube and its tables as they are now.
    fn look(&self) -> Result<(StatementContext, Validity)> {
        let catalog = self.engine.log.current()?;
        require_holder(&catalog, &self.job)?;
        let mut context =
            StatementContext::in_background(&self.engine, &catalog.cube(&self.job.cube)?.origin.owner)?;
        context.job = Some(self.job.id);
        let cube = &context.view.catalog.cube(&self.job.cube)?.clone();
        if let Some(place) =
            Options::of(cube)?.compute.or(self.job.task.is_on_cluster.then_some(ComputeMode::Cluster))
        {
            context = context.with_setting(&keys::COMPUTE, place.name())?;
        }
        require_cube_sources(&context, &cube.definition, &cube.options).map_err(|error| {
            about(
                &format!("cube {} is built with the rights of its owner {}", cube.name, cube.origin.owner),
                error,
            )
        })?;
        let validity = Validity::of_all_files(&context.cubes(), cube)?;
        Ok((context, validity))
    }

    async fn all(&mut self) -> Result<()> {
        if self.job.task.kind != JobKind::Merge {
            self.survey().await?;
            self.design().await?;
            self.build().await?;
        }
        self.merge().await?;
        self.compact().await?;
        self.steps.log(&match (self.has_worked, self.job.task.kind) {
            (true, _) => format!("The {} of cube {} is done", self.job.task.kind.name(), self.job.cube),
            (false, JobKind::Merge) => format!("Cube {} has no valid segments to merge", self.job.cube),
            (false, _) => format!("Cube {} is up to date", self.job.cube),
        });
        Ok(())
    }

    async fn survey(&mut self) -> Result<()> {
        let (mut context, mut validity) = self.look()?;
        if let Some(damage) = self.engine.warehouse.damage_now(validity.dictionary_files())? {
            self.steps.log(&format!("Dropping all segments: {damage}"));
            self.engine.log.commit(None, |catalog| {
                require_holder(catalog, &self.job)?;
                let cube = Cube { built: Built::default(), ..Cube::clone(catalog.cube(&self.job.cube)?) };
                Ok(vec![Change::PutCube(cube.into())])
            })?;
            (context, validity) = self.look()?;
        }
        let new_files = validity.to_survey().count();
        if new_files > 0 || validity.cube.built.survey.is_none() || validity.is_provisional {
            self.steps.begin(format!("survey {new_files} new files"), SURVEY_SHARE);
            let written = build::survey(&context.cubes(), &validity, &mut self.steps).await?;
            self.commit(written)?;
        }
        Ok(())
    }

    async fn design(&mut self) -> Result<()> {
        let (context, validity) = self.look()?;
        if !is_owed_a_design(&validity) {
            return Ok(());
        }
        self.steps.begin("choose the cuboids and their order".to_owned(), SURVEY_SHARE);
        let definition = Arc::new(first_design(&context.cubes(), &validity).await?);
        self.engine.log.commit(None, |catalog| {
            require_holder(catalog, &self.job)?;
            let cube = catalog.cube(&self.job.cube)?;
            if cube.definition != validity.cube.definition {
                bail!(Conflict, "cube {} was altered while its cuboids were chosen", cube.name);
            }
            Ok(vec![Change::PutCube(Cube { definition: definition.clone(), ..Cube::clone(cube) }.into())])
        })?;
        self.steps.end(&format!("committed {} cuboids", definition.cuboids_to_build().len()));
        Ok(())
    }

    async fn build(&mut self) -> Result<()> {
        let (mut context, mut validity) = self.look()?;
        // A database that has changed since its survey has no cell that is known.
        if validity.cells.is_empty() && validity.to_survey().next().is_some() {
            self.survey().await?;
            (context, validity) = self.look()?;
            if validity.cells.is_empty() && validity.to_survey().next().is_some() {
                bail!(Conflict, "table {} changed while the cube was being built", validity.model.fact);
            }
        }
        let passes = plan::passes(
            &validity,
            &self.job,
            self.engine.settings.get(&keys::STEP_ROWS),
            context.view.started,
        )?;
        let all_rows = passes.iter().map(|pass| pass.rows).sum::<u64>().max(1) as f64;
        let mut snapshots = Vec::new();
        let mut rows_left = all_rows / BUILD_SHARE;
        for pass in &passes {
            let slots = pass.cells.iter().map(|cell| validity.cells[*cell].slot);
            let step = if pass.cells.is_empty() {
                "drop stale segments".to_owned()
            } else {
                format!("build {}", span(&validity, slots))
            };
            self.steps.begin(step, pass.rows as f64 / rows_left);
            rows_left -= pass.rows as f64;
            let written =
                build::build(&context.cubes(), &validity, (&self.job, pass), &mut snapshots, &mut self.steps)
                    .await?;
            self.commit(written)?;
        }
        Ok(())
    }

    async fn merge(&mut self) -> Result<()> {
        let (mut context, mut validity) = self.look()?;
        let removed = plan::expired(&validity, &self.job.task, context.view.started)?;
        if !removed.is_empty() {
            self.steps.begin("drop the segments that have expired".to_owned(), 0.0);
            self.commit(StepOutput { removed, ..StepOutput::default() })?;
            (context, validity) = self.look()?;
        }
        let merges = plan::merges(&validity, &self.job.task)?;
        for (done, parts) in merges.iter().enumerate() {
            let span = span(&validity, parts.iter().flat_map(|checked| checked.slots.clone()));
            let step = if parts.len() == 1 {
                format!("reshape {span}")
            } else {
                format!("merge {} segments of {span}", parts.len())
            };
            self.steps.begin(step, 1.0 / (merges.len() - done) as f64);
            let written =
                build::merge(&context.cubes(), &validity, &self.job, parts, &mut self.steps).await?;
            self.commit(written)?;
        }
        Ok(())
    }

    async fn compact(&mut self) -> Result<()> {
        let catalog = self.engine.log.current()?;
        for (state, files) in &catalog.cube(&self.job.cube)?.built.dictionaries {
            let Some(first) = build::first_to_compact(files) else { continue };
            let (context, validity) = self.look()?;
            let built = &validity.cube.built;
            if built.dictionaries.get(state) != Some(files) {
                continue;
            }
            self.steps.begin(format!("merge {} files of a dictionary", files.len() - first), 0.0);
            let draft = context.draft(validity.cube.area())?;
            let merged = build::compact(&context.cubes(), &validity, (state, first), &draft).await?;
            let next_id = DictionaryFiles::of(&self.engine.warehouse, built, state).next_id;
            self.engine.log.commit(Some(draft), |catalog| {
                require_holder(catalog, &self.job)?;
                let mut cube = Cube::clone(catalog.cube(&self.job.cube)?);
                let before =
                    cube.built.dictionaries.insert(state.clone(), [&files[..first], &merged].concat());
                if before.as_ref() != Some(files) {
                    bail!(Conflict, "cube {} was purged while its dictionary was merged", cube.name);
                }
                cube.built.next_ids.insert(state.clone(), next_id);
                Ok(vec![Change::PutCube(cube.into())])
            })?;
            self.steps.end(&format!("committed {} values", merged.iter().map(|file| file.rows).sum::<u64>()));
        }
        Ok(())
    }

    fn commit(&mut self, StepOutput { draft, removed, added }: StepOutput) -> Result<()> {
        let change = Change::WriteSegments {
            cube: self.job.cube.clone(),
            removed: removed.clone(),
            added: added.clone(),
        };
        self.engine.log.commit(draft, |catalog: &Catalog| {
            require_holder(catalog, &self.job).map(|_| vec![change.clone()])
        })?;
        self.has_worked = true;
        self.steps.end(&match (added.segments.len(), removed.len()) {
            (0, 0) => "committed".to_owned(),
            (new, 0) => format!("committed {new} segments"),
            (new, old) => format!("committed {new} segments in place of {old}"),
        });
        Ok(())
    }
}

fn span(validity: &Validity, slots: impl Iterator<Item = Slot>) -> String {
    match validity.range_of(&slots.collect()) {
        Some(range) => format!("{} to {}", range.start, range.end).replace(" 00:00:00", ""),
        None if validity.model.partition.is_some() => "the rows without a time".to_owned(),
        None => "the rows".to_owned(),
    }
}

/// Fails unless the catalog still names the job's lease, which keeps a former holder from committing. `job` is as its
/// engine started it.
pub fn require_holder(catalog: &Catalog, job: &Job) -> Result<()> {
    if catalog.job(job.id)?.holder != job.holder {
        bail!(Canceled, "job {} was paused, canceled or taken over", job.id);
    }
    Ok(())
}
