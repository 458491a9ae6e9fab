//! Describes a cube's joins and dimensions in the names of its tables, for the REST API.

use std::collections::HashSet;

use cubegate_cubes::model::{JoinKind, Model, map_columns, position_of, tables_in};
use cubegate_protocol::documents::{CubeTable, Dimension, Join, JoinKey};
use cubegate_storage::catalog::CubeDefinition;
use datafusion::common::Column;
use datafusion::logical_expr::Expr;

/// Lists a cube's tables and dimensions. The lists are bare without a model, which a cube has only while it fits its
/// tables.
pub fn outline(definition: &CubeDefinition, model: Option<&Model>) -> (Vec<CubeTable>, Vec<Dimension>) {
    let mut taken = HashSet::new();
    let mut tables = Vec::from_iter(definition.tables.iter().map(|table| {
        let mut spellings =
            [table.name.clone()].into_iter().chain((2..).map(|number| format!("{}_{number}", table.name)));
        let alias = spellings.find(|alias| taken.insert(alias.clone())).unwrap_or_default();
        CubeTable { database: table.database.clone(), name: table.name.clone(), alias, join: None }
    }));
    let aliases = Vec::from_iter(tables.iter().map(|table| table.alias.clone()));
    let text = |side: &Expr| {
        let named = |column: &Column| Some(format!("{}.{}", aliases.get(position_of(column)?)?, column.name));
        let renamed = map_columns(side, |column| named(column).map(|name| Column::from_name(name).into()));
        renamed.as_ref().unwrap_or(side).schema_name().to_string()
    };
    for (table, join) in tables.iter_mut().skip(1).zip(model.into_iter().flat_map(|model| &model.joins)) {
        table.join = Some(Join {
            kind: if join.kind == JoinKind::Left { "left" } else { "inner" }.to_owned(),
            parents: join.parents().into_iter().collect(),
            keys: join
                .keys
                .iter()
                .map(|key| JoinKey { foreign: text(&key.foreign), own: text(&key.own) })
                .collect(),
        });
    }
    let dimensions = definition.dimensions.iter().enumerate().map(|(place, item)| {
        let expression = model.map(|model| &model.dimensions[place].expression);
        Dimension {
            name: item.name.clone(),
            sql: item.sql.clone(),
            table: expression
                .map(tables_in)
                .filter(|read| read.len() == 1)
                .and_then(|read| read.first().copied()),
            column: expression.and_then(Expr::try_as_col).map(|column| column.name.clone()),
        }
    });
    (tables, dimensions.collect())
}
