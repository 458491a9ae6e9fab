//! Describes an aggregation.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::scalar::ScalarValue;

use crate::operators::step::{Expression, evaluate, listed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Makes results from rows.
    Whole,
    /// Makes states from rows. A group may have several.
    Partial,
    /// Makes results from states.
    Final,
}

#[derive(Clone)]
pub struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    pub arguments: Vec<Expression>,
    pub filter: Option<Expression>,
    /// The positions of its states among those of all calls.
    pub states: Range<usize>,
}

/// Grouping sets, each with the positions of its keys and the value of the column that tells it from the others.
pub type Sets = Vec<(Vec<usize>, ScalarValue)>;

#[derive(Clone)]
pub struct Aggregate {
    pub phase: Phase,
    pub keys: Vec<Expression>,
    pub calls: Vec<Call>,
    /// Only a partial aggregation has sets, the longest first. The final one takes their column for one more key.
    pub sets: Option<Sets>,
    /// The rows that the calls read.
    pub input_schema: SchemaRef,
    /// The keys, and then the states.
    pub state_schema: SchemaRef,
}

impl Call {
    pub(crate) fn inputs(&self, batch: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let filter = evaluate(self.filter.as_slice(), batch)?.pop();
        let filter =
            filter.map(|it| it.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(it.len())));
        Ok((evaluate(&self.arguments, batch)?, filter))
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let calls = self.calls.iter().map(|call| {
            let arguments = listed(&call.arguments);
            format!("{}({})", call.function.fun().name(), &arguments[1..arguments.len() - 1])
        });
        write!(formatter, ": {:?}, keys={}, calls={}", self.phase, listed(&self.keys), listed(calls))?;
        self.sets.iter().try_for_each(|sets| write!(formatter, ", sets={}", sets.len()))
    }
}
