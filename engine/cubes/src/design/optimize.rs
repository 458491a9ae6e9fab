//! Chooses the cuboids of one cube, at its first large build and for OPTIMIZE CUBE.

use std::collections::BTreeSet;

use cubegate_base::error::{Result, bail};
use cubegate_base::rows::{BIGINT, TEXT, row, table};
use cubegate_storage::catalog::{Cube, CubeDefinition, ItemId};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

use super::budget_for;
use super::choose::{Chosen, CuboidChooser, QueryPattern, likely_patterns};
use crate::build::Sample;
use crate::context::CubeContext;
use crate::model::{Model, Options};
use crate::validity::Validity;
use crate::workload::Need;

/// With fewer facts than this, the base cuboid alone answers about as fast as any.
const FEWEST_FACTS: u64 = 100_000;
/// The default budget, as a multiple of the fact table's size.
const DEFAULT_BUDGET: f64 = 2.0;

pub const CHANGES: &[(&str, DataType)] = &[("action", TEXT), ("cuboid", TEXT), ("estimated_rows", BIGINT)];

pub fn is_owed_a_design(validity: &Validity) -> bool {
    let definition = &validity.cube.definition;
    (definition.leaves_choice() && definition.chosen.is_none() || definition.is_base_unsorted)
        && validity.cells.iter().map(|cell| cell.rows).sum::<u64>() >= FEWEST_FACTS
}

fn base_of(definition: &CubeDefinition) -> BTreeSet<ItemId> {
    definition.dimensions.iter().map(|dimension| dimension.id).collect()
}

fn history_of(context: &CubeContext, cube: &Cube) -> Result<Vec<QueryPattern>> {
    let base = base_of(&cube.definition);
    let patterns = context.store.workload.all()?.into_iter().filter_map(|(need, count)| match need {
        Need::Cuboid { cube: id, usage } if id == cube.id() && usage.dimensions.is_subset(&base) => {
            Some((usage, count as f64))
        }
        _ => None,
    });
    Ok(patterns.collect())
}

fn budget(context: &CubeContext, cube: &Cube, model: &Model) -> Result<f64> {
    Options::of(cube)?
        .budget
        .map_or_else(|| budget_for(context, model, DEFAULT_BUDGET), |bytes| Ok(bytes as f64))
}

fn require_some(chosen: Vec<Chosen>, budget: f64) -> Result<Vec<Chosen>> {
    if chosen.is_empty() {
        bail!(Exhausted, "no cuboid fits its budget of {budget:.0} bytes; raise the option budget");
    }
    Ok(chosen)
}

/// Returns the definition with its cuboids chosen, or with its base cuboid sorted.
pub async fn first_design(
    context: &CubeContext,
    Validity { cube, model, .. }: &Validity,
) -> Result<CubeDefinition> {
    let mut definition = CubeDefinition::clone(&cube.definition);
    let base = base_of(&cube.definition);
    let sample = Sample::of_source(context, model).await?;
    let budget = budget(context, cube, model)?;
    let mut patterns = likely_patterns(&Vec::from_iter(base.iter().copied()));
    patterns.extend(history_of(context, cube)?);
    let mut chooser = CuboidChooser::new(&sample, budget, patterns, &[]);
    if !definition.leaves_choice() || chooser.fits(&base) {
        chooser.take(&base);
    }
    if definition.leaves_choice() {
        chooser.fill();
    }
    let chosen = Vec::from_iter(require_some(chooser.finish(), budget)?.into_iter().map(|it| it.dimensions));
    if definition.leaves_choice() {
        definition.chosen = Some(chosen);
    } else {
        let bases = definition.cuboids.iter_mut().flatten().filter(|cuboid| cuboid.len() == base.len());
        bases.for_each(|cuboid| cuboid.clone_from(&chosen[0]));
    }
    definition.is_base_unsorted = false;
    definition.revision += u32::from(definition.cuboids_to_build() != cube.definition.cuboids_to_build());
    Ok(definition)
}

/// The cuboids that suit the history, and how they differ from the present ones.
pub async fn optimized(context: &CubeContext, cube: &Cube) -> Result<(Vec<Vec<ItemId>>, RecordBatch)> {
    let definition = &cube.definition;
    let patterns = history_of(context, cube)?;
    if patterns.is_empty() {
        bail!(Invalid, "no query in the history has asked for it, so there is nothing to go by");
    }
    let model = context.store.cache.model(&context.view, cube)?;
    let sample = Sample::of_source(context, &model).await?;
    let budget = budget(context, cube, &model)?;
    let present = definition.cuboids_to_build();
    let base = base_of(definition);
    let mut chooser = CuboidChooser::new(&sample, budget, patterns, &present);
    // The base cuboid stays, since it answers whatever the history does not foresee.
    if present.iter().any(|cuboid| cuboid.len() == base.len()) && chooser.fits(&base) {
        chooser.take(&base);
    }
    chooser.fill();
    let chosen = require_some(chooser.finish(), budget)?;
    let stay = chosen.iter().map(|Chosen { dimensions, rows, .. }| {
        let action = if present.contains(dimensions) { "keep" } else { "add" };
        row![action, definition.cuboid_name(dimensions), *rows as u64]
    });
    let go = present.iter().filter(|cuboid| chosen.iter().all(|it| it.dimensions != **cuboid));
    let changes = table(CHANGES, stay.chain(go.map(|cuboid| row!["drop", definition.cuboid_name(cuboid)])))?;
    Ok((chosen.into_iter().map(|it| it.dimensions).collect(), changes))
}
