//! Reads partition columns, whose values are in the names of folders such as `day=2024-01-01/`, and prunes by them.

use std::path::Path;

use cubegate_base::error::{Result, bail, failure};
use cubegate_base::expressions::is_timeless;
use cubegate_storage::catalog::{Column, ColumnType, schema_of};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::scalar::ScalarValue;
use percent_encoding::percent_decode_str;

use crate::files::FileVersion;
use crate::names::column_name;

/// How Hive and Spark write NULL.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

fn pairs(location: &Path, file: &Path) -> Vec<(String, Option<String>)> {
    let folders = file.parent().and_then(|parent| parent.strip_prefix(location).ok()).into_iter().flatten();
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs =
        folders.filter_map(|folder| folder.to_str()?.split_once('=')).filter(|(key, _)| !key.is_empty());
    pairs
        .map(|(key, value)| (column_name(&decode(key)), (value != NULL_PARTITION).then(|| decode(value))))
        .collect()
}

/// Parses the value that a partition column has for one file.
pub fn value_of(
    file: &Path,
    Column { name, column_type, .. }: &Column,
    text: Option<&str>,
) -> Result<ScalarValue> {
    ScalarValue::from(text).cast_to(&column_type.to_arrow()).map_err(|_| {
        failure!(
            Data,
            "{}: column '{name}': '{}' is not a valid {column_type}",
            file.display(),
            text.unwrap_or_default()
        )
    })
}

pub fn values_of(location: &Path, file: &Path, columns: &[Column]) -> Result<Vec<ScalarValue>> {
    let (pairs, path) = (pairs(location, file), file.display());
    let value = |column @ Column { name, .. }: &Column| {
        let (_, text) = pairs
            .iter()
            .rfind(|(key, _)| key == name)
            .ok_or_else(|| failure!(Invalid, "{path} is in no folder named {name}=…"))?;
        value_of(file, column, text.as_deref())
    };
    columns.iter().map(value).collect()
}

/// Keeps the partitions that pass those filters which are on `columns` alone. `values_of` gives a partition's values of
/// these columns.
pub fn passing<T>(
    session: &dyn Session,
    filters: &[Expr],
    columns: &[Column],
    mut partitions: Vec<T>,
    values_of: impl Fn(&T) -> &Vec<ScalarValue>,
) -> Vec<T> {
    let schema = schema_of(columns);
    for filter in filters.iter().filter(|filter| is_timeless(filter)) {
        let evaluate = || {
            let condition = session.create_physical_expr(
                unnormalize_col(filter.clone()),
                &DFSchema::try_from(schema.clone())?,
            )?;
            let values = (0..columns.len()).map(|place| {
                ScalarValue::iter_to_array(partitions.iter().map(|it| values_of(it)[place].clone()))
            });
            let values = RecordBatch::try_new(schema.clone(), values.collect::<Result<_>>()?)?;
            match condition.evaluate(&values)?.into_array(partitions.len())?.as_boolean_opt() {
                Some(passes) => Ok(passes.clone()),
                None => bail!(Unsupported, "the filter is no condition"),
            }
        };
        // A filter that fails here is left to fail on the rows, if there are any.
        if let Result::<_>::Ok(passes) = evaluate() {
            let mut passes = passes.iter();
            partitions.retain(|_| passes.next() == Some(Some(true)));
        }
    }
    partitions
}

/// Finds the partition columns in the files' folders. Each has the first type that shows all its values as they are
/// written, so that `007` stays text.
pub fn columns_in(location: &Path, files: &[FileVersion]) -> Vec<Column> {
    let all = Vec::from_iter(files.iter().flat_map(|file| pairs(location, &file.path)));
    let mut columns = Vec::new();
    for (name, _) in &all {
        if columns.iter().all(|column: &Column| column.name != *name) {
            let texts = || all.iter().filter(|(key, _)| key == name).filter_map(|(_, text)| text.as_deref());
            let fits = |column_type: &ColumnType| {
                let shown = |text: &str| {
                    ScalarValue::from(text).cast_to(&column_type.to_arrow()).map(|it| it.to_string())
                };
                texts().next().is_some() && texts().all(|text| shown(text).is_ok_and(|shown| shown == text))
            };
            let found = [ColumnType::BigInt, ColumnType::Date].into_iter().find(fits);
            columns.push(Column::new(name, found.unwrap_or(ColumnType::String)));
        }
    }
    columns
}
