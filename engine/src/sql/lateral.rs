//! `LATERAL VIEW [OUTER] explode(…)` and `posexplode`: a row for each item of an array or a map.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, NullHandling, TableReference, UnnestOptions};
use datafusion::functions_nested::expr_fn::{array_length, map_keys, map_values, range};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::{
    self, Ident, Join, JoinConstraint, JoinOperator, Select, TableAlias, TableAliasColumnDef, TableFactor,
    TableWithJoins,
};

use super::syntax::{arguments_of, modifier_of, name_of, take};
use crate::error::{Result, bail};

fn nested(table: TableWithJoins) -> TableFactor {
    match table.joins.is_empty() {
        true => table.relation,
        false => TableFactor::NestedJoin { table_with_joins: table.into(), alias: None },
    }
}

fn joined(left: TableWithJoins, join_operator: JoinOperator, relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation: nested(left), joins: vec![Join { relation, global: false, join_operator }] }
}

/// Moves them into FROM as `(… CROSS APPLY TABLE(explode(…)))`, where [`LateralViews`] finds them.
pub fn move_lateral_views(select: &mut Select) -> Result<()> {
    if select.lateral_views.is_empty() {
        return Ok(());
    }
    let cross = |left, right| joined(left, JoinOperator::CrossJoin(JoinConstraint::None), nested(right));
    let Some(mut from) = select.from.drain(..).reduce(cross) else {
        bail!(Invalid, "LATERAL VIEW needs FROM")
    };
    for view in select.lateral_views.drain(..) {
        let name = view
            .lateral_view_name
            .0
            .last()
            .and_then(|part| part.as_ident())
            .cloned()
            .unwrap_or(Ident::new(""));
        let columns =
            view.lateral_col_alias.into_iter().map(|name| TableAliasColumnDef { name, data_type: None });
        let alias = Some(TableAlias { explicit: false, name, columns: columns.collect(), at: None });
        let operator = if view.outer { JoinOperator::OuterApply } else { JoinOperator::CrossApply };
        from = joined(from, operator, TableFactor::TableFunction { expr: view.lateral_view, alias });
    }
    select.from = vec![TableWithJoins { relation: nested(from), joins: Vec::new() }];
    Ok(())
}

#[derive(Debug)]
pub struct LateralViews;

impl RelationPlanner for LateralViews {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::NestedJoin { table_with_joins: table, alias: None } = &mut relation
            && let [
                Join {
                    join_operator, relation: TableFactor::TableFunction { expr, alias: Some(alias) }, ..
                },
            ] = table.joins.as_mut_slice()
            && matches!(join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply)
        {
            let input = context.plan(table.relation.clone())?;
            let arrays = arrays_of(expr, &input, context)?;
            let plan = explode(input, arrays, alias, *join_operator == JoinOperator::OuterApply)?;
            return Ok(RelationPlanning::Planned(PlannedRelation::new(plan, None).into()));
        }
        Ok(RelationPlanning::Original(relation.into()))
    }
}

/// One for each column that the generator gives, with that column's usual name.
fn arrays_of(
    generator: &mut ast::Expr,
    input: &LogicalPlan,
    context: &mut dyn RelationPlannerContext,
) -> Result<Vec<(&'static str, Expr)>> {
    let unknown = || {
        crate::error::failure!(Unsupported, "LATERAL VIEW takes explode or posexplode of one array or map")
    };
    let ast::Expr::Function(function) = generator else { return Err(unknown()) };
    let (name, is_plain) = (name_of(function), modifier_of(function).is_none());
    let mut arguments = arguments_of(function).unwrap_or_default();
    // explode has become unnest by now.
    let ("unnest" | "posexplode", [collection], true) = (name.as_str(), arguments.as_mut_slice(), is_plain)
    else {
        return Err(unknown());
    };
    let collection = context.sql_to_expr(take(collection), input.schema())?;
    let mut arrays = match collection.get_type(input.schema())? {
        DataType::Map(..) => vec![("key", map_keys(collection.clone())), ("value", map_values(collection))],
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => vec![("col", collection)],
        _ => return Err(unknown()),
    };
    if name == "posexplode" {
        let length = cast(array_length(arrays[0].1.clone()), DataType::Int64);
        arrays.insert(0, ("pos", range(lit(0_i64), length, lit(1_i64))));
    }
    Ok(arrays)
}

fn explode(
    input: LogicalPlan,
    arrays: Vec<(&str, Expr)>,
    alias: &TableAlias,
    is_outer: bool,
) -> Result<LogicalPlan> {
    if !alias.columns.is_empty() && alias.columns.len() != arrays.len() {
        bail!(
            Invalid,
            "LATERAL VIEW {} gives {} columns, but names {}",
            alias.name,
            arrays.len(),
            alias.columns.len()
        );
    }
    let (table, kept) = (TableReference::bare(alias.name.value.to_lowercase()), input.schema().columns());
    let kept = || kept.iter().cloned().map(Expr::from);
    let working = Vec::from_iter(
        (0..arrays.len()).map(|place| Column::new_unqualified(format!("Exploded {table} {place}"))),
    );
    let named = arrays.iter().zip(&working).enumerate().map(|(place, ((usual, _), column))| {
        let name =
            alias.columns.get(place).map_or((*usual).to_owned(), |given| given.name.value.to_lowercase());
        Expr::from(column.clone()).alias_qualified(Some(table.clone()), name)
    });
    let nulls = if is_outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    LogicalPlanBuilder::from(input)
        .project(kept().chain(
            arrays.iter().zip(&working).map(|((_, array), column)| array.clone().alias(&column.name)),
        ))?
        .unnest_columns_with_options(working.clone(), UnnestOptions::new().with_null_handling(nulls))?
        .project(kept().chain(named))?
        .build()
}
