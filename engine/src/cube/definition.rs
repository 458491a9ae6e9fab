//! Between CREATE CUBE and the stored definition.

use std::collections::{BTreeSet, HashSet};

use super::Model;
use crate::catalog::{Cube, CubeDefinition, CubeItem, ItemId};
use crate::context::Context;
use crate::error::{Result, bail, suggestion};
use crate::sql::{CreateCube, CuboidChoice, NamedSql, quote_name};

const MOST_ITEMS: usize = 1000;
const MOST_CUBOIDS: usize = 4096;

/// Checks the statement against the catalog. A cuboid that is listed twice is kept once.
pub fn define(context: &Context, statement: &CreateCube) -> Result<CubeDefinition> {
    let items = || statement.dimensions.iter().chain(&statement.measures);
    if items().count() > MOST_ITEMS {
        bail!(Exhausted, "a cube has at most {MOST_ITEMS} dimensions and measures");
    }
    let mut names = HashSet::new();
    if let Some(twice) = items().find(|item| !names.insert(&item.name)) {
        bail!(Invalid, "the name '{}' is used twice; give one of them another with AS", twice.name);
    }
    // 0 is the row count that every cube has.
    let mut ids = (1..).map(ItemId);
    let mut number = |items: &[NamedSql]| -> Vec<CubeItem> {
        items
            .iter()
            .zip(&mut ids)
            .map(|(item, id)| CubeItem { id, name: item.name.clone(), sql: item.sql.clone() })
            .collect()
    };
    let (dimensions, measures) = (number(&statement.dimensions), number(&statement.measures));
    let mut definition = CubeDefinition {
        written_in: context.sql_setting.clone(),
        from: statement.from.clone(),
        tables: Vec::new(),
        cuboids: statement
            .cuboids
            .as_deref()
            .map(|choices| resolve_cuboids(choices, &dimensions))
            .transpose()?,
        dimensions,
        measures,
    };
    let model = Model::bind(context, &definition)?;
    for (index, dimension) in model.dimensions.iter().enumerate() {
        if let Some(same) =
            model.dimensions[..index].iter().position(|earlier| earlier.expression == dimension.expression)
        {
            let [first, second] = [same, index].map(|index| &definition.dimensions[index].name);
            bail!(Invalid, "the dimensions {first} and {second} are the same");
        }
    }
    definition.tables = model.tables().cloned().collect();
    Ok(definition)
}

fn resolve_cuboids(choices: &[CuboidChoice], dimensions: &[CubeItem]) -> Result<Vec<Vec<ItemId>>> {
    if !(1..=MOST_CUBOIDS).contains(&choices.len()) {
        bail!(Invalid, "CUBOIDS lists 1 to {MOST_CUBOIDS} cuboids, not {}", choices.len());
    }
    let id_of = |name: &String| match dimensions.iter().find(|dimension| dimension.name == *name) {
        Some(dimension) => Ok(dimension.id),
        None => {
            let hint = suggestion(name, dimensions.iter().map(|dimension| dimension.name.as_str()));
            bail!(Invalid, "CUBOIDS names '{name}', which is not one of the DIMENSIONS{hint}")
        }
    };
    let (mut cuboids, mut seen) = (Vec::new(), HashSet::new());
    for choice in choices {
        let cuboid: Vec<_> = match choice {
            CuboidChoice::Base => dimensions.iter().map(|dimension| dimension.id).collect(),
            CuboidChoice::Dimensions(names) => names.iter().map(id_of).collect::<Result<_>>()?,
        };
        let set: BTreeSet<_> = cuboid.iter().copied().collect();
        if set.len() < cuboid.len() {
            bail!(Invalid, "cuboid {} of CUBOIDS names a dimension twice", cuboids.len() + 1);
        } else if seen.insert(set) {
            cuboids.push(cuboid);
        }
    }
    Ok(cuboids)
}

/// A statement that creates the same cube, when run in the database that it was written in.
pub fn show_create(cube: &Cube) -> String {
    let definition = &cube.definition;
    let list = |items: &[CubeItem]| {
        let items = items.iter().map(|CubeItem { name, sql, .. }| match sql.to_lowercase() == *name {
            true => sql.clone(),
            false => format!("{sql} AS {}", quote_name(name)),
        });
        items.collect::<Vec<_>>().join(", ")
    };
    let mut sql = format!(
        "CREATE CUBE {}\nFROM {}\nDIMENSIONS ({})",
        cube.name.sql(),
        definition.from,
        list(&definition.dimensions)
    );
    if !definition.measures.is_empty() {
        sql += &format!("\nMEASURES ({})", list(&definition.measures));
    }
    if let Some(cuboids) = &definition.cuboids {
        let name_of = |id: &ItemId| {
            definition.dimensions.iter().find(|item| item.id == *id).map(|item| quote_name(&item.name))
        };
        let cuboids = cuboids
            .iter()
            .map(|cuboid| format!("({})", cuboid.iter().filter_map(name_of).collect::<Vec<_>>().join(", ")));
        sql += &format!("\nCUBOIDS ({})", cuboids.collect::<Vec<_>>().join(", "));
    }
    sql
}
