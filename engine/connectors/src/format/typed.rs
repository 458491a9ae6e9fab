//! Matches a table's columns with those of Parquet and ORC files, which bring their own types. Names match in any
//! letter case, and a column that a file lacks is NULL there.

use cubegate_base::error::{Result, about, bail, suggestion};
use cubegate_storage::catalog::{Column, ColumnType, field_named};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::files::FileVersion;
use crate::names::column_name;

/// The prefix of a name that stands for a field id. No column's own name has a capital letter.
const BY_ID: &str = "Field ";

/// Returns the name under which a column is found by its id in Parquet files.
pub fn by_field_id(id: impl std::fmt::Display) -> String {
    format!("{BY_ID}{id}")
}

pub struct Footer<'a> {
    pub file: &'a FileVersion,
    pub schema: Schema,
    pub rows: usize,
}

impl Footer<'_> {
    /// Finds the file's field for a column. It fails unless the column can hold the field's values.
    pub fn field(&self, column: &Column) -> Result<Option<&Field>> {
        let name = &column.name;
        let path = self.file.path.display();
        let mut matches = self.schema.fields().iter().filter(|field| {
            let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY);
            column_name(field.name()) == *name || id.is_some_and(|id| name.strip_prefix(BY_ID) == Some(id))
        });
        let lacks_ids =
            || self.schema.fields().iter().all(|it| !it.metadata().contains_key(PARQUET_FIELD_ID_META_KEY));
        if name.starts_with(BY_ID) && lacks_ids() {
            bail!(Invalid, "the table finds its columns by their ids, but {path} has none");
        }
        let Some(field) = matches.next() else { return Ok(None) };
        if let Some(other) = matches.next() {
            bail!(
                Invalid,
                "{path} has two columns that are both '{name}': '{}' and '{}'",
                field.name(),
                other.name()
            );
        }
        let found = self.column_type(field)?;
        if *field.data_type() != DataType::Null && !found.reads_partly_as(&column.column_type) {
            bail!(Invalid, "column '{name}' is {} in the table but {found} in {path}", column.column_type);
        }
        Ok(Some(field))
    }

    pub fn column_type(&self, field: &Field) -> Result<ColumnType> {
        // Parquet stores a duration as a plain number, and only Arrow's readers know more.
        if matches!(field.data_type(), DataType::Duration(_)) {
            return Ok(ColumnType::BigInt);
        }
        let place = || format!("column '{}' of {}", field.name(), self.file.path.display());
        ColumnType::from_arrow(field.data_type()).map_err(|error| about(&place(), error))
    }
}

/// Checks the column against every file, and that at least one has it.
pub fn check(column: &Column, footers: &[Footer]) -> Result<()> {
    let fields = footers.iter().map(|footer| footer.field(column)).collect::<Result<Vec<_>>>()?;
    if let Some(first) = footers.first().filter(|_| fields.iter().all(Option::is_none)) {
        let hint = suggestion(&column.name, first.schema.fields().iter().map(|field| field.name().as_str()));
        bail!(ColumnNotFound, "column '{}' is not in {}{hint}", column.name, first.file.path.display());
    }
    let units = fields.iter().flatten().map(|field| field.data_type());
    if let [first, others @ ..] = &Vec::from_iter(units.filter(|it| matches!(it, DataType::Duration(_))))[..]
        && others.iter().any(|other| other != first)
    {
        bail!(Invalid, "column '{}' has durations in different units in its files", column.name);
    }
    if column.column_type.has_struct() {
        let found = footers.iter().zip(fields).filter_map(|(footer, field)| footer.column_type(field?).ok());
        if let Some(all) = found
            .filter(ColumnType::has_struct)
            .reduce(widest)
            .filter(|all| !all.reads_as(&column.column_type))
        {
            bail!(
                Invalid,
                "column '{}' is {} in the table but {all} in its files",
                column.name,
                column.column_type
            );
        }
    }
    Ok(())
}

/// Returns the declared columns, once checked, or else the columns of all the files.
pub fn columns_of(footers: &[Footer], declared: Vec<Column>) -> Result<Vec<Column>> {
    let mut columns = declared;
    if columns.is_empty() {
        let fields =
            footers.iter().flat_map(|footer| footer.schema.fields().iter().map(move |field| (footer, field)));
        let mut typed = Vec::new();
        for (footer, field) in fields {
            let name = column_name(field.name());
            let found = footer.column_type(field)?;
            let has_type = *field.data_type() != DataType::Null;
            match columns.iter().position(|column| column.name == name) {
                Some(index) if has_type => {
                    let so_far = &mut columns[index].column_type;
                    let is_first = !std::mem::replace(&mut typed[index], true);
                    *so_far = if is_first { found } else { widest(so_far.clone(), found) };
                }
                Some(_) => {}
                None => {
                    columns.push(Column::new(name, found));
                    typed.push(has_type);
                }
            }
        }
    }
    columns.iter().try_for_each(|column| check(column, footers))?;
    Ok(columns)
}

/// Returns a type that holds the values of both, or `so_far` if there is none.
fn widest(so_far: ColumnType, found: ColumnType) -> ColumnType {
    use ColumnType::{Array, Map, Struct, Timestamp};
    match (so_far, found) {
        (Timestamp { nanoseconds, zoned }, Timestamp { nanoseconds: is_fine, .. }) => {
            Timestamp { nanoseconds: nanoseconds || is_fine, zoned }
        }
        (Array(item), Array(other)) => Array(widest(*item, *other).into()),
        (Map(key, value), Map(other_key, other)) => {
            Map(widest(*key, *other_key).into(), widest(*value, *other).into())
        }
        (Struct(mut fields), Struct(others)) => {
            for (name, other) in others {
                match field_named(&fields, &name) {
                    Some(place) => fields[place].1 = widest(fields[place].1.clone(), other),
                    None => fields.push((name, other)),
                }
            }
            Struct(fields)
        }
        (so_far, found) if is_narrower(&so_far, &found) => found,
        (so_far, _) => so_far,
    }
}

fn is_narrower(so_far: &ColumnType, found: &ColumnType) -> bool {
    let width = |column_type: &ColumnType| match column_type {
        ColumnType::Decimal(precision, _) => Some(usize::from(*precision)),
        other => other.to_arrow().primitive_width(),
    };
    so_far.reads_as(found) && (!found.reads_as(so_far) || width(so_far) < width(found))
}
