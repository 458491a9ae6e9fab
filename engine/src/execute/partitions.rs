//! Naming a table's partitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_protocol::text::CellWriter;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::query::{cast_stream, run_plan};
use super::write::plan_rows;
use crate::catalog::{Column, Content, Table, TableFile};
use crate::compute::Lane;
use crate::context::Context;
use crate::error::{Result, bail, failure, wrap};
use crate::function::convert;
use crate::source::folders::NULL_PARTITION;
use crate::sql::{PartitionSpec, Query};

/// What a PARTITION clause says. Without one, it has all files.
pub struct Selection {
    /// By the columns' places in the table.
    pub fixed: Vec<(usize, ScalarValue)>,
    /// By their places among the partition columns.
    texts: Vec<(usize, Option<String>)>,
    /// Whether it leaves some values to the rows.
    pub is_open: bool,
}

/// As a table's files store it.
pub fn text_of(value: &ScalarValue) -> Result<Option<String>> {
    CellWriter::new(&value.to_array()?).and_then(|writer| writer.text(0)).map_err(wrap)
}

impl Selection {
    pub async fn of(context: &Context, table: &Table, spec: &PartitionSpec) -> Result<Self> {
        let (mut fixed, mut texts) = (Vec::new(), Vec::new());
        for (number, (name, query)) in spec.iter().enumerate() {
            let place = table.partition_columns().position(|column| column.name == *name);
            let place =
                place.ok_or_else(|| failure!(Invalid, "{} is not partitioned by '{name}'", table.name))?;
            if spec[..number].iter().any(|(earlier, _)| earlier == name) {
                bail!(Invalid, "PARTITION names '{name}' twice");
            }
            let Some(query) = query else { continue };
            let value = exact_value(context, query, &table.columns[table.partitioned_by[place]]).await?;
            texts.push((place, text_of(&value)?));
            fixed.push((table.partitioned_by[place], value));
        }
        Ok(Self { is_open: !spec.is_empty() && fixed.len() < table.partitioned_by.len(), fixed, texts })
    }

    pub fn has(&self, file: &TableFile) -> bool {
        self.texts.iter().all(|(place, text)| file.partition.get(*place) == Some(text))
    }
}

/// A value that had to be rounded would name another partition than the user wrote.
async fn exact_value(context: &Context, query: &Query, column: &Column) -> Result<ScalarValue> {
    let (plan, name) = (plan_rows(context, query, std::slice::from_ref(column))?, &column.name);
    let value_as = async |data_type: DataType| {
        let schema = Arc::new(Schema::new(vec![Field::new(name, data_type, true)]));
        let mut rows = cast_stream(run_plan(context, plan.clone(), Lane::Serial).await?, schema, context);
        let row = rows.try_next().await?.filter(|row| row.num_rows() == 1);
        let row = row.ok_or_else(|| failure!(Invalid, "PARTITION must give '{name}' one value"))?;
        ScalarValue::try_from_array(row.column(0), 0)
    };
    let value = value_as(column.column_type.to_arrow()).await?;
    let finer = match value.data_type() {
        DataType::Date32 => DataType::Timestamp(TimeUnit::Microsecond, None),
        number if number.is_numeric() => DataType::Float64,
        _ => return Ok(value),
    };
    if value_as(finer.clone()).await?
        != ScalarValue::try_from_array(&convert(&value.to_array()?, &finer)?, 0)?
    {
        bail!(Data, "PARTITION gives '{name}' a value that {} cannot hold exactly", column.column_type);
    }
    Ok(value)
}

/// Such as `year=2024/month=1`.
pub fn names(context: &Context, table: &Table) -> Result<BTreeSet<String>> {
    let columns = Vec::from_iter(table.partition_columns().cloned());
    let partitions = match table.content {
        Content::Managed { .. } => table.files().iter().map(|file| file.partition.clone()).collect(),
        _ => {
            let pieces = context.source(&table.name)?.pieces(&columns)?;
            pieces
                .iter()
                .map(|piece| piece.constants.iter().map(text_of).collect())
                .collect::<Result<Vec<Vec<_>>>>()?
        }
    };
    let name = |values: Vec<Option<String>>| {
        let pairs = columns
            .iter()
            .zip(values)
            .map(|(it, text)| format!("{}={}", it.name, text.as_deref().unwrap_or(NULL_PARTITION)));
        Vec::from_iter(pairs).join("/")
    };
    Ok(partitions.into_iter().map(name).collect())
}
