//! Checks the rights that each change needs. The planner checks the rights for what a statement reads.

use cubegate_base::error::{Result, bail, failure};
use cubegate_conf::keys;
use cubegate_cubes::model::Options;
use cubegate_planner::plan::require_whole_tables;
use cubegate_storage::catalog::{
    CHANGE_QUERY, CubeDefinition, CubeOptions, DEFAULT_DATABASE, Name, Object, Privilege, TIER,
    require_changeable,
};
use cubegate_syntax::command::{AccessChange, CubeChange, TableChange, Write};

use crate::context::StatementContext;

/// Checks that the user may make this change. Returns false if there is nothing to do: the statement has IF EXISTS, and
/// for this user there is no such object.
pub fn authorize(context: &StatementContext, write: &Write) -> Result<bool> {
    let rights = context.view.rights();
    let (table, cube) = (|name: &Name| Object::Table(name.clone()), |name: &Name| Object::Cube(name.clone()));
    let require = |privilege, object: Object| rights.require(privilege, context.rely_on(&object));
    let require_owner = |object: Object| rights.require_owner(context.rely_on(&object));
    let dropping = |object: Object, if_exists: bool| {
        let is_there = context.view.catalog.id_of(context.rely_on(&object)).is_some() && rights.sees(&object);
        if if_exists && !is_there { Ok(false) } else { rights.require_owner(&object).map(|()| true) }
    };
    // Rewriting needs the right to read the whole table. What it removes, and how many rows, would otherwise tell of
    // the hidden rows.
    let rewriting = |name: &Name| {
        require_changeable(&name.database)?;
        require(Privilege::Insert, table(name)).and_then(|()| rights.require_whole(name))
    };
    match write {
        Write::CreateDatabase { .. } => require_creator(context),
        Write::CreateTable(it) => require_place(context, &it.name),
        Write::CreateView(it) => {
            require_place(context, &it.name)?;
            let view = table(&it.name);
            if it.or_replace
                && context.view.catalog.id_of(context.rely_on(&view)).is_some()
                && !rights.owns(&view)
            {
                bail!(
                    AlreadyExists,
                    "{} already exists, and user {} does not own it",
                    it.name,
                    rights.who.user
                );
            }
            Ok(())
        }
        Write::CreateConnectedTable { name, .. } => require_place(context, name),
        Write::CreateStream(it) => require_place(context, &it.name),
        Write::CreateConnection(_) | Write::DropConnection { .. } => {
            rights.require_administrator("define connections")
        }
        Write::RefreshDatabase(name) => require_owner(Object::Database(name.clone())),
        Write::RefreshTable(name) if rights.table(name)?.remote().is_none() => Ok(()),
        Write::RefreshTable(name) | Write::AlterStream(name, _) => require_owner(table(name)),
        Write::CreateCube(it) => require_place(context, &it.name),
        Write::DropDatabase { name, if_exists, .. } => {
            return dropping(Object::Database(name.clone()), *if_exists);
        }
        Write::DropTable { name, if_exists, .. } => {
            return require_changeable(&name.database).and_then(|()| dropping(table(name), *if_exists));
        }
        Write::DropCube { name, if_exists } => return dropping(cube(name), *if_exists),
        Write::Insert(it) if it.overwrite => rewriting(&it.table),
        Write::Insert(it) => {
            require_changeable(&it.table.database).and_then(|()| require(Privilege::Insert, table(&it.table)))
        }
        Write::Delete(name, _)
        | Write::Truncate(name, _)
        | Write::DropPartition(name, _)
        | Write::OptimizeTable(name) => rewriting(name),
        Write::AlterTable(name, TableChange::Rename(new)) => {
            require_owner(table(name)).and_then(|()| require_place(context, new))
        }
        Write::AlterTable(name, _) => require_owner(table(name)),
        Write::StartJob { cube: name, .. } => require(Privilege::Build, cube(name)),
        Write::PurgeCube(name) | Write::AlterCube(name, CubeChange::Enable(_)) => require_owner(cube(name)),
        Write::AlterCube(name, change) => {
            require_owner(cube(name))?;
            let definition = &context.view.catalog.cube(name)?.definition;
            let options = if let CubeChange::SetOptions(options) = change { &options[..] } else { &[] };
            require_cube_sources(context, definition, &options.iter().cloned().collect())
        }
        Write::OptimizeCube { cube: name, .. } => {
            require_owner(cube(name))?;
            require_cube_sources(context, &context.view.catalog.cube(name)?.definition, &CubeOptions::new())
        }
        Write::ExportCube(name, _) => {
            require_cube_sources(context, &rights.cube(name)?.definition, &CubeOptions::new())
        }
        Write::SteerJob(id, _) => {
            let job = context.view.catalog.job(*id).ok().filter(|job| rights.sees_job(job));
            let job = job.ok_or_else(|| failure!(Invalid, "job {id} not found"))?;
            let is_own = rights.who.is_administrator || job.submitter == rights.who.user.name();
            if is_own { Ok(()) } else { rights.require(Privilege::Build, &cube(&job.cube)) }
        }
        Write::Vacuum => rights.require_administrator("run VACUUM"),
        Write::Backup(_) => rights.require_administrator("run BACKUP"),
        // The rights for an import are checked once the export has been read.
        Write::ImportCube(_) => Ok(()),
        // A view would otherwise get the rights of whomever it is given to.
        Write::Access(object, AccessChange::Owner(_)) => {
            rights.require_administrator("change an owner").and_then(|()| require_owner(object.clone()))
        }
        Write::Access(object, _) => {
            require_changeable(object.database()).and_then(|()| require_owner(object.clone()))
        }
    }
    .map(|()| true)
}

pub fn require_creator(context: &StatementContext) -> Result<()> {
    let who = &context.view.who;
    if !who.is_administrator && !who.is_among(&context.engine.settings.get(&keys::CREATORS)) {
        bail!(Forbidden, "user {} is not among database.creators", who.user);
    }
    Ok(())
}

/// Checks that the user may create an object of this name.
pub fn require_place(context: &StatementContext, name: &Name) -> Result<()> {
    require_changeable(&name.database)?;
    context.operation.notes.note_use(Object::Table(name.clone()));
    match name.database == DEFAULT_DATABASE && require_creator(context).is_ok() {
        true => Ok(()),
        false => context
            .view
            .rights()
            .require(Privilege::Create, context.rely_on(&Object::Database(name.database.clone()))),
    }
}

pub fn require_tier(context: &StatementContext, options: &CubeOptions) -> Result<()> {
    let Some(name) = options.get(TIER).filter(|name| !name.is_empty()) else { return Ok(()) };
    let (engine, who, name) = (&context.engine, &context.view.who, name.to_lowercase());
    engine.warehouse.require_tier(&name)?;
    if !who.is_administrator && !who.is_among(&engine.settings.get_named(&keys::TIER_USERS, &name)) {
        bail!(Forbidden, "user {} is not among storage.tier.{name}.users", who.user);
    }
    Ok(())
}

/// Checks that the user may have a cube on these tables, with these options.
pub fn require_cube_sources(
    context: &StatementContext,
    definition: &CubeDefinition,
    options: &CubeOptions,
) -> Result<()> {
    require_tier(context, options)?;
    require_whole_tables(&context.view, &definition.tables)?;
    let rights = context.view.rights();
    let asks = options.iter().any(|(key, query)| key.starts_with(CHANGE_QUERY) && !query.is_empty());
    let option = if asks {
        Some(CHANGE_QUERY)
    } else {
        Options::serves_as_built(options).then_some("freshness = 'as_built'")
    };
    match option.zip(definition.tables.first().filter(|fact| !rights.owns(&Object::Table((*fact).clone())))) {
        Some((option, fact)) => {
            bail!(Forbidden, "{option} changes everybody's answers, so only the owner of {fact} can set it")
        }
        None => Ok(()),
    }
}
