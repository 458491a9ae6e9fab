//! The steps of a job: survey, design, build, expire, merge and compact.

use std::sync::Arc;

use cubegate_conf::{ComputeMode, keys};
use cubegate_protocol::ErrorKind;

use super::attend::require_holder;
use super::{Journal, Steps};
use crate::access::require_cube_sources;
use crate::build::{self, Written, plan};
use crate::catalog::{Built, Catalog, Change, Cube, Job, JobKind};
use crate::context::{Context, Shared};
use crate::cube::{Options, Slot, Standing, StoredValues};
use crate::design::{first_design, is_owed_a_design};
use crate::error::{Result, about, bail, for_client};
use crate::session::refused;
use crate::warehouse::Area;

/// Of starting again because a file changed while it was read.
const TRIES: usize = 3;
/// The guessed shares of the work. How much there is to merge shows only at the end.
const SURVEY_SHARE: f64 = 0.05;
const BUILD_SHARE: f64 = 0.9;

struct Work {
    engine: Arc<Shared>,
    /// As it was when this engine started it.
    job: Job,
    steps: Steps,
    has_worked: bool,
}

pub async fn carry_out(engine: Arc<Shared>, job: Job) -> Result<()> {
    let steps = Steps::new(Journal::of(&engine.warehouse, job.id));
    let (mut work, mut tries) = (Work { engine, job, steps, has_worked: false }, 1);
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

impl Work {
    /// The cube and its tables as they are now.
    fn look(&self) -> Result<(Context, Standing)> {
        let catalog = self.engine.log.current()?;
        require_holder(&catalog, &self.job)?;
        let mut context = Context::in_background(&self.engine, &catalog.cube(&self.job.cube)?.origin.owner)?;
        context.job = Some(self.job.id);
        let cube = context.catalog.cube(&self.job.cube)?;
        if let Some(place) =
            Options::of(cube)?.compute.or(self.job.task.is_on_cluster.then_some(ComputeMode::Cluster))
        {
            context.state.settings.impose(&keys::COMPUTE, place.name()).map_err(refused)?;
        }
        require_cube_sources(&context, &cube.definition, &cube.options).map_err(|error| {
            about(
                &format!("cube {} is built with the rights of its owner {}", cube.name, cube.origin.owner),
                error,
            )
        })?;
        let standing = Standing::of_all_files(&context, cube)?;
        Ok((context, standing))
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
        let (mut context, mut standing) = self.look()?;
        if let Some(damage) = self.engine.warehouse.damage_now(standing.dictionary_files())? {
            self.steps.log(&format!("Dropping all segments: {damage}"));
            self.engine.log.commit(None, |catalog| {
                require_holder(catalog, &self.job)?;
                let cube = Cube { built: Built::default(), ..Cube::clone(catalog.cube(&self.job.cube)?) };
                Ok(vec![Change::PutCube(cube.into())])
            })?;
            (context, standing) = self.look()?;
        }
        let new_files = standing.to_survey().count();
        if new_files > 0 || standing.cube.built.survey.is_none() || standing.is_provisional {
            self.steps.begin(format!("survey {new_files} new files"), SURVEY_SHARE);
            let written = build::survey(&context, &standing, &mut self.steps).await?;
            self.commit(written)?;
        }
        Ok(())
    }

    async fn design(&mut self) -> Result<()> {
        let (context, standing) = self.look()?;
        if !is_owed_a_design(&standing) {
            return Ok(());
        }
        self.steps.begin("choose the cuboids and their order".to_owned(), SURVEY_SHARE);
        let definition = Arc::new(first_design(&context, &standing).await?);
        self.engine.log.commit(None, |catalog| {
            require_holder(catalog, &self.job)?;
            let cube = catalog.cube(&self.job.cube)?;
            if cube.definition != standing.cube.definition {
                bail!(Conflict, "cube {} was altered while its cuboids were chosen", cube.name);
            }
            Ok(vec![Change::PutCube(Cube { definition: definition.clone(), ..Cube::clone(cube) }.into())])
        })?;
        self.steps.end(&format!("committed {} cuboids", definition.cuboids_to_build().len()));
        Ok(())
    }

    async fn build(&mut self) -> Result<()> {
        let (mut context, mut standing) = self.look()?;
        // A database that has changed since its survey has no cell that is known.
        if standing.cells.is_empty() && standing.to_survey().next().is_some() {
            self.survey().await?;
            (context, standing) = self.look()?;
            if standing.cells.is_empty() && standing.to_survey().next().is_some() {
                bail!(Conflict, "table {} changed while the cube was being built", standing.model.fact);
            }
        }
        let passes = plan::passes(&standing, &self.job, self.engine.settings.get(&keys::STEP_ROWS))?;
        let (all_rows, mut snapshots) =
            (passes.iter().map(|pass| pass.rows).sum::<u64>().max(1) as f64, Vec::new());
        let mut rows_left = all_rows / BUILD_SHARE;
        for pass in &passes {
            let slots = pass.cells.iter().map(|cell| standing.cells[*cell].slot);
            let step = if pass.cells.is_empty() {
                "drop stale segments".to_owned()
            } else {
                format!("build {}", span(&standing, slots))
            };
            self.steps.begin(step, pass.rows as f64 / rows_left);
            rows_left -= pass.rows as f64;
            let written =
                build::build(&context, &standing, (&self.job, pass), &mut snapshots, &mut self.steps).await?;
            self.commit(written)?;
        }
        Ok(())
    }

    async fn merge(&mut self) -> Result<()> {
        let (mut context, mut standing) = self.look()?;
        let removed = plan::expired(&standing, &self.job.task)?;
        if !removed.is_empty() {
            self.steps.begin("drop the segments that have expired".to_owned(), 0.0);
            self.commit(Written { removed, ..Written::default() })?;
            (context, standing) = self.look()?;
        }
        let merges = plan::merges(&standing, &self.job.task)?;
        for (done, parts) in merges.iter().enumerate() {
            let span = span(&standing, parts.iter().flat_map(|judged| judged.slots.clone()));
            let step = if parts.len() == 1 {
                format!("reshape {span}")
            } else {
                format!("merge {} segments of {span}", parts.len())
            };
            self.steps.begin(step, 1.0 / (merges.len() - done) as f64);
            let written = build::merge(&context, &standing, &self.job, parts, &mut self.steps).await?;
            self.commit(written)?;
        }
        Ok(())
    }

    async fn compact(&mut self) -> Result<()> {
        let catalog = self.engine.log.current()?;
        for (state, files) in &catalog.cube(&self.job.cube)?.built.dictionaries {
            let Some(first) = build::first_to_compact(files) else { continue };
            let (context, standing) = self.look()?;
            let built = &standing.cube.built;
            if built.dictionaries.get(state) != Some(files) {
                continue;
            }
            self.steps.begin(format!("merge {} files of a dictionary", files.len() - first), 0.0);
            let draft = context.draft(Area::of(&standing.cube))?;
            let merged = build::compact(&context, &standing, (state, first), &draft).await?;
            let next_id = StoredValues::of(&self.engine.warehouse, built, state).next_id;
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

    fn commit(&mut self, Written { draft, removed, added }: Written) -> Result<()> {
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

fn span(standing: &Standing, slots: impl Iterator<Item = Slot>) -> String {
    match standing.range_of(&slots.collect()) {
        Some(range) => format!("{} to {}", range.start, range.end).replace(" 00:00:00", ""),
        None if standing.model.partition.is_some() => "the rows without a time".to_owned(),
        None => "the rows".to_owned(),
    }
}
