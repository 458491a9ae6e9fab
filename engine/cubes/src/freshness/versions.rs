//! Finds the present versions of a cube's tables. For tables that have none, checksums or the cube's change queries
//! stand in.

use std::collections::BTreeMap;
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail};
use cubegate_connectors::files::FileVersion;
use cubegate_connectors::registry::endpoint_of;
use cubegate_storage::catalog::{CHANGE_QUERY, Cube, Table};

use crate::context::CubeContext;
use crate::model::Options;

#[derive(Clone, PartialEq)]
pub struct TableVersions {
    /// The listing of the fact table.
    pub files: Arc<[FileVersion]>,
    /// The places in `files` of the files that builds leave alone.
    pub transient: Vec<usize>,
    /// The version of each join's lookup.
    pub versions: Vec<String>,
    /// Whether a table could have changed without showing it.
    pub lacks_versions: bool,
}

/// Groups the cube's tables that have no version by their connections. Each comes as its remote database and name.
fn connections_of(context: &CubeContext, cube: &Cube) -> Result<BTreeMap<String, Vec<(String, String)>>> {
    let mut connections = BTreeMap::<_, Vec<_>>::new();
    for name in &cube.definition.tables {
        for (remote, name) in
            context.view.source(name)?.unversioned().iter().filter_map(|table| table.remote())
        {
            connections
                .entry(remote.connection.clone())
                .or_default()
                .push((remote.database.clone(), name.to_owned()));
        }
    }
    Ok(connections)
}

/// Returns, for each connection, what stands in for its tables' versions, if that can be told.
fn marks(context: &CubeContext, cube: &Cube) -> Result<BTreeMap<String, Option<String>>> {
    let connections = connections_of(context, cube)?;
    let mark = |(connection, tables): (&String, &Vec<(String, String)>)| {
        let for_all = || cube.options.get(CHANGE_QUERY).filter(|_| connections.len() == 1);
        let given = cube.options.get(&format!("{CHANGE_QUERY}.{connection}")).or_else(for_all);
        if given.is_none() && Options::serves_as_built(&cube.options) {
            // With the job's id as the mark, each job reads the tables again, and takes them to stay as they are while
            // it runs.
            return Ok((connection.clone(), context.job.map(|job| job.to_string())));
        }
        let owner = context.view.principal(&cube.origin.owner)?;
        let subject = given.map_or("its tables' checksum", |_| CHANGE_QUERY);
        let ask = async || {
            let endpoint = endpoint_of(&context.view.catalog, &owner, connection)?;
            context.view.services.connectors.change_mark(endpoint, tables, given.map(String::as_str)).await
        };
        Ok((
            connection.clone(),
            Some(context.runner.cancellation.wait_for(ask()).map_err(|error| about(subject, error))?),
        ))
    };
    connections.iter().map(mark).collect()
}

impl TableVersions {
    pub fn of(context: &CubeContext, cube: &Cube) -> Result<Self> {
        let marks = marks(context, cube)?;
        let mut versions = Vec::new();
        let mark_of = |tables: Vec<Arc<Table>>| {
            String::from_iter(
                tables.iter().filter_map(|it| marks.get(&it.remote()?.0.connection)?.as_deref()),
            )
        };
        for table in &cube.definition.tables[1..] {
            let source = context.view.source(table)?;
            versions.push(source.version()? + &mark_of(source.unversioned()));
        }
        let fact = context.view.source(&cube.definition.tables[0])?;
        let listing = fact.listed()?;
        let tag = mark_of(fact.unversioned());
        let files = match tag.is_empty() {
            true => listing.versions.clone(),
            false => listing
                .versions
                .iter()
                .map(|part| FileVersion { tag: Some(tag.clone()), ..part.clone() })
                .collect(),
        };
        Ok(Self {
            files,
            transient: listing.transient.clone(),
            versions,
            lacks_versions: marks.values().any(Option::is_none),
        })
    }
}

/// Checks that the cube can notice its tables' changes. `set` holds the options that are being set.
pub fn require_change_detection(context: &CubeContext, cube: &Cube, set: &[(String, String)]) -> Result<()> {
    // Change queries run with the rights of the cube's owner, and whoever owns its database may set them too.
    if set.iter().any(|(key, query)| key.starts_with(CHANGE_QUERY) && !query.is_empty()) {
        for connection in connections_of(context, cube)?.keys() {
            endpoint_of(&context.view.catalog, &context.view.who, connection)?;
        }
    }
    if Options::serves_as_built(&cube.options)
        && context.view.catalog.table(&cube.definition.tables[0])?.stream().is_some()
    {
        bail!(Invalid, "a cube on a stream always has its latest events, and so cannot be 'as_built'");
    }
    let marks = marks(context, cube)?;
    for key in cube.options.keys().filter(|key| key.starts_with(CHANGE_QUERY)) {
        match key.split_once('.') {
            Some((_, connection)) if !marks.contains_key(connection) => {
                bail!(Invalid, "option {key}: no table is read from a database by that connection")
            }
            None if marks.is_empty() => {
                bail!(Invalid, "option {key} is for tables of MySQL and PostgreSQL; others have versions")
            }
            None if marks.len() > 1 => {
                bail!(Invalid, "its tables have several connections; write '{key}.CONNECTION' for each")
            }
            _ => {}
        }
    }
    Ok(())
}
