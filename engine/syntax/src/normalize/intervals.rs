//! Turns each way to write an interval into a call with a unit and a count.
//!
//! ```sql
//! INTERVAL n DAY, INTERVAL '1-2' YEAR TO MONTH
//! -- become
//! interval_of('day', n), interval_of('year_month', '14')
//! ```

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail, failure};
use cubegate_functions::operator::{INTERVAL_OF, NEGATIVE};
use cubegate_functions::time::{IntervalField, IntervalLiteral, Unit, span_units};
use datafusion::sql::sqlparser::ast::{
    DataType, ExactNumberInfo, Expr, Function, Interval, IntervalFields, UnaryOperator, WindowFrameBound,
    WindowSpec, WindowType,
};

use super::templates::Expander;
use crate::ast::{arguments_of, call, cast, is_number, name_of, take, text, text_in};

/// DataFusion's functions that take an interval in its own form.
const WITH_STEP: [&str; 3] = ["date_bin", "generate_series", "range"];

fn interval_of(units: String, count: Expr) -> Expr {
    Expr::Function(call(INTERVAL_OF, [text(units), count]))
}

fn literal(written: &IntervalLiteral) -> Expr {
    let (first, last) = (written.first.name().to_lowercase(), written.last.name().to_lowercase());
    interval_of(if first == last { last } else { format!("{first}_{last}") }, text(written.count()))
}

pub fn is_interval(expression: &Expr) -> bool {
    match expression {
        Expr::Nested(inner) => is_interval(inner),
        Expr::BinaryOp { left, right, .. } => is_interval(left) && is_interval(right),
        other => matches!(other, Expr::Function(function) if name_of(function) == INTERVAL_OF),
    }
}

/// Gives a cast to an interval all its fields, as a literal has them. The cast's type tells only the last field.
pub fn with_fields(converted: Expr, fields: IntervalFields) -> Expr {
    let units = fields.to_string().to_lowercase().replace(" to ", "_");
    let decimals = if units.ends_with("second") { 6 } else { 0 };
    interval_of(units, cast(converted, DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, decimals))))
}

impl Expander<'_> {
    pub fn interval(&self, interval: &mut Interval) -> Result<Expr> {
        if let Expr::UnaryOp { op: UnaryOperator::Minus, expr } = interval.value.as_mut()
            && text_in(expr).is_some()
        {
            *interval.value = take(expr);
            return Ok(Expr::Function(call(NEGATIVE, [self.interval(interval)?])));
        }
        let Some(first) = interval.leading_field.as_ref().map(|first| first.to_string().to_lowercase())
        else {
            return IntervalLiteral::in_words(text_in(&interval.value).unwrap_or_default())
                .map(|it| literal(&it));
        };
        let field = |name: &str| Unit::named(name).map(IntervalField::counting);
        let units = match &interval.last_field {
            Some(last) => format!("{first}_{last}").to_lowercase(),
            None => first.clone(),
        };
        if let Some(last) = &interval.last_field {
            if span_units(&units).is_none() {
                bail!(Invalid, "there is no interval from {} TO {last}", first.to_uppercase());
            } else if let Some(fields) = text_in(&interval.value) {
                let written = IntervalLiteral::in_fields(fields, field(&first)?, field(&last.to_string())?);
                let fault =
                    || failure!(Invalid, "'{fields}' is no interval of {} TO {last}", first.to_uppercase());
                return written.as_ref().map(literal).ok_or_else(fault);
            }
        }
        let count = take(&mut interval.value);
        if span_units(&units).is_some() {
            let count = Expr::Function(call("span_length", [text(&units), count]));
            return Ok(interval_of(units, count));
        }
        // MySQL rounds the count, and Spark refuses to.
        if self.setting.dialect == SqlDialect::Hive
            && Unit::named(&units)?.decimals() == 0
            && constant_in(&count).is_some_and(|count| count.contains('.'))
        {
            bail!(
                Invalid,
                "only seconds can have a fraction; write INTERVAL 1 {} * {count}",
                units.to_uppercase()
            );
        }
        Ok(interval_of(units, count))
    }

    /// Turns intervals back into literals where DataFusion reads them itself: in window frames and [`WITH_STEP`] calls.
    pub fn keep_literal_intervals(&mut self, function: &mut Function) -> Result<()> {
        if let Some(WindowType::WindowSpec(window)) = &mut function.over {
            self.keep_literal_bounds(window)?;
        }
        if WITH_STEP.contains(&name_of(function).as_str()) {
            arguments_of(function).into_iter().flatten().try_for_each(|it| self.keep_literal(it))?;
        }
        Ok(())
    }

    pub fn keep_literal_bounds(&mut self, window: &mut WindowSpec) -> Result<()> {
        let Some(frame) = &mut window.window_frame else { return Ok(()) };
        for bound in [&mut frame.start_bound].into_iter().chain(&mut frame.end_bound) {
            if let WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)) =
                bound
            {
                self.keep_literal(offset)?;
            }
        }
        Ok(())
    }

    fn keep_literal(&mut self, expression: &mut Expr) -> Result<()> {
        if let Expr::Function(function) = expression
            && name_of(function) == INTERVAL_OF
            && let Some([units, count]) = arguments_of(function).as_deref()
            && let Some((units, count)) = text_in(units).zip(constant_in(count))
        {
            let unit = span_units(units).and_then(<[_]>::last).map_or(units, |(last, _)| last);
            Unit::named(unit)?;
            *expression = self.expand(&format!("INTERVAL $1 {unit}"), [text(count)])?;
        }
        Ok(())
    }
}

fn constant_in(count: &Expr) -> Option<String> {
    text_in(count).map(str::to_owned).or_else(|| is_number(count).then(|| count.to_string()))
}
