//! Recognizes the expressions whose values are the same as in the first release, and so in any segment that has them.
//!
//! This module lists what is known to be unchanged. Anything else counts as changed, which only costs a build.

use cubegate_base::expressions::{has_part, is_comparison, is_widening};
use cubegate_base::plans::has_node;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator};

use crate::cast::converted_type;
use crate::declared::HasProperties;
use crate::property::{Arguments, Property};
use crate::time::{DatePattern, Unit, is_interval};

/// The revision of what expressions mean. When a function, a cast or an operator comes to give other values, raise this
/// number, and take away the function's `Property::Unchanged` or the case for it in this file.
pub const MEANING: u32 = 1;

pub fn is_unchanged(expression: &Expr, schema: &DFSchema) -> bool {
    !has_part(expression, |part| !Operands(schema).leave_unchanged(part))
}

/// Whether a view's plan is known to give the same rows as in the first release.
pub fn has_unchanged_rows(plan: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    let is_known = |node: &LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        matches!(node, TableScan(_) | SubqueryAlias(_) | Projection(_) | Filter(_))
            && node.expressions().iter().all(|it| is_unchanged(it, &schema))
    };
    !has_node(plan, |node| !is_known(node))
}

fn is_time(found: &DataType) -> bool {
    matches!(found, DataType::Date32 | DataType::Timestamp(..))
}

struct Operands<'a>(&'a DFSchema);

impl Operands<'_> {
    /// Whether the expression is unchanged, given that its operands are.
    fn leave_unchanged(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) | Expr::Not(_) | Expr::Like(_) => true,
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) => true,
            Expr::Cast(Cast { expr, field }) => self.is(expr, |from| {
                let to = field.data_type();
                is_widening(from, to)
                    || from.is_null()
                    || from.is_numeric() && to.is_numeric()
                    || from.is_integer() && to.is_string()
                    || is_time(from) && is_time(to)
            }),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                // The first release merged two IN lists for one value into one, which lost its NULL.
                Operator::And | Operator::Or => {
                    ![left, right].iter().all(|side| has_part(side, |part| matches!(part, Expr::InList(_))))
                }
                Operator::Plus | Operator::Minus | Operator::Multiply | Operator::StringConcat => true,
                Operator::Modulo => self.is(expression, DataType::is_integer),
                _ => is_comparison(*op) && self.compares_exactly(left) && self.compares_exactly(right),
            },
            Expr::Between(range) => self.compares_exactly(&range.expr),
            Expr::InList(within) => self.compares_exactly(&within.expr),
            Expr::Case(case) => case.expr.as_deref().is_none_or(|it| self.compares_exactly(it)),
            Expr::ScalarFunction(call) => {
                self.leave_call_unchanged(call) && self.is_no_difference(expression)
            }
            _ => false,
        }
    }

    fn leave_call_unchanged(&self, call: &ScalarFunction) -> bool {
        let all = |test: fn(&DataType) -> bool| call.args.iter().all(|it| self.is(it, test));
        let text = |place: usize| call.args.get(place)?.as_literal()?.try_as_str()?;
        let is_of_time = |place: usize| call.args.get(place).is_some_and(|it| self.is(it, is_time));
        // A longer text can name a zone, or have digits that a comparison leaves out, unlike in the first release.
        if let Some(to) = converted_type(&call.func) {
            return is_time(to)
                && (is_of_time(0) || text(0).is_some_and(|it| it.len() <= "2024-02-29 13:04:05".len()));
        }
        call.func.properties().iter().any(|property| {
            let Property::Unchanged(arguments) = property else { return false };
            match arguments {
                Arguments::Any => true,
                Arguments::Numbers => {
                    all(|it| !it.is_string() && !matches!(it, DataType::Timestamp(_, Some(_))))
                }
                Arguments::Times => all(|it| is_time(it) || it.is_integer()),
                Arguments::Texts => all(|it| it.is_string() || it.is_integer()),
                Arguments::OneText => call.args.len() == 1 && all(DataType::is_string),
                Arguments::UnitAndTime => {
                    is_of_time(1) && text(0).is_some_and(|it| Unit::to_truncate_to(it).is_ok())
                }
                Arguments::TimeAndDateUnit => {
                    is_of_time(0) && text(1).is_some_and(|it| Unit::to_truncate_date_to(it).is_ok())
                }
                Arguments::TimeAndPattern => {
                    is_of_time(0)
                        && text(1).is_some_and(|it| it.starts_with('%') || DatePattern::java(it).is_ok())
                }
                Arguments::UnitAndCount => {
                    self.is(&call.args[1], DataType::is_numeric)
                        || text(1).is_some_and(|it| !it.contains('.'))
                }
            }
        })
    }

    /// The only interval that counts as unchanged is one that is written out, as it is to move a date.
    fn is_no_difference(&self, call: &Expr) -> bool {
        matches!(call, Expr::ScalarFunction(call) if call.func.has(Property::MakesInterval))
            || !self.is(call, is_interval)
    }

    /// Whether comparisons of the operand are unchanged. In the first release NaN had no one place among floats, and a
    /// cast that loses something was dropped from a comparison.
    fn compares_exactly(&self, operand: &Expr) -> bool {
        self.is(operand, |it| !it.is_floating() && !it.is_nested() && !is_interval(it))
            && match operand {
                Expr::Cast(Cast { expr, field }) if expr.any_column_refs() => {
                    self.is(expr, |from| is_widening(from, field.data_type())) && self.compares_exactly(expr)
                }
                _ => true,
            }
    }

    fn is(&self, operand: &Expr, test: impl Fn(&DataType) -> bool) -> bool {
        operand.get_type(self.0).is_ok_and(|found| test(&found))
    }
}
