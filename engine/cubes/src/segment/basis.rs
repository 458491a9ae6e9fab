//! Records what a build took a cube's definition to mean, and compares that with its present meaning. The record is a
//! stored format.
//!
//! A definition is text. Renames, replaced views and a new release can each make the same text mean something else.

use std::collections::{BTreeMap, BTreeSet};

use cubegate_base::error::Result;
use cubegate_functions::analysis::{MEANING, is_unchanged};
use cubegate_protocol::text::type_name;
use cubegate_storage::catalog::Table;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::manifest::{Basis, ColumnRead, Manifest};
use crate::model::{Model, SEGMENT, dimension_column, position_of};
use crate::reason::Invalidation;

/// The name of the part that holds the joins and the filter. Every other part is named after its column in cuboids.
const FROM: &str = "from";

/// The kinds of states that do not depend on how NaN and -0 compare.
const BLIND_TO_ORDER: [&str; 4] = ["sum", "count", "moments", "quantiles"];

struct Part {
    columns: BTreeSet<ColumnRead>,
    is_unchanged: bool,
}

/// What a cube's definition means now.
pub struct ModelParts {
    parts: BTreeMap<String, Part>,
    /// The fact columns whose names may once have been another column's.
    doubtful: BTreeSet<String>,
}

impl ModelParts {
    pub fn of(model: &Model, fact: &Table) -> Result<Self> {
        let read = |column: &Column| {
            let table = position_of(column).unwrap_or_default();
            let own = fact.columns.iter().find(|it| table == 0 && it.name == column.name);
            Ok(ColumnRead {
                table,
                name: column.name.clone(),
                stored_as: own.and_then(|it| it.stored_as.clone()).filter(|it| *it != column.name),
                type_name: type_name(model.schema.qualified_field_from_column(column)?.1.data_type()),
            })
        };
        let part = |expressions: &[&Expr], is_known: bool| {
            let columns =
                expressions.iter().flat_map(|it| it.column_refs()).map(read).collect::<Result<_>>()?;
            let is_unchanged = is_known && expressions.iter().all(|it| is_unchanged(it, &model.schema));
            Result::<_>::Ok(Part { columns, is_unchanged })
        };
        let keys = model.joins.iter().flat_map(|join| &join.keys);
        let keys = Vec::from_iter(keys.map(|key| key.foreign.clone().eq(key.own.clone())));
        let from = part(&Vec::from_iter(keys.iter().chain(&model.filter)), true)?;
        let mut parts = BTreeMap::from([(FROM.to_owned(), from)]);
        for dimension in &model.dimensions {
            // Slots are only where rows are kept, so nothing but their column matters.
            let slotted = model.partition.as_ref().filter(|_| dimension.id == SEGMENT);
            let slotted = slotted.map(|partition| Expr::from(partition.column.clone()));
            let expression = slotted.as_ref().unwrap_or(&dimension.expression);
            parts.insert(dimension.field.name().clone(), part(&[expression], true)?);
        }
        for stored in &model.states {
            let is_known = BLIND_TO_ORDER.contains(&stored.state.kind.name)
                || !stored.state.input.get_type(&model.schema)?.is_floating();
            parts.insert(stored.field.name().clone(), part(&[&stored.state.input], is_known)?);
        }
        Ok(Self { parts, doubtful: doubtful_names(fact) })
    }

    /// Returns the basis to record in a segment that is built now.
    pub fn basis(&self) -> Basis {
        let is_unchanged = self.parts.values().all(|part| part.is_unchanged);
        Basis { meaning: if is_unchanged { 0 } else { MEANING }, ..self.columns_of(|_| true) }
    }

    /// Returns the basis to record in a survey that is made now.
    pub fn survey_basis(&self) -> Basis {
        self.columns_of(|name| name == dimension_column(SEGMENT))
    }

    fn columns_of(&self, is_wanted: impl Fn(&str) -> bool) -> Basis {
        let wanted = self.parts.iter().filter(|(name, _)| is_wanted(name));
        let columns = wanted.map(|(name, part)| (name.clone(), part.columns.clone()));
        Basis { meaning: 0, columns_read: Some(columns.collect()) }
    }

    /// Whether a survey's slots are those of the present partition column.
    pub fn fit_survey(&self, basis: &Basis) -> bool {
        let name = dimension_column(SEGMENT);
        self.parts.get(&name).is_none_or(|part| self.misread(&name, part, basis, |_| true).is_none())
    }

    /// Why the segment holds other values than the definition now asks for, if it does.
    pub fn invalidation(&self, manifest: &Manifest) -> Option<Invalidation> {
        let cuboids = manifest.cuboids.iter().chain(manifest.rankings.iter().map(|(_, cuboid)| cuboid));
        let dimensions = cuboids.chain(&manifest.table_indexes).flat_map(|cuboid| &cuboid.dimensions);
        let dimensions = BTreeSet::from_iter(dimensions.copied().chain([SEGMENT]));
        let dimensions = BTreeSet::from_iter(dimensions.into_iter().map(dimension_column));
        let was_seen = |column: &ColumnRead| {
            let mut seen = manifest.lookups.iter().filter(|seen| seen.position == column.table);
            seen.all(|seen| seen.columns.iter().any(|(name, _)| *name == column.name))
        };
        let is_held = |name: &str| name == FROM || dimensions.contains(name) || manifest.has_state(name);
        self.parts.iter().filter(|(name, _)| is_held(name)).find_map(|(name, part)| {
            if let Some(column) = self.misread(name, part, &manifest.basis, was_seen) {
                return Some(Invalidation::ColumnReplaced(column.name.clone()));
            }
            (!part.is_unchanged && manifest.basis.meaning != MEANING)
                .then_some(Invalidation::FunctionsRevised)
        })
    }

    /// Finds a column that the part reads now and did not at the build, or the other way round. If the basis records no
    /// columns, `was_seen` tells whether the build read a lookup's column.
    fn misread<'a>(
        &self,
        name: &str,
        part: &'a Part,
        basis: &'a Basis,
        was_seen: impl Fn(&ColumnRead) -> bool,
    ) -> Option<&'a ColumnRead> {
        match &basis.columns_read {
            Some(recorded) => match recorded.get(name) {
                Some(then) => part.columns.symmetric_difference(then).next(),
                None => part.columns.first(),
            },
            None => part.columns.iter().find(|column| match column.table {
                0 => self.doubtful.contains(&column.name),
                _ => !was_seen(column),
            }),
        }
    }
}

/// A renamed column, and any that may have been added after it, can have a name that a renamed one had.
/// Columns are added after the others, but before those of partitions, which are never added.
fn doubtful_names(fact: &Table) -> BTreeSet<String> {
    let (others, partitions) = fact.columns.split_at(fact.columns.len() - fact.partitioned_by.len());
    let first_renamed = match partitions.iter().any(|it| it.stored_as.is_some()) {
        true => 0,
        false => others.iter().position(|it| it.stored_as.is_some()).unwrap_or(others.len()),
    };
    let renamed = partitions.iter().filter(|it| it.stored_as.is_some());
    others[first_renamed..].iter().chain(renamed).map(|it| it.name.clone()).collect()
}
