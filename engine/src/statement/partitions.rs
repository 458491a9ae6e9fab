//! Evaluates PARTITION clauses, and lists the names of a table's partitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::error::{Result, bail, failure, wrap};
use cubegate_connectors::source::NULL_PARTITION;
use cubegate_exec::mode::RunMode;
use cubegate_functions::cast::convert;
use cubegate_protocol::text::CellWriter;
use cubegate_storage::catalog::{Column, Content, Table, TableFile};
use cubegate_syntax::command::PartitionSpec;
use cubegate_syntax::normalize::Query;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::query::{cast_stream, plan_rows};
use crate::context::StatementContext;

/// The partitions that a PARTITION clause selects. Without a clause, all files are selected.
pub struct Selection {
    /// The values that the clause gives, with their columns' positions in the table.
    pub fixed: Vec<(usize, ScalarValue)>,
    /// The same values as text, with their columns' positions among the partition columns.
    texts: Vec<(usize, Option<String>)>,
    /// Whether the clause leaves some partition values to the rows.
    pub is_open: bool,
}

/// Returns a partition value as the text that is stored with a table's files.
pub fn text_of(value: &ScalarValue) -> Result<Option<String>> {
    CellWriter::new(&value.to_array()?).and_then(|writer| writer.text(0)).map_err(wrap)
}

impl Selection {
    pub async fn of(context: &StatementContext, table: &Table, spec: &PartitionSpec) -> Result<Self> {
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

/// Evaluates a partition value, and refuses one that has to be rounded: it would name another partition than the user
/// wrote.
async fn exact_value(context: &StatementContext, query: &Query, column: &Column) -> Result<ScalarValue> {
    let plan = plan_rows(context, query, std::slice::from_ref(column))?;
    let name = &column.name;
    let value_as = async |data_type: DataType| {
        let schema = Arc::new(Schema::new(vec![Field::new(name, data_type, true)]));
        let mut rows =
            cast_stream(context.runner().run(plan.clone(), RunMode::Serial).await?, schema, context);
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

/// Returns the names of a table's partitions, such as `year=2024/month=1`.
pub fn names(context: &StatementContext, table: &Table) -> Result<BTreeSet<String>> {
    let columns = Vec::from_iter(table.partition_columns().cloned());
    let partitions = match table.content {
        Content::Managed { .. } => table.files().iter().map(|file| file.partition.clone()).collect(),
        _ => {
            let splits = context.view.source(&table.name)?.splits(&columns)?;
            splits
                .iter()
                .map(|split| split.constants.iter().map(text_of).collect())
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
