//! Refuses the short queries that grow exponentially while they are planned, which nothing can cancel.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Visitor};

use crate::cube::expressions::subquery_of;
use crate::error::{Result, bail};

/// Of operators, with each use of a view or WITH query counted anew.
const LARGEST_PLAN: usize = 50_000;
/// Of the parts that an expression gains when all that it repeats is written out.
const MOST_REPEATED: u64 = 100_000;
const DEEPEST_SUBQUERY: usize = 12;
const DEEPEST_TYPE: usize = 20;

/// The catalog and the wire formats cannot hold much deeper ones.
pub fn require_shallow_type(column: &str, data_type: &DataType) -> Result<()> {
    fn depth(data_type: &DataType) -> usize {
        use DataType::*;
        match data_type {
            List(it)
            | LargeList(it)
            | ListView(it)
            | LargeListView(it)
            | FixedSizeList(it, _)
            | RunEndEncoded(_, it) => 1 + depth(it.data_type()),
            Map(entry, _) => depth(entry.data_type()),
            Dictionary(_, values) => 1 + depth(values),
            Struct(fields) => 1 + fields.iter().map(|field| depth(field.data_type())).max().unwrap_or(0),
            Union(fields, _) => {
                1 + fields.iter().map(|(_, field)| depth(field.data_type())).max().unwrap_or(0)
            }
            _ => 0,
        }
    }
    if depth(data_type) > DEEPEST_TYPE {
        bail!(Exhausted, "the type of column '{column:.100}' is nested more than {DEEPEST_TYPE} levels deep");
    }
    Ok(())
}

/// Of subqueries within expressions. Each level doubles the time that planning takes.
pub fn require_shallow_subquery(depth: usize) -> Result<()> {
    if depth > DEEPEST_SUBQUERY {
        bail!(Exhausted, "subqueries within expressions are nested more than {DEEPEST_SUBQUERY} levels deep");
    }
    Ok(())
}

fn require_few_steps(count: usize) -> Result<()> {
    if count > LARGEST_PLAN {
        bail!(
            Exhausted,
            "with its views and WITH queries written out, the query has more than {LARGEST_PLAN} steps"
        );
    }
    Ok(())
}

/// Counts the tables that a query names, with each use of a WITH query anew. Making its plan already walks them all.
#[derive(Default)]
pub struct TableCount {
    total: usize,
    /// By the names of WITH queries.
    sizes: HashMap<String, usize>,
    /// The names of those that are still to be visited, by their addresses.
    names: HashMap<*const ast::Query, String>,
    totals_at_start: Vec<usize>,
}

impl Visitor for TableCount {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Self::Break> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|it| (&raw const *it.query, it.alias.name.value.to_lowercase())));
        self.totals_at_start.push(self.total);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Self::Break> {
        let size = self.total - self.totals_at_start.pop().unwrap_or(0);
        if let Some(name) = self.names.remove(&std::ptr::from_ref(query)) {
            self.sizes.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ast::ObjectName) -> ControlFlow<Self::Break> {
        let name = name.0.first().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.total += 1 + name.and_then(|name| self.sizes.get(&name)).unwrap_or(&0);
        require_few_steps(self.total).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

pub fn require_bounded(plan: &LogicalPlan) -> Result<()> {
    column_sizes(plan, 0, &mut 0).map(drop)
}

/// How large each column is as an expression over the tables, which is what a condition on it is turned into.
fn column_sizes(plan: &LogicalPlan, depth: usize, operators: &mut usize) -> Result<Vec<u64>> {
    require_shallow_subquery(depth)?;
    *operators += 1;
    require_few_steps(*operators)?;
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| Ok((&**input.schema(), column_sizes(input, depth, operators)?)));
    let (inputs, mut sizes) = (inputs.collect::<Result<Vec<_>>>()?, Vec::new());
    plan.apply_expressions(|expression| {
        let (mut written, inlined) = (0, size(expression, &inputs));
        expression.apply(|part| {
            written += 1;
            subquery_of(part)
                .map(|it| column_sizes(&it.subquery, depth + 1, operators))
                .transpose()
                .map(|_| TreeNodeRecursion::Continue)
        })?;
        let is_pushed_down =
            matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Sort(_));
        if (if is_pushed_down { inlined } else { size(expression, &[]) }) > 3 * written + MOST_REPEATED {
            bail!(Exhausted, "the statement nests too many expressions that repeat their arguments");
        }
        sizes.push(inlined);
        Ok(TreeNodeRecursion::Continue)
    })?;
    plan.schema()
        .fields()
        .iter()
        .try_for_each(|field| require_shallow_type(field.name(), field.data_type()))?;
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::Projection(_) => return Ok(sizes),
        LogicalPlan::Aggregate(it) => sizes.truncate(it.group_expr.len()),
        LogicalPlan::Union(_) => {
            sizes = Vec::from_iter(
                (0..width)
                    .map(|place| inputs.iter().filter_map(|it| it.1.get(place).copied()).max().unwrap_or(1)),
            )
        }
        _ => sizes = inputs.into_iter().flat_map(|(_, sizes)| sizes).collect(),
    }
    sizes.resize(width, 1);
    Ok(sizes)
}

fn size(expression: &Expr, inputs: &[(&DFSchema, Vec<u64>)]) -> u64 {
    if let Expr::Column(column) = expression {
        let known =
            inputs.iter().find_map(|(schema, sizes)| sizes.get(schema.maybe_index_of_column(column)?));
        return known.copied().unwrap_or(1);
    }
    // The first of these are written twice when they are simplified.
    let mut repeated = match expression {
        Expr::Between(_) => 1,
        Expr::InList(it) if (2..=3).contains(&it.list.len()) => 1,
        Expr::ScalarFunction(call) if call.name() == "coalesce" => call.args.len().saturating_sub(1),
        _ => 0,
    };
    let mut total = 1_u64;
    let _ = expression.apply_children(|part| {
        total = total.saturating_add(size(part, inputs).saturating_mul(if repeated > 0 { 2 } else { 1 }));
        repeated = repeated.saturating_sub(1);
        Ok(TreeNodeRecursion::Continue)
    });
    total
}
