//! Tracks where the steps that have been planned keep the columns of a logical node.

use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_base::expressions::is_widening;
use cubegate_base::plans::has_expression;
use cubegate_functions::analysis::may_fail;
use cubegate_optimizer::cost::Estimate;
use cubegate_scan::KeyTarget;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;

use crate::operators::{Expression, Operator, Plan, Project};

/// For each column of a node, whether a node above reads it.
pub type Needed = Vec<bool>;

/// Marks the columns that the values read.
pub fn mark<'a>(needed: &mut [bool], values: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) {
    for value in values {
        let _ = value.apply(|part| {
            if let Some(place) = part.try_as_col().and_then(|column| schema.maybe_index_of_column(column)) {
                needed[place] = true;
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
}

pub fn places_of(needed: &[bool]) -> Vec<usize> {
    (0..needed.len()).filter(|place| needed[*place]).collect()
}

/// Returns the position of each column in an output that has just the needed ones.
pub fn packed(needed: &[bool]) -> Vec<Option<usize>> {
    let mut next = 0..;
    needed.iter().map(|is_needed| is_needed.then(|| next.next()).flatten()).collect()
}

/// Our operators take every column for nullable.
pub fn schema_of<'a>(columns: impl IntoIterator<Item = (&'a String, DataType)>) -> SchemaRef {
    Schema::new(Vec::from_iter(
        columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)),
    ))
    .into()
}

/// Gives each column of the expression another position.
pub fn renumbered(expression: Expression, mut new: impl FnMut(usize) -> Option<usize>) -> Result<Expression> {
    let changed = expression.transform_up(|part| {
        let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let place = new(column.index())
            .ok_or_else(|| failure!(Internal, "column {} is not planned", column.name()))?;
        Ok(Transformed::new_transformed(
            Arc::new(Column::new(column.name(), place)) as Expression,
            place != column.index(),
        ))
    });
    Ok(changed?.data)
}

/// A scan in which a filter on a column may drop rows.
#[derive(Clone)]
pub struct Target {
    pub scan: KeyTarget,
    /// Whether a step on the way may then give other rows for a key that the filter lacks, as a grouping does with a
    /// part of a group. Such rows are dropped in the end, but nothing that can fail may see them.
    pub alters_rows: bool,
}

/// The rows of a logical node.
pub struct Rows {
    pub steps: Plan,
    /// For each of the node's columns that is needed, its position in the steps' output, which may have more.
    pub places: Vec<Option<usize>>,
    /// For each of the node's columns, the scans in which a filter on it would drop only rows that it drops here.
    pub targets: Vec<Vec<Target>>,
    pub estimate: Estimate,
}

impl Rows {
    pub fn partitions(&self) -> usize {
        self.steps.output_partitioning().partition_count()
    }

    pub fn place(&self, column: usize) -> Result<usize> {
        self.places[column].ok_or_else(|| failure!(Internal, "a column is not planned"))
    }

    /// Returns the scans that could filter by a value, if that is a column.
    pub fn targets_of(&self, value: &Expr, schema: &DFSchema) -> Vec<Target> {
        position_of(value, schema).map(|place| self.targets[place].clone()).unwrap_or_default()
    }

    /// Takes note of what the node that gives these rows does to those that a filter has thinned out.
    pub fn passed_through(mut self, node: &LogicalPlan) -> Self {
        if self.targets.iter().flatten().any(|it| it.alters_rows) {
            let inputs = merge_schema(&node.inputs());
            if has_expression(node, |value| may_fail(value, &inputs)) {
                self.targets.iter_mut().for_each(|targets| targets.retain(|it| !it.alters_rows));
            }
        }
        let alters_rows = match node {
            LogicalPlan::Join(it) => {
                !matches!(it.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi)
            }
            other => matches!(other, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)),
        };
        self.targets.iter_mut().flatten().for_each(|target| target.alters_rows |= alters_rows);
        self
    }

    /// Makes the steps give just the needed columns, in their order and under their names.
    pub fn narrowed(self, needed: &[bool], schema: &DFSchema) -> Result<Self> {
        let (own, wanted) = (self.steps.schema(), places_of(needed));
        let places = wanted.iter().map(|column| self.place(*column)).collect::<Result<Vec<_>>>()?;
        let fields =
            schema_of(wanted.iter().zip(&places).map(|(column, place)| {
                (schema.field(*column).name(), own.field(*place).data_type().clone())
            }));
        if fields == own && places.iter().copied().eq(0..places.len()) {
            return Ok(self);
        }
        let columns =
            places.iter().map(|place| Arc::new(Column::new(own.field(*place).name(), *place)) as Expression);
        let steps = Project(columns.collect()).into_step(vec![self.steps.clone()], fields, self.partitions());
        Ok(Self { steps, places: packed(needed), ..self })
    }
}

/// Returns the position of the column that the value is, even if it is cast to a wider integer.
pub fn position_of(value: &Expr, schema: &DFSchema) -> Option<usize> {
    match value {
        Expr::Alias(it) => position_of(&it.expr, schema),
        Expr::Column(column) => schema.maybe_index_of_column(column),
        Expr::Cast(cast) if cast.field.data_type().is_signed_integer() => {
            let place = position_of(&cast.expr, schema)?;
            is_widening(schema.field(place).data_type(), cast.field.data_type()).then_some(place)
        }
        _ => None,
    }
}
