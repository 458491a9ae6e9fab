//! Estimates how many rows each node of a plan gives, and how much work that takes.

use std::collections::HashMap;

use cubegate_base::plans::without_alias;
use datafusion::logical_expr::{Aggregate, Expr, FetchType, GroupingSet, Join, JoinType, LogicalPlan};

use super::estimate::{Estimate, MOST_ROWS, join_rows, join_work};
use super::planned::Planned;
use super::selectivity::{ColumnEstimate, share_of};
use crate::unnest::With;

const UNKNOWN_ROWS: f64 = 1000.0;
const ITEMS_PER_ARRAY: f64 = 5.0;

/// Estimates plans. It remembers the shared rows that it has met, for the plans that read them.
#[derive(Default)]
pub struct Estimator {
    shared: HashMap<String, Estimate>,
}

impl Estimator {
    pub fn of(&mut self, plan: &LogicalPlan) -> Estimate {
        if let Some(with) = With::of(plan) {
            let rows = self.of(&with.rows);
            self.share(&with.name, rows);
            return self.of(&with.body);
        }
        let inputs = Vec::from_iter(plan.inputs().into_iter().map(|input| self.of(input)));
        self.of_node(plan, &Vec::from_iter(&inputs))
    }

    pub fn share(&mut self, name: &str, rows: Estimate) {
        self.shared.insert(name.to_owned(), rows);
    }

    /// Estimates a node from the estimates of its inputs.
    pub fn of_node(&self, node: &LogicalPlan, inputs: &[&Estimate]) -> Estimate {
        let width = node.schema().fields().len();
        let mut estimate = match (node, inputs) {
            _ if let Some(planned) = Planned::of(node) => planned.estimate.clone(),
            (LogicalPlan::TableScan(scan), _)
                if let Some(shared) = self.shared.get(scan.table_name.table()) =>
            {
                let places = scan.projection.clone().unwrap_or_else(|| (0..width).collect());
                let columns = places.iter().map(|place| shared.columns[*place]).collect();
                Estimate { rows: shared.rows, work: shared.rows, columns }.into_table()
            }
            (LogicalPlan::Projection(it), [input]) => {
                let columns = input.lookup(it.input.schema());
                let values =
                    it.expr.iter().map(|value| ColumnEstimate::of_value(without_alias(value), &columns));
                Estimate { rows: input.rows, work: input.work, columns: values.collect() }
            }
            (LogicalPlan::Filter(it), [input]) => {
                let rows = (input.rows * share_of(&it.predicate, &input.lookup(it.input.schema()))).max(1.0);
                let columns = input.columns.iter().map(|it| it.keeping(rows)).collect();
                Estimate { rows, work: input.work + input.rows / 2.0, columns }
            }
            (LogicalPlan::Join(join), [left, right]) => of_join(join, left, right),
            (LogicalPlan::Aggregate(aggregate), [input]) => of_aggregate(aggregate, input),
            (LogicalPlan::Union(_), [first, ..]) => {
                let most_varied = |place: usize| {
                    let own = inputs.iter().map(|input| input.columns[place]);
                    own.max_by(|one, other| one.values().total_cmp(&other.values()))
                        .unwrap_or(first.columns[place])
                };
                let (rows, work) =
                    inputs.iter().fold((0.0, 0.0), |(rows, work), it| (rows + it.rows, work + it.work));
                Estimate { rows, work, columns: (0..width).map(most_varied).collect() }.into_table()
            }
            (LogicalPlan::Values(it), _) => Estimate::of_table(it.values.len() as f64, width),
            (LogicalPlan::EmptyRelation(_), _) => Estimate::of_table(1.0, width),
            (LogicalPlan::Unnest(_), [input]) => Estimate::of_table(input.rows * ITEMS_PER_ARRAY, width),
            (_, [input]) => {
                let fetch = match node {
                    LogicalPlan::Limit(it) if let Ok(FetchType::Literal(fetch)) = it.get_fetch_type() => {
                        fetch
                    }
                    LogicalPlan::Sort(it) => it.fetch,
                    _ => None,
                };
                let is_sorted = matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Window(_));
                let rows = fetch.map_or(input.rows, |fetch| input.rows.min(fetch as f64));
                let columns = input.columns.iter().map(|it| it.keeping(rows)).collect();
                Estimate { rows, work: input.work + if is_sorted { 10.0 * input.rows } else { 0.0 }, columns }
            }
            _ => Estimate::of_table(UNKNOWN_ROWS, width),
        };
        estimate.rows = estimate.rows.clamp(1.0, MOST_ROWS);
        if estimate.columns.len() != width {
            estimate.columns.resize(width, ColumnEstimate::of_table(estimate.rows, estimate.rows));
        }
        estimate
    }
}

fn of_join(join: &Join, left: &Estimate, right: &Estimate) -> Estimate {
    use JoinType::*;
    let (in_left, in_right) = (left.lookup(join.left.schema()), right.lookup(join.right.schema()));
    let key = |(one, other): &(Expr, Expr)| {
        [ColumnEstimate::of_value(one, &in_left), ColumnEstimate::of_value(other, &in_right)]
    };
    let keys = Vec::from_iter(join.on.iter().map(key));
    let share =
        join.filter.as_ref().map_or(1.0, |it| share_of(it, &|it| in_left(it).or_else(|| in_right(it))));
    let sides = [left.rows, right.rows];
    let rows = join_rows(join.join_type, sides, &keys, share);
    let (mut of_left, mut of_right) = (left.columns.clone(), right.columns.clone());
    // After an inner or a semi join, a key has only the values that both sides have.
    for ((one, other), key) in
        join.on.iter().zip(keys).filter(|_| matches!(join.join_type, Inner | LeftSemi | RightSemi))
    {
        let both = key.map(|it| it.values().min(it.kept_rows)).into_iter().reduce(f64::min);
        for (value, side, columns) in [(one, &join.left, &mut of_left), (other, &join.right, &mut of_right)] {
            if let Some(place) = value.try_as_col().and_then(|it| side.schema().maybe_index_of_column(it)) {
                columns[place] = columns[place].matched(both.unwrap_or(1.0));
            }
        }
    }
    let columns = match join.join_type {
        LeftSemi | LeftAnti | LeftMark => of_left,
        RightSemi | RightAnti | RightMark => of_right,
        Inner | Left | Right | Full => [of_left, of_right].concat(),
    };
    Estimate { rows, work: left.work + right.work + join_work(sides, !join.on.is_empty(), rows), columns }
}

fn of_aggregate(aggregate: &Aggregate, input: &Estimate) -> Estimate {
    let schema = aggregate.input.schema();
    let (keys, rows) = match &aggregate.group_expr[..] {
        [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] => {
            (all.distinct_expr(), sets.iter().map(|set| input.groups(set, schema)).sum())
        }
        keys => (Vec::from_iter(keys), input.groups(keys, schema)),
    };
    let keys =
        keys.into_iter().map(|key| ColumnEstimate::of_value(without_alias(key), &input.lookup(schema)));
    let mut columns = Vec::from_iter(keys);
    columns.resize(aggregate.schema.fields().len(), ColumnEstimate::of_table(rows, rows));
    Estimate { rows, work: input.work + 4.0 * input.rows, columns }.into_table()
}
