//! Carries out BACKUP and EXPORT. Each writes a warehouse of its own, with all or some of the catalog's objects.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use cubegate_base::error::{Result, bail, on_file};
use cubegate_cubes::model::Model;
use cubegate_protocol::ErrorKind;
use cubegate_storage::catalog::{Catalog, CatalogLog, Change, Name};
use cubegate_storage::store::Stores;
use cubegate_storage::warehouse::Warehouse;

use super::check::{Damage, Inspector};
use super::cleanup::Named;
use crate::context::StatementContext;
use crate::job::off_the_workers;

pub async fn backup(context: &StatementContext, target: &Path) -> Result<()> {
    write_warehouse(context, target, |change| !matches!(change, Change::PutJob(_))).await
}

pub async fn export(context: &StatementContext, name: &Name, target: &Path) -> Result<()> {
    // Binding opens the cube's tables, and those behind its views.
    Model::bind(&context.view, &context.view.catalog.cube(name)?.definition)?;
    if let Some((stream, _)) = context.view.catalog.streams().find(|(table, _)| context.view.has_read(table))
    {
        bail!(
            Unsupported,
            "cube {name} reads the stream {}, and cannot be exported; use BACKUP",
            stream.name
        );
    }
    let tables = context.view.catalog.tables().filter(|table| context.view.has_read(table));
    let names = BTreeSet::from_iter(tables.map(|table| &table.name).chain([name]));
    let is_wanted = |change: &Change| match change {
        Change::PutDatabase(database) => names.iter().any(|name| name.database == database.name),
        Change::PutTable(table) => names.contains(&table.name),
        Change::PutCube(cube) => cube.name == *name,
        _ => false,
    };
    write_warehouse(context, target, is_wanted).await
}

/// Copies a file off the workers, and returns the copy's size.
pub async fn copy_file(stores: &Stores, from: &Path, to: &Path) -> Result<u64> {
    let (stores, from, to) = (stores.clone(), from.to_owned(), to.to_owned());
    off_the_workers(move || stores.copy(&from, &to)).await
}

/// Leaves out damaged segments, and fails on a damaged table: a cube can be built again, but a table's rows must be in
/// the copy.
async fn leave_out_damage(context: &StatementContext, changes: &mut [Change]) -> Result<()> {
    let mut inspector = Inspector::new(&context.engine.warehouse)?;
    for change in changes {
        match change {
            Change::PutTable(table) => {
                inspector.table(table).await?;
                if let Some(Damage { file, problem }) = inspector.found.pop() {
                    bail!(Storage, "table {}: {} is damaged: {problem}", table.name, file.display());
                }
            }
            Change::PutCube(cube) => {
                let built = inspector.cube(cube).await?;
                for Damage { file, problem } in inspector.found.drain(..) {
                    let warning = format!(
                        "the copy lacks segments of cube {}, since {} is damaged: {problem}",
                        cube.name,
                        file.display()
                    );
                    context.operation.notes.warn(ErrorKind::Warning.error(warning));
                }
                Arc::make_mut(cube).built = built;
            }
            _ => {}
        }
    }
    Ok(())
}

async fn write_warehouse(
    context: &StatementContext,
    target: &Path,
    is_wanted: impl Fn(&Change) -> bool,
) -> Result<()> {
    let source = &context.engine.warehouse;
    let parent = target.parent().unwrap_or(target);
    if target.symlink_metadata().is_ok() {
        bail!(AlreadyExists, "{} exists already; name a new folder", target.display());
    }
    let created =
        fs::create_dir_all(parent).and_then(|()| parent.canonicalize()).map_err(on_file("create", parent))?;
    if created.starts_with(source.path("")) {
        bail!(Invalid, "{} is inside the warehouse; name a folder elsewhere", target.display());
    }
    let unfinished =
        tempfile::TempDir::with_prefix_in(".unfinished-", parent).map_err(on_file("write to", parent))?;
    let copy = Warehouse::open(unfinished.path(), source.stores.clone())?;
    let mut changes = Vec::from_iter(context.view.catalog.as_changes().into_iter().filter(is_wanted));
    leave_out_damage(context, &mut changes).await?;
    for file in Named::by(&changes).all_files(source)? {
        let folder = copy.create_folder(file.rsplit_once('/').unwrap_or_default().0)?;
        copy_file(&source.stores, &source.path(&file), &copy.path(&file)).await?;
        source.stores.sync_folder(&folder)?;
    }
    let mut catalog = Catalog::default();
    catalog.version = context.view.catalog.version;
    changes.into_iter().try_for_each(|change| catalog.apply(change))?;
    CatalogLog::create(&copy, &catalog)?;
    fs::rename(unfinished.path(), target).map_err(on_file("create", target))?;
    source.stores.sync_folder(parent)
}
