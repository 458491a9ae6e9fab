//! Whether what was built still equals the source. It is checked anew for each statement.

use std::sync::Arc;

use super::Manifest;
use crate::catalog::Cube;
use crate::context::Context;
use crate::error::{Result, for_client};

pub enum Freshness {
    Unbuilt,
    Ready(Arc<Manifest>),
    Stale(String),
    Damaged(String),
}

impl Freshness {
    pub fn of(context: &Context, cube: &Cube) -> Self {
        let Some(segment) = cube.segments.first() else { return Self::Unbuilt };
        let manifest = match context.engine.cubes.manifest(context, segment) {
            Ok(manifest)
                if [manifest.sources.len(), manifest.proofs.len() + 1]
                    == [cube.definition.tables.len(); 2] =>
            {
                manifest
            }
            Ok(_) => return Self::Damaged(format!("the manifest in {} is not this cube's", segment.folder)),
            Err(error) => return Self::Damaged(for_client(&error).message),
        };
        for (name, (id, built_from)) in cube.definition.tables.iter().zip(&manifest.sources) {
            let is_unchanged = || -> Result<bool> {
                let table = context.catalog.table(name)?;
                Ok(table.origin.id == *id && context.source(table).coverage()? == built_from)
            };
            match is_unchanged() {
                Ok(true) => {}
                Ok(false) => {
                    return Self::Stale(format!("table {name} has changed since the cube was built"));
                }
                Err(error) => return Self::Stale(for_client(&error).message),
            }
        }
        Self::Ready(manifest)
    }

    /// Also looks for each cuboid's files. A query looks only for those that it reads.
    pub fn of_all_files(context: &Context, cube: &Cube) -> Self {
        let freshness = Self::of(context, cube);
        let Self::Ready(manifest) = &freshness else { return freshness };
        context.engine.warehouse.damage(manifest.files()).map_or(freshness, Self::Damaged)
    }

    pub fn status(&self) -> &'static str {
        match self {
            Self::Unbuilt => "unbuilt",
            Self::Ready(_) => "ready",
            Self::Stale(_) => "stale",
            Self::Damaged(_) => "damaged",
        }
    }

    /// Why the cube cannot answer.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Unbuilt => Some("it has not been built"),
            Self::Ready(_) => None,
            Self::Stale(reason) | Self::Damaged(reason) => Some(reason),
        }
    }
}
