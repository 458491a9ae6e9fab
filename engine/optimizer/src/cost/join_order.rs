//! Orders joins by their estimated cost, and puts the shorter side of each on the left, which is held in memory.
//!
//! ```sql
//! sales JOIN stores ON store = stores.id JOIN (SELECT * FROM days WHERE year = 2024) d ON day = d.id
//! -- becomes
//! stores JOIN ((SELECT * FROM days WHERE year = 2024) d JOIN sales ON d.id = day) ON stores.id = store
//! ```
//!
//! Inner, left, right, semi and anti joins all move. A full join, and one whose condition can fail, only swap sides.

use std::rc::Rc;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{columns_of, keep, map_inputs};
use cubegate_base::work::checkpoint;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};

use super::estimator::Estimator;
use super::join_graph::{Graph, Parts, Side, can_move};

/// All orders of this many pieces are tried. More are first brought down to it by taking the cheapest join each time.
const MOST_ENUMERATED: usize = 10;

enum Tree {
    Table(usize),
    Join([Piece; 2]),
}

#[derive(Clone)]
struct Piece {
    side: Side,
    work: f64,
    tree: Rc<Tree>,
}

impl Piece {
    fn join(one: &Self, other: &Self, (rows, work): (f64, f64)) -> Self {
        let sides = if one.side.rows <= other.side.rows { [one, other] } else { [other, one] };
        Self {
            side: Side { tables: one.side.tables | other.side.tables, rows },
            work: one.work + other.work + work,
            tree: Tree::Join(sides.map(Self::clone)).into(),
        }
    }

    fn plan(&self, graph: &Graph, tables: &mut [LogicalPlan]) -> Result<LogicalPlan> {
        match &*self.tree {
            Tree::Table(place) => Ok(graph.table(std::mem::take(&mut tables[*place]), self.side.tables)),
            Tree::Join([left, right]) => graph.join(
                (left.plan(graph, tables)?, left.side.tables),
                (right.plan(graph, tables)?, right.side.tables),
            ),
        }
    }
}

/// Finds the best tree without products, by dynamic programming over the sets of pieces.
fn enumerate(graph: &Graph, pieces: &[Piece]) -> Option<Piece> {
    let mut best = vec![None::<Piece>; 1 << pieces.len()];
    for set in 1..best.len() {
        if set.is_power_of_two() {
            best[set] = Some(pieces[set.ilog2() as usize].clone());
            continue;
        }
        // The last piece is always on the second side, so that each split comes up once.
        let others = set ^ (1 << set.ilog2());
        let splits =
            std::iter::successors(Some(others), |part| Some((part - 1) & others).filter(|it| *it > 0));
        let costs = splits.filter_map(|part| {
            let (one, other) = (best[part].as_ref()?, best[set ^ part].as_ref()?);
            let cost = graph.cost(one.side, other.side, false)?;
            Some((one.work + other.work + cost.1, one, other, cost))
        });
        best[set] = costs
            .min_by(|one, other| one.0.total_cmp(&other.0))
            .map(|(_, one, other, cost)| Piece::join(one, other, cost));
    }
    best.pop()?
}

/// Joins the two pieces that leave the smallest share of the longer one's rows.
fn join_greedily(graph: &Graph, pieces: &mut Vec<Piece>, allows_product: bool) -> Option<()> {
    let pairs = (0..pieces.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let costs = pairs.filter_map(|(first, second)| {
        let (one, other) = (pieces[first].side, pieces[second].side);
        let cost = graph.cost(one, other, allows_product)?;
        Some((if allows_product { cost.0 } else { cost.0 / one.rows.max(other.rows) }, first, second, cost))
    });
    let (_, first, second, cost) = costs.min_by(|one, other| one.0.total_cmp(&other.0))?;
    let other = pieces.remove(second);
    pieces[first] = Piece::join(&pieces[first], &other, cost);
    Some(())
}

fn best_tree(graph: &Graph, mut pieces: Vec<Piece>) -> Option<Piece> {
    loop {
        if let Some(best) = (pieces.len() <= MOST_ENUMERATED).then(|| enumerate(graph, &pieces)).flatten() {
            return Some(best);
        }
        join_greedily(graph, &mut pieces, false).or_else(|| join_greedily(graph, &mut pieces, true))?;
    }
}

/// Orders all joins of a plan. The estimator must have met the plan's shared rows.
pub fn order_joins(plan: LogicalPlan, estimator: &mut Estimator) -> Result<LogicalPlan> {
    checkpoint()?;
    if let Some(ordered) = ordered(&plan, estimator)? {
        return keep(ordered, columns_of(&plan));
    }
    match map_inputs(plan, |input| order_joins(input, estimator))? {
        LogicalPlan::Join(join) if is_better_swapped(&join, estimator) => {
            let columns = join.schema.iter().map(Into::into).collect();
            let on = join.on.into_iter().map(|(left, right)| (right, left)).collect();
            let (left, right, kind) = (Arc::clone(&join.right), join.left, join.join_type.swap());
            let swapped = Join::try_new(
                left,
                right,
                on,
                join.filter,
                kind,
                join.join_constraint,
                join.null_equality,
                false,
            );
            keep(LogicalPlan::Join(swapped?), columns)
        }
        other => Ok(other),
    }
}

fn is_better_swapped(join: &Join, estimator: &mut Estimator) -> bool {
    !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
        && estimator.of(&join.right).rows < estimator.of(&join.left).rows
}

/// Returns the best order of the tree of joins that the plan is the top of, if it is that.
fn ordered(plan: &LogicalPlan, estimator: &mut Estimator) -> Result<Option<LogicalPlan>> {
    let is_top = match plan {
        LogicalPlan::Join(join) => can_move(join),
        other => matches!(other, LogicalPlan::Filter(_)),
    };
    let Some(parts) = is_top.then(|| Parts::of(plan.clone())).filter(|it| it.tables.len() > 1) else {
        return Ok(None);
    };
    let estimates = Vec::from_iter(parts.tables.iter().map(|table| estimator.of(table)));
    let Some(graph) = Graph::of(&parts, &estimates) else { return Ok(None) };
    let pieces = estimates.iter().enumerate().map(|(place, estimate)| Piece {
        side: Side { tables: 1 << place, rows: estimate.rows },
        work: 0.0,
        tree: Tree::Table(place).into(),
    });
    let Some(best) = best_tree(&graph, pieces.collect()) else { return Ok(None) };
    let mut tables =
        parts.tables.into_iter().map(|table| order_joins(table, estimator)).collect::<Result<Vec<_>>>()?;
    best.plan(&graph, &mut tables).map(Some)
}
