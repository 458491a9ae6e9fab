//! Converts a file's values to those of the table's column, where a cast would not do so.

use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::{cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Date32Type, Fields, Int64Type};
use datafusion::catalog::Session;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::julian::{gregorian_day, gregorian_ticks};

/// What the writer of a column has done to its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quirks {
    /// If days before October 1582 are counted in the Julian calendar, this is the zone whose clock shows those days.
    pub julian_zone: Option<String>,
    /// Whether the timestamps are what that zone's clock shows, and the reader has turned them into instants and back.
    pub has_clock_times: bool,
    /// Whether texts are padded as in `CHAR(n)`, with spaces that comparisons ignore.
    pub is_padded: bool,
}

impl Quirks {
    /// Converts values to the `wanted` type. Structs' fields are matched by name in any letter case, and missing ones
    /// are NULL.
    pub fn conform(&self, values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
        let cast_to_wanted =
            |values: &dyn Array| Ok(cast_with_options(values, wanted, &DEFAULT_CAST_OPTIONS)?);
        match (values.data_type(), wanted, &self.julian_zone) {
            (DataType::Struct(_), DataType::Struct(fields), _) => {
                Ok(Arc::new(self.conform_fields(values.as_struct(), fields)?))
            }
            (DataType::List(_), DataType::List(item), _) => {
                let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
                Ok(Arc::new(ListArray::try_new(
                    item.clone(),
                    offsets,
                    self.conform(&items, item.data_type())?,
                    nulls,
                )?))
            }
            (DataType::Map(..), DataType::Map(entry, _), _)
                if let DataType::Struct(pair) = entry.data_type() =>
            {
                let (_, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
                let parts = entries
                    .columns()
                    .iter()
                    .zip(pair)
                    .map(|(part, field)| self.conform(part, field.data_type()));
                let entries = StructArray::try_new(pair.clone(), parts.collect::<Result<_>>()?, None)?;
                Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?))
            }
            (DataType::Date32, _, Some(_)) => {
                cast_to_wanted(&values.as_primitive::<Date32Type>().unary::<_, Date32Type>(gregorian_day))
            }
            (own @ DataType::Timestamp(unit, _), _, Some(zone)) => {
                let ticks = cast(values, &DataType::Int64)?;
                let rebase = gregorian_ticks(*unit, zone, self.has_clock_times)?;
                cast_to_wanted(&cast(&ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(rebase), own)?)
            }
            (_, DataType::Utf8View, _) if self.is_padded => {
                let texts = cast_to_wanted(values)?;
                let trimmed = texts.as_string_view().iter().map(|text| Some(text?.trim_end_matches(' ')));
                Ok(Arc::new(StringViewArray::from_iter(trimmed)))
            }
            _ => cast_to_wanted(values),
        }
    }

    fn conform_fields(&self, structs: &StructArray, wanted: &Fields) -> Result<StructArray> {
        let columns = wanted.iter().map(|field| {
            let is_named = |own: &&str| own.to_lowercase() == field.name().to_lowercase();
            let in_any_case = || structs.column_by_name(structs.column_names().into_iter().find(is_named)?);
            match structs.column_by_name(field.name()).or_else(in_any_case) {
                Some(values) => self.conform(values, field.data_type()),
                None => Ok(new_null_array(field.data_type(), structs.len())),
            }
        });
        let (columns, nulls) = (columns.collect::<Result<_>>()?, structs.nulls().cloned());
        Ok(StructArray::try_new_with_length(wanted.clone(), columns, nulls, structs.len())?)
    }
}

/// Wraps [`Quirks::conform`] as a scalar function. A filter cannot skip rows by statistics through it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Conform(Quirks, DataType, Signature);

impl ScalarUDFImpl for Conform {
    fn name(&self) -> &str {
        "conform"
    }

    fn signature(&self) -> &Signature {
        &self.2
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.1.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.conform(&call.args[0].to_array(call.number_rows)?, &self.1).map(ColumnarValue::Array)
    }
}

/// Adds a projection that conforms a scan's columns. Given a column's place, `change` returns its quirks and the type
/// that it is to have, if it needs conforming.
pub fn conformed(
    scan: Arc<dyn ExecutionPlan>,
    session: &dyn Session,
    change: impl Fn(usize) -> Option<(Quirks, DataType)>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = scan.schema();
    if (0..schema.fields().len()).all(|place| change(place).is_none()) {
        return Ok(scan);
    }
    let options = Arc::new(session.config_options().clone());
    let columns = schema.fields().iter().enumerate().map(|(place, field)| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(expressions::Column::new(field.name(), place));
        if let Some((quirks, wanted)) = change(place) {
            let function = Arc::new(Conform(quirks, wanted, Signature::any(1, Volatility::Immutable)).into());
            column = Arc::new(ScalarFunctionExpr::try_new(function, vec![column], &schema, options.clone())?);
        }
        Ok((column, field.name().clone()))
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, scan)?))
}
