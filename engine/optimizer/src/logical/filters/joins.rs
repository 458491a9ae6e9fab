//! Moves conditions through joins, finds the joins' keys, and orders inner joins so that none is a needless product.
//!
//! ```sql
//! SELECT * FROM a, b, c WHERE a.k = c.k AND b.j = c.j AND a.k > 5
//! -- becomes
//! SELECT a.*, b.*, c.* FROM (SELECT * FROM a WHERE k > 5) a
//!   JOIN (SELECT * FROM c WHERE k > 5) c ON a.k = c.k JOIN b ON c.j = b.j
//! ```
//!
//! An outer join becomes an inner one if a condition above it rejects the rows that it pads with NULL.
//!
//! ```sql
//! SELECT * FROM a LEFT JOIN b ON a.k = b.k WHERE b.y = 1
//! -- becomes
//! SELECT * FROM a JOIN (SELECT * FROM b WHERE y = 1) b ON a.k = b.k
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::expressions::{join_key, ordered_sides};
use cubegate_base::plans::{conditions_of, filter, has_one_row_at_most, keep, reads_only, replace};
use cubegate_functions::analysis::may_fail;
use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::logical_expr::utils::{can_hash, conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Join, JoinConstraint, JoinType, LogicalPlan, Operator, TryCast,
};

use super::{divide, push_down_filters};

pub fn push_through_join(node: Join, above: Vec<Expr>) -> Result<LogicalPlan> {
    use JoinType::*;
    let needs = |side: &LogicalPlan| above.iter().any(|it| rejects_nulls(it, side.schema()));
    let kind = match (
        node.join_type,
        node.join_type.is_outer() && needs(&node.left),
        node.join_type.is_outer() && needs(&node.right),
    ) {
        (Left, _, true) | (Right, true, _) | (Full, true, true) => Inner,
        (Full, true, _) => Left,
        (Full, _, true) => Right,
        (kind, ..) => kind,
    };
    if kind == Inner {
        return InnerJoins::of(node, above).rebuild();
    }
    let both = node.left.schema().join(node.right.schema())?;
    let on = conditions_of(&node);
    let is_mirrored = matches!(kind, Right | RightSemi | RightAnti | RightMark);
    let (mut kept, mut other) = (Arc::unwrap_or_clone(node.left), Arc::unwrap_or_clone(node.right));
    if is_mirrored {
        std::mem::swap(&mut kept, &mut other);
    }
    let is_safe = |it: &Expr| !may_fail(it, &both) && !it.is_volatile();
    let (mut of_kept, above) = divide(above, &node.schema, |it| {
        kind != Full && reads_only(it, kept.schema()) && (kind.is_outer() || is_safe(it))
    });
    let (mut of_other, mut on): (Vec<_>, Vec<_>) =
        on.into_iter().partition(|it| kind != Full && reads_only(it, other.schema()) && is_safe(it));
    if matches!(kind, LeftSemi | RightSemi) {
        of_kept.extend(on.extract_if(.., |it| reads_only(it, kept.schema()) && is_safe(it)));
    }
    if kind != Full {
        let implied =
            implied_by(&of_kept, &on, &both).into_iter().filter(|it| reads_only(it, other.schema()));
        of_other.extend(implied.chain(on.iter().filter_map(|it| necessary_for(it, other.schema(), true))));
        of_kept.extend(above.iter().filter_map(|it| necessary_for(it, kept.schema(), true)));
    }
    let (kept, other) = (push_down_filters(kept, of_kept)?, push_down_filters(other, of_other)?);
    let (left, right) = if is_mirrored { (other, kept) } else { (kept, other) };
    Ok(filter(keyed(left, kind, right, on)?, above))
}

/// Whether the condition cannot be true where all columns of the side are NULL.
fn rejects_nulls(condition: &Expr, side: &DFSchema) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            rejects_nulls(left, side) || rejects_nulls(right, side)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            rejects_nulls(left, side) && rejects_nulls(right, side)
        }
        Expr::IsNotNull(value) | Expr::IsTrue(value) | Expr::IsFalse(value) => is_null_with(value, side),
        other => is_null_with(other, side),
    }
}

/// Returns a condition that lets an outer join become an inner one, if the key of a join above it is never NULL.
fn padding_rejected_by(condition: &Expr, table: &LogicalPlan) -> Option<Expr> {
    let LogicalPlan::Join(join) = table else { return None };
    let (key, _) =
        join_key(condition, |it| it.try_as_col().is_some_and(|it| join.schema.has_column(it)), |_| true)?;
    join.join_type.is_outer().then(|| key.clone().is_not_null())
}

fn is_null_with(value: &Expr, side: &DFSchema) -> bool {
    match value {
        Expr::Column(column) => side.has_column(column),
        Expr::Cast(Cast { expr, .. })
        | Expr::TryCast(TryCast { expr, .. })
        | Expr::Not(expr)
        | Expr::Negative(expr) => is_null_with(expr, side),
        Expr::BinaryExpr(it) if it.op.returns_null_on_null() => {
            is_null_with(&it.left, side) || is_null_with(&it.right, side)
        }
        Expr::InList(it) => !it.list.is_empty() && is_null_with(&it.expr, side),
        Expr::Like(it) => is_null_with(&it.expr, side),
        Expr::ScalarFunction(call) if call.func.is_strict() => {
            call.args.iter().any(|it| is_null_with(it, side))
        }
        _ => false,
    }
}

/// Returns what a disjunction requires of one side alone. For the side `a`,
/// `(a.x = 1 AND b.y = 2) OR (a.x = 3 AND b.y = 4)` requires `a.x = 1 OR a.x = 3`.
fn necessary_for(condition: &Expr, side: &DFSchema, is_whole: bool) -> Option<Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(necessary_for(left, side, false)?.or(necessary_for(right, side, false)?))
        }
        _ if is_whole => None,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            conjunction([left, right].into_iter().filter_map(|it| necessary_for(it, side, false)))
        }
        _ => (reads_only(condition, side) && !condition.is_volatile() && !may_fail(condition, side))
            .then(|| condition.clone()),
    }
}

/// Returns the conditions that the equalities imply: from `a = b` and `a > 5` follows `b > 5`.
fn implied_by(conditions: &[Expr], equalities: &[Expr], schema: &DFSchema) -> Vec<Expr> {
    let pairs = Vec::from_iter(equalities.iter().filter_map(|it| {
        let (left, right) = join_key(it, |_| true, |_| true)?;
        let pair = (left.try_as_col()?, right.try_as_col()?);
        let own = left.get_type(schema).ok()?;
        (own == right.get_type(schema).ok()? && !own.is_floating() && !own.is_nested()).then_some(pair)
    }));
    let mut implied = Vec::new();
    for condition in conditions.iter().filter(|_| !pairs.is_empty()) {
        let mut equal = Vec::<&Column>::from_iter(condition.column_refs());
        if equal.len() != 1 || condition.is_volatile() || may_fail(condition, schema) {
            continue;
        }
        let mut done = 0;
        while let Some(known) = equal.get(done).copied() {
            for (one, other) in pairs.iter().flat_map(|(left, right)| [(*left, *right), (*right, *left)]) {
                equal.extend((one == known && !equal.contains(&other)).then_some(other));
            }
            done += 1;
        }
        let for_column = |column: &&Column| {
            replace(condition.clone(), |it| it.try_as_col().map(|_| (*column).clone().into()))
        };
        implied.extend(equal[1..].iter().map(for_column).filter(|it| !conditions.contains(it)));
    }
    implied
}

/// Builds a join whose keys are the equalities between its sides.
pub fn keyed(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let is_of = |value: &Expr, side: &LogicalPlan| {
        value.any_column_refs()
            && reads_only(value, side.schema())
            && !value.is_volatile()
            && value.get_type(side.schema()).is_ok_and(|it| can_hash(&it) && !it.is_null())
    };
    let mut keys = Vec::new();
    let mut plain = Vec::new();
    let mut rest = Vec::new();
    let mut nulls = NullEquality::NullEqualsNothing;
    for condition in conditions {
        let Expr::BinaryExpr(BinaryExpr {
            left: one,
            op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
            right: other,
        }) = &condition
        else {
            rest.push(condition);
            continue;
        };
        match ordered_sides(one, other, |it| is_of(it, &left), |it| is_of(it, &right)) {
            Some((one, other)) => {
                let key = (one.clone(), other.clone());
                if *op == Operator::Eq {
                    plain.push(key.0.clone());
                } else {
                    nulls = NullEquality::NullEqualsNull;
                }
                keys.extend((!keys.contains(&key)).then_some(key));
            }
            None => rest.push(condition),
        }
    }
    // NULLs match in all of a join's keys or in none.
    if nulls == NullEquality::NullEqualsNull {
        rest.splice(..0, plain.into_iter().map(Expr::is_not_null));
    }
    Join::try_new(left.into(), right.into(), keys, conjunction(rest), kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}

/// A tree of inner joins, taken apart.
struct InnerJoins {
    schema: Arc<DFSchema>,
    tables: Vec<LogicalPlan>,
    /// The conditions, in the order in which the joins would have tested them.
    conditions: Vec<Expr>,
}

/// A condition on several tables.
struct Link {
    condition: Expr,
    tables: BTreeSet<usize>,
    /// The tables that the condition could bring into the join by a key.
    keyed: Vec<usize>,
}

impl InnerJoins {
    fn of(node: Join, above: Vec<Expr>) -> Self {
        let mut joins = Self { schema: node.schema.clone(), tables: Vec::new(), conditions: Vec::new() };
        joins.add_sides(node);
        joins.conditions.extend(above);
        joins
    }

    fn add_sides(&mut self, node: Join) {
        let conditions = conditions_of(&node);
        self.add(Arc::unwrap_or_clone(node.left));
        self.add(Arc::unwrap_or_clone(node.right));
        self.conditions.extend(conditions);
    }

    fn add(&mut self, plan: LogicalPlan) {
        match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => self.add_sides(join),
            LogicalPlan::Filter(node) if matches!(&*node.input, LogicalPlan::Join(it) if it.join_type == JoinType::Inner) =>
            {
                self.add(Arc::unwrap_or_clone(node.input));
                self.conditions.extend(split_conjunction_owned(node.predicate));
            }
            table => self.tables.push(table),
        }
    }

    fn tables_in(&self, value: &Expr) -> BTreeSet<usize> {
        let owner = |column| self.tables.iter().position(|table| table.schema().has_column(column));
        value.column_refs().into_iter().filter_map(owner).collect()
    }

    fn keyed_by(&self, condition: &Expr) -> Vec<usize> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) =
            condition
        else {
            return Vec::new();
        };
        let (left, right) = (self.tables_in(left), self.tables_in(right));
        let is_key =
            !left.is_empty() && !right.is_empty() && left.is_disjoint(&right) && !condition.is_volatile();
        [left, right].into_iter().filter(|side| is_key && side.len() == 1).flatten().collect()
    }

    fn rebuild(mut self) -> Result<LogicalPlan> {
        let conditions = std::mem::take(&mut self.conditions);
        let implied = implied_by(&conditions, &conditions, &self.schema);
        let mut own = vec![Vec::new(); self.tables.len()];
        let mut links = Vec::new();
        let mut last = Vec::new();
        for condition in conditions.into_iter().chain(implied) {
            let tables = self.tables_in(&condition);
            let keyed = self.keyed_by(&condition);
            for table in tables.iter().filter(|_| tables.len() > 1) {
                own[*table].extend(necessary_for(&condition, self.tables[*table].schema(), true));
                own[*table].extend(padding_rejected_by(&condition, &self.tables[*table]));
            }
            if keyed.is_empty() && (condition.is_volatile() || may_fail(&condition, &self.schema)) {
                last.push(condition);
            } else if tables.len() > 1 {
                links.push(Link { condition, tables, keyed });
            } else {
                let own = &mut own[tables.first().copied().unwrap_or(0)];
                own.extend((!own.contains(&condition)).then_some(condition));
            }
        }
        let tables =
            self.tables.into_iter().zip(own).map(|(table, own)| push_down_filters(table, own).map(Some));
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        let mut plan = tables[0].take().expect("a join has sides");
        while let Some(next) = next_table(&tables, &links) {
            let table = tables[next].take().expect("it has not been joined");
            let ready = links.extract_if(.., |link| link.tables.iter().all(|it| tables[*it].is_none()));
            plan = keyed(plan, JoinType::Inner, table, ready.map(|link| link.condition).collect())?;
        }
        keep(filter(plan, last), self.schema.iter().map(Expr::from).collect())
    }
}

/// Chooses the next table to join, among those that are left: the first that cannot multiply rows, else the first with
/// a key, else the first with any condition.
fn next_table(left: &[Option<LogicalPlan>], links: &[Link]) -> Option<usize> {
    let ready = links.iter().filter_map(|link| {
        let mut missing = link.tables.iter().filter_map(|it| Some((*it, left[*it].as_ref()?)));
        let (table, plan) = missing.next().filter(|_| missing.next().is_none())?;
        Some((!has_one_row_at_most(plan), !link.keyed.contains(&table), table))
    });
    ready.min().map(|(.., table)| table).or_else(|| left.iter().position(Option::is_some))
}
