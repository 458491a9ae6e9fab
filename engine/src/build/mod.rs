//! Builds a cube: proves the joins, numbers the dimensions' values, writes the cuboids, and commits them
//! together if the source has not changed.

mod dictionary;
mod flat;
mod groups;
mod input;
mod keys;
mod layer;
mod proofs;
mod scan;
mod steps;
mod write;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::Utc;
use uuid::Uuid;

use self::input::Input;
use self::layer::{Builder, dimensions_in, layers};
use self::steps::Steps;
use crate::catalog::{Catalog, Change, Cube, Segment};
use crate::context::Context;
use crate::cube::{Freshness, Manifest, SEGMENT};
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
    // Sorted by their segment first, the rows of all segments come from one scan.
    let leading = Vec::from_iter(cube.definition.partitioning.as_ref().map(|_| SEGMENT));
    let layers = layers(model.cuboids.iter().map(|cuboid| [&leading[..], cuboid].concat()).collect());
    let mut steps = Steps::new(&context.operation, layers.len() + 3);

    let mut sources = Vec::new();
    for name in &cube.definition.tables {
        let table = context.catalog.table(name)?;
        sources.push((table.origin.id, context.source(table).coverage()?.clone()));
    }
    tokio::time::sleep(CLOCK_TICK).await;

    steps.begin("check the joins".to_owned());
    let (fact_rows, proofs) = proofs::prove(context, &model).await?;
    steps.end(&proofs::summary(&model, fact_rows, &proofs));

    steps.begin("find the dimensions' values".to_owned());
    let source =
        Input { context, model: &model, proofs: &proofs, parent: None, counted_values: &BTreeMap::new() };
    let counted_values = source.number_counted_values().await?;
    let source = Input { counted_values: &counted_values, ..source };
    let dictionaries = source.dictionaries(&dimensions_in(&layers)).await?;
    let values = dictionaries.values().map(|dictionary| dictionary.values.len() - 1);
    steps.end(&format!("{} values of {} dimensions", values.sum::<usize>(), dictionaries.len()));

    let id = Uuid::new_v4();
    let draft = warehouse.draft(format!("cubes/{}/{id}", cube.origin.id))?;
    let builder = Builder { source, definition: &cube.definition, dictionaries, draft: &draft };
    let (snapshots, cuboids, rankings) = (builder.snapshots().await?, Vec::new(), Vec::new());
    let mut manifest = Manifest { sources, fact_rows, proofs: proofs.clone(), cuboids, rankings, snapshots };
    for (number, layer) in (1..).zip(layers) {
        steps.begin(format!("compute the cuboids of layer {number}"));
        let built = builder.build(layer, &manifest, &mut steps).await?;
        steps.end(&format!("{} rows in all", built.iter().map(|cuboid| cuboid.rows()).sum::<u64>()));
        manifest.cuboids.extend(built);
    }
    manifest.rankings = builder.rankings(&manifest.cuboids).await?;
    manifest.cuboids.iter_mut().for_each(|cuboid| cuboid.dimensions.retain(|id| *id != SEGMENT));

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
