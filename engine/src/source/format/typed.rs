//! Files that bring their types. Columns are matched by name in any letter case; one that a file lacks is NULL there.

use datafusion::arrow::datatypes::{DataType, Field, Schema};

use crate::catalog::{Column, ColumnType};
use crate::error::{Result, about, bail, suggestion};
use crate::source::{FileVersion, column_name};

pub struct Footer<'a> {
    pub file: &'a FileVersion,
    pub schema: Schema,
    pub rows: usize,
}

impl Footer<'_> {
    /// The file's field for a column, which must hold values that the column can.
    pub fn field(&self, column: &Column) -> Result<Option<&Field>> {
        let (name, path) = (&column.name, self.file.path.display());
        let mut matches = self.schema.fields().iter().filter(|field| column_name(field.name()) == *name);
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
        if *field.data_type() != DataType::Null && !found.reads_as(&column.column_type) {
            bail!(Invalid, "column '{name}' is {} in the table but {found} in {path}", column.column_type);
        }
        Ok(Some(field))
    }

    fn column_type(&self, field: &Field) -> Result<ColumnType> {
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
    Ok(())
}

/// Those declared, once checked, or else those of all the files.
pub fn columns_of(footers: &[Footer], declared: Vec<Column>) -> Result<Vec<Column>> {
    let mut columns = declared;
    if columns.is_empty() {
        let fields =
            footers.iter().flat_map(|footer| footer.schema.fields().iter().map(move |field| (footer, field)));
        let mut typed = Vec::new();
        for (footer, field) in fields {
            let (name, found) = (column_name(field.name()), footer.column_type(field)?);
            let has_type = *field.data_type() != DataType::Null;
            match columns.iter().position(|column| column.name == name) {
                Some(index) if has_type => {
                    let so_far = &mut columns[index].column_type;
                    if !std::mem::replace(&mut typed[index], true) || is_narrower(so_far, &found) {
                        *so_far = found;
                    }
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

fn is_narrower(so_far: &ColumnType, found: &ColumnType) -> bool {
    let width = |column_type: &ColumnType| match column_type {
        ColumnType::Decimal(precision, _) => Some(usize::from(*precision)),
        other => other.to_arrow().primitive_width(),
    };
    so_far.reads_as(found) && (!found.reads_as(so_far) || width(so_far) < width(found))
}
