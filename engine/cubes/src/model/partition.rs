//! Computes the slot of each fact row, which is the unit of PARTITION BY that the row falls in.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use chrono::NaiveDateTime;
use cubegate_base::error::Result;
use cubegate_base::rows::TIMESTAMP;
use cubegate_connectors::format::ForCluster;
use cubegate_functions::time::Unit;
use cubegate_planner::view::StatementView;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, ident,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::scalar::ScalarValue;

use super::block::map_columns;

pub struct Partition {
    /// The fact table's partition column, in the model's terms.
    pub column: Column,
    pub data_type: DataType,
    pub unit: Unit,
    slot_of: ScalarUDF,
}

/// An expression over a single column, ready to be run on its values.
#[derive(Debug)]
pub struct OverColumn(Arc<dyn PhysicalExpr>, Arc<Schema>);

impl OverColumn {
    pub fn new(view: &StatementView, expression: &Expr, data_type: &DataType) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![Field::new("value", data_type.clone(), true)]));
        let expression = map_columns(expression, |_| Some(ident("value"))).expect("each column is replaced");
        let physical = view.services.compute.physical(&expression, &DFSchema::try_from(schema.clone())?)?;
        Ok(Self(physical, schema))
    }

    pub fn of(&self, values: ArrayRef) -> Result<ArrayRef> {
        let rows = values.len();
        self.0.evaluate(&RecordBatch::try_new(self.1.clone(), vec![values])?)?.into_array(rows)
    }
}

impl Partition {
    /// `start` is the expression that computes a row's slot from the column.
    pub fn new(
        view: &StatementView,
        column: Column,
        data_type: DataType,
        unit: Unit,
        start: &Expr,
    ) -> Result<Self> {
        let (spelled_out, start) = (start.clone(), Arc::new(OverColumn::new(view, start, &data_type)?));
        let slot_of =
            SlotOf { start, spelled_out, signature: Signature::any(1, Volatility::Immutable) }.into();
        Ok(Self { column, data_type, unit, slot_of })
    }

    pub fn slot_of(&self, value: Expr) -> Expr {
        self.slot_of.call(vec![value])
    }
}

pub fn slot_value(slot: Slot) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(slot.map(|start| start.and_utc().timestamp_micros()), None)
}

/// The function that gives a row's slot. Parsing dates is slow and a batch has few different ones, so it parses each of
/// them once.
#[derive(Debug)]
struct SlotOf {
    start: Arc<OverColumn>,
    /// The logical expression of `start`, which replaces this function in plans for other processes.
    spelled_out: Expr,
    signature: Signature,
}

impl PartialEq for SlotOf {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.start, &other.start)
    }
}

impl Eq for SlotOf {}

impl Hash for SlotOf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.start).hash(state);
    }
}

impl ScalarUDFImpl for SlotOf {
    fn name(&self) -> &str {
        "range_of"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(TIMESTAMP)
    }

    fn simplify(&self, arguments: Vec<Expr>, view: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let is_for_cluster = view.config_options().extensions.get::<ForCluster>().is_some();
        let spelled_out =
            is_for_cluster.then(|| map_columns(&self.spelled_out, |_| arguments.first().cloned()));
        Ok(match spelled_out.flatten() {
            Some(start) => ExprSimplifyResult::Simplified(start),
            None => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        if matches!(values.data_type(), DataType::Timestamp(..)) {
            return self.start.of(values).map(ColumnarValue::Array);
        }
        let packed =
            cast(&values, &DataType::Dictionary(DataType::Int32.into(), values.data_type().clone().into()))?;
        let packed = packed.as_any_dictionary();
        Ok(ColumnarValue::Array(take(&self.start.of(packed.values().clone())?, packed.keys(), None)?))
    }
}

/// The start of one unit of PARTITION BY. `None` is the slot of NULL, and of all rows of a cube without the clause.
pub type Slot = Option<NaiveDateTime>;
