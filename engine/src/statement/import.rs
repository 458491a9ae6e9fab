//! Carries out IMPORT CUBE, which copies an export's files into drafts and commits its objects under new ids.

use std::collections::HashMap;
use std::path::{Component, Path};
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail};
use cubegate_connectors::registry::endpoint_of;
use cubegate_cubes::build::write_manifest;
use cubegate_cubes::definition::check;
use cubegate_cubes::model::Options;
use cubegate_cubes::segment::{Manifest, Survey, read_stored};
use cubegate_storage::catalog::{
    Catalog, CatalogLog, Change, Content, Cube, Database, Object, Segment, Table, check_name,
};
use cubegate_storage::warehouse::{Area, DataFile, Draft, Warehouse};

use super::create::check_columns;
use crate::access::{require_creator, require_cube_sources, require_place, require_tier, source_path};
use crate::context::StatementContext;
use crate::job::off_the_workers;
use crate::maintenance::copy_file;

struct Mover<'a> {
    context: &'a StatementContext,
    export: &'a Warehouse,
    draft: Draft,
    moved: HashMap<String, String>,
}

/// Checks that `path` stays in the export's folder. An export is a user's file, and must not name any outside it.
fn inside<'a>(export: &Warehouse, path: &'a str) -> Result<&'a str> {
    if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
        || !stays_in(&export.path(""), &export.path(path))
    {
        bail!(Invalid, "the export names the file {path}, which is outside it");
    }
    Ok(path)
}

/// Whether no link leads out of `folder` on the way to `path`.
fn stays_in(folder: &Path, path: &Path) -> bool {
    let real = path.ancestors().find_map(|part| part.canonicalize().ok());
    real.zip(folder.canonicalize().ok()).is_some_and(|(real, folder)| real.starts_with(folder))
}

impl Mover<'_> {
    async fn move_path(&mut self, path: &mut String) -> Result<()> {
        if !self.moved.contains_key(path) {
            let copy = self.draft.file(format!(
                "{}-{}",
                self.moved.len(),
                inside(self.export, path)?.rsplit('/').next().unwrap_or_default()
            ));
            copy_file(
                &self.context.engine.warehouse.stores,
                &self.export.path(path),
                &self.context.engine.warehouse.path(&copy),
            )
            .await?;
            self.moved.insert(path.clone(), copy);
        }
        *path = self.moved[path].clone();
        Ok(())
    }

    async fn move_file(&mut self, file: &mut DataFile) -> Result<()> {
        self.move_path(&mut file.path).await?;
        let copy = self.context.engine.warehouse.locate(file);
        if let Some(problem) = off_the_workers(move || copy.verify()).await? {
            let name = file.path.rsplit('/').next().unwrap_or_default();
            bail!(Storage, "the export is damaged: {name}: {problem}");
        }
        Ok(())
    }

    async fn table(&mut self, table: &Table) -> Result<Table> {
        let mut table = Table { origin: self.context.origin(), ..table.clone() };
        if let Content::Managed { files } = &mut table.content {
            // The segments know the table's files by the paths under which they were written.
            for file in files {
                self.move_file(&mut file.moved_to.get_or_insert((file.written.clone(), 0)).0).await?;
            }
        }
        Ok(table)
    }

    async fn cube(&mut self, cube: &Cube) -> Result<Cube> {
        let mut cube = Cube { origin: self.context.origin(), ..cube.clone() };
        if let Some(survey) = &mut cube.built.survey {
            let content: Survey = read_stored(self.export, inside(self.export, survey)?)?;
            *survey = self.draft.file("survey.json");
            self.context
                .engine
                .warehouse
                .stores
                .create_in_place(&self.context.engine.warehouse.path(survey), &content)?;
        }
        for file in Vec::from_iter(cube.built.dictionaries.values_mut().flatten()) {
            self.move_file(file).await?;
        }
        for segment in &mut cube.built.segments {
            let mut manifest: Manifest = read_stored(self.export, inside(self.export, &segment.manifest)?)?;
            for file in Vec::from_iter(manifest.files_mut()) {
                if let Some(index) = &mut file.index {
                    self.move_file(index).await?;
                }
                self.move_file(file).await?;
            }
            *segment = Segment {
                built: segment.built,
                ..write_manifest(&self.context.cubes(), &self.draft, &manifest, segment.job)?
            };
        }
        Ok(cube)
    }
}

/// Whether the same files would give the same rows in both tables.
fn reads_alike(present: &Table, exported: &Table) -> bool {
    let shape = |table: &Table| {
        let format = match &table.content {
            Content::External { format, .. } => Some((format.clone(), table.partitioned_by.clone())),
            _ => None,
        };
        (
            Vec::from_iter(table.columns.iter().map(|it| it.name.clone())),
            table.stored_columns(),
            format,
            table.is_view(),
            table.remote().map(|(remote, name)| (remote.clone(), name.to_owned())),
        )
    };
    shape(present) == shape(exported)
}

/// Checks an export's objects as CREATE would, since every user's listings and schedules rely on those checks.
fn require_well_formed(exported: &Catalog, cube: &Cube) -> Result<()> {
    for table in exported.tables() {
        check_columns(&table.columns)?;
        let is_last = |(place, rank): (&usize, usize)| {
            *place + table.partitioned_by.len() == table.columns.len() + rank
        };
        if table.columns.is_empty()
            || !table.is_managed() && !table.partitioned_by.iter().zip(0..).all(is_last)
            || table.partitioned_by.iter().any(|place| *place >= table.columns.len())
        {
            bail!(Storage, "table {} lacks columns", table.name);
        }
    }
    let names = exported.tables().map(|table| &table.name).chain([&cube.name]);
    names.flat_map(|name| [&name.database, &name.name]).try_for_each(|name| check_name(name))?;
    Options::of(cube).map(drop)
}

fn require_rights(context: &StatementContext, exported: &Catalog, cube: &Cube) -> Result<()> {
    let is_present = |table: &&Arc<Table>| context.view.catalog.find_table(&table.name).is_some();
    let (present, new): (Vec<_>, Vec<_>) = exported.tables().partition(is_present);
    present.iter().try_for_each(|table| context.view.rights().require_whole(&table.name))?;
    if exported.database_names().iter().any(|name| !context.view.catalog.has_database(name)) {
        require_creator(context)?;
    }
    for name in new.iter().map(|table| &table.name).chain([&cube.name]) {
        if context.view.catalog.has_database(&name.database) {
            require_place(context, name)?;
        } else if !exported.has_database(&name.database) {
            bail!(Storage, "the export is damaged: it lacks the database of {name}");
        }
    }
    new.iter().try_for_each(|table| match &table.content {
        Content::External { location, .. } => source_path(context, &location.to_string_lossy()).map(drop),
        Content::Connected { remote, .. } => {
            endpoint_of(&context.view.catalog, &context.view.who, &remote.connection).map(drop)
        }
        Content::Stream { .. } => {
            bail!(Unsupported, "{} is a stream, and those cannot be imported", table.name)
        }
        _ => Ok(()),
    })
}

pub async fn import(context: &StatementContext, folder: &Path) -> Result<()> {
    if !folder.join("catalog").is_dir() {
        bail!(Invalid, "{} is not a folder that EXPORT CUBE has written", folder.display());
    }
    let log = Vec::from_iter(
        context.engine.warehouse.stores.list(&folder.join("catalog"))?.into_iter().map(|found| found.path),
    );
    if let Some(link) = log.iter().find(|file| !stays_in(folder, file)) {
        bail!(Invalid, "the export has the link {}, which leads outside it", link.display());
    }
    let export = Warehouse::open(folder, context.engine.warehouse.stores.clone())?;
    let exported = CatalogLog::open(&export)?.current()?;
    let [cube] = Vec::from_iter(exported.cubes())[..] else {
        bail!(
            Invalid,
            "{} holds {} cubes, and an export holds one",
            folder.display(),
            exported.cubes().count()
        )
    };
    require_rights(context, &exported, cube)?;
    require_well_formed(&exported, cube).map_err(|error| about("the export is damaged", error))?;
    require_tier(context, &cube.options)?;
    let mover = |area| {
        context.draft(area).map(|draft| Mover { context, export: &export, draft, moved: HashMap::new() })
    };
    let (mut of_tables, mut of_cube) = (mover(Area::Tables)?, mover(cube.area())?);
    let mut tables = Vec::new();
    for table in Vec::from_iter(
        exported.tables().filter(|table| context.view.catalog.find_table(&table.name).is_none()),
    ) {
        tables.push(Arc::new(of_tables.table(table).await?));
    }
    let cube = Arc::new(of_cube.cube(cube).await?);
    // A cube without a file of rows can still have a survey.
    let has_files = [!of_tables.moved.is_empty(), !of_cube.moved.is_empty() || cube.built.survey.is_some()];
    let drafts = [of_tables, of_cube]
        .into_iter()
        .zip(has_files)
        .filter(|(_, has_files)| *has_files)
        .map(|(mover, _)| mover.draft);
    context.commit(drafts, |catalog| {
        let databases = exported.database_names().into_iter().filter(|name| !catalog.has_database(name));
        let databases = databases.map(|name| {
            Change::PutDatabase(Database { name: name.to_owned(), origin: context.origin(), mirrors: None })
        });
        let changes = Vec::from_iter(
            databases
                .chain(tables.iter().cloned().map(Change::PutTable))
                .chain([Change::PutCube(cube.clone())]),
        );
        for name in tables.iter().map(|table| &table.name).chain([&cube.name]) {
            if catalog.find_table(name).is_some() || catalog.find_cube(name).is_some() {
                bail!(AlreadyExists, "{name} already exists");
            }
        }
        let mut after = Catalog::clone(catalog);
        changes.iter().try_for_each(|change| after.apply(change.clone()))?;
        for table in exported.tables() {
            if !reads_alike(after.table(&table.name)?, table) {
                bail!(
                    Invalid,
                    "{} exists here with other columns, or in another format, than in the export",
                    table.name
                );
            }
        }
        let (after, definition) = (context.with_catalog(after), &cube.definition);
        require_cube_sources(&after, definition, &cube.options)?;
        let model =
            check(&after.view, definition).map_err(|error| about(&format!("cube {}", cube.name), error))?;
        if !model.tables().eq(&definition.tables) {
            bail!(Storage, "the export is damaged: its cube lists other tables than it reads");
        }
        // Only the fact table's owner may import: nothing proves that the cuboids hold what the table does, and they
        // would answer everybody.
        after.view.rights().require_owner(&Object::Table(model.fact))?;
        Ok(changes)
    })
}
