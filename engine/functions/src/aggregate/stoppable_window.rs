//! Lets a statement stop within a window function, which with `IGNORE NULLS` may search its whole frame for each row.

use std::ops::Range;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::work::checkpoint;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{
    LimitEffect, PartitionEvaluator, ReversedUDWF, Signature, TypeSignature, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::scalar::ScalarValue;

/// Wraps a window function so that it can be stopped. One without arguments only counts rows, and needs no wrapper.
pub fn stoppable_window(function: &Arc<WindowUDF>) -> Arc<WindowUDF> {
    match function.signature().type_signature {
        TypeSignature::Nullary => function.clone(),
        _ => Arc::new(StoppableWindow(function.clone()).into()),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct StoppableWindow(pub Arc<WindowUDF>);

impl WindowUDFImpl for StoppableWindow {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given)
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.0.field(call)
    }

    fn expressions(&self, call: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.0.expressions(call)
    }

    fn sort_options(&self) -> Option<SortOptions> {
        self.0.sort_options()
    }

    fn limit_effect(&self, arguments: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        self.0.inner().limit_effect(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        match self.0.reverse_expr() {
            ReversedUDWF::Reversed(opposite) => ReversedUDWF::Reversed(stoppable_window(&opposite)),
            other => other,
        }
    }

    fn partition_evaluator(&self, call: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let searches = call.ignore_nulls();
        let inner = self.0.partition_evaluator_factory(call)?;
        Ok(if searches { Box::new(Searching(inner)) } else { inner })
    }
}

#[derive(Debug)]
struct Searching(Box<dyn PartitionEvaluator>);

impl PartitionEvaluator for Searching {
    fn evaluate(&mut self, values: &[ArrayRef], range: &Range<usize>) -> Result<ScalarValue> {
        checkpoint()?;
        self.0.evaluate(values, range)
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.0.evaluate_all(values, rows)
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.0.memoize(state)
    }

    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        self.0.get_range(row, rows)
    }

    fn is_causal(&self) -> bool {
        self.0.is_causal()
    }

    fn supports_bounded_execution(&self) -> bool {
        self.0.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        self.0.uses_window_frame()
    }
}
