//! Describes the conditions that a scan tests: those of the query, and the filters of joins.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{Span, integers, is_integral};
use cubegate_base::steps::batch_of;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};

use crate::key_filter::KeyFilter;

pub type Expression = Arc<dyn PhysicalExpr>;

/// A condition of the query, over the columns that a scan gives.
pub struct Predicate {
    pub expression: Expression,
    /// Whether it cannot fail. One that can sees only the rows that all safe ones, and those before it, have left.
    pub is_safe: bool,
}

#[derive(Clone)]
pub enum Test {
    /// The expression's columns are those of the schema.
    Expression(Expression, SchemaRef),
    Keys(Arc<KeyFilter>),
}

#[derive(Clone)]
pub struct Condition {
    pub test: Test,
    /// The positions in the table of the columns that it reads.
    pub columns: Vec<usize>,
    /// The values that pass, if the condition only bounds an integral column.
    pub range: Option<Span>,
    pub is_safe: bool,
}

fn range_of(expression: &Expression, schema: &Schema) -> Option<Span> {
    let comparison = expression.downcast_ref::<BinaryExpr>()?;
    if *comparison.op() == Operator::And {
        let (one, other) = (range_of(comparison.left(), schema)?, range_of(comparison.right(), schema)?);
        return Some(Span { least: one.least.max(other.least), greatest: one.greatest.min(other.greatest) });
    }
    let (value, bound) = (comparison.left(), comparison.right().downcast_ref::<Literal>()?.value());
    let (compared, stored) = (value.data_type(schema).ok()?, schema.fields().first()?.data_type());
    let is_widened = |cast: &CastExpr| {
        cast.expr().is::<Column>()
            && stored.is_signed_integer()
            && compared.is_signed_integer()
            && stored.primitive_width() <= compared.primitive_width()
    };
    let is_column = value.is::<Column>() || value.downcast_ref::<CastExpr>().is_some_and(is_widened);
    if !is_column || !is_integral(&compared) || bound.data_type() != compared || bound.is_null() {
        return None;
    }
    let bound = Some(integers(&bound.to_array().ok()?)[0]).filter(|it| ![i64::MIN, i64::MAX].contains(it))?;
    let (least, greatest) = match comparison.op() {
        Operator::Eq => (bound, bound),
        Operator::Lt => (i64::MIN, bound - 1),
        Operator::LtEq => (i64::MIN, bound),
        Operator::Gt => (bound + 1, i64::MAX),
        Operator::GtEq => (bound, i64::MAX),
        _ => return None,
    };
    Some(Span { least, greatest })
}

impl Condition {
    /// Makes a condition of an expression whose columns are at `places` in the table.
    pub fn new(expression: Expression, is_safe: bool, places: &[usize], table: &Schema) -> Result<Self> {
        let mut columns = Vec::new();
        let renumbered = expression.transform_up(|part| {
            let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
            let place = places[column.index()];
            let own = columns.iter().position(|it| *it == place).unwrap_or_else(|| {
                columns.push(place);
                columns.len() - 1
            });
            Ok(Transformed::yes(Arc::new(Column::new(table.field(place).name(), own)) as Expression))
        });
        let (expression, schema) = (renumbered?.data, Arc::new(table.project(&columns)?));
        Ok(Self {
            range: range_of(&expression, &schema),
            test: Test::Expression(expression, schema),
            columns,
            is_safe,
        })
    }

    pub fn of_keys(column: usize, filter: Arc<KeyFilter>) -> Self {
        Self { test: Test::Keys(filter), columns: vec![column], range: None, is_safe: true }
    }

    /// Makes one condition of two on the same column, such as the halves of a BETWEEN. Returns whether it could.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let is_alike =
            self.is_safe && other.is_safe && self.columns.len() == 1 && self.columns == other.columns;
        match (&mut self.test, &other.test) {
            (Test::Expression(own, schema), Test::Expression(added, _))
                if is_alike && self.range.is_some() && other.range.is_some() =>
            {
                *own = Arc::new(BinaryExpr::new(own.clone(), Operator::And, added.clone()));
                self.range = range_of(own, schema);
                true
            }
            _ => false,
        }
    }

    /// Returns for each row whether the condition is true. `values` has an array for each of the condition's columns.
    pub fn passing(&self, values: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let truths = match &self.test {
            Test::Keys(filter) => return filter.passing(&values[0]),
            Test::Expression(expression, schema) => {
                expression.evaluate(&batch_of(schema, values, rows)?)?.into_array(rows)?
            }
        };
        Ok(match (truths.as_boolean_opt(), truths.nulls()) {
            (Some(truths), Some(nulls)) => truths.values() & nulls.inner(),
            (Some(truths), None) => truths.values().clone(),
            (None, _) => BooleanBuffer::new_unset(rows),
        })
    }
}
