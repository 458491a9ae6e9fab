//! Rewrites comparisons of rows, and LIKE with a list of patterns, into comparisons of single values. DataFusion's
//! comparison of rows would treat NULL as an ordinary value.
//!
//! ```sql
//! (a, b) IN ((1, 2), (3, 4))
//! -- becomes
//! (a = 1 AND b = 2) OR (a = 3 AND b = 4)
//!
//! (a, b) <= (1, 2)
//! -- becomes
//! a < 1 OR (a = 1 AND b <= 2)
//!
//! s LIKE ANY ('a%', 'b%')
//! -- becomes
//! s LIKE 'a%' OR s LIKE 'b%'
//! ```

use cubegate_base::error::{Result, bail};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::templates::Expander;
use crate::ast::{arguments_of, name_of, take};

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

/// Joins the parts with `op` as a balanced tree, which stays shallow however long the list is.
fn joined(mut parts: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let later = parts.split_off(parts.len() / 2);
    binary(joined(parts, op), op.clone(), joined(later, op))
}

fn negated(condition: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: condition.into() }
}

fn is_row(value: &Expr) -> bool {
    matches!(value, Expr::Function(it) if name_of(it) == "row") || matches!(value, Expr::Tuple(_))
}

/// Makes `ROW(a, b)` the same as `(a, b)` where it is compared with rows. Anywhere else it is a struct.
pub fn spell_rows_alike(comparison: &mut Expr) {
    use BinaryOperator::*;
    let sides: Vec<&mut Expr> = match comparison {
        Expr::BinaryOp { left, op: Eq | NotEq | Spaceship | Lt | LtEq | Gt | GtEq, right }
        | Expr::AnyOp { left, right, .. }
        | Expr::AllOp { left, right, .. } => vec![left, right],
        Expr::InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).collect(),
        Expr::InSubquery { expr, .. } => vec![expr],
        _ => return,
    };
    if sides.iter().all(|it| is_row(it) || matches!(it, Expr::Subquery(_))) {
        for side in sides {
            if let Expr::Function(row) = side
                && let Some(values @ [_, _, ..]) = arguments_of(row).as_deref_mut()
            {
                *side = Expr::Tuple(values.iter_mut().map(|it| take(it)).collect());
            }
        }
    }
}

impl Expander<'_> {
    /// Compares two rows value by value. Returns `None` if `op` is not a comparison.
    pub fn compare_rows(
        &mut self,
        left: &[Expr],
        op: &BinaryOperator,
        right: &[Expr],
    ) -> Result<Option<Expr>> {
        use BinaryOperator::*;
        if left.len() != right.len() || left.is_empty() {
            bail!(Invalid, "a row of {} values is compared with one of {}", left.len(), right.len());
        }
        let mut compare = |place: usize, op: &BinaryOperator| {
            Ok(binary(self.copy(&left[place])?, op.clone(), self.copy(&right[place])?))
        };
        let mut all =
            |op: &BinaryOperator| (0..left.len()).map(|place| compare(place, op)).collect::<Result<Vec<_>>>();
        Ok(Some(match op {
            Eq | Spaceship => joined(all(op)?, &And),
            NotEq => joined(all(op)?, &Or),
            Lt | LtEq | Gt | GtEq => {
                let strictly = if matches!(op, Lt | LtEq) { Lt } else { Gt };
                let last = left.len() - 1;
                let cases = (0..=last).map(|deciding| {
                    let mut parts =
                        (0..deciding).map(|place| compare(place, &Eq)).collect::<Result<Vec<_>>>()?;
                    parts.push(compare(deciding, if deciding == last { op } else { &strictly })?);
                    Ok(joined(parts, &And))
                });
                joined(cases.collect::<Result<_>>()?, &Or)
            }
            _ => return Ok(None),
        }))
    }

    /// Expands `x LIKE ANY (a, b)` and `x LIKE ALL (a, b)`. Returns `None` for a LIKE without a list of patterns.
    pub fn like_several(&mut self, like: &mut Expr) -> Result<Option<Expr>> {
        let (Expr::Like { any, pattern, .. } | Expr::ILike { any, pattern, .. }) = like else {
            return Ok(None);
        };
        let (patterns, op) = match (std::mem::take(any), &mut **pattern) {
            (true, Expr::Tuple(list)) => (std::mem::take(list), BinaryOperator::Or),
            (true, Expr::Subquery(_)) => {
                bail!(Unsupported, "LIKE ANY takes a list of patterns, not a subquery; use EXISTS")
            }
            (false, Expr::Function(all)) if name_of(all) == "all" => {
                (arguments_of(all).into_iter().flatten().map(take).collect(), BinaryOperator::And)
            }
            _ => return Ok(None),
        };
        if patterns.is_empty() {
            bail!(Invalid, "LIKE ANY and LIKE ALL need a pattern");
        }
        let mut each = Vec::new();
        for own in patterns {
            let mut single = self.copy(like)?;
            if let Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } = &mut single {
                **pattern = own;
            }
            self.rewrite(&mut single)?;
            each.push(single);
        }
        Ok(Some(Expr::Nested(joined(each, &op).into())))
    }

    pub fn row_in(&mut self, row: &[Expr], list: &[Expr], is_negated: bool) -> Result<Expr> {
        let mut matches = Vec::new();
        for candidate in list {
            let Expr::Tuple(candidate) = candidate else {
                bail!(Invalid, "a row can only be IN a list of rows")
            };
            matches.extend(self.compare_rows(row, &BinaryOperator::Eq, candidate)?);
        }
        let any = joined(matches, &BinaryOperator::Or);
        Ok(if is_negated { negated(any) } else { any })
    }
}
