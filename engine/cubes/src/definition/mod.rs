//! Turns CREATE CUBE into the definition that the catalog stores, and a definition back into that statement.

mod alteration;

use std::collections::{BTreeSet, HashSet};

use cubegate_base::dialect::{options_sql, quote_name};
use cubegate_base::error::{Result, about, bail, suggestion};
use cubegate_planner::view::StatementView;
use cubegate_protocol::text::quote_text;
use cubegate_storage::catalog::{AggregationGroup, Cube, CubeDefinition, CubeItem, ItemId, Partitioning};
use cubegate_syntax::command::{CreateCube, CuboidChoice, NamedSql};

pub use alteration::altered_cube;

use crate::model::Model;

const MOST_ITEMS: usize = 1000;
const MOST_CUBOIDS: usize = 4096;

/// Checks the statement against the catalog. A cuboid that is listed twice is kept once.
pub fn define(view: &StatementView, statement: &CreateCube) -> Result<CubeDefinition> {
    // The id 0 belongs to the row count that every cube has.
    let mut ids = (1..).map(ItemId);
    let mut number = |items: &[NamedSql]| -> Vec<CubeItem> {
        items
            .iter()
            .zip(&mut ids)
            .map(|(item, id)| CubeItem { id, name: item.name.clone(), sql: item.sql.clone() })
            .collect()
    };
    let (dimensions, measures) = (number(&statement.dimensions), number(&statement.measures));
    let table_indexes = Vec::from_iter(statement.table_indexes.iter().map(|columns| number(columns)));
    let mut definition = CubeDefinition {
        written_in: view.sql_setting.clone(),
        from: statement.from.clone(),
        tables: Vec::new(),
        cuboids: statement
            .cuboids
            .as_deref()
            .map(|choices| resolve_cuboids(choices, &dimensions))
            .transpose()?,
        groups: statement
            .groups
            .iter()
            .map(|group| resolve_group(group, &dimensions))
            .collect::<Result<_>>()?,
        partitioning: statement.partitioning.clone(),
        last_id: ItemId((dimensions.len() + measures.len() + table_indexes.concat().len()) as u32),
        chosen: None,
        is_base_unsorted: statement.cuboids.iter().flatten().any(|it| matches!(it, CuboidChoice::Base)),
        table_indexes,
        dropped_measures: Vec::new(),
        revision: 0,
        dimensions,
        measures,
    };
    definition.tables = check(view, &definition)?.tables().cloned().collect();
    Ok(definition)
}

pub fn check(view: &StatementView, definition: &CubeDefinition) -> Result<Model> {
    let items = || definition.dimensions.iter().chain(&definition.measures);
    if items().count() > MOST_ITEMS {
        bail!(Exhausted, "a cube has at most {MOST_ITEMS} dimensions and measures");
    } else if definition.table_indexes.iter().flatten().count() > MOST_ITEMS {
        bail!(Exhausted, "a cube's table indexes have at most {MOST_ITEMS} columns together");
    }
    for (place, columns) in definition.table_indexes.iter().enumerate() {
        let names = |columns: &[CubeItem]| Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        if columns.is_empty() || HashSet::<_>::from_iter(names(columns)).len() < columns.len() {
            bail!(Invalid, "a TABLE INDEX needs columns, each with a name of its own");
        } else if definition.table_indexes[..place].iter().any(|earlier| names(earlier) == names(columns)) {
            bail!(AlreadyExists, "it has the table index ({}) already", names(columns).join(", "));
        }
    }
    let mut names = HashSet::new();
    if let Some(twice) = items().find(|item| !names.insert(&item.name)) {
        bail!(Invalid, "the name '{}' is used twice; give one of them another with AS", twice.name);
    }
    // Groups are counted first, since listing them could take for ever.
    let largest = definition.groups.iter().map(AggregationGroup::count).fold(0.0, f64::max);
    let count =
        if largest > MOST_CUBOIDS as f64 { largest } else { definition.cuboids_to_build().len() as f64 };
    if count > MOST_CUBOIDS as f64 {
        let count = if count < 1e15 { count.to_string() } else { format!("{count:.1e}") };
        bail!(
            Exhausted,
            "it would have {count} cuboids or more, and the limit is {MOST_CUBOIDS}; add MANDATORY, HIERARCHY or JOINT, or use smaller groups"
        );
    }
    let model = Model::bind(view, definition)?;
    for (index, dimension) in model.dimensions.iter().enumerate().take(definition.dimensions.len()) {
        if let Some(same) =
            model.dimensions[..index].iter().position(|earlier| earlier.expression == dimension.expression)
        {
            let [first, second] = [same, index].map(|index| &definition.dimensions[index].name);
            bail!(Invalid, "the dimensions {first} and {second} are the same");
        }
    }
    for join in &model.joins {
        // Each lookup needs a version, and a view may have none.
        view.source(&join.table)?.version().map_err(|error| about("FROM", error))?;
    }
    Ok(model)
}

fn ids_of(names: &[String], dimensions: &[CubeItem], clause: &str) -> Result<Vec<ItemId>> {
    let id_of = |name: &String| match dimensions.iter().find(|dimension| dimension.name == *name) {
        Some(dimension) => Ok(dimension.id),
        None => {
            let hint = suggestion(name, dimensions.iter().map(|dimension| dimension.name.as_str()));
            bail!(Invalid, "{clause} names '{name}', which is not one of the DIMENSIONS{hint}")
        }
    };
    names.iter().map(id_of).collect()
}

fn resolve_group(
    named: &AggregationGroup<String>,
    dimensions: &[CubeItem],
) -> Result<AggregationGroup<ItemId>> {
    let ids = |names: &Vec<String>| ids_of(names, dimensions, "AGGREGATION GROUP");
    let group = AggregationGroup {
        include: ids(&named.include)?,
        mandatory: ids(&named.mandatory)?,
        hierarchies: named.hierarchies.iter().map(ids).collect::<Result<_>>()?,
        joints: named.joints.iter().map(ids).collect::<Result<_>>()?,
    };
    for CubeItem { id, name, .. } in dimensions {
        match (
            group.include.iter().filter(|it| *it == id).count(),
            group.ruled().filter(|it| *it == id).count(),
        ) {
            (0, 1..) => {
                bail!(Invalid, "AGGREGATION GROUP has a rule for '{name}', which is not in its INCLUDE")
            }
            (2.., _) | (_, 2..) => {
                bail!(Invalid, "AGGREGATION GROUP has '{name}' twice in INCLUDE, or in two rules")
            }
            _ => {}
        }
    }
    Ok(group)
}

pub fn resolve_cuboids(choices: &[CuboidChoice], dimensions: &[CubeItem]) -> Result<Vec<Vec<ItemId>>> {
    if !(1..=MOST_CUBOIDS).contains(&choices.len()) {
        bail!(Invalid, "CUBOIDS lists 1 to {MOST_CUBOIDS} cuboids, not {}", choices.len());
    }
    let mut cuboids = Vec::new();
    let mut seen = HashSet::new();
    for choice in choices {
        let cuboid: Vec<_> = match choice {
            CuboidChoice::Base => dimensions.iter().map(|dimension| dimension.id).collect(),
            CuboidChoice::Dimensions(names) => ids_of(names, dimensions, "CUBOIDS")?,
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
pub fn create_cube_sql(cube: &Cube) -> String {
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
    if let Some(Partitioning { column, format, every }) = &definition.partitioning {
        let format =
            format.as_ref().map(|format| format!(" FORMAT {}", quote_text(format))).unwrap_or_default();
        sql += &format!("\nPARTITION BY {column}{format} EVERY {every}");
    }
    let name_of = |id: &ItemId| {
        definition.dimensions.iter().find(|item| item.id == *id).map(|item| quote_name(&item.name))
    };
    let names =
        |ids: &Vec<ItemId>| format!("({})", Vec::from_iter(ids.iter().filter_map(name_of)).join(", "));
    if let Some(cuboids) = &definition.cuboids {
        let cuboids = cuboids.iter().map(|ids| {
            match definition.is_base_unsorted && ids.len() == definition.dimensions.len() {
                true => "BASE".to_owned(),
                false => names(ids),
            }
        });
        sql += &format!("\nCUBOIDS ({})", Vec::from_iter(cuboids).join(", "));
    }
    for AggregationGroup { include, mandatory, hierarchies, joints } in &definition.groups {
        let rules =
            [("MANDATORY", std::slice::from_ref(mandatory)), ("HIERARCHY", hierarchies), ("JOINT", joints)];
        let rules = rules
            .into_iter()
            .flat_map(|(rule, lists)| lists.iter().filter(|ids| !ids.is_empty()).map(move |ids| (rule, ids)));
        let rules = String::from_iter(rules.map(|(rule, ids)| format!(" {rule} {}", names(ids))));
        sql += &format!("\nAGGREGATION GROUP (INCLUDE {}{rules})", names(include));
    }
    for columns in &definition.table_indexes {
        sql += &format!("\nTABLE INDEX ({})", list(columns));
    }
    if !cube.options.is_empty() {
        sql += &options_sql(cube.options.iter().map(|(key, value)| (key.as_str(), value)))
            .replacen(' ', "\n", 1);
    }
    sql
}
