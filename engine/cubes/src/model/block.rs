//! Flattens joins, filters and projections into a query block, the form in which a query is compared with a model.
//!
//! Aliases, subselects, views and the order of joins disappear. A column is named by the position of its table.
//!
//! ```sql
//! SELECT s.net FROM (SELECT day, price - tax AS net FROM sales WHERE tax > 0) s JOIN dates d ON s.day = d.day
//! -- becomes
//! SELECT t0.price - t0.tax FROM sales t0, dates t1 WHERE t0.tax > 0 AND t0.day = t1.day
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::expressions::subquery_of;
use cubegate_base::plans::provider_of;
use cubegate_connectors::source::Source;
use cubegate_planner::zones::is_stored_column;
use cubegate_storage::catalog::{Name, Table};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, TableReference};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Projection};

use crate::reason::Obstacle;

const LARGEST_EXPRESSION: usize = 20_000;

#[derive(Default)]
pub struct QueryBlock {
    pub tables: Vec<Joined>,
    /// The conditions of WHERE and of inner joins, which mean the same.
    pub conditions: Vec<Expr>,
    /// The positions of the optional sides of outer joins, in the order in which they are joined.
    pub optional: Vec<usize>,
}

/// A table, or a part of the plan that cannot be flattened and so counts as one.
pub struct Joined {
    pub table: Result<Arc<Table>, Obstacle>,
    /// The plan that gives the table's rows. Its columns have distinct names.
    pub plan: LogicalPlan,
    /// The ON conditions, if the table is the optional side of an outer join.
    pub outer_on: Option<Vec<Expr>>,
}

impl Joined {
    pub fn name(&self) -> Option<&Name> {
        self.table.as_ref().ok().map(|table| &table.name)
    }
}

/// The columns of a flattened plan, in the block's terms.
pub struct Outputs<'a> {
    schema: &'a DFSchema,
    expressions: Vec<Expr>,
}

pub fn table_alias(position: usize) -> TableReference {
    TableReference::bare(format!("t{position}"))
}

pub fn position_of(column: &Column) -> Option<usize> {
    column.relation.as_ref()?.table().strip_prefix('t')?.parse().ok()
}

pub fn tables_in(expression: &Expr) -> BTreeSet<usize> {
    expression.column_refs().into_iter().filter_map(position_of).collect()
}

/// Replaces each column of the expression. Returns `None` if `replace` has nothing for one of them.
pub fn map_columns(expression: &Expr, replace: impl Fn(&Column) -> Option<Expr>) -> Option<Expr> {
    let mut complete = true;
    let mapped = expression.clone().transform_up(|part| {
        let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
        let replacement = replace(column);
        complete &= replacement.is_some();
        Ok(Transformed::yes(replacement.unwrap_or(part)))
    });
    mapped.ok().filter(|_| complete).map(|mapped| mapped.data)
}

impl QueryBlock {
    pub fn flatten(plan: &LogicalPlan) -> (Self, Outputs<'_>) {
        let mut block = Self::default();
        let outputs = block.add(plan, false);
        (block, outputs)
    }

    /// Adds a plan to the block. `is_optional` says that it is the side of an outer join that gets padded.
    fn add<'a>(&mut self, plan: &'a LogicalPlan, is_optional: bool) -> Outputs<'a> {
        let (position, conditions) = (self.tables.len(), self.conditions.len());
        let flattened = self.take_apart(plan).and_then(|outputs| {
            // On the optional side, a filter or an expression acts before rows are padded, so it cannot be moved out.
            let is_plain = self.tables.len() == position + 1
                && self.conditions.len() == conditions
                && outputs.iter().all(is_stored_column);
            if is_optional && !is_plain { Err(Obstacle::OuterJoinToDerivedTable) } else { Ok(outputs) }
        });
        let expressions = flattened.unwrap_or_else(|obstacle| {
            self.tables.truncate(position);
            self.conditions.truncate(conditions);
            self.optional.retain(|optional| *optional < position);
            self.add_whole(with_distinct_names(plan), Err(obstacle))
        });
        Outputs { schema: plan.schema(), expressions }
    }

    fn add_whole(&mut self, plan: LogicalPlan, table: Result<Arc<Table>, Obstacle>) -> Vec<Expr> {
        let alias = table_alias(self.tables.len());
        let columns = plan
            .schema()
            .fields()
            .iter()
            .map(|field| Column::new(Some(alias.clone()), field.name()).into())
            .collect();
        self.tables.push(Joined { table, plan, outer_on: None });
        columns
    }

    fn take_apart(&mut self, plan: &LogicalPlan) -> Result<Vec<Expr>, Obstacle> {
        Ok(match plan {
            LogicalPlan::TableScan(scan) => {
                let source = provider_of::<Source>(scan).ok_or(Obstacle::NotATable)?;
                self.add_whole(plan.clone(), Ok(source.table.clone()))
            }
            LogicalPlan::SubqueryAlias(alias) => self.add(&alias.input, false).expressions,
            LogicalPlan::Projection(projection) => {
                let input = self.add(&projection.input, false);
                projection
                    .expr
                    .iter()
                    .map(|expression| input.resolve(expression))
                    .collect::<Result<_, _>>()?
            }
            LogicalPlan::Filter(filter) => {
                let input = self.add(&filter.input, false);
                self.conditions.extend(split_conjunction_owned(input.resolve(&filter.predicate)?));
                input.expressions
            }
            LogicalPlan::Join(join) => self.add_join(join)?,
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => return Err(Obstacle::Grouping),
            LogicalPlan::Union(_) => return Err(Obstacle::Union),
            LogicalPlan::Window(_) => return Err(Obstacle::Window),
            LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => return Err(Obstacle::OrderOrLimit),
            _ => return Err(Obstacle::OtherOperator),
        })
    }

    fn add_join(&mut self, join: &Join) -> Result<Vec<Expr>, Obstacle> {
        if !matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right) {
            return Err(Obstacle::OtherJoinType);
        } else if join.null_equality != NullEquality::NullEqualsNothing {
            return Err(Obstacle::NullSafeJoin);
        }
        let (first, left) = (self.tables.len(), self.add(&join.left, join.join_type == JoinType::Right));
        let (second, right) = (self.tables.len(), self.add(&join.right, join.join_type == JoinType::Left));
        let pairs = join
            .on
            .iter()
            .map(|(left_key, right_key)| Ok(left.resolve(left_key)?.eq(right.resolve(right_key)?)));
        let mut on = pairs.collect::<Result<Vec<_>, Obstacle>>()?;
        let both =
            Outputs { schema: &join.schema, expressions: [left.expressions, right.expressions].concat() };
        if let Some(filter) = &join.filter {
            on.extend(split_conjunction_owned(both.resolve(filter)?));
        }
        if join.join_type == JoinType::Inner {
            self.conditions.extend(on);
        } else {
            let optional = if join.join_type == JoinType::Left { second } else { first };
            self.tables[optional].outer_on = Some(on);
            self.optional.push(optional);
        }
        Ok(both.expressions)
    }
}

fn with_distinct_names(plan: &LogicalPlan) -> LogicalPlan {
    let columns = plan.schema().columns();
    if columns.iter().map(|column| &column.name).collect::<BTreeSet<_>>().len() == columns.len() {
        return plan.clone();
    }
    let renamed = columns
        .iter()
        .enumerate()
        .map(|(place, column)| Expr::from(column.clone()).alias(format!("{}#{place}", column.name)));
    Projection::try_new(renamed.collect(), plan.clone().into())
        .map(LogicalPlan::Projection)
        .expect("they are the plan's own columns")
}

impl Outputs<'_> {
    /// Restates an expression over the plan's columns in the block's terms, without aliases.
    pub fn resolve(&self, expression: &Expr) -> Result<Expr, Obstacle> {
        let mut obstacle = None;
        let resolved = expression.clone().transform_up(|part| {
            let found = match &part {
                Expr::Column(column) => match self.schema.maybe_index_of_column(column) {
                    Some(index) => return Ok(Transformed::yes(self.expressions[index].clone())),
                    None => Obstacle::ForeignColumn,
                },
                Expr::Alias(_) => return Ok(Transformed::yes(part.unalias())),
                Expr::OuterReferenceColumn(..) => Obstacle::OuterColumn,
                _ if subquery_of(&part).is_some_and(|it| !it.outer_ref_columns.is_empty()) => {
                    Obstacle::CorrelatedSubquery
                }
                Expr::GroupingSet(_) => Obstacle::GroupingSets,
                _ if part.is_volatile_node() => Obstacle::VolatileFunction,
                _ => return Ok(Transformed::no(part)),
            };
            obstacle = Some(found);
            Ok(Transformed::no(part))
        });
        // Each subquery can double what the one within it computes.
        let mut parts = 0..LARGEST_EXPRESSION;
        let is_too_large = |part: &Expr| Ok(part.as_literal().is_none() && parts.next().is_none());
        if resolved.as_ref().is_ok_and(|it| it.data.exists(is_too_large).unwrap_or(true)) {
            return Err(Obstacle::LargeExpression);
        }
        obstacle.map_or_else(
            || resolved.map(|resolved| resolved.data).map_err(|_| Obstacle::UnknownExpression),
            Err,
        )
    }

    pub fn into_expressions(self) -> Vec<Expr> {
        self.expressions
    }
}
