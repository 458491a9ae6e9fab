//! Carries out CREATE STREAM and ALTER STREAM.

use std::collections::BTreeMap;
use std::sync::Arc;

use cubegate_base::error::{Result, about, bail};
use cubegate_connectors::registry::endpoint_of;
use cubegate_storage::catalog::{
    Catalog, Change, Content, Name, Offsets, Stream, StreamProgress, Table, WrittenOptions, still_there,
};
use cubegate_syntax::command::{CreateStream, StreamChange};
use tokio::task::block_in_place;

use super::create::{check_columns, is_free};
use crate::context::StatementContext;
use crate::kafka::{FIXED, OffsetProbe, StreamOptions, Topic, is_of_connection};
use crate::stream::reject_columns;

fn require_rights(context: &StatementContext, options: &WrittenOptions) -> Result<()> {
    if let Some(key) = options.keys().find(|key| is_of_connection(key)) {
        context
            .view
            .rights()
            .require_administrator(&format!("give a stream the option {key}; name a connection"))?;
    }
    let connection = options.get("connection").filter(|name| !name.is_empty());
    connection.map_or(Ok(()), |name| {
        endpoint_of(&context.view.catalog, &context.view.who, &name.to_lowercase()).map(drop)
    })
}

fn offsets(topic: &Topic, at_end: bool) -> Result<Offsets> {
    block_in_place(|| {
        OffsetProbe::new(topic).and_then(|probe| if at_end { probe.ends() } else { probe.starts() })
    })
}

pub fn create(context: &StatementContext, statement: CreateStream) -> Result<()> {
    let CreateStream { name, if_not_exists, columns, options } = statement;
    if !is_free(&context.view.catalog, &name, if_not_exists)? {
        return Ok(());
    }
    let start = || {
        check_columns(&columns).and_then(|()| require_rights(context, &options))?;
        let at_end = StreamOptions::of(&columns, &options)?.starts_at_end;
        offsets(&Topic::of(&context.view.catalog, &context.view.who, &options)?, at_end)
    };
    let offsets = start().map_err(|error| about(&format!("stream {name}"), error))?;
    let rejects = Arc::new(Table {
        name: Name { name: format!("{}_rejected", name.name), ..name.clone() },
        origin: context.origin(),
        columns: reject_columns(),
        comment: Some(format!("What stream {name} could not read")),
        content: Content::Managed { files: Vec::new() },
        partitioned_by: vec![reject_columns().len() - 1],
    });
    // An earlier stream of this name may have left its table of rejected events, which is then used again.
    let is_left = |catalog: &Catalog, old: &Table| {
        old.is_managed()
            && (&old.columns, &old.partitioned_by, &old.origin.owner)
                == (&rejects.columns, &rejects.partitioned_by, &rejects.origin.owner)
            && catalog.streams().all(|(_, stream)| stream.rejects != old.id())
    };
    let left =
        context.view.catalog.find_table(&rejects.name).filter(|old| is_left(&context.view.catalog, old));
    let progress = StreamProgress { offsets, ..StreamProgress::default() };
    let stream = Stream {
        options,
        rejects: left.unwrap_or(&rejects).id(),
        is_paused: false,
        assigned: BTreeMap::new(),
        progress,
    };
    let content = Content::Stream { files: Vec::new(), stream: stream.into() };
    let table = Arc::new(Table {
        name,
        origin: context.origin(),
        columns,
        comment: None,
        content,
        partitioned_by: Vec::new(),
    });
    context.commit(None, |catalog| {
        if !is_free(catalog, &table.name, if_not_exists)? {
            return Ok(Vec::new());
        }
        table.connection().map(|name| catalog.connection(&name)).transpose()?;
        if left.map(|old| still_there(catalog, old)).transpose()?.is_some_and(|old| is_left(catalog, old)) {
            return Ok(vec![Change::PutTable(table.clone())]);
        }
        is_free(catalog, &rejects.name, false)
            .map_err(|error| about("the stream needs a new table for rejected events", error))?;
        Ok(vec![Change::PutTable(rejects.clone()), Change::PutTable(table.clone())])
    })
}

pub fn alter(context: &StatementContext, name: &Name, change: &StreamChange) -> Result<()> {
    let table = context.view.catalog.table(name)?;
    let before = table.require_stream()?;
    let owner = context.view.principal(&table.origin.owner)?;
    let topic = |options| Topic::of(&context.view.catalog, &owner, options);
    let found = match change {
        StreamChange::Restart { at_end } => offsets(&topic(&before.options)?, *at_end)?,
        StreamChange::Assign(..) => offsets(&topic(&before.options)?, false)?,
        _ => Offsets::new(),
    };
    context.commit(None, |catalog| {
        let mut table = still_there(catalog, table)?.clone();
        let Content::Stream { stream, .. } = &mut table.content else {
            bail!(Invalid, "{name} is not a stream")
        };
        match change {
            StreamChange::Pause(is_paused) => stream.is_paused = *is_paused,
            StreamChange::Rebalance => stream.assigned.clear(),
            StreamChange::Assign(partitions, receiver) => {
                if let Some(unknown) = partitions.iter().find(|partition| !found.contains_key(partition)) {
                    bail!(Invalid, "the topic of stream {name} has no partition {unknown}");
                }
                stream.assigned.extend(partitions.iter().map(|partition| (*partition, receiver.clone())));
            }
            StreamChange::Restart { .. } => {
                let progress = &mut stream.progress;
                (progress.offsets, progress.restarts) = (found.clone(), progress.restarts + 1);
                progress.anchors.clear();
                progress.windows.values_mut().for_each(|window| window.closed_at = None);
            }
            StreamChange::SetOptions(options) => {
                require_rights(context, options)?;
                if let Some(key) = options.keys().find(|key| FIXED.contains(&key.as_str())) {
                    bail!(Invalid, "option {key} of a stream cannot be altered");
                }
                stream.options.extend(options.clone());
                stream.options.retain(|_, value| !value.is_empty());
                StreamOptions::of(&table.columns, &stream.options)?;
                Topic::of(&Arc::new(catalog.clone()), &owner, &stream.options)?;
            }
        }
        Ok(vec![Change::PutTable(table.into())])
    })
}
