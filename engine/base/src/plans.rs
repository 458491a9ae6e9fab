//! Builds and reads logical plans. Unlike DataFusion's builder, these helpers look up no names, so no column is taken
//! for another.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, TableReference};
use datafusion::datasource::DefaultTableSource;
use datafusion::functions_aggregate::count::count;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Case, EmptyRelation, Expr, Filter, Join, JoinConstraint, JoinType, Limit, LogicalPlan,
    LogicalPlanBuilder, Operator, Projection, SortExpr, TableScan, Union, Window, binary_expr, lit,
};

use crate::error::Result;
use crate::expressions::has_part;

/// Hands out names that no other column or table of a plan has. They hold a capital, which users' names do not.
pub struct Names {
    stage: char,
    count: usize,
}

impl Names {
    /// Each stage that names columns has its own capital letter.
    pub fn of_stage(stage: char) -> Self {
        Self { stage, count: 0 }
    }

    /// Returns a new name. It starts with `hint`, for the reader of EXPLAIN.
    pub fn next(&mut self, hint: &str) -> String {
        self.count += 1;
        let hint = hint.split('#').next().unwrap_or_default();
        format!("{hint:.30}#{}{}", self.stage, self.count)
    }

    pub fn column(&mut self, hint: &str) -> Column {
        Column::new_unqualified(self.next(hint))
    }

    pub fn column_for(&mut self, value: &Expr) -> Column {
        match value {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => self.column(&column.name),
            _ => self.column("value"),
        }
    }

    pub fn table(&mut self, written: &TableReference) -> TableReference {
        match written.schema() {
            Some(database) => TableReference::partial(database, self.next(written.table())),
            None => TableReference::bare(self.next(written.table())),
        }
    }
}

/// Aliases the value so that a projection gives it as `column`.
pub fn named(value: Expr, column: &Column) -> Expr {
    if value.try_as_col() == Some(column) {
        value
    } else {
        value.unalias().alias_qualified(column.relation.clone(), &column.name)
    }
}

pub fn without_alias(expression: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expression { without_alias(&alias.expr) } else { expression }
}

pub fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(Expr::from).collect()
}

pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: DFSchema::empty().into() })
}

/// Returns a plan of one column with the numbers from 1 to `last`.
pub fn numbers(last: usize, column: &Column) -> Result<LogicalPlan> {
    let rows = LogicalPlanBuilder::values((1..=last as i64).map(|it| vec![lit(it)]).collect())?.build()?;
    let number = named(columns_of(&rows).remove(0), column);
    project(rows, [number])
}

pub fn project(input: LogicalPlan, values: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values.into_iter().collect(), input.into()).map(LogicalPlan::Projection)
}

/// Projects the input's columns, followed by `values`.
pub fn extend(input: LogicalPlan, values: Vec<Expr>) -> Result<LogicalPlan> {
    if values.is_empty() {
        return Ok(input);
    }
    let columns = columns_of(&input);
    project(input, columns.into_iter().chain(values))
}

/// Projects exactly these columns in this order, unless the input already has just those.
pub fn keep(input: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    if columns_of(&input) == columns { Ok(input) } else { project(input, columns) }
}

pub fn filter(input: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> LogicalPlan {
    match conjunction(conditions) {
        Some(condition) => LogicalPlan::Filter(Filter::new(condition, input.into())),
        None => input,
    }
}

pub fn join(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    conditions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let condition = conjunction(conditions);
    let nulls = NullEquality::NullEqualsNothing;
    Join::try_new(left.into(), right.into(), Vec::new(), condition, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}

/// Returns all conditions of a join, including its keys as comparisons.
pub fn conditions_of(join: &Join) -> Vec<Expr> {
    let operator = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let keys = join.on.iter().map(|(left, right)| binary_expr(left.clone(), operator, right.clone()));
    keys.chain(join.filter.iter().cloned().flat_map(split_conjunction_owned)).collect()
}

/// Builds `one IS NOT DISTINCT FROM other`.
pub fn is_same(one: Expr, other: Expr) -> Expr {
    binary_expr(one, Operator::IsNotDistinctFrom, other)
}

pub fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (when.into(), then.into()));
    Expr::Case(Case::new(None, branches.collect(), Some(otherwise.into())))
}

/// Builds the equivalent of COALESCE for two values of one type.
pub fn or_else(value: Expr, otherwise: Expr) -> Expr {
    case([(value.clone().is_not_null(), value)], otherwise)
}

pub fn count_rows() -> Expr {
    count(lit(1_i64))
}

pub fn aggregate(input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(input.into(), keys, calls).map(LogicalPlan::Aggregate)
}

/// Adds `column`, which numbers the rows of each partition from 1.
pub fn number_rows(
    input: LogicalPlan,
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    column: &Column,
) -> Result<LogicalPlan> {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    (call.params.partition_by, call.params.order_by) = (partition, order);
    Window::try_new(vec![named(call.into(), column)], input.into()).map(LogicalPlan::Window)
}

pub fn limit(input: LogicalPlan, skip: usize, fetch: Option<usize>) -> LogicalPlan {
    if skip == 0 && fetch.is_none() {
        return input;
    }
    let rows = |count: usize| Box::new(lit(count as i64));
    LogicalPlan::Limit(Limit { skip: Some(rows(skip)), fetch: fetch.map(rows), input: input.into() })
}

/// Unites inputs that have the same columns, without qualifiers.
pub fn union_all(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union)
}

/// Replaces the parts for which `replacement` has something, outermost first. It does not enter subqueries.
pub fn replace(expression: Expr, mut replacement: impl FnMut(&Expr) -> Option<Expr>) -> Expr {
    let replaced = expression.transform_down(|part| {
        Ok(match replacement(&part) {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    replaced.expect("replacing cannot fail").data
}

/// Replaces each column of `schema` in the expression by the value at that column's position in `values`.
pub fn inline(expression: Expr, schema: &DFSchema, values: &[Expr]) -> Expr {
    replace(expression, |part| {
        Some(without_alias(&values[schema.maybe_index_of_column(part.try_as_col()?)?]).clone())
    })
}

/// Whether one of the node's own expressions passes the test.
pub fn has_expression(node: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    matches!(node.apply_expressions(|it| Ok(stop_if(is_wanted(it)))), Ok(TreeNodeRecursion::Stop))
}

/// Whether any node of the plan, or of its subqueries, passes the test.
pub fn has_node(plan: &LogicalPlan, mut is_wanted: impl FnMut(&LogicalPlan) -> bool) -> bool {
    matches!(plan.apply_with_subqueries(|node| Ok(stop_if(is_wanted(node)))), Ok(TreeNodeRecursion::Stop))
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}

pub fn reads_only(expression: &Expr, schema: &DFSchema) -> bool {
    !has_part(expression, |part| part.try_as_col().is_some_and(|column| !schema.has_column(column)))
}

/// Whether the plan's form shows that it gives one row or none.
pub fn has_one_row_at_most(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => true,
        LogicalPlan::Limit(limit) if limit.fetch.as_deref().is_some_and(|it| *it == lit(1_i64)) => true,
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::SubqueryAlias(_) => has_one_row_at_most(plan.inputs()[0]),
        _ => false,
    }
}

/// Replaces each input. The node keeps its schema.
pub fn map_inputs(
    node: LogicalPlan,
    mut change: impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    Ok(node.map_children(|input| change(input).map(Transformed::yes))?.data)
}

pub fn map_operands(expression: Expr, mut change: impl FnMut(Expr) -> Result<Expr>) -> Result<Expr> {
    Ok(expression.map_children(|operand| change(operand).map(Transformed::yes))?.data)
}

/// Replaces each of the node's own expressions. Its columns keep their names, and it keeps its schema.
pub fn map_values(node: LogicalPlan, mut change: impl FnMut(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    fn keeping_name(value: Expr, change: &mut impl FnMut(Expr) -> Result<Expr>) -> Result<Expr> {
        match value {
            Expr::GroupingSet(_) => map_operands(value, |key| keeping_name(key, change)),
            Expr::Alias(_) => map_operands(value, change),
            _ => {
                let changed = change(value.clone())?;
                let (table, name) = value.qualified_name();
                Ok(if changed == value { value } else { changed.alias_qualified(table, name) })
            }
        }
    }
    let has_names =
        matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
    let changed = node.map_expressions(|value| {
        if has_names { keeping_name(value, &mut change) } else { change(value) }.map(Transformed::yes)
    });
    Ok(changed?.data)
}

/// The provider behind a scan, if it is a `T`.
pub fn provider_of<T: TableProvider>(scan: &TableScan) -> Option<&T> {
    let source: &dyn std::any::Any = scan.source.as_ref();
    let provider: &dyn std::any::Any = source.downcast_ref::<DefaultTableSource>()?.table_provider.as_ref();
    provider.downcast_ref()
}

/// The provider of a node that scans a `T`.
pub fn scanned<T: TableProvider>(node: &LogicalPlan) -> Option<&T> {
    if let LogicalPlan::TableScan(scan) = node { provider_of(scan) } else { None }
}
