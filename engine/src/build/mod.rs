//! Builds a cube: prove the joins, write each cuboid, and commit them together if the source has not changed.

mod cuboid;
mod flat;
mod proofs;
mod steps;

use std::cmp::Reverse;
use std::time::Duration;

use chrono::Utc;
use uuid::Uuid;

use self::steps::Steps;
use crate::catalog::{Catalog, Change, Cube, Segment};
use crate::context::Context;
use crate::cube::{BuiltCuboid, Freshness, Manifest};
use crate::error::{Result, bail};
use crate::source::{Coverage, Source};

/// File times advance in ticks, so a second write within one tick would not show. Reading starts after it.
const CLOCK_TICK: Duration = Duration::from_millis(12);

pub async fn build(context: &Context, cube: &Cube, even_if_fresh: bool) -> Result<()> {
    if !even_if_fresh && matches!(Freshness::of_all_files(context, cube), Freshness::Ready(_)) {
        context.operation.log(format!("Cube {} is up to date", cube.name));
        return Ok(());
    }
    let (warehouse, model) = (&context.engine.warehouse, context.engine.cubes.model(context, cube)?);
    let mut wanted = cube.definition.cuboids_to_build();
    // Wide cuboids first, as they can be parents.
    wanted.sort_by_key(|dimensions| Reverse(dimensions.len()));
    let mut steps = Steps::new(&context.operation, wanted.len() + 2);

    let mut sources = Vec::new();
    for name in &cube.definition.tables {
        let table = context.catalog.table(name)?;
        sources.push((table.origin.id, context.source(table).coverage()?.clone()));
    }
    tokio::time::sleep(CLOCK_TICK).await;

    steps.begin("check the joins".to_owned());
    let (fact_rows, proofs) = proofs::prove(context, &model).await?;
    steps.end(&proofs::summary(&model, fact_rows, &proofs));

    let id = Uuid::new_v4();
    let draft = warehouse.draft(format!("cubes/{}/{id}", cube.origin.id))?;
    let mut manifest = Manifest { sources, fact_rows, proofs, cuboids: Vec::new() };
    for dimensions in wanted {
        let parent = smallest_parent(&manifest, &dimensions);
        let input =
            parent.map_or("the source".to_owned(), |parent| cube.definition.cuboid_name(&parent.dimensions));
        steps.begin(format!("cuboid {} from {input}", cube.definition.cuboid_name(&dimensions)));
        let path = format!("{}/cuboid-{}.parquet", draft.relative, manifest.cuboids.len());
        let built = cuboid::build(context, &model, &manifest.proofs, parent, dimensions, path).await?;
        steps.end(&format!("{} rows", built.rows()));
        manifest.cuboids.push(built);
    }

    steps.begin("commit".to_owned());
    manifest.write(warehouse, &draft.relative)?;
    let segment = Segment { id, folder: draft.relative.clone(), built: Utc::now() };
    context.engine.log.commit(Some(draft), |catalog| {
        require_unchanged(context, catalog, cube, &manifest.sources)?;
        Ok(vec![Change::SetSegments { cube: cube.name.clone(), segments: vec![segment.clone()] }])
    })?;
    steps.end(&format!("cube {} is ready, in {} bytes", cube.name, manifest.bytes()));
    Ok(())
}

/// A parent that is about as long as the fact table is no quicker to read than the source.
fn smallest_parent<'a>(
    manifest: &'a Manifest,
    dimensions: &[crate::catalog::ItemId],
) -> Option<&'a BuiltCuboid> {
    let parents =
        manifest.cuboids.iter().filter(|built| dimensions.iter().all(|id| built.dimensions.contains(id)));
    parents.min_by_key(|parent| parent.rows()).filter(|parent| parent.rows() <= manifest.fact_rows / 10 * 9)
}

fn require_unchanged(
    context: &Context,
    catalog: &Catalog,
    cube: &Cube,
    sources: &[(Uuid, Coverage)],
) -> Result<()> {
    if catalog.find_cube(&cube.name).is_none_or(|current| current.origin.id != cube.origin.id) {
        bail!(Conflict, "cube {} was dropped while it was being built", cube.name);
    }
    for (name, (_, built_from)) in cube.definition.tables.iter().zip(sources) {
        if Source::new(catalog.table(name)?.clone(), context.engine.warehouse.clone()).coverage()?
            != built_from
        {
            bail!(Conflict, "table {name} changed while cube {} was being built; build it again", cube.name);
        }
    }
    Ok(())
}
