//! Defines the measures: aggregates that a cube can store. Each is kept as partial states that merge across rows, and
//! is finished last.

mod basic;
mod distinct;
mod distinct_estimate;
mod ids;
mod intersection;
mod moments;
mod percentile;
mod summary;
mod value_set;

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Case, Expr, ScalarUDF};

pub use basic::SUM;
pub use ids::is_own_id;
pub use summary::Plain;

use self::basic::COUNT;
use crate::property::Properties;

static MEASURES: &[&dyn Measure] = &[
    &basic::Basic,
    &distinct::DistinctCount,
    &distinct_estimate::DistinctEstimate,
    &intersection::Intersection,
    &moments::Spread,
    &percentile::Percentile,
    &value_set::ValueSet,
];

/// A family of aggregates that a cube can store. A measure knows its functions by type, never by name.
trait Measure: Sync {
    /// Returns the call's recipe, or `None` if the call is not this measure's. [`recipe_for`] deals with a `FILTER`.
    fn recipe(&self, call: &Call) -> Option<Recipe>;

    /// The kinds of state that only this measure has.
    fn states(&self) -> Vec<&'static StateKind>;

    /// Whether repeated rows cannot change the call's result, so that it works on dimensions as they are.
    fn ignores_duplicates(&self, _: &Call) -> bool {
        false
    }

    /// The properties of the aggregate, if that is one which the measure adds to SQL.
    fn properties(&self, _: &dyn Any) -> Option<Properties> {
        None
    }

    /// The aggregate and scalar functions that the measure adds to SQL.
    fn functions(&self) -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
        Default::default()
    }
}

struct Call<'a> {
    function: &'a dyn Any,
    arguments: &'a [Expr],
    is_distinct: bool,
}

/// Makes a result of the given type from the merged states.
type Finisher = Box<dyn Fn(Vec<Expr>, &DataType) -> Expr>;

/// The states that answer an aggregate call, and how its result is made from them.
pub struct Recipe {
    pub states: Vec<State>,
    pub finish: Finisher,
}

/// One stored column of a cuboid. Measures with equal states share it.
#[derive(Clone, PartialEq)]
pub struct State {
    pub kind: &'static StateKind,
    pub input: Expr,
}

/// Makes the state of a value that occurs in a number of rows, in the given type.
type Repetition = fn(Expr, Expr, &DataType) -> Expr;

pub struct StateKind {
    /// The kind's name, which is part of stored column names.
    pub name: &'static str,
    /// Makes the state from source rows, and ignores NULL.
    pub accumulate: fn() -> Arc<AggregateUDF>,
    /// Makes the state by merging stored states.
    pub merge: fn() -> Arc<AggregateUDF>,
    pub repeated: Option<Repetition>,
    /// Whether the state of a number that is cast to a wider type is the number's own state, cast.
    pub survives_widening: bool,
    /// Whether the state holds ids of its values. Such ids mean nothing in another column.
    pub holds_ids: bool,
}

impl StateKind {
    const fn new(
        name: &'static str,
        accumulate: fn() -> Arc<AggregateUDF>,
        merge: fn() -> Arc<AggregateUDF>,
    ) -> Self {
        Self { name, accumulate, merge, repeated: None, survives_widening: false, holds_ids: false }
    }

    pub fn of(&'static self, input: Expr) -> State {
        State { kind: self, input }
    }
}

impl PartialEq for StateKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl State {
    pub fn row_count() -> Self {
        COUNT.of(datafusion::logical_expr::lit(1_i64))
    }

    pub fn accumulated(&self) -> Expr {
        (self.kind.accumulate)().call(vec![self.input.clone()])
    }
}

impl Recipe {
    fn new(states: Vec<State>, finish: impl Fn(Vec<Expr>, &DataType) -> Expr + 'static) -> Option<Self> {
        Some(Self { states, finish: Box::new(finish) })
    }

    /// Makes the recipe of a call whose one state is its result.
    fn kept(state: State) -> Option<Self> {
        Self::new(vec![state], |mut merged, _| merged.swap_remove(0))
    }
}

impl<'a> From<&'a AggregateFunction> for Call<'a> {
    fn from(call: &'a AggregateFunction) -> Self {
        Self {
            function: call.func.inner().as_ref(),
            arguments: &call.params.args,
            is_distinct: call.params.distinct,
        }
    }
}

/// Returns an expression that is the value where the condition holds, and NULL elsewhere.
pub fn only_where(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), value.into())], None))
}

pub fn recipe_for(call: &AggregateFunction) -> Option<Recipe> {
    let mut recipe = MEASURES.iter().find_map(|measure| measure.recipe(&call.into()))?;
    if let Some(filter) = &call.params.filter {
        for state in &mut recipe.states {
            state.input = only_where(*filter.clone(), std::mem::take(&mut state.input));
        }
    }
    Some(recipe)
}

pub fn ignores_duplicates(call: &AggregateFunction) -> bool {
    MEASURES.iter().any(|measure| measure.ignores_duplicates(&call.into()))
}

pub fn functions() -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
    let (aggregates, scalars): (Vec<_>, Vec<_>) = MEASURES.iter().map(|measure| measure.functions()).unzip();
    (aggregates.concat(), scalars.concat())
}

/// The aggregates that make and merge states.
pub fn state_functions() -> Vec<Arc<AggregateUDF>> {
    MEASURES
        .iter()
        .flat_map(|measure| measure.states())
        .flat_map(|kind| [(kind.accumulate)(), (kind.merge)()])
        .collect()
}

pub fn measure_properties(aggregate: &dyn Any) -> Option<Properties> {
    MEASURES.iter().find_map(|measure| measure.properties(aggregate))
}
