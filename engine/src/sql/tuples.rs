//! Comparisons of rows, such as `(a, b) IN ((1, 2), (3, 4))`. DataFusion's would take NULL for a value.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::templates::Expander;
use crate::error::{Result, bail};

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

/// As a balanced tree, which stays low however long the list is.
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

impl Expander<'_> {
    /// None if `op` is no comparison.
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
                let (strictly, last) = (if matches!(op, Lt | LtEq) { Lt } else { Gt }, left.len() - 1);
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
