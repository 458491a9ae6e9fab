//! Keeps DataFusion from skipping rows by Parquet statistics that do not hold. It wraps such a column in a function,
//! which a filter cannot see through.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_functions::markers::unbounded;
use cubegate_scan::has_unsound_statistics;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::Session;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

/// Whether a file's statistics would mislead a filter on its `field`, which is read as `wanted`.
pub fn mislead(metadata: &ParquetMetaData, field: &Field, wanted: &DataType) -> bool {
    // The filter's constant would be cut to the file's unit.
    if matches!((field.data_type(), wanted), (DataType::Timestamp(own, _), DataType::Timestamp(unit, _)) if own < unit)
    {
        return true;
    }
    let leaves = metadata.file_metadata().schema_descr().columns().iter().enumerate();
    let mut own = leaves.filter(|(_, leaf)| leaf.path().parts().first() == Some(field.name()));
    own.any(|(place, _)| {
        metadata.row_groups().iter().filter_map(|group| group.columns().get(place)).any(is_unsound)
    })
}

/// Whether a chunk's statistics cannot be trusted. DataFusion would take a missing count of NULLs for 0.
fn is_unsound(chunk: &ColumnChunkMetaData) -> bool {
    let lacks_nulls = chunk.statistics().is_some_and(|it| it.null_count_opt().is_none());
    lacks_nulls && chunk.column_descr().max_def_level() > 0 || has_unsound_statistics(chunk)
}

/// Hides the statistics of the `doubted` columns, and of all floats, since bounds leave out NaN.
pub fn hide(
    scan: Arc<dyn ExecutionPlan>,
    doubted: &[usize],
    session: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = scan.schema();
    let is_hidden = |place: usize| doubted.contains(&place) || schema.field(place).data_type().is_floating();
    if !(0..schema.fields().len()).any(is_hidden) {
        return Ok(scan);
    }
    let options = Arc::new(session.config_options().clone());
    let columns = schema.fields().iter().enumerate().map(|(place, field)| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(expressions::Column::new(field.name(), place));
        if is_hidden(place) {
            column =
                Arc::new(ScalarFunctionExpr::try_new(unbounded(), vec![column], &schema, options.clone())?);
        }
        Ok((column, field.name().clone()))
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, scan)?))
}
