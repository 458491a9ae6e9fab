//! Splits aggregate calls into two stages, so that a rule can group finely first and merge those groups later.
//!
//! ```sql
//! SELECT k, AVG(x) FROM t GROUP BY k
//! -- becomes
//! SELECT k, SUM(s) / SUM(n) FROM (SELECT k, j, SUM(x) AS s, COUNT(x) AS n FROM t GROUP BY k, j) GROUP BY k
//! ```

use cubegate_base::error::Result;
use cubegate_base::plans::{Names, aggregate, named, project, without_alias};
use cubegate_functions::aggregate::{Extreme, Total, is};
use cubegate_functions::measure::{Recipe, State, recipe_for};
use datafusion::common::{Column, DFSchema};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Expr, LogicalPlan};

enum Stage {
    Split(Recipe),
    /// The call runs whole in the second stage, and gives this column.
    Second(Expr, Column),
}

#[derive(Default)]
pub struct Stages {
    calls: Vec<Stage>,
    /// Each state, with its column after the first stage and after the second.
    states: Vec<(State, Column, Column)>,
}

impl Stages {
    /// Returns `None` unless all calls can be split.
    pub fn of(calls: &[Expr], names: &mut Names) -> Option<Self> {
        let mut stages = Self::default();
        calls.iter().try_for_each(|call| stages.split(call, names)).map(|()| stages)
    }

    /// Adds a call to both stages. Returns `None` unless it is a plain SUM, COUNT, AVG, MIN or MAX.
    pub fn split(&mut self, call: &Expr, names: &mut Names) -> Option<()> {
        let Expr::AggregateFunction(call) = without_alias(call) else { return None };
        let is_basic = is::<Total>(&call.func) || is::<Count>(&call.func) || is::<Extreme>(&call.func);
        let recipe = recipe_for(call)
            .filter(|_| is_basic && !call.params.distinct && call.params.order_by.is_empty())?;
        for state in &recipe.states {
            if self.states.iter().all(|(known, ..)| known != state) {
                self.states.push((state.clone(), names.column("part"), names.column("merged")));
            }
        }
        self.calls.push(Stage::Split(recipe));
        Some(())
    }

    /// Adds a call that runs on the groups of the first stage.
    pub fn add_to_second(&mut self, call: Expr, names: &mut Names) {
        self.calls.push(Stage::Second(call, names.column("whole")));
    }

    /// The values that the first stage reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> {
        self.states.iter().map(|(state, ..)| &state.input)
    }

    /// The calls of the first stage.
    pub fn first(&self) -> Vec<Expr> {
        self.states.iter().map(|(state, part, _)| named(state.accumulated(), part)).collect()
    }

    /// Plans the second stage. It gives the columns of `result`: the keys, and then the calls' results.
    pub fn second(self, rows: LogicalPlan, keys: Vec<Expr>, result: &DFSchema) -> Result<LogicalPlan> {
        let merges = self
            .states
            .iter()
            .map(|(state, part, merged)| named((state.kind.merge)().call(vec![part.clone().into()]), merged));
        let whole = self.calls.iter().filter_map(|it| {
            if let Stage::Second(call, column) = it { Some(named(call.clone(), column)) } else { None }
        });
        let (mut columns, first_call) = (result.columns(), result.fields().len() - self.calls.len());
        let groups = aggregate(rows, keys, merges.chain(whole).collect())?;
        let results = columns.split_off(first_call);
        let merged = |state: &State| {
            self.states.iter().find(|(known, ..)| known == state).map(|it| it.2.clone().into())
        };
        let values = self.calls.iter().zip(&results).zip(&result.fields()[first_call..]).map(
            |((call, column), field)| {
                let value = match call {
                    Stage::Split(recipe) => {
                        (recipe.finish)(recipe.states.iter().filter_map(merged).collect(), field.data_type())
                    }
                    Stage::Second(_, column) => column.clone().into(),
                };
                named(value, column)
            },
        );
        project(groups, columns.into_iter().map(Expr::from).chain(values))
    }
}
