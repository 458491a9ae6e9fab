//! Makes one segment of several, or brings one up to the cube's definition, from their cuboids alone.

use std::collections::HashMap;

use cubegate_base::error::Result;
use cubegate_connectors::files::FileVersion;
use cubegate_storage::catalog::{Built, ItemId, Job};

use super::layer::{Builder, Made, ranked_cuboids};
use super::{StepOutput, write_manifest};
use crate::context::CubeContext;
use crate::journal::JobProgress;
use crate::model::{JoinProof, Slot};
use crate::segment::{BuiltCuboid, Manifest, SeenLookup};
use crate::validity::{CheckedSegment, Validity};

pub async fn merge(
    context: &CubeContext,
    validity: &Validity,
    job: &Job,
    parts: &[&CheckedSegment],
    steps: &mut JobProgress,
) -> Result<StepOutput> {
    let (model, definition) = (&validity.model, &validity.cube.definition);
    let manifests = Vec::from_iter(parts.iter().filter_map(|checked| checked.valid()));
    let root = |dimensions: Vec<ItemId>| {
        let parents = manifests.iter().map(|it| it.parent_of(&dimensions)).collect::<Option<Vec<_>>>()?;
        Some(BuiltCuboid {
            files: parents.into_iter().flat_map(|parent| parent.files.clone()).collect(),
            dimensions,
        })
    };
    let ranked = ranked_cuboids(model, definition).into_iter().map(|(_, cuboid)| cuboid);
    let roots = Vec::from_iter(model.cuboids.iter().cloned().chain(ranked).filter_map(root));
    steps.expect(roots.iter().map(BuiltCuboid::rows).sum());
    let draft = context.draft(validity.cube.area())?;
    let index_roots = Vec::from_iter(model.table_indexes.iter().map(|columns| {
        BuiltCuboid {
            files: manifests
                .iter()
                .filter_map(|it| it.table_index(columns))
                .flat_map(|it| it.files.clone())
                .collect(),
            dimensions: columns.clone(),
        }
    }));
    let Made { cuboids, rankings, table_indexes } =
        Builder { context, validity, draft: &draft, flat: None, roots, index_roots, is_sliced: false }
            .build_all(steps)
            .await?;

    let mut covers = HashMap::<FileVersion, Vec<Slot>>::new();
    let mut lookups = Vec::<SeenLookup>::new();
    for (file, slots) in manifests.iter().flat_map(|manifest| &manifest.covers) {
        covers.entry(file.clone()).or_default().extend(slots);
    }
    for seen in manifests.iter().flat_map(|manifest| &manifest.lookups) {
        match lookups.iter_mut().find(|it| {
            (it.position, &it.snapshot, &it.columns) == (seen.position, &seen.snapshot, &seen.columns)
        }) {
            Some(same) => same.unmatched.extend(seen.unmatched.clone()),
            None => lookups.push(seen.clone()),
        }
    }
    let manifest = Manifest {
        revision: definition.revision,
        basis: validity.parts.basis(),
        covers: covers.into_iter().collect(),
        fact_rows: manifests.iter().map(|manifest| manifest.fact_rows).sum(),
        proofs: JoinProof::common(model.joins.len(), manifests.iter().map(|manifest| &manifest.proofs[..])),
        lookups,
        states: model.state_names(),
        cuboids: cuboids.into_iter().map(|cuboid| cuboid.whole).collect(),
        rankings: rankings.into_iter().map(|(id, cuboid)| (id, cuboid.whole)).collect(),
        table_indexes: table_indexes.into_iter().map(|index| index.whole).collect(),
    };
    let added =
        Built { segments: vec![write_manifest(context, &draft, &manifest, job.id)?], ..Built::default() };
    Ok(StepOutput {
        draft: Some(draft),
        removed: parts.iter().map(|checked| checked.segment.id).collect(),
        added,
    })
}
