//! Joins the fact table first to the lookups that leave the fewest of its rows. DataFusion joins in the order written.
//!
//! ```sql
//! sales JOIN stores ON store = stores.id JOIN (SELECT * FROM days WHERE year = 2024) d ON day = d.id
//! -- becomes, with each lookup on the left, which is the side that is held in memory
//! stores JOIN ((SELECT * FROM days WHERE year = 2024) d JOIN sales ON d.id = day) ON stores.id = store
//! ```
//!
//! Only trees of inner joins on plain keys are reordered, so no order can raise an error or multiply rows anew.

use cubegate_base::error::Result;
use cubegate_base::expressions::{changes_values, has_subquery};
use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    Cast, Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan,
};

const FEWEST_FACTS: usize = 100_000;
/// With fewer facts, trying the lookups' filters would take longer than a poor order does.
const FEWEST_FACTS_TO_SAMPLE: usize = 2_000_000;
const SAMPLE_ROWS: usize = 16_384;
const GUESSED_SHARE: f64 = 0.2;
const MOST_TABLES: usize = 64;

/// Estimates and samples the tables of a plan.
#[async_trait::async_trait]
pub trait Sampler: Sync {
    /// Returns the estimated number of rows in the whole table, if there is an estimate.
    async fn rows_in(&self, scan: &TableScan) -> Result<Option<usize>>;

    /// Runs `sample`, a plan over the table's first rows, and counts its rows. Returns `None` if the table is not
    /// sampled.
    async fn count_sample(&self, scan: &TableScan, sample: LogicalPlan) -> Option<usize>;
}

/// A tree of inner joins, taken apart into its tables and keys.
#[derive(Default)]
struct Star<'a> {
    tables: Vec<&'a LogicalPlan>,
    keys: Vec<&'a (Expr, Expr)>,
}

struct Table<'a> {
    plan: &'a LogicalPlan,
    /// The number of the table's rows before its filters.
    rows: usize,
    /// The share of the table's rows that pass its filters.
    share: f64,
}

/// Reorders the joins of an optimized plan. If the plan changes, its projections need to be optimized again.
pub async fn reorder_joins(sampler: &dyn Sampler, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut tops = Vec::new();
    find_tops(&plan, &mut tops);
    let mut better = Vec::new();
    for top in tops {
        // An estimate that fails leaves the order as it is, and the query to report the cause.
        better.push(reordered(sampler, top).await.unwrap_or_default());
    }
    if better.iter().all(Option::is_none) {
        return Ok(Transformed::no(plan));
    }
    let mut better = better.into_iter();
    plan.transform_down(|node| match is_top(&node) {
        true => {
            let new = better.next().flatten();
            Ok(Transformed::new(new.clone().unwrap_or(node), new.is_some(), TreeNodeRecursion::Jump))
        }
        false => Ok(Transformed::no(node)),
    })
}

fn is_top(plan: &LogicalPlan) -> bool {
    plain_join(plan).is_some() && Star::of(plan).tables.iter().all(|table| scans_under(table).is_some())
}

fn find_tops<'a>(plan: &'a LogicalPlan, tops: &mut Vec<&'a LogicalPlan>) {
    if is_top(plan) {
        tops.push(plan)
    } else {
        plan.inputs().into_iter().for_each(|input| find_tops(input, tops))
    }
}

fn plain_join(plan: &LogicalPlan) -> Option<&Join> {
    let LogicalPlan::Join(join) = plan else { return None };
    let is_plain = |key: &Expr, side: &LogicalPlan| match key {
        Expr::Cast(Cast { expr, field }) => {
            expr.try_as_col().is_some() && !changes_values(expr, field.data_type(), side.schema())
        }
        other => other.try_as_col().is_some(),
    };
    let is_plain = join.join_type == JoinType::Inner
        && join.null_equality == NullEquality::NullEqualsNothing
        && join.filter.is_none()
        && join.on.iter().all(|(left, right)| is_plain(left, &join.left) && is_plain(right, &join.right));
    is_plain.then_some(join)
}

/// Returns the plan's scans, or `None` unless the plan only filters, projects and unites tables.
fn scans_under(plan: &LogicalPlan) -> Option<Vec<&LogicalPlan>> {
    match plan {
        LogicalPlan::TableScan(_) => Some(vec![plan]),
        LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_) => {
            Some(plan.inputs().into_iter().map(scans_under).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

impl<'a> Star<'a> {
    fn of(plan: &'a LogicalPlan) -> Self {
        let mut star = Self::default();
        star.add(plan);
        star
    }

    fn add(&mut self, plan: &'a LogicalPlan) {
        let inner = match plan {
            LogicalPlan::Projection(it) if it.expr.iter().all(|column| column.try_as_col().is_some()) => {
                &it.input
            }
            other => other,
        };
        match plain_join(inner).filter(|_| self.tables.len() < MOST_TABLES) {
            Some(join) => {
                self.add(&join.left);
                self.add(&join.right);
                self.keys.extend(&join.on);
            }
            None => self.tables.push(plan),
        }
    }

    fn owner_of(&self, key: &Expr) -> Option<usize> {
        let column = key.column_refs().into_iter().next()?;
        let mut owners =
            (0..self.tables.len()).filter(|table| self.tables[*table].schema().has_column(column));
        owners.next().filter(|_| owners.next().is_none())
    }
}

/// The two tables of a key, each with its side of it.
type Edge<'a> = [(usize, &'a Expr); 2];

async fn reordered(sampler: &dyn Sampler, top: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let star = Star::of(top);
    let edge = |key| {
        let (left, right): &(Expr, Expr) = key;
        Some([(star.owner_of(left)?, left), (star.owner_of(right)?, right)])
    };
    let edges = star.keys.iter().copied().map(edge).collect::<Option<Vec<Edge>>>();
    let Some(edges) = edges.filter(|_| star.tables.len() > 2) else { return Ok(None) };
    let mut tables = Vec::new();
    for plan in &star.tables {
        let Some(rows) = count_rows(sampler, plan).await? else { return Ok(None) };
        tables.push(Table { plan, rows, share: if filter_in(plan).is_some() { GUESSED_SHARE } else { 1.0 } });
    }
    let Some(fact) = (0..tables.len()).max_by_key(|table| tables[*table].rows) else { return Ok(None) };
    let filtered =
        Vec::from_iter((0..tables.len()).filter(|table| *table != fact && tables[*table].share < 1.0));
    if tables[fact].rows < FEWEST_FACTS || filtered.is_empty() {
        return Ok(None);
    } else if tables[fact].rows >= FEWEST_FACTS_TO_SAMPLE && filtered.len() > 1 {
        for table in filtered {
            tables[table].share = try_filter(sampler, &tables[table]).await.unwrap_or(GUESSED_SHARE);
        }
    }
    let mut is_joined = vec![false; tables.len()];
    let joined = join_below(fact, None, (&tables, &edges), &mut is_joined)?;
    let Some((joined, _)) = joined.filter(|_| !is_joined.contains(&false)) else { return Ok(None) };
    LogicalPlanBuilder::from(joined)
        .project(top.schema().columns().into_iter().map(Expr::from))?
        .build()
        .map(Some)
}

/// Joins a table to all the tables that hang from it, and also returns the share of its rows that is left. Returns
/// `None` if the joins form a cycle, or if a table hangs from a shorter one, whose rows it could multiply.
fn join_below(
    table: usize,
    parent: Option<usize>,
    (tables, edges): (&[Table], &[Edge]),
    is_joined: &mut [bool],
) -> Result<Option<(LogicalPlan, f64)>> {
    if std::mem::replace(&mut is_joined[table], true)
        || parent.is_some_and(|it| tables[it].rows < tables[table].rows)
    {
        return Ok(None);
    }
    let mut branches = Vec::new();
    for child in (0..tables.len()).filter(|child| Some(*child) != parent) {
        let both_ways = edges.iter().flat_map(|[one, other]| [(one, other), (other, one)]);
        let keys = both_ways.filter(|(one, other)| (one.0, other.0) == (child, table));
        let keys = Vec::from_iter(keys.map(|(one, other)| (one.1.clone(), other.1.clone())));
        if !keys.is_empty() {
            let Some(branch) = join_below(child, Some(table), (tables, edges), is_joined)? else {
                return Ok(None);
            };
            branches.push((branch, keys));
        }
    }
    branches.sort_by(|one, other| one.0.1.total_cmp(&other.0.1));
    let mut plan = tables[table].plan.clone();
    let mut share = tables[table].share;
    for ((lookup, own_share), keys) in branches {
        // The left side is the one that DataFusion holds in memory.
        let kind = JoinType::Inner;
        let nulls = NullEquality::NullEqualsNothing;
        plan = LogicalPlan::Join(Join::try_new(
            lookup.into(),
            plan.into(),
            keys,
            None,
            kind,
            JoinConstraint::On,
            nulls,
            false,
        )?);
        share *= own_share;
    }
    Ok(Some((plan, share)))
}

async fn count_rows(sampler: &dyn Sampler, table: &LogicalPlan) -> Result<Option<usize>> {
    let mut rows = 0;
    for scan in scans_under(table).unwrap_or_default() {
        let LogicalPlan::TableScan(scan) = scan else { continue };
        let Some(own) = sampler.rows_in(scan).await? else { return Ok(None) };
        rows += own;
    }
    Ok(Some(rows))
}

fn filter_in(table: &LogicalPlan) -> Option<&LogicalPlan> {
    match table {
        LogicalPlan::Filter(_) => Some(table),
        LogicalPlan::TableScan(scan) => (!scan.filters.is_empty()).then_some(table),
        other => other.inputs().into_iter().find_map(filter_in),
    }
}

/// Returns the share of the table's first rows that pass its filter.
async fn try_filter(sampler: &dyn Sampler, table: &Table<'_>) -> Option<f64> {
    let Some(LogicalPlan::Filter(filter)) = filter_in(table.plan) else { return None };
    let LogicalPlan::TableScan(scan) = &*filter.input else { return None };
    if has_subquery(&filter.predicate) {
        return None;
    }
    let first = LogicalPlanBuilder::from(filter.input.clone()).limit(0, Some(SAMPLE_ROWS)).ok()?;
    let passing = first.filter(filter.predicate.clone()).ok()?.build().ok()?;
    let rows = sampler.count_sample(scan, passing).await?;
    Some((rows as f64 + 0.5) / (table.rows.min(SAMPLE_ROWS) as f64 + 1.0))
}
