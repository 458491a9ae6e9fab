//! Binds window functions, their named windows and their frames.

use cubegate_base::error::Result;
use cubegate_base::plans::{case, extend, named, or_else};
use cubegate_base::rows::TIMESTAMP;
use cubegate_functions::aggregate::for_windows;
use cubegate_functions::markers::{comparable, holds_floats, sort_bytes};
use cubegate_functions::time::IntervalField;
use cubegate_protocol::text::type_name;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{
    Expr, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, cast, lit,
};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowExpr, WindowSpec, WindowType};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::call::Call;
use super::order::sorted;
use super::places::in_users_words;
use super::scope::{Aliases, Clause, Computed};
use super::{Binder, lower, refuse};

/// The rows that a window function sees.
#[derive(Clone)]
struct Rows {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    frame: WindowFrame,
}

impl Binder<'_> {
    pub(super) fn window_call(&mut self, mut call: Call) -> Result<Expr> {
        let clause = self.level().clause;
        let place = call.place;
        if !clause.takes_windows {
            refuse!(self, place, Invalid, "{} cannot hold a window function", clause.name);
        }
        let aliases = if clause.aliases == Aliases::Last { Aliases::Last } else { Aliases::AfterColumns };
        let inside = Clause { takes_windows: false, ..Clause::of_results("a window function", aliases) };
        self.in_clause(inside, |binder| {
            let written = match call.window.take() {
                Some(WindowType::WindowSpec(written)) => binder.extended(written, 0)?,
                Some(WindowType::NamedWindow(name)) => binder.named_window(&name, 0)?,
                None => refuse!(binder, place, Invalid, "{} needs an OVER clause", call.name),
            };
            let rows = binder.rows(written, place)?;
            binder.window_function(call, &rows)
        })
    }

    fn named_window(&self, name: &Ident, steps: usize) -> Result<WindowSpec> {
        let known = &self.levels[self.levels.len() - 1].named_windows;
        let place = name.span.start;
        let mut found = known.iter().filter(|it| lower(&it.0) == lower(name));
        match (found.next().map(|it| &it.1), found.next()) {
            (None, _) => refuse!(self, place, Invalid, "there is no window named {name}"),
            (_, Some(_)) => refuse!(self, place, Invalid, "there are two windows named {name}"),
            _ if steps > known.len() => refuse!(self, place, Invalid, "the window {name} refers to itself"),
            (Some(NamedWindowExpr::NamedWindow(other)), _) => self.named_window(other, steps + 1),
            (Some(NamedWindowExpr::WindowSpec(written)), _) => self.extended(written.clone(), steps + 1),
        }
    }

    /// Completes a window with the clauses of the window that it builds on.
    fn extended(&self, mut own: WindowSpec, steps: usize) -> Result<WindowSpec> {
        let Some(name) = own.window_name.take() else { return Ok(own) };
        let base = self.named_window(&name, steps)?;
        if !own.partition_by.is_empty() && !base.partition_by.is_empty()
            || !own.order_by.is_empty() && !base.order_by.is_empty()
            || own.window_frame.is_some() && base.window_frame.is_some()
        {
            refuse!(self, name.span.start, Invalid, "a window cannot replace a clause of the window {name}");
        }
        own.partition_by.extend(base.partition_by);
        own.order_by.extend(base.order_by);
        Ok(WindowSpec { window_frame: own.window_frame.or(base.window_frame), ..own })
    }

    fn rows(&mut self, written: WindowSpec, place: Location) -> Result<Rows> {
        let (mut partition, mut order) = (Vec::new(), Vec::<SortExpr>::new());
        for key in self.scalars(written.partition_by)? {
            partition.extend((!partition.contains(&key)).then_some(key));
        }
        for key in written.order_by {
            let key = sorted(self.scalar(key.expr)?, key.options);
            order.extend(order.iter().all(|it| it.expr != key.expr).then_some(key));
        }
        let frame = match written.window_frame {
            Some(frame) => self.frame(frame, &mut order, place)?,
            None => WindowFrame::new((!order.is_empty()).then_some(false)),
        };
        // DataFusion finds no peers among intervals.
        for key in &mut order {
            if IntervalField::last_of(&self.type_of(&key.expr)?).is_some() {
                key.expr = self.cast_to(std::mem::take(&mut key.expr), &DataType::Decimal128(38, 9))?;
            } else if matches!(self.type_of(&key.expr)?, DataType::List(_) | DataType::Struct(_)) {
                key.expr = sort_bytes(std::mem::take(&mut key.expr));
            }
        }
        Ok(Rows { partition, order, frame })
    }

    fn frame(
        &mut self,
        written: ast::WindowFrame,
        order: &mut [SortExpr],
        place: Location,
    ) -> Result<WindowFrame> {
        use WindowFrameBound::*;
        let mut bound = |written: ast::WindowFrameBound| {
            let mut offset = |written: Option<Box<ast::Expr>>| match written {
                None => Ok(ScalarValue::UInt64(None)),
                Some(written) => match self.constant(*written, "the offset of a frame")? {
                    offset if offset.is_null() => {
                        refuse!(self, place, Invalid, "the offset of a frame cannot be NULL")
                    }
                    offset => Result::<_>::Ok(offset),
                },
            };
            Result::<_>::Ok(match written {
                ast::WindowFrameBound::CurrentRow => CurrentRow,
                ast::WindowFrameBound::Preceding(it) => Preceding(offset(it)?),
                ast::WindowFrameBound::Following(it) => Following(offset(it)?),
            })
        };
        let mut bounds = [bound(written.start_bound)?, written.end_bound.map_or(Ok(CurrentRow), bound)?];
        if matches!(&bounds, [Following(it), _] | [_, Preceding(it)] if it.is_null()) {
            refuse!(
                self,
                place,
                Invalid,
                "a frame cannot start at UNBOUNDED FOLLOWING or end at UNBOUNDED PRECEDING"
            );
        }
        let offsets = bounds.iter_mut().filter_map(|bound| match bound {
            Preceding(it) | Following(it) if !it.is_null() => Some(it),
            _ => None,
        });
        let (mut offsets, units) = (Vec::from_iter(offsets), WindowFrameUnits::from(written.units));
        let offset_type = match (units, order) {
            (WindowFrameUnits::Groups, []) => refuse!(self, place, Invalid, "GROUPS needs an ORDER BY"),
            (WindowFrameUnits::Range, []) if offsets.is_empty() => return Ok(WindowFrame::new(None)),
            (WindowFrameUnits::Range, [key]) if !offsets.is_empty() => {
                self.distance_type(&mut key.expr, &mut offsets, place)?
            }
            (WindowFrameUnits::Range, _) if !offsets.is_empty() => {
                refuse!(self, place, Invalid, "RANGE with an offset needs exactly one key in ORDER BY")
            }
            _ if offsets.iter().any(|it| !it.data_type().is_integer()) => {
                refuse!(self, place, Invalid, "the offset of {units} must be a whole number")
            }
            _ => DataType::UInt64,
        };
        for offset in offsets {
            let is_negative = ScalarValue::new_zero(&offset.data_type()).is_ok_and(|zero| *offset < zero);
            if is_negative {
                refuse!(self, place, Invalid, "the offset of a frame cannot be negative");
            }
            *offset = offset.cast_to(&offset_type).map_err(|error| self.at(place, error))?;
        }
        let [start, end] = bounds;
        let is_reversed = match (&start, &end) {
            (Preceding(start), Preceding(end)) => !start.is_null() && start < end,
            (Following(start), Following(end)) => !end.is_null() && start > end,
            (Following(_), _) | (CurrentRow, Preceding(_)) => true,
            _ => false,
        };
        if is_reversed {
            refuse!(self, place, Invalid, "a frame cannot start after its end");
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    /// Returns the type in which RANGE measures from the key, which is cast to suit it. Beside a date, a number counts
    /// days.
    fn distance_type(
        &mut self,
        key: &mut Expr,
        offsets: &mut [&mut ScalarValue],
        place: Location,
    ) -> Result<DataType> {
        let key_type = self.type_of(key)?;
        let are_all = |test: fn(&DataType) -> bool| offsets.iter().all(|it| test(&it.data_type()));
        let is_interval = |it: &DataType| matches!(it, DataType::Interval(_) | DataType::Duration(_));
        let interval = DataType::Interval(IntervalUnit::MonthDayNano);
        let (wanted, distance) = match &key_type {
            DataType::Date32 if are_all(DataType::is_integer) => {
                *key = cast(std::mem::take(key), DataType::Int32);
                (DataType::Int64, DataType::Int64)
            }
            DataType::Date32 if are_all(is_interval) => (TIMESTAMP, interval),
            DataType::Timestamp(..) if are_all(is_interval) => (key_type.clone(), interval),
            // Widened, the float 1.1 would lie more than 1.1 from 0.
            DataType::Float32 if are_all(DataType::is_numeric) => (DataType::Float32, DataType::Float32),
            _ if (key_type.is_numeric() || key_type.is_null()) && are_all(DataType::is_numeric) => {
                let values = offsets.iter().map(|it| lit((**it).clone())).chain([key.clone()]);
                let common = self.common_type(values.collect())?;
                (common.clone(), common)
            }
            _ => {
                let (key, offset) = (type_name(&key_type), type_name(&offsets[0].data_type()));
                refuse!(self, place, Invalid, "RANGE cannot measure a key of type {key} in {offset}")
            }
        };
        if wanted != key_type {
            *key = cast(std::mem::take(key), wanted);
        }
        Ok(distance)
    }

    fn window_function(&mut self, mut call: Call, rows: &Rows) -> Result<Expr> {
        let name = call.name.clone();
        let place = call.place;
        let provider = self.provider;
        let is_plain = call.filter.is_none() && !call.is_distinct && call.order.is_empty();
        let function = match (provider.get_window_meta(&name), provider.get_aggregate_meta(&name)) {
            (Some(function), _) if is_plain => function,
            (_, Some(function)) => {
                let call = self.aggregate(function, call)?;
                let mut arguments = call.params.args;
                let mut order = Vec::new();
                for SortExpr { expr, asc, nulls_first } in call.params.order_by {
                    arguments.push(if holds_floats(&self.type_of(&expr)?) {
                        comparable(expr)?
                    } else {
                        expr
                    });
                    order.push(SortOptions { descending: !asc, nulls_first });
                }
                let mut window = WindowFunction::new(for_windows(call.func, order), arguments);
                (window.params.distinct, window.params.filter) = (call.params.distinct, call.params.filter);
                window.params.null_treatment = call.params.null_treatment;
                let result = self.over(window, rows, &name)?;
                return self.never_null(&name, result);
            }
            _ => {
                refuse!(self, place, Invalid, "{name} does not take DISTINCT, FILTER or an order of its own")
            }
        };
        let is_shift = ["lag", "lead"].contains(&name.as_str());
        if is_shift && call.arguments.len() == 4 {
            refuse!(
                self,
                place,
                Invalid,
                "{name} takes a value, an offset and a default; write IGNORE NULLS after it"
            );
        }
        self.settle_null_flag(&mut call)?;
        if call.nulls.is_some() && !is_shift && !name.ends_with("_value") {
            refuse!(self, place, Invalid, "{name} does not take IGNORE NULLS or RESPECT NULLS");
        }
        let mut arguments = self.scalars(call.arguments)?;
        let default = if is_shift && arguments.len() == 3 { arguments.pop() } else { None };
        if let Some(count) = arguments.get_mut(usize::from(name != "ntile")) {
            let value =
                self.require_constant(std::mem::take(count), &format!("the number in {name}"), place)?;
            let number =
                value.data_type().is_integer().then(|| value.cast_to(&DataType::Int64)).transpose()?;
            match number {
                Some(ScalarValue::Int64(Some(number))) if number > 0 || is_shift => *count = lit(number),
                _ => refuse!(self, place, Invalid, "{name} cannot take {value} for its number"),
            }
        }
        let of = |binder: &mut Self, arguments: Vec<Expr>| {
            let typed = binder.typed(WindowFunction::new(function.clone(), arguments).into());
            let typed = typed.and_then(|it| binder.type_of(&it).map(|_| it));
            match typed.map_err(|error| binder.at(place, in_users_words(&error, &format!("{name}(…)"))))? {
                Expr::WindowFunction(mut window) => {
                    window.params.null_treatment = call.nulls;
                    binder.over(*window, rows, &name)
                }
                _ => refuse!(binder, place, Unsupported, "{name} does not take such arguments"),
            }
        };
        if is_shift && arguments.get(1) == Some(&lit(0_i64)) {
            return Ok(arguments.remove(0));
        }
        let value = of(self, arguments.clone())?;
        let value = match default {
            // ROW_NUMBER and the like give unsigned numbers, on which arithmetic would fail below zero.
            None if self.type_of(&value)? == DataType::UInt64 => return Ok(cast(value, DataType::Int64)),
            None => return Ok(value),
            Some(default) if call.nulls == Some(NullTreatment::IgnoreNulls) => or_else(value, default),
            Some(default) => {
                arguments[0] = lit(true);
                case([(of(self, arguments)?.is_null(), default)], value)
            }
        };
        self.typed(value).map_err(|error| self.at(place, error))
    }

    fn over(&mut self, mut window: WindowFunction, rows: &Rows, name: &str) -> Result<Expr> {
        let Rows { partition, order, frame } = rows.clone();
        (window.params.partition_by, window.params.order_by, window.params.window_frame) =
            (partition, order, frame);
        self.compute(self.levels.len() - 1, |level| &mut level.windows, name, window.into())
    }

    /// Adds the columns of these window functions. Those with the same keys share an operator.
    pub(super) fn windows(&mut self, plan: LogicalPlan, calls: Computed) -> Result<LogicalPlan> {
        let mut keys = Computed::default();
        let mut groups = Vec::<(_, Vec<Expr>)>::new();
        for (mut call, column) in calls.0 {
            let Expr::WindowFunction(window) = &mut call else { continue };
            let order = window.params.order_by.iter_mut().map(|key| &mut key.expr);
            for key in
                window.params.partition_by.iter_mut().chain(order).filter(|it| it.try_as_col().is_none())
            {
                if keys.column_of(key).is_none() {
                    keys.0.push((key.clone(), self.names.column("key")));
                }
                *key = keys.column_of(key).expect("it has been added").clone().into();
            }
            let own = (window.params.partition_by.clone(), window.params.order_by.clone());
            match groups.iter_mut().find(|(known, _)| *known == own) {
                Some((_, calls)) => calls.push(named(call, &column)),
                None => groups.push((own, vec![named(call, &column)])),
            }
        }
        // An order that begins another then needs no sort of its own.
        groups.sort_by_key(|((partition, order), _)| std::cmp::Reverse(partition.len() + order.len()));
        let plan = extend(plan, keys.0.into_iter().map(|(key, column)| named(key, &column)).collect())?;
        groups
            .into_iter()
            .try_fold(plan, |plan, (_, calls)| Window::try_new(calls, plan.into()).map(LogicalPlan::Window))
    }
}
