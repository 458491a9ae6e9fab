//! Carries out RECOMMEND CUBES, which proposes a cube for each set of joins that queries have made on the source.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use cubegate_base::dialect::quote_name;
use cubegate_base::error::{Result, bail, for_client};
use cubegate_base::rows::{BIGINT, Row, TEXT, row, table};
use cubegate_planner::plan::{Planner, require_whole_tables};
use cubegate_storage::catalog::{CubeDefinition, ItemId, Name};
use cubegate_syntax::command::{Command, Write};
use cubegate_syntax::grammar::{parse, parse_query};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

use super::budget_for;
use super::choose::{Chosen, CuboidChooser};
use crate::build::Sample;
use crate::context::CubeContext;
use crate::definition::define;
use crate::model::Model;
use crate::route::is_answered_by_cubes;
use crate::workload::{CubeSuggestion, DimensionUsage, Need};

/// The share of a fact table's size that all the cubes recommended on it may take together.
const BUDGET: f64 = 0.75;
/// Only the most frequent needs are looked at.
const MOST_NEEDS: usize = 500;
const MOST_CUBES: usize = 20;
/// A cube takes no further need that would bring it more dimensions and measures than this.
const MOST_ITEMS: usize = 100;

pub const RECOMMENDATIONS: &[(&str, DataType)] =
    &[("cube_name", TEXT), ("queries", BIGINT), ("estimated_bytes", BIGINT), ("statement", TEXT)];

/// A suggested cube, and how often queries needed it.
type Counted = (CubeSuggestion, u64);

struct Recommender<'a> {
    context: &'a CubeContext,
    names: BTreeSet<Name>,
    /// The estimated bytes of the cubes recommended so far, by fact table.
    bytes: HashMap<Name, f64>,
}

pub async fn recommend(context: &CubeContext) -> Result<RecordBatch> {
    let mut by_joins = BTreeMap::<String, Vec<Counted>>::new();
    for (outline, count) in open_needs(context)? {
        by_joins.entry(outline.from.clone()).or_default().push((outline, count));
    }
    let mut groups = Vec::from_iter(by_joins.into_values());
    groups.sort_by_key(|needs| Reverse(needs.iter().map(|(_, count)| count).sum::<u64>()));
    let mut recommender = Recommender { context, names: BTreeSet::new(), bytes: HashMap::new() };
    let mut rows = Vec::new();
    for needs in groups.into_iter().take(MOST_CUBES) {
        match recommender.cube_for(&needs).await {
            Ok(row) => rows.extend(row),
            // One table that cannot be read must not keep the others from their cubes.
            Err(error) => {
                let error = for_client(&error);
                context
                    .view
                    .notes
                    .warn(error.kind.error(format!("no cube on {}: {}", needs[0].0.fact, error.message)))
            }
        }
    }
    table(RECOMMENDATIONS, rows)
}

/// Returns the needs for which this user could create a cube, and which no cube answers yet, the most frequent first.
fn open_needs(context: &CubeContext) -> Result<Vec<Counted>> {
    let mut counts = BTreeMap::<CubeSuggestion, u64>::new();
    for (need, count) in context.store.workload.all()? {
        if let Need::Cube { user, outline } = need
            && (context.view.who.is_administrator || user == context.view.who.user.name())
        {
            *counts.entry(outline).or_default() += count;
        }
    }
    let mut needs = Vec::from_iter(counts);
    needs.sort_by_key(|(_, count)| Reverse(*count));
    needs.truncate(MOST_NEEDS);
    needs.retain(|(outline, _)| matches!(is_answered(context, outline), Ok(false)));
    Ok(needs)
}

fn definition_of(context: &CubeContext, outline: &CubeSuggestion) -> Result<CubeDefinition> {
    let Command::Write(Write::CreateCube(statement)) =
        parse(&outline.create_cube("c"), &context.view.sql_setting, None)?
    else {
        bail!(Internal, "an outline is no CREATE CUBE")
    };
    let definition = define(&context.view, &statement)?;
    require_whole_tables(&context.view, &definition.tables).map(|()| definition)
}

fn is_answered(context: &CubeContext, outline: &CubeSuggestion) -> Result<bool> {
    let definition = definition_of(context, outline)?;
    let keys = Vec::from_iter(definition.dimensions.iter().map(|it| it.sql.as_str())).join(", ");
    let calls = String::from_iter(
        definition.measures.iter().zip(0..).map(|(it, place)| format!(", {} AS m{place}", it.sql)),
    );
    let grouping = if keys.is_empty() { keys } else { format!(" GROUP BY {keys}") };
    let query = parse_query(
        &format!("SELECT COUNT(*){calls} FROM {}{grouping}", outline.from),
        &context.view.sql_setting,
    )?;
    is_answered_by_cubes(context, Planner::new(&context.view).plan(&query)?)
}

fn united<'a>(mut outlines: impl Iterator<Item = &'a CubeSuggestion>) -> Option<CubeSuggestion> {
    let first = outlines.next()?.clone();
    Some(outlines.fold(first, |all, next| {
        let mut more = all.clone();
        more.usage.dimensions.extend(next.usage.dimensions.iter().cloned());
        more.measures.extend(next.measures.iter().cloned());
        if more.usage.dimensions.len() + more.measures.len() > MOST_ITEMS { all } else { more }
    }))
}

impl Recommender<'_> {
    async fn cube_for(&mut self, needs: &[Counted]) -> Result<Option<Row>> {
        let context = self.context;
        let Some(whole) = united(needs.iter().map(|(outline, _)| outline)) else { return Ok(None) };
        let definition = definition_of(context, &whole)?;
        let model = Model::bind(&context.view, &definition)?;
        let ids = BTreeMap::from_iter(
            whole.usage.dimensions.iter().zip(definition.dimensions.iter().map(|it| it.id)),
        );
        let ids_of = |texts: &BTreeSet<String>| {
            texts.iter().map(|sql| ids.get(sql).copied()).collect::<Option<BTreeSet<_>>>()
        };
        let needs = Vec::from_iter(needs.iter().filter_map(|(outline, count)| {
            let usage = DimensionUsage {
                dimensions: ids_of(&outline.usage.dimensions)?,
                filtered: ids_of(&outline.usage.filtered)?,
            };
            outline.measures.is_subset(&whole.measures).then_some((outline, usage, *count))
        }));

        let sample = Sample::of_source(context, &model).await?;
        let taken = self.bytes.entry(whole.fact.clone()).or_default();
        let patterns = needs.iter().map(|(_, usage, count)| (usage.clone(), *count as f64));
        let mut chooser = CuboidChooser::new(
            &sample,
            budget_for(context, &model, BUDGET)? - *taken,
            patterns.collect(),
            &[],
        );
        chooser.fill();
        let chosen = chooser.finish();
        let serves = |cuboid: &Chosen, usage: &DimensionUsage<ItemId>| {
            usage.dimensions.iter().all(|id| cuboid.dimensions.contains(id))
        };
        let served =
            Vec::from_iter(needs.iter().filter(|(_, usage, _)| chosen.iter().any(|it| serves(it, usage))));
        let Some(outline) = united(served.iter().map(|(outline, ..)| *outline)) else { return Ok(None) };
        let bytes: f64 = chosen.iter().map(|cuboid| cuboid.bytes).sum();
        *taken += bytes;

        let name_of =
            |id: &ItemId| definition.dimensions.iter().find(|it| it.id == *id).map(|it| quote_name(&it.name));
        let cuboids = chosen
            .iter()
            .map(|it| format!("({})", Vec::from_iter(it.dimensions.iter().filter_map(name_of)).join(", ")));
        let name = self.free_name(&whole.fact).sql();
        let statement =
            format!("{} CUBOIDS ({})", outline.create_cube(&name), Vec::from_iter(cuboids).join(", "));
        Ok(Some(row![name, served.iter().map(|(.., count)| count).sum::<u64>(), bytes as u64, statement]))
    }

    fn free_name(&mut self, fact: &Name) -> Name {
        let catalog = &self.context.view.catalog;
        let stem = String::from_iter(fact.name.chars().take(48));
        let mut names = (1..)
            .map(|number| Name { database: fact.database.clone(), name: format!("{stem}_cube_{number}") });
        let is_free = |name: &Name| {
            catalog.find_table(name).is_none()
                && catalog.find_cube(name).is_none()
                && self.names.insert(name.clone())
        };
        names.find(is_free).expect("there is no end of numbers")
    }
}
