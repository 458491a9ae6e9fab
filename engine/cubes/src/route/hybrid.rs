//! Adds the fact rows that a cube lacks to its cuboid, as partial states.
//!
//! ```sql
//! ```sql
//! SELECT year, SUM(price) FROM sales JOIN dates ON … WHERE region = 'ASIA' GROUP BY year
//! -- becomes
//! SELECT year, finish_sum(merge_sums(state)) FROM (
//!   SELECT year, price_sum AS state FROM cuboid WHERE region = 'ASIA'
//!   UNION ALL
//!   SELECT year, wide_sum(price) FROM new_files JOIN dates ON … WHERE region = 'ASIA' GROUP BY year
//! ) GROUP BY year
//! ```
//!
//! The source's side of the union makes the query's own joins, since a build's proofs hold only for the rows it saw.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, subquery_of};
use cubegate_base::plans::has_node;
use cubegate_functions::measure::is_own_id;
use cubegate_storage::catalog::Cube;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit,
};

use super::grouping::Grouping;
use super::joins::join_extra_table;
use super::rewrite::{MatchedQuery, Rewritten, Share};
use crate::context::CubeContext;
use crate::model::{QueryBlock, table_alias, tables_in};
use crate::reason::Refusal;
use crate::segment::GlobalDictionary;

/// The query's own joins, conditions and keys over the facts that the segments lack, in the model's terms.
pub struct Remainder {
    facts: LogicalPlanBuilder,
    /// The query's other tables, each with its position, and with its ON conditions if it is optional.
    others: Vec<(usize, LogicalPlan, Option<Vec<Expr>>)>,
    pub conditions: Vec<Expr>,
    keys: Vec<Expr>,
}

/// A column of the union.
struct Part {
    of_cuboid: Expr,
    of_source: Expr,
    /// The aggregate that makes a partial state of the source's values. A key has none.
    accumulate: Option<Arc<AggregateUDF>>,
}

/// Whether all that the block joins, or filters by, would give the same rows if it ran twice.
fn is_repeatable(block: &QueryBlock) -> bool {
    let may_differ = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Window(_))
            || node.expressions().iter().any(Expr::is_volatile)
    };
    let differs = |plan: &LogicalPlan| has_node(plan, may_differ);
    let in_condition = |it: &Expr| {
        has_part(it, |part| subquery_of(part).is_some_and(|subquery| differs(&subquery.subquery)))
    };
    !block.tables.iter().any(|joined| differs(&joined.plan)) && !block.conditions.iter().any(in_condition)
}

impl Remainder {
    pub fn new(
        facts: LogicalPlanBuilder,
        query: &MatchedQuery,
        Grouping { block, .. }: &Grouping,
    ) -> Result<Self, Refusal> {
        if !is_repeatable(block) {
            return Err(Refusal::SubqueryNotRepeatable);
        }
        let matched = query.matched;
        let others = block.tables.iter().enumerate().filter(|(table, _)| matched.position(*table) > 0).map(
            |(table, joined)| {
                (
                    matched.position(table),
                    joined.plan.clone(),
                    joined.outer_on.as_ref().map(|on| matched.translate_all(on)),
                )
            },
        );
        Ok(Self {
            facts,
            others: others.collect(),
            conditions: matched.translate_all(&block.conditions),
            keys: query.keys.clone(),
        })
    }

    /// Joins the other tables to the facts and filters the rows. It keeps the query's order as far as outer joins
    /// allow.
    fn joined(mut self, rewritten: &Rewritten) -> Result<LogicalPlanBuilder> {
        let mut rows = self.facts.alias(table_alias(0))?;
        let mut present = BTreeSet::from([0]);
        while !self.others.is_empty() {
            let is_ready = |(own, _, on): &(usize, _, Option<Vec<Expr>>)| {
                on.iter().flatten().flat_map(tables_in).all(|table| table == *own || present.contains(&table))
            };
            let (position, plan, on) = self.others.remove(self.others.iter().position(is_ready).unwrap_or(0));
            let routed = rewritten.extra_tables.iter().find(|extra_table| extra_table.position == position);
            let table = LogicalPlanBuilder::from(routed.map_or(plan, |it| it.plan.clone()))
                .alias(table_alias(position))?
                .build()?;
            rows = join_extra_table(rows, table, on)?;
            present.insert(position);
        }
        conjunction(self.conditions).map_or(Ok(rows.clone()), |filter| rows.filter(filter))
    }

    /// Returns the union with the cuboid's rows, and makes the keys and merges of `rewritten` read the union's columns.
    pub fn unite(
        mut self,
        context: &CubeContext,
        cube: &Cube,
        cuboid: LogicalPlanBuilder,
        rewritten: &mut Rewritten,
    ) -> Result<LogicalPlanBuilder> {
        let keys = std::mem::take(&mut self.keys);
        let mut parts = Vec::new();
        let source = self.joined(rewritten)?;
        let mut part = |of_cuboid, of_source, accumulate| {
            parts.push(Part { of_cuboid, of_source, accumulate });
            ident(part_name(parts.len() - 1))
        };
        for (key, of_source) in rewritten.keys.iter_mut().zip(keys) {
            *key = part(std::mem::take(key), of_source, None);
        }
        let mut global_dictionaries = HashMap::new();
        for merge in &mut rewritten.merges {
            let mut shares = Vec::new();
            match &merge.share {
                Share::Arguments(call) => drop(call.apply_children(|argument| {
                    shares.push((argument.clone(), None));
                    Ok(TreeNodeRecursion::Continue)
                })?),
                Share::State(state, ids) => {
                    let mut input = state.input.clone();
                    let data_type = state.input.get_type(source.schema())?;
                    if let Some(name) = ids.as_ref().filter(|_| !is_own_id(&data_type)) {
                        // Each state has one dictionary, since an intersection compares the ids of several merges.
                        let fresh = GlobalDictionary::new(
                            &context.store.warehouse,
                            &context.runner.compute,
                            cube,
                            name,
                            data_type,
                        )?;
                        input = global_dictionaries.entry(name.clone()).or_insert(fresh).id_of(input);
                    }
                    shares.push((input, Some((state.kind.accumulate)())));
                }
            }
            let mut shares = shares.into_iter();
            let over_union = std::mem::take(&mut merge.call).map_children(|argument| {
                let (of_source, accumulate) = shares.next().expect("both calls have the same arguments");
                Ok(Transformed::yes(part(argument, of_source, accumulate)))
            });
            merge.call = over_union?.data;
        }
        let partial = match rewritten.is_detail {
            true => source
                .project(
                    parts.iter().zip(0..).map(|(it, place)| it.of_source.clone().alias(part_name(place))),
                )?
                .build()?,
            false => partial_states(source, &parts)?,
        };
        let of_cuboid = parts.into_iter().zip(partial.schema().fields()).map(|(part, field)| {
            let is_same = part.of_cuboid.get_type(cuboid.schema())? == *field.data_type();
            Ok(if is_same { part.of_cuboid } else { cast(part.of_cuboid, field.data_type().clone()) }
                .alias(field.name()))
        });
        let of_cuboid = of_cuboid.collect::<Result<Vec<_>>>()?;
        cuboid.project(of_cuboid)?.union(partial)
    }
}

fn part_name(place: usize) -> String {
    format!("Part{place}")
}

fn partial_states(rows: LogicalPlanBuilder, parts: &[Part]) -> Result<LogicalPlan> {
    let mut inputs = Vec::new();
    let mut keys = Vec::new();
    let mut states = vec![count(lit(1_i64)).alias("Rows")];
    for (place, part) in parts.iter().enumerate() {
        let name = if part.accumulate.is_some() { format!("Input{place}") } else { part_name(place) };
        inputs.push(part.of_source.clone().alias(&name));
        match &part.accumulate {
            Some(accumulate) => states.push(accumulate.call(vec![ident(name)]).alias(part_name(place))),
            None => keys.push(ident(name)),
        }
    }
    // Without keys there is a row even if no fact qualifies.
    let grouped = rows.project(inputs)?.aggregate(keys, states)?.filter(ident("Rows").gt(lit(0_i64)))?;
    grouped.project((0..parts.len()).map(part_name).map(ident))?.build()
}
