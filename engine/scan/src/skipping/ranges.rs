//! Decides from a column's bounds where a condition on it may hold.
//!
//! A comparison of a constant with any value that rises with the column is tried on the bounds themselves. So
//! `year(d) = 2024` may hold where `year(least) <= 2024` and `year(greatest) >= 2024`.

use std::sync::Arc;

use cubegate_base::expressions::is_widening;
use cubegate_base::integers::{Span, integers, is_integral};
use cubegate_base::steps::batch_of;
use cubegate_functions::cast::converted_type;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef};
use datafusion::logical_expr::Operator::{self, And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, lit,
};
use datafusion::scalar::ScalarValue;

use crate::condition::{Condition, Expression, Test};
use crate::file::Bounds;

/// Of a longer list only the least and the greatest item are tried.
const MOST_LISTED: usize = 32;

/// Returns a bit for each stretch of rows, or `None` if the bounds tell nothing.
pub fn may_hold(condition: &Condition, bounds: &Bounds) -> Option<BooleanBuffer> {
    let is_known = |place: usize| bounds.least.is_valid(place) && bounds.greatest.is_valid(place);
    match &condition.test {
        Test::Keys(filter) if is_integral(bounds.least.data_type()) => {
            let (least, greatest) = (integers(&bounds.least), integers(&bounds.greatest));
            Some(BooleanBuffer::collect_bool(least.len(), |place| {
                !is_known(place)
                    || filter.keeps_nulls() && bounds.may_have_nulls(place)
                    || least[place] == i64::MAX
                    || filter.may_have(Span { least: least[place], greatest: greatest[place] })
            }))
        }
        Test::Keys(_) => None,
        Test::Expression(expression, schema) => {
            if bounds.least.data_type().is_floating() && may_miss_nan(condition, bounds)? {
                return None;
            }
            Ranges { schema, bounds }.may_hold(expression)
        }
    }
}

/// Whether NaN spoils the bounds of floats: it passes the condition although bounds leave it out, or a writer has let
/// it into them.
fn may_miss_nan(condition: &Condition, bounds: &Bounds) -> Option<bool> {
    let nan = cast(&Float64Array::from(vec![f64::NAN]), bounds.least.data_type()).ok()?;
    let has_nan = |values: &ArrayRef| {
        let doubles = cast(values, &DataType::Float64).ok()?;
        Some(doubles.as_primitive::<Float64Type>().values().iter().any(|it| it.is_nan()))
    };
    Some(
        condition.passing(vec![nan], 1).ok()?.value(0)
            || has_nan(&bounds.least)?
            || has_nan(&bounds.greatest)?,
    )
}

struct Ranges<'a> {
    schema: &'a SchemaRef,
    bounds: &'a Bounds,
}

fn is_calendar_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(_, None))
}

impl Ranges<'_> {
    fn each(&self, holds: impl FnMut(usize) -> bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.bounds.rows.len(), holds)
    }

    fn may_hold(&self, condition: &Expression) -> Option<BooleanBuffer> {
        if let Some(it) = condition.downcast_ref::<BinaryExpr>() {
            let (left, right) = (it.left(), it.right());
            match *it.op() {
                And => [left, right]
                    .into_iter()
                    .filter_map(|it| self.may_hold(it))
                    .reduce(|one, other| &one & &other),
                Or => Some(&self.may_hold(left)? | &self.may_hold(right)?),
                operator if left.is::<Literal>() => self.compare(right, operator.swap()?, left),
                operator => self.compare(left, operator, right),
            }
        } else if let Some(it) = condition.downcast_ref::<InListExpr>().filter(|it| !it.negated()) {
            if it.list().len() <= MOST_LISTED {
                let each = it.list().iter().map(|item| self.compare(it.expr(), Eq, item));
                return each.reduce(|one, other| Some(&one? | &other?))?;
            }
            let items = it.list().iter().map(|item| Some(item.downcast_ref::<Literal>()?.value()));
            let items = items.collect::<Option<Vec<_>>>()?.into_iter().filter(|it| !it.is_null());
            let least = items.clone().reduce(|one, other| if other < one { other } else { one })?;
            let greatest = items.reduce(|one, other| if other > one { other } else { one })?;
            let (from, to) = (lit(least.clone()), lit(greatest.clone()));
            Some(&self.compare(it.expr(), GtEq, &from)? & &self.compare(it.expr(), LtEq, &to)?)
        } else if let Some(it) = condition.downcast_ref::<LikeExpr>() {
            let pattern = it.pattern().downcast_ref::<Literal>()?.value();
            let prefix = pattern.try_as_str()??.split(['%', '_', '\\']).next()?;
            let typed = |text: String| ScalarValue::from(text).cast_to(&pattern.data_type()).ok().map(lit);
            // All texts with the prefix come before the one that has the next character in its last place.
            let last = prefix.chars().next_back().filter(|_| !it.negated() && !it.case_insensitive())?;
            let after = format!("{}{}", prefix.strip_suffix(last)?, char::from_u32(u32::from(last) + 1)?);
            let (from, to) = (typed(prefix.to_owned())?, typed(after)?);
            Some(&self.compare(it.expr(), GtEq, &from)? & &self.compare(it.expr(), Lt, &to)?)
        } else if condition.downcast_ref::<IsNullExpr>().is_some_and(|it| it.arg().is::<Column>()) {
            Some(self.each(|place| self.bounds.may_have_nulls(place)))
        } else if condition.downcast_ref::<IsNotNullExpr>().is_some_and(|it| it.arg().is::<Column>()) {
            Some(self.each(|place| !self.bounds.has_only_nulls(place)))
        } else {
            None
        }
    }

    fn compare(
        &self,
        value: &Expression,
        operator: Operator,
        constant: &Expression,
    ) -> Option<BooleanBuffer> {
        if !constant.is::<Literal>() || !self.rises(value)? {
            return None;
        }
        let at = |bound: &ArrayRef, operator| {
            let comparison: Expression = Arc::new(BinaryExpr::new(value.clone(), operator, constant.clone()));
            let truths = comparison.evaluate(&batch_of(self.schema, vec![bound.clone()], bound.len()).ok()?);
            let truths = truths.ok()?.into_array(bound.len()).ok()?;
            let truths = truths.as_boolean_opt()?;
            Some(self.each(|it| !self.bounds.has_only_nulls(it) && (truths.is_null(it) || truths.value(it))))
        };
        let Bounds { least, greatest, .. } = self.bounds;
        match operator {
            Lt | LtEq => at(least, operator),
            Gt | GtEq => at(greatest, operator),
            Eq => Some(&at(least, LtEq)? & &at(greatest, GtEq)?),
            NotEq => Some(&at(least, NotEq)? | &at(greatest, NotEq)?),
            _ => None,
        }
    }

    /// Whether the value never falls as the column rises, and is NULL where the column is.
    fn rises(&self, value: &Expression) -> Option<bool> {
        let children = value.children();
        let mut varying = children.iter().filter(|it| !it.is::<Literal>());
        let (Some(operand), None) = (varying.next(), varying.next()) else {
            return Some(value.is::<Column>());
        };
        let (from, to) = (operand.data_type(self.schema).ok()?, value.data_type(self.schema).ok()?);
        let function = value.downcast_ref::<ScalarFunctionExpr>().map(ScalarFunctionExpr::fun);
        let keeps_order = if value.is::<CastExpr>() || function.and_then(converted_type).is_some() {
            is_widening(&from, &to)
                || from.is_numeric() && to == DataType::Float64
                || is_calendar_time(&from) && is_calendar_time(&to)
        } else {
            function?.has(Property::Monotone) && (is_calendar_time(&from) || from.is_floating())
        };
        Some(keeps_order && self.rises(operand)?)
    }
}
