//! Aggregates that a cube can store. Each is kept as partial states that merge across rows, and is finished last.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::{Count as StockCount, count_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, lit};

use crate::function::{Extreme, Finish, Total, TotalKind};

/// One stored column of a cuboid. Measures with equal states share it.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub kind: StateKind,
    pub input: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StateKind {
    Sum,
    Count,
    Min,
    Max,
}

impl StateKind {
    /// Part of stored column names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Count => "count",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// The aggregates that make this state from source rows, and from stored states.
    pub fn functions(self) -> (Arc<AggregateUDF>, Arc<AggregateUDF>) {
        match self {
            Self::Sum => (Total::function(TotalKind::Partial), Total::function(TotalKind::Merge)),
            Self::Count => (count_udaf(), Total::function(TotalKind::Merge)),
            Self::Min => (Extreme::min(), Extreme::min()),
            Self::Max => (Extreme::max(), Extreme::max()),
        }
    }

    /// The aggregate that makes this state from source rows.
    pub fn accumulate(self, input: Expr) -> Expr {
        self.functions().0.call(vec![input])
    }

    /// The aggregate that makes this state from stored ones.
    pub fn merge(self, stored: Expr) -> Expr {
        self.functions().1.call(vec![stored])
    }
}

impl State {
    pub fn row_count() -> Self {
        Self { kind: StateKind::Count, input: lit(1_i64) }
    }
}

pub trait Measure {
    fn states(&self, input: &Expr) -> Vec<State>;

    /// The result from the merged states, in the order of [`Measure::states`].
    fn finish(&self, merged: Vec<Expr>, result: &DataType) -> Expr;
}

/// The measure that computes a call, with the call's input. Functions are known by type, never by name.
pub fn measure_of(call: &AggregateFunction) -> Option<(&'static dyn Measure, &Expr)> {
    let ([input], None) = (call.params.args.as_slice(), &call.params.filter) else { return None };
    let function: &dyn std::any::Any = call.func.inner().as_ref();
    let measure: &dyn Measure = match (function.downcast_ref::<Extreme>(), function.downcast_ref::<Total>()) {
        (Some(Extreme { is_max: true, .. }), _) => &Kept(StateKind::Max),
        (Some(_), _) => &Kept(StateKind::Min),
        _ if call.params.distinct => return None,
        (_, Some(Total { kind: TotalKind::Sum, .. })) => &Sum,
        (_, Some(Total { kind: TotalKind::Average, .. })) => &Average,
        _ if function.is::<StockCount>() => &Count,
        _ => return None,
    };
    Some((measure, input))
}

/// Whether repeated rows cannot change a call's result, so that it works on dimensions as they are.
pub fn ignores_duplicates(call: &AggregateFunction) -> bool {
    let function: &dyn std::any::Any = call.func.inner().as_ref();
    function.is::<Extreme>()
        || (call.params.distinct && (function.is::<StockCount>() || function.is::<Total>()))
}

struct Sum;

impl Measure for Sum {
    fn states(&self, input: &Expr) -> Vec<State> {
        vec![State { kind: StateKind::Sum, input: input.clone() }]
    }

    fn finish(&self, merged: Vec<Expr>, result: &DataType) -> Expr {
        Finish::Sum(result.clone()).call(merged)
    }
}

struct Count;

impl Measure for Count {
    fn states(&self, input: &Expr) -> Vec<State> {
        vec![match input {
            Expr::Literal(value, _) if !value.is_null() => State::row_count(),
            _ => State { kind: StateKind::Count, input: input.clone() },
        }]
    }

    fn finish(&self, merged: Vec<Expr>, _: &DataType) -> Expr {
        Finish::Count.call(merged)
    }
}

struct Average;

impl Measure for Average {
    fn states(&self, input: &Expr) -> Vec<State> {
        [Sum.states(input), Count.states(input)].concat()
    }

    fn finish(&self, merged: Vec<Expr>, result: &DataType) -> Expr {
        Finish::Average(result.clone()).call(merged)
    }
}

/// A measure whose one state is its result.
struct Kept(StateKind);

impl Measure for Kept {
    fn states(&self, input: &Expr) -> Vec<State> {
        vec![State { kind: self.0, input: input.clone() }]
    }

    fn finish(&self, mut merged: Vec<Expr>, _: &DataType) -> Expr {
        merged.swap_remove(0)
    }
}
