//! Finds and checks the columns of an external table, whose rows are in a user's files.

use cubegate_base::error::{Result, bail, failure};
use cubegate_connectors::delta::DeltaTable;
use cubegate_connectors::files::list_files;
use cubegate_connectors::format::reader_of;
use cubegate_connectors::source::folders;
use cubegate_storage::catalog::{Column, Content, FileFormat, Table};

use crate::access::source_path;
use crate::context::StatementContext;

/// Sets the table's content, and its columns but for the partition columns, which it returns.
pub async fn attach(
    context: &StatementContext,
    table: &mut Table,
    partitioned_by: &[(String, Option<Column>)],
    (location, format): (&str, FileFormat),
) -> Result<Vec<Column>> {
    let (location, allowed) = (
        source_path(context, location)?,
        context.view.services.connectors.allowed_locations(&context.view.who),
    );
    let is_delta = format == FileFormat::Delta;
    let delta = || {
        DeltaTable {
            location: location.clone(),
            allowed: allowed.clone(),
            cache: context.view.services.connectors.delta.clone(),
        }
        .snapshot()
    };
    let snapshot = is_delta.then(delta).transpose()?;
    let files = if is_delta { Vec::new() } else { list_files(&location, allowed.as_ref())? };
    let mut declared = std::mem::take(&mut table.columns);
    let mut in_folders = snapshot
        .as_ref()
        .map_or_else(|| folders::columns_in(&location, &files), |it| it.partition_columns.clone());
    let is_guessed = declared.is_empty() && partitioned_by.is_empty();
    if is_delta && partitioned_by.is_empty() && !is_guessed {
        in_folders =
            declared.extract_if(.., |column| in_folders.iter().any(|it| it.name == column.name)).collect();
    } else if !is_guessed {
        let typed = partitioned_by.iter().map(|(name, column)| {
            let listed = declared.extract_if(.., |it| column.is_none() && it.name == *name).next();
            let found =
                column.clone().or(listed).or_else(|| in_folders.iter().find(|it| it.name == *name).cloned());
            found.ok_or_else(|| failure!(ColumnNotFound, "the partition column '{name}' needs a type"))
        });
        in_folders = typed.collect::<Result<_>>()?;
    }
    let has_declared = !declared.is_empty();
    table.columns = match &snapshot {
        Some(snapshot) if has_declared => snapshot.require(&declared, &in_folders).map(|()| declared)?,
        Some(snapshot) => snapshot.require(&[], &in_folders).map(|()| snapshot.columns.clone())?,
        None => reader_of(&format).columns(context.engine.compute.state(), &files, declared).await?,
    };
    // Some writers keep the values in the files as well.
    if is_guessed {
        in_folders.retain(|column| table.columns.iter().all(|own| own.name != column.name));
    } else if !has_declared {
        table.columns.retain(|own| in_folders.iter().all(|column| own.name != column.name));
    }
    files.iter().try_for_each(|file| folders::values_of(&location, &file.path, &in_folders).map(drop))?;
    if table.columns.is_empty() {
        bail!(
            Invalid,
            "{} has no data to take the columns from; list them after the table's name",
            location.display()
        );
    }
    table.content = Content::External { location, format };
    Ok(in_folders)
}

/// Checks that an external table's files have the columns that are to be added.
pub async fn require_columns(context: &StatementContext, table: &Table, added: &[Column]) -> Result<()> {
    let Content::External { location, format } = &table.content else { return Ok(()) };
    let source = context.view.source(&table.name)?;
    let in_files = &table.columns[..table.columns.len() - table.partitioned_by.len()];
    let files = source.listing()?;
    if *format == FileFormat::Delta {
        return DeltaTable {
            location: location.clone(),
            allowed: None,
            cache: context.view.services.connectors.delta.clone(),
        }
        .snapshot()?
        .require(added, &[]);
    }
    reader_of(format)
        .columns(context.engine.compute.state(), files, [in_files, added].concat())
        .await
        .map(drop)
}
