//! Casts dates, times, intervals and booleans. Arrow's casts would show a `T` in a timestamp, forget its zone, read
//! only texts with all their digits, and take any number for a count of days or microseconds.

use std::sync::Arc;

use cubegate_base::error::{Result, bail, wrap};
use cubegate_protocol::text::{CellWriter, type_name};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TryCast, Volatility, cast,
};

use super::structs::have_other_names;
use crate::time::{
    STORED_ZONE, Zone, cast_interval, cast_text, is_interval, require_interval_cast, ticks_per_second,
};

fn is_ours(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if have_other_names(from, to) => true,
        _ if is_interval(from) || is_interval(to) => from != to && !from.is_null(),
        (DataType::Timestamp(_, Some(zone)), DataType::Timestamp(_, None)) => **zone != *STORED_ZONE,
        // These casts keep no order, yet DataFusion would cast a block's least and greatest value, and skip the block
        // by them.
        (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
        (from, DataType::Boolean) => from.is_numeric(),
        (DataType::Timestamp(..), to) => to.is_string() || to.is_numeric(),
        (DataType::Time64(_), DataType::Timestamp(..)) | (DataType::Boolean, DataType::Decimal128(..)) => {
            true
        }
        (from, DataType::Date32 | DataType::Timestamp(..)) => from.is_numeric() || from.is_string(),
        _ => false,
    }
}

/// Refuses the casts that Spark refuses, some of which Arrow would answer with a value's stored representation.
pub fn require_cast(from: &DataType, to: &DataType) -> Result<()> {
    if is_interval(from) || is_interval(to) {
        return require_interval_cast(from, to);
    } else if from.is_nested() && !to.is_nested() && !can_cast_types(from, to) {
        bail!(Invalid, "there is no cast from {} to {}", type_name(from), type_name(to));
    } else if *from == DataType::Date32 && to.is_numeric() {
        bail!(Invalid, "there is no cast from date to {}; use unix_date or date_format", type_name(to));
    } else if matches!(from, DataType::Time32(_) | DataType::Time64(_)) && to.is_numeric() {
        bail!(Invalid, "there is no cast from time to {}; use hour, minute and second", type_name(to));
    }
    Ok(())
}

/// Casts the values to a type, and fails if one does not fit.
pub fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert_with(values, to, false)
}

fn convert_with(values: &ArrayRef, to: &DataType, misfits_are_null: bool) -> Result<ArrayRef> {
    let options = CastOptions { safe: misfits_are_null, ..CastOptions::default() };
    let cast = |values: &ArrayRef, to: &DataType| cast_with_options(values, to, &options);
    let step: ArrayRef = match (values.data_type(), to) {
        (from, to) if !is_ours(from, to) || from.is_nested() => values.clone(),
        (from, to) if is_interval(from) || is_interval(to) => cast_interval(values, to, misfits_are_null)?,
        (from, to) if from.is_string() => cast_text(values, to, misfits_are_null)?,
        (DataType::Timestamp(unit, Some(zone)), DataType::Timestamp(_, None)) => {
            let (zone, ticks) = (Zone::named(zone)?, cast(values, &DataType::Int64)?);
            let local: Int64Array =
                ticks.as_primitive::<Int64Type>().try_unary(|ticks| zone.local_ticks(ticks, *unit))?;
            cast(&(Arc::new(local) as _), &DataType::Timestamp(*unit, None))?
        }
        (DataType::Timestamp(unit, _), to) if to.is_integer() => {
            let ticks = cast(values, &DataType::Int64)?;
            Arc::new(
                ticks
                    .as_primitive::<Int64Type>()
                    .unary::<_, Int64Type>(|ticks| ticks.div_euclid(ticks_per_second(*unit))),
            )
        }
        (DataType::Timestamp(unit, _), to) if to.is_numeric() => {
            let ticks = cast(&cast(values, &DataType::Int64)?, &DataType::Decimal128(38, 0))?;
            let seconds = DataType::Decimal128(38, ticks_per_second(*unit).ilog10() as i8);
            Arc::new(ticks.as_primitive::<Decimal128Type>().clone().with_data_type(seconds))
        }
        (DataType::Decimal128(..), DataType::Boolean) => cast(values, &DataType::Float64)?,
        (_, DataType::Boolean | DataType::Time32(_) | DataType::Time64(_)) => values.clone(),
        (from, DataType::Timestamp(..)) if from.is_floating() || from.is_decimal() => {
            let microseconds =
                cast(values, &DataType::Decimal128(38, 6))?.as_primitive::<Decimal128Type>().clone();
            let microseconds = cast(
                &(Arc::new(microseconds.with_data_type(DataType::Decimal128(38, 0))) as _),
                &DataType::Int64,
            )?;
            cast(&microseconds, &DataType::Timestamp(TimeUnit::Microsecond, Some(STORED_ZONE.into())))?
        }
        (DataType::Timestamp(..), _) => {
            let cells = CellWriter::new(values).map_err(wrap)?;
            let texts = (0..values.len()).map(|row| cells.text(row).map_err(wrap));
            let texts = texts.map(|text| Ok(text?.map(without_last_zeros)));
            Arc::new(texts.collect::<Result<StringViewArray>>()?)
        }
        (DataType::Time64(unit), _) => {
            cast(&cast(values, &DataType::Int64)?, &DataType::Timestamp(*unit, None))?
        }
        (DataType::Boolean, _) => cast(values, &DataType::Int8)?,
        // A number is read as a date by its digits, as in 20240229.
        (_, DataType::Date32) => cast(values, &DataType::Utf8)?,
        _ => cast(values, &DataType::Timestamp(TimeUnit::Second, Some(STORED_ZONE.into())))?,
    };
    Ok(cast(&step, to)?)
}

/// Drops the trailing zeros of a second's fraction, which is written for clients with three, six or nine digits.
fn without_last_zeros(mut time: String) -> String {
    if time.contains('.') {
        time.truncate(time.trim_end_matches('0').len());
    }
    time
}

/// Returns the expression that does what [`convert`] does.
pub fn converted(value: Expr, from: &DataType, to: &DataType) -> Expr {
    match is_ours(from, to) {
        true => Convert::call(value, to, false),
        false if from == to => value,
        false => cast(value, to.clone()),
    }
}

/// Returns the target type if the function is a [`Convert`] that fails on values that do not fit.
pub fn converted_type(function: &ScalarUDF) -> Option<&DataType> {
    let function: &dyn std::any::Any = function.inner().as_ref();
    function.downcast_ref::<Convert>().filter(|cast| !cast.misfits_are_null).map(|cast| &cast.to)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Convert {
    pub to: DataType,
    pub misfits_are_null: bool,
    name: String,
    signature: Signature,
}

impl Convert {
    pub fn call(value: Expr, to: &DataType, misfits_are_null: bool) -> Expr {
        let name = format!("{}cast_to_{to}", if misfits_are_null { "try_" } else { "" });
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::from(Self { to: to.clone(), misfits_are_null, name, signature }).call(vec![value])
    }
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        convert_with(&call.args[0].to_array(call.number_rows)?, &self.to, self.misfits_are_null)
            .map(ColumnarValue::Array)
    }
}

/// Replaces the casts that [`convert`] does in its own way.
pub fn with_own_casts(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let rewritten = expression.transform_up(|part| match &part {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if is_ours(&expr.get_type(schema)?, field.data_type()) =>
        {
            Ok(Transformed::yes(Convert::call(
                *expr.clone(),
                field.data_type(),
                matches!(part, Expr::TryCast(_)),
            )))
        }
        _ => Ok(Transformed::no(part)),
    });
    Ok(rewritten?.data)
}

/// Makes a cast that DataFusion does not recognize as one, so that its rules leave it alone.
pub fn opaque_cast(value: Expr, to: &DataType, misfits_are_null: bool) -> Expr {
    Convert::call(value, to, misfits_are_null)
}
