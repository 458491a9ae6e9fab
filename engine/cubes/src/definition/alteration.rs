//! Applies ALTER CUBE to a definition. Ids stay as they are, so that older segments still mean what they did.

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::error::{Result, bail, suggestion};
use cubegate_storage::catalog::{Cube, CubeDefinition, CubeItem};
use cubegate_syntax::command::{CubeChange, CuboidChoice, NamedSql};

use super::{check, resolve_cuboids};
use crate::context::CubeContext;
use crate::freshness::require_change_detection;
use crate::model::{Model, set_options};

pub fn altered_cube(context: &CubeContext, cube: &Cube, change: &CubeChange) -> Result<Cube> {
    let mut altered = cube.clone();
    let mut definition = CubeDefinition::clone(&cube.definition);
    match change {
        CubeChange::Enable(is_enabled) => return Ok(Cube { is_disabled: !is_enabled, ..altered }),
        CubeChange::SetOptions(pairs) => {
            set_options(&mut altered, pairs)?;
            return require_change_detection(context, &altered, pairs).map(|()| altered);
        }
        CubeChange::AddDimension(named) => {
            let item = new_item(&mut definition, named);
            let others = definition.dimensions.len();
            definition
                .cuboids
                .iter_mut()
                .flatten()
                .filter(|it| it.len() == others)
                .for_each(|base| base.push(item.id));
            definition.dimensions.push(item);
            definition.chosen = None;
        }
        CubeChange::AddMeasure(named) => {
            let item = new_item(&mut definition, named);
            definition.measures.push(item);
        }
        CubeChange::DropDimension(name) => {
            let id = take(&mut definition.dimensions, name, "dimension")?.id;
            let in_groups = definition.groups.iter_mut().flat_map(|group| {
                [&mut group.include, &mut group.mandatory]
                    .into_iter()
                    .chain(&mut group.hierarchies)
                    .chain(&mut group.joints)
            });
            definition
                .cuboids
                .iter_mut()
                .chain(&mut definition.chosen)
                .flatten()
                .chain(in_groups)
                .for_each(|ids| ids.retain(|other| *other != id));
            for group in &mut definition.groups {
                [&mut group.hierarchies, &mut group.joints]
                    .into_iter()
                    .for_each(|rules| rules.retain(|ids| !ids.is_empty()));
            }
        }
        CubeChange::DropMeasure(name) => {
            let item = take(&mut definition.measures, name, "measure")?;
            definition.dropped_measures.push(item);
        }
        CubeChange::AddCuboid(choice) | CubeChange::DropCuboid(choice) => {
            let cuboid =
                resolve_cuboids(std::slice::from_ref(choice), &definition.dimensions)?.swap_remove(0);
            let mut all = definition.cuboids_to_build();
            let name = definition.cuboid_name(&cuboid);
            let cuboid_is_base = cuboid.len() == definition.dimensions.len();
            let place =
                all.iter().position(|other| BTreeSet::from_iter(other) == BTreeSet::from_iter(&cuboid));
            match (change, place) {
                (CubeChange::AddCuboid(_), Some(_)) => {
                    bail!(AlreadyExists, "it has the cuboid {name} already")
                }
                (CubeChange::AddCuboid(_), None) if definition.groups.is_empty() => {
                    definition.cuboids = Some([all, vec![cuboid]].concat())
                }
                (CubeChange::AddCuboid(_), None) => definition.cuboids.get_or_insert_default().push(cuboid),
                (_, None) => bail!(Invalid, "it has no cuboid {name}"),
                (_, Some(_)) if all.len() == 1 => bail!(Invalid, "{name} is its only cuboid"),
                (_, Some(place)) => {
                    all.remove(place);
                    (definition.cuboids, definition.groups) = (Some(all), Vec::new());
                }
            }
            definition.chosen = None;
            if cuboid_is_base {
                definition.is_base_unsorted = matches!(change, CubeChange::AddCuboid(CuboidChoice::Base));
            }
        }
        CubeChange::SetCuboids(cuboids) => {
            if !cuboids.iter().flatten().all(|id| definition.dimensions.iter().any(|it| it.id == *id)) {
                bail!(Conflict, "a dimension was dropped meanwhile; try again");
            }
            let has_base = cuboids.iter().any(|cuboid| cuboid.len() == definition.dimensions.len());
            definition.is_base_unsorted &= has_base;
            match definition.leaves_choice() {
                true => definition.chosen = Some(cuboids.clone()),
                false => (definition.cuboids, definition.groups) = (Some(cuboids.clone()), Vec::new()),
            }
        }
        CubeChange::AddTableIndex(columns) => {
            let columns = columns.iter().map(|named| new_item(&mut definition, named)).collect();
            definition.table_indexes.push(columns);
        }
        CubeChange::DropTableIndex(names) => {
            let is_meant = |columns: &Vec<CubeItem>| columns.iter().map(|column| &column.name).eq(names);
            match definition.table_indexes.iter().position(is_meant) {
                Some(place) => drop(definition.table_indexes.remove(place)),
                None => bail!(Invalid, "it has no table index ({})", names.join(", ")),
            }
        }
    }
    // If the old model no longer binds, which this change may be fixing, the new one counts as different.
    let before = Model::bind(&context.view, &cube.definition).map(|model| shape(&model)).ok();
    definition.revision += u32::from(Some(shape(&check(&context.view, &definition)?)) != before);
    Ok(Cube { definition: Arc::new(definition), ..altered })
}

/// Returns what the model's segments store, for comparison with another model.
fn shape(model: &Model) -> impl PartialEq + use<> {
    let rankings = Vec::from_iter(model.rankings.iter().map(|it| [it.id, it.key]));
    (model.cuboids.clone(), model.state_names(), rankings, model.table_indexes.clone())
}

fn new_item(definition: &mut CubeDefinition, NamedSql { name, sql }: &NamedSql) -> CubeItem {
    definition.last_id.0 += 1;
    CubeItem { id: definition.last_id, name: name.clone(), sql: sql.clone() }
}

fn take(items: &mut Vec<CubeItem>, name: &str, kind: &str) -> Result<CubeItem> {
    let unspaced = |text: &str| text.to_lowercase().replace(char::is_whitespace, "");
    let by_name = items.iter().position(|item| item.name == name);
    match by_name.or_else(|| items.iter().position(|item| unspaced(&item.sql) == unspaced(name))) {
        Some(place) => Ok(items.remove(place)),
        None => bail!(
            Invalid,
            "it has no {kind} '{name}'{}",
            suggestion(name, items.iter().map(|it| it.name.as_str()))
        ),
    }
}
