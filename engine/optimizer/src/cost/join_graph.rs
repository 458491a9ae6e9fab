//! Takes a tree of joins apart into its tables and conditions, and puts it together again in another order.

use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::plans::{conditions_of, filter};
use cubegate_functions::analysis::may_fail;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator};

use super::estimate::{Estimate, join_rows, join_work};
use super::selectivity::{ColumnEstimate, share_of};
use crate::logical::keyed;

/// A bit for each of a graph's tables.
pub type Tables = u64;

/// Longer trees are ordered piece by piece.
const MOST_TABLES: usize = 40;

/// Whether the join's conditions may be tested on other rows than they are now.
pub fn can_move(join: &Join) -> bool {
    let is_safe = |value: &Expr, schema: &DFSchema| !value.is_volatile() && !may_fail(value, schema);
    let (left, right) = (join.left.schema(), join.right.schema());
    !matches!(join.join_type, JoinType::Full | JoinType::LeftMark | JoinType::RightMark)
        && join.on.iter().all(|(one, other)| is_safe(one, left) && is_safe(other, right))
        && join.filter.as_ref().is_none_or(|it| left.join(right).is_ok_and(|both| is_safe(it, &both)))
}

/// Whether the node is a join that can move, or only filters or rearranges the columns of one.
fn is_part(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => can_move(join),
        LogicalPlan::Projection(it) => {
            it.expr.iter().all(|it| it.try_as_col().is_some()) && is_part(&it.input)
        }
        LogicalPlan::Filter(it) => {
            is_part(&it.input) && !it.predicate.is_volatile() && !may_fail(&it.predicate, it.input.schema())
        }
        _ => false,
    }
}

/// The tables and conditions of a tree, before they are analyzed.
#[derive(Default)]
pub struct Parts {
    pub tables: Vec<LogicalPlan>,
    /// For the right side of a left, semi or anti join: its position, the join's kind and conditions, and the position
    /// of the first table of the left side.
    attached: Vec<(usize, JoinType, Vec<Expr>, usize)>,
    conditions: Vec<Expr>,
    joins: usize,
}

impl Parts {
    pub fn of(plan: LogicalPlan) -> Self {
        let mut parts = Self::default();
        parts.add(plan);
        parts
    }

    fn add(&mut self, plan: LogicalPlan) {
        match plan {
            _ if self.joins + 1 == MOST_TABLES || !is_part(&plan) => self.tables.push(plan),
            LogicalPlan::Join(join) => {
                self.joins += 1;
                let (conditions, mut kind, first) = (conditions_of(&join), join.join_type, self.tables.len());
                let (mut kept, mut other) =
                    (Arc::unwrap_or_clone(join.left), Arc::unwrap_or_clone(join.right));
                if matches!(kind, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti) {
                    (kept, other, kind) = (other, kept, kind.swap());
                }
                self.add(kept);
                if kind == JoinType::Inner {
                    self.add(other);
                    self.conditions.extend(conditions);
                } else {
                    self.attached.push((self.tables.len(), kind, conditions, first));
                    self.tables.push(other);
                }
            }
            LogicalPlan::Filter(it) => {
                self.add(Arc::unwrap_or_clone(it.input));
                self.conditions.extend(split_conjunction_owned(it.predicate));
            }
            other => self.add(other.inputs()[0].clone()),
        }
    }
}

struct Edge {
    condition: Expr,
    tables: Tables,
    /// If the condition is an equality, each of its sides with the tables that it reads.
    sides: Option<[(Tables, ColumnEstimate); 2]>,
    /// Whether it equates two columns of a class, for which it then counts.
    is_in_class: bool,
    share: f64,
}

/// A table that must be joined as the right side of its own join, once the tables that this `needs` are there.
struct Attachment {
    kind: JoinType,
    edges: Vec<Edge>,
    needs: Tables,
}

/// Columns that are all equal, each with its table.
type Class = Vec<(Column, Tables, ColumnEstimate)>;

pub struct Graph {
    edges: Vec<Edge>,
    classes: Vec<Class>,
    attachments: HashMap<Tables, Attachment, foldhash::fast::FixedState>,
    /// All tables that have an attachment.
    attached: Tables,
}

/// Some tables, joined.
#[derive(Clone, Copy)]
pub struct Side {
    pub tables: Tables,
    pub rows: f64,
}

fn is_within(tables: Tables, all: Tables) -> bool {
    tables & !all == 0
}

impl Edge {
    /// Whether the join of these two is the first at which the condition can be tested.
    fn is_due(&self, left: Tables, right: Tables) -> bool {
        is_within(self.tables, left | right)
            && !is_within(self.tables, left)
            && !is_within(self.tables, right)
    }

    fn key(&self, left: Tables, right: Tables) -> Option<[ColumnEstimate; 2]> {
        let [one, other] = self.sides?;
        let fits = |[one, other]: &[(Tables, _); 2]| is_within(one.0, left) && is_within(other.0, right);
        [[one, other], [other, one]].into_iter().find(fits).map(|sides| sides.map(|side| side.1))
    }
}

fn least_varied(class: &Class, tables: Tables) -> Option<&(Column, Tables, ColumnEstimate)> {
    class
        .iter()
        .filter(|it| it.1 & tables != 0)
        .min_by(|one, other| one.2.values().total_cmp(&other.2.values()))
}

impl Graph {
    /// Returns `None` if two tables have a column of one name, which another order could confuse.
    pub fn of(parts: &Parts, estimates: &[Estimate]) -> Option<Self> {
        let mut columns = HashMap::<_, _, foldhash::fast::FixedState>::default();
        for (place, (table, estimate)) in parts.tables.iter().zip(estimates).enumerate() {
            for ((column, field), own) in
                table.schema().columns().into_iter().zip(table.schema().fields()).zip(&estimate.columns)
            {
                columns.insert(column, (1 << place, *own, field.data_type())).is_none().then_some(())?;
            }
        }
        let estimate_of = |column: &Column| columns.get(column).map(|it| it.1);
        let tables_of = |value: &Expr| {
            value.column_refs().into_iter().try_fold(0, |all, it| Some(all | columns.get(it)?.0))
        };
        let edge = |condition: &Expr| {
            let side = |value: &Expr| {
                Some((tables_of(value).filter(|it| *it != 0)?, ColumnEstimate::of_value(value, &estimate_of)))
            };
            let sides = match condition {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: Operator::Eq | Operator::IsNotDistinctFrom,
                    right,
                }) => side(left).zip(side(right)).map(Into::into),
                _ => None,
            };
            let (tables, share) = (tables_of(condition)?, share_of(condition, &estimate_of));
            Some(Edge { condition: condition.clone(), tables, sides, is_in_class: false, share })
        };
        let mut graph =
            Self { edges: Vec::new(), classes: Vec::new(), attachments: HashMap::default(), attached: 0 };
        for (place, kind, conditions, first) in &parts.attached {
            let edges = conditions.iter().map(edge).collect::<Option<Vec<_>>>()?;
            let read = edges.iter().fold(0, |all, it| all | it.tables) & !(1 << place);
            let needs = if read == 0 { 1 << first } else { read };
            graph.attachments.insert(1 << place, Attachment { kind: *kind, edges, needs });
            graph.attached |= 1 << place;
        }
        for condition in &parts.conditions {
            let mut edge = edge(condition)?;
            edge.tables = edge.tables.max(1);
            if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition
                && let (Expr::Column(one), Expr::Column(other)) = (&**left, &**right)
                && columns[one].2 == columns[other].2
                && !columns[one].2.is_nested()
                && edge.tables.count_ones() == 2
                && edge.tables & graph.attached == 0
            {
                edge.is_in_class = true;
                graph.equate([one, other].map(|it| (it.clone(), columns[it].0, columns[it].1)));
            }
            graph.edges.push(edge);
        }
        Some(graph)
    }

    fn equate(&mut self, pair: [(Column, Tables, ColumnEstimate); 2]) {
        let touched =
            self.classes.extract_if(.., |class| class.iter().any(|it| pair.iter().any(|own| own.0 == it.0)));
        let mut class = Vec::from_iter(touched.flatten());
        for member in pair {
            class.extend(class.iter().all(|it| it.0 != member.0).then_some(member));
        }
        self.classes.push(class);
    }

    fn attachment(&self, tables: Tables) -> Option<&Attachment> {
        if is_within(tables, self.attached) { self.attachments.get(&tables) } else { None }
    }

    /// Returns the rows and the work of a join, or `None` if it is not allowed. Sides that no condition connects are
    /// joined only if `allows_product`.
    pub fn cost(&self, left: Side, right: Side, allows_product: bool) -> Option<(f64, f64)> {
        let sides = [left.rows, right.rows];
        let due = || self.edges.iter().filter(|edge| edge.is_due(left.tables, right.tables));
        let sort = |edges: &mut dyn Iterator<Item = &Edge>, keys: &mut Vec<_>| {
            let others =
                edges.filter(|edge| edge.key(left.tables, right.tables).map(|key| keys.push(key)).is_none());
            others.map(|edge| edge.share).product::<f64>()
        };
        let mut keys = Vec::new();
        let rows = match (self.attachment(left.tables), self.attachment(right.tables)) {
            (None, None) => {
                for class in &self.classes {
                    let pair = least_varied(class, left.tables)
                        .and_then(|one| Some([one.2, least_varied(class, right.tables)?.2]));
                    keys.extend(pair);
                }
                if keys.is_empty() && due().next().is_none() && !allows_product {
                    return None;
                }
                let share = sort(&mut due().filter(|edge| !edge.is_in_class), &mut keys);
                join_rows(JoinType::Inner, sides, &keys, share)
            }
            (None, Some(own)) if is_within(own.needs, left.tables) => {
                let share = sort(&mut own.edges.iter(), &mut keys);
                let later = self.after_attaching(left.tables, right.tables).map(|edge| edge.share);
                (join_rows(own.kind, sides, &keys, share) * later.product::<f64>()).max(1.0)
            }
            (Some(_), None) => return self.cost(right, left, allows_product),
            _ => return None,
        };
        Some((rows, join_work(sides, !keys.is_empty(), rows)))
    }

    fn after_attaching(&self, left: Tables, right: Tables) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.tables == right || edge.is_due(left, right))
    }

    /// Puts a table below the conditions that read only it.
    pub fn table(&self, plan: LogicalPlan, table: Tables) -> LogicalPlan {
        let own = self.edges.iter().filter(|edge| edge.tables == table && table & self.attached == 0);
        filter(plan, own.map(|edge| edge.condition.clone()))
    }

    /// Joins two plans, with the first on the left.
    pub fn join(
        &self,
        (left, in_left): (LogicalPlan, Tables),
        (right, in_right): (LogicalPlan, Tables),
    ) -> Result<LogicalPlan> {
        let conditions =
            |edges: &mut dyn Iterator<Item = &Edge>| Vec::from_iter(edges.map(|it| it.condition.clone()));
        let (own, kind, after) = match (self.attachment(in_left), self.attachment(in_right)) {
            (Some(own), _) => (own, own.kind.swap(), self.after_attaching(in_right, in_left)),
            (_, Some(own)) => (own, own.kind, self.after_attaching(in_left, in_right)),
            _ => {
                let mut due =
                    conditions(&mut self.edges.iter().filter(|edge| edge.is_due(in_left, in_right)));
                // Two columns of a class are equal even if the query says so only by way of a third table.
                for class in &self.classes {
                    let is_own = |column: &Column| class.iter().any(|it| it.0 == *column);
                    let is_said = self.edges.iter().any(|edge| {
                        edge.is_in_class
                            && edge.is_due(in_left, in_right)
                            && edge.condition.column_refs().into_iter().all(is_own)
                    });
                    let pair =
                        least_varied(class, in_left).zip(least_varied(class, in_right)).filter(|_| !is_said);
                    due.extend(pair.map(|(one, other)| Expr::from(one.0.clone()).eq(other.0.clone().into())));
                }
                return keyed(left, JoinType::Inner, right, due);
            }
        };
        Ok(filter(keyed(left, kind, right, conditions(&mut own.edges.iter()))?, conditions(&mut { after })))
    }
}
