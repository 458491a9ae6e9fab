//! Checks a cube against its tables as they are now, anew for each statement.

pub mod lookups;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::error::{Result, for_client, is_outage};
use cubegate_connectors::files::FileVersion;
use cubegate_storage::catalog::Cube;

pub use lookups::{columns_read, key_column, present};
pub use versions::{TableVersions, require_change_detection};

use crate::context::CubeContext;
use crate::model::Slot;
use crate::reason::{Invalidation, Verdict};
use crate::segment::{Manifest, ModelParts, Survey};
use crate::validity::{CheckedSegment, Validity};

/// Turns a failed read into a message about damage. In a job an outage stays an error, since the job must not drop
/// segments that are only out of reach.
fn unless_outage<T>(context: &CubeContext, read: Result<T>) -> Result<Result<T, String>> {
    match read {
        Err(error) if context.job.is_some() && is_outage(&error) => Err(error),
        read => Ok(read.map_err(|error| for_client(&error).message)),
    }
}

impl Validity {
    pub fn of(context: &CubeContext, cube: &Arc<Cube>) -> Result<Arc<Self>> {
        let cache = &context.store.cache;
        let model = context.store.cache.model(&context.view, cube)?;
        let TableVersions { files, transient, versions, lacks_versions } = TableVersions::of(context, cube)?;
        let known = cache.validities.get(&cube.id()).map(|known| known.clone());
        if let Some(known) = known.filter(|known| {
            Arc::ptr_eq(&known.cube, cube)
                && Arc::ptr_eq(&known.model, &model)
                && known.files == files
                && known.versions == versions
                && known.transient == transient
                && !known.is_provisional
        }) {
            return Ok(known);
        }
        let (segments, cells, unsurveyed, bounds, is_provisional) = Default::default();
        let mut validity = Self {
            cube: cube.clone(),
            parts: Arc::new(ModelParts::of(&model, &context.view.source(&model.fact)?.table)?),
            model,
            files,
            versions,
            segments,
            cells,
            unsurveyed,
            transient,
            lacks_versions,
            bounds,
            is_provisional,
        };
        validity.check_segments(context)?;
        let validity = Arc::new(validity);
        cache.validities.insert(cube.id(), validity.clone());
        Ok(validity)
    }

    /// Checks the cube as [`Self::of`] does, and also looks for all of each segment's files. A query looks only for
    /// those that it reads.
    pub fn of_all_files(context: &CubeContext, cube: &Arc<Cube>) -> Result<Self> {
        let mut validity = Self::clone(&*Self::of(context, cube)?);
        let warehouse = &context.store.warehouse;
        warehouse.marks.refresh()?;
        let of_all = warehouse.damage_now(validity.dictionary_files())?;
        // Segments of one step share a folder, which a server then lists once.
        let manifests = validity.segments.iter().filter_map(|checked| checked.manifest.as_ref());
        let is_whole = warehouse.damage_now(manifests.flat_map(|manifest| manifest.files()))?.is_none();
        for (place, checked) in validity.segments.iter_mut().enumerate() {
            let suspects =
                checked.manifest.iter().filter(|_| !is_whole).flat_map(|manifest| manifest.files());
            if let Some(damage) = of_all.clone().or(warehouse.damage_now(suspects)?) {
                checked.verdict = Verdict::Damaged(Invalidation::Failure(damage));
                validity.cells.iter_mut().for_each(|cell| _ = cell.holder.take_if(|holder| *holder == place));
            }
        }
        Ok(validity)
    }

    fn check_segments(&mut self, context: &CubeContext) -> Result<()> {
        let cube = self.cube.clone();
        let files = self.files.clone();
        let cache = &context.store.cache;
        let survey = cube
            .built
            .survey
            .as_ref()
            .map(|path| cache.survey(&context.store.warehouse, cube.id(), path))
            .transpose();
        let survey = unless_outage(context, survey)?;
        self.is_provisional = survey.is_err();
        let fitting =
            survey.as_ref().ok().and_then(Option::as_deref).filter(|it| self.parts.fit_survey(&it.basis));
        self.find_cells(fitting.unwrap_or(&Survey::default()))?;
        let places = HashMap::<_, _>::from_iter(
            self.cells.iter().enumerate().map(|(place, cell)| ((&files[cell.file], cell.slot), place)),
        );
        for segment in &cube.built.segments {
            let manifest = unless_outage(context, cache.manifest(&context.store.warehouse, segment))?;
            let verdict = match (&survey, &manifest) {
                (Err(damage), _) | (_, Err(damage)) => {
                    Verdict::Damaged(Invalidation::Failure(damage.clone()))
                }
                (_, Ok(manifest)) if let Some(reason) = self.parts.invalidation(manifest) => {
                    Verdict::Obsolete(reason)
                }
                _ if self.lacks_versions => Verdict::Stale(Invalidation::NoChangeQuery),
                (_, Ok(manifest)) => self.check_segment(context, manifest, &places),
            };
            self.is_provisional |= manifest.is_err();
            let manifest = manifest.ok();
            let segment = segment.clone();
            let slots = manifest.as_deref().map(Manifest::slots).unwrap_or_default();
            self.segments.push(CheckedSegment { segment, manifest, slots, verdict });
        }
        Ok(())
    }

    /// Gives the verdict on one segment. If the segment is valid, it becomes the holder of its cells.
    fn check_segment(
        &mut self,
        context: &CubeContext,
        manifest: &Manifest,
        places: &HashMap<(&FileVersion, Slot), usize>,
    ) -> Verdict {
        let cells = manifest
            .covers
            .iter()
            .flat_map(|(file, slots)| slots.iter().map(move |slot| places.get(&(file, *slot))));
        let Some(cells) = cells.collect::<Option<Vec<_>>>() else {
            return Verdict::Stale(Invalidation::TableChanged(self.model.fact.clone()));
        };
        let is_foreign = manifest.proofs.len() != self.versions.len()
            || manifest.lookups.iter().any(|seen| !(1..=self.versions.len()).contains(&seen.position));
        if is_foreign || cells.iter().any(|cell| self.cells[**cell].holder.is_some()) {
            return Verdict::Damaged(Invalidation::MisplacedManifest);
        }
        for seen in manifest.lookups.iter().filter(|seen| seen.version != self.versions[seen.position - 1]) {
            let invalidation =
                lookups::invalidation(context, &self.model, seen, &self.versions[seen.position - 1]);
            self.is_provisional |= invalidation.is_err();
            if let Some(reason) =
                invalidation.unwrap_or_else(|error| Some(Invalidation::Failure(for_client(&error).message)))
            {
                return Verdict::Stale(reason);
            }
        }
        cells.into_iter().for_each(|cell| self.cells[*cell].holder = Some(self.segments.len()));
        if manifest.revision == self.cube.definition.revision { Verdict::Ready } else { Verdict::Outdated }
    }
}
