//! Defines the measure `COLLECT_SET`, whose state is its result: an array of the distinct values.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;
use datafusion_spark::function::aggregate::collect::SparkCollectSet;
use datafusion_spark::function::aggregate::collect_set;

use super::{Call, Measure, Recipe, StateKind};

static VALUES: StateKind = StateKind::new("values", collect_set, || {
    Arc::new(Union(Signature::any(1, Volatility::Immutable)).into())
});

pub struct ValueSet;

impl Measure for ValueSet {
    fn states(&self) -> Vec<&'static StateKind> {
        vec![&VALUES]
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        let ([input], true) = (call.arguments, self.ignores_duplicates(call)) else { return None };
        Recipe::kept(VALUES.of(input.clone()))
    }

    fn ignores_duplicates(&self, call: &Call) -> bool {
        call.function.is::<SparkCollectSet>()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Union(Signature);

impl AggregateUDFImpl for Union {
    fn name(&self) -> &str {
        "merge_sets"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(
            format_state_name(arguments.name, "values"),
            arguments.return_type().clone(),
            true,
        ))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let DataType::List(item) = arguments.return_type().clone() else {
            bail!(Internal, "a stored set is no array")
        };
        Ok(Box::new(OfItems(
            collect_set().accumulator(AccumulatorArgs { expr_fields: &[item], ..arguments })?,
        )))
    }
}

/// Takes arrays where its inner accumulator takes values.
#[derive(Debug)]
struct OfItems(Box<dyn Accumulator>);

impl Accumulator for OfItems {
    fn update_batch(&mut self, sets: &[ArrayRef]) -> Result<()> {
        sets[0].as_list::<i32>().iter().flatten().try_for_each(|items| self.0.update_batch(&[items]))
    }

    fn merge_batch(&mut self, sets: &[ArrayRef]) -> Result<()> {
        self.update_batch(sets)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
