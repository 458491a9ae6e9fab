//! Estimates what share of rows a condition or a join's keys let through, from what is known of their columns.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

/// The share for a condition of which nothing is known.
const UNKNOWN_SHARE: f64 = 0.4;
const UNKNOWN_EQUAL_SHARE: f64 = 0.1;

/// What is known of a column. It keeps the figures of the table that it stems from, since filters and joins thin its
/// rows out but hardly change which values it can have.
#[derive(Clone, Copy, Debug)]
pub struct ColumnEstimate {
    /// The number of distinct values in the table, if that is known.
    pub distinct: Option<f64>,
    /// The share of rows that are NULL.
    pub nulls: f64,
    /// A number that the columns of one table share.
    table: usize,
    table_rows: f64,
    /// The table's rows that pass its own filters.
    pub kept_rows: f64,
    /// The most values that are left after the joins on this very column.
    matched: f64,
}

/// Looks up the estimate of a column.
pub type Columns<'a> = &'a dyn Fn(&Column) -> Option<ColumnEstimate>;

impl ColumnEstimate {
    /// Returns the estimate that the columns of a new table start from.
    pub fn of_table(table_rows: f64, kept_rows: f64) -> Self {
        static TABLES: AtomicUsize = AtomicUsize::new(0);
        let table = TABLES.fetch_add(1, Ordering::Relaxed);
        Self {
            distinct: None,
            nulls: 0.0,
            table,
            table_rows: table_rows.max(1.0),
            kept_rows: kept_rows.max(1.0),
            matched: f64::MAX,
        }
    }

    /// Returns this column as one of the same table as `other`.
    pub fn moved_to(self, other: Self) -> Self {
        let table_rows = other.table_rows.max(self.distinct.unwrap_or(0.0));
        Self {
            distinct: self.distinct,
            nulls: self.nulls,
            table_rows,
            matched: self.matched.min(self.kept_rows),
            ..other
        }
    }

    pub fn with_counts(self, distinct: f64, nulls: f64) -> Self {
        Self { distinct: Some(distinct), nulls, ..self }
    }

    /// Returns the column once a filter has left so many rows.
    pub fn keeping(self, rows: f64) -> Self {
        Self { kept_rows: self.kept_rows.min(rows), ..self }
    }

    /// Returns the column once a join on it has left at most so many values.
    pub fn matched(self, values: f64) -> Self {
        Self { matched: self.matched.min(values), nulls: 0.0, ..self }
    }

    /// A computed value is taken to vary as much as the most varied of its columns.
    pub fn of_value(value: &Expr, columns: Columns) -> Self {
        if let Some(column) = value.try_as_col().and_then(columns) {
            return column;
        }
        let read = value.column_refs().into_iter().filter_map(columns);
        let most_varied = read.max_by(|one, other| one.values().total_cmp(&other.values()));
        most_varied.unwrap_or_else(|| Self { distinct: Some(1.0), ..Self::of_table(1.0, 1.0) })
    }

    pub fn values(&self) -> f64 {
        self.distinct.unwrap_or(self.table_rows).max(1.0)
    }
}

/// Estimates how many combinations of values the columns have. If `are_left`, only those count that filters and joins
/// have left.
pub fn combinations(columns: impl Iterator<Item = ColumnEstimate> + Clone, are_left: bool) -> f64 {
    let all = columns.clone();
    let firsts = columns
        .enumerate()
        .filter(|(place, it)| all.clone().take(*place).all(|other| other.table != it.table));
    let of_table = |first: ColumnEstimate| {
        let own = all.clone().filter(|it| it.table == first.table);
        match are_left {
            true => own.map(|it| it.values().min(it.matched)).product::<f64>().min(first.kept_rows),
            false => own.map(|it| it.values()).product::<f64>().min(first.table_rows),
        }
    };
    firsts.map(|(_, first)| of_table(first)).product()
}

/// Returns the share of all pairs of rows that are equal in the keys.
pub fn share_of_keys(keys: &[[ColumnEstimate; 2]]) -> f64 {
    let side = |side: usize| keys.iter().map(move |key| key[side]);
    let [possible, present] =
        [false, true].map(|are_left| [0, 1].map(|own| combinations(side(own), are_left)));
    // The side with fewer possible values is taken to draw them from those of the other.
    let fewer = possible[0].min(possible[1]);
    let larger = fewer.max(present[0]).max(present[1]);
    let is_of_two_tables = [0, 1].iter().all(|own| side(*own).all(|it| it.table == keys[0][*own].table));
    let values = match keys {
        // Without counts, the keys are taken for those of the shorter table.
        _ if keys.iter().flatten().any(|it| it.distinct.is_none()) => fewer,
        // Several columns of a table may be its key, or refer to the key of the other table. Their counts cannot tell.
        [_, _, ..] if is_of_two_tables => (fewer * larger).sqrt(),
        _ => larger,
    };
    keys.iter().flatten().map(|it| (1.0 - it.nulls).max(0.01)).product::<f64>() / values.max(1.0)
}

/// Returns the share of the first side's rows that find a partner among the `other_rows` of the second.
pub fn share_matched(keys: &[[ColumnEstimate; 2]], other_rows: f64) -> f64 {
    let other_values = combinations(keys.iter().map(|key| key[1]), true);
    (share_of_keys(keys) * drawn(other_values, other_rows)).min(1.0)
}

/// Estimates how many of `values` equally likely values occur in `rows` rows.
pub fn drawn(values: f64, rows: f64) -> f64 {
    (-values * (-rows / values).exp_m1()).min(rows).max(1.0)
}

pub fn share_of(condition: &Expr, columns: Columns) -> f64 {
    let of = |value: &Expr| ColumnEstimate::of_value(value, columns);
    let equal = |value: &Expr| of(value).distinct.map_or(UNKNOWN_EQUAL_SHARE, |it| 1.0 / it.max(1.0));
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => share_of(left, columns) * share_of(right, columns),
            Operator::Or => 1.0 - (1.0 - share_of(left, columns)) * (1.0 - share_of(right, columns)),
            Operator::Eq | Operator::IsNotDistinctFrom => equal(left).min(equal(right)),
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - equal(left).min(equal(right)).min(0.5),
            _ => UNKNOWN_SHARE,
        },
        Expr::InList(it) if it.negated => 0.8,
        Expr::InList(it) => (equal(&it.expr) * it.list.len() as f64).min(0.8),
        Expr::IsNull(value) => of(value).nulls.max(0.05),
        Expr::IsNotNull(value) => (1.0 - of(value).nulls).max(0.05),
        Expr::Not(inner) => (1.0 - share_of(inner, columns)).max(0.05),
        _ => UNKNOWN_SHARE,
    }
}
