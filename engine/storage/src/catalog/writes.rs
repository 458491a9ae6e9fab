//! Helps statements to commit changes to the files of a table.

use cubegate_base::error::{Result, failure};

use super::objects::{Table, TableFile};
use super::snapshot::{Catalog, Change};

/// Returns the change that removes and adds these files, or no change if there is nothing to do.
pub fn writing(table: &Table, removed: Vec<String>, added: Vec<TableFile>) -> Vec<Change> {
    let is_needed = !removed.is_empty() || !added.is_empty();
    Vec::from_iter(is_needed.then(|| Change::WriteFiles { table: table.name.clone(), removed, added }))
}

/// Returns the table as it is in a later catalog. Fails if it has been dropped or renamed since.
pub fn still_there<'a>(catalog: &'a Catalog, table: &Table) -> Result<&'a Table> {
    let current = catalog.find_table(&table.name).filter(|current| current.id() == table.id());
    Ok(current.ok_or_else(|| {
        failure!(Conflict, "table {} was dropped or renamed while it was being changed", table.name)
    })?)
}
