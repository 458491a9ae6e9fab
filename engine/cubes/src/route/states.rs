//! Finds a measure's state for each row of a cuboid: as stored, or made from dimensions and other states.
//!
//! ```sql
//! -- The cuboid has the dimensions region and quantity, and the state of SUM(price).
//! SELECT SUM(price), SUM(quantity), SUM(CASE WHEN region = 'ASIA' THEN price END) FROM sales
//! -- merges these states:
//! SELECT price_sum, quantity * row_count, CASE WHEN region = 'ASIA' THEN price_sum END FROM cuboid
//! ```

use cubegate_base::expressions::is_widening;
use cubegate_functions::measure::{State, StateKind};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, cast, ident, lit};
use datafusion::scalar::ScalarValue;

use crate::model::{Derivation, Model, StoredState};

/// Finds the states of one aggregate call.
pub struct StateFinder<'a, 'b> {
    model: &'a Model,
    /// The columns of the model's tables and of the extra tables.
    schema: &'b DFSchema,
    derivation: &'b mut Derivation<'a>,
    /// The names of the states that the segment has.
    stored: &'b [String],
    /// The column whose ids the call uses, and the query's expression for their values.
    pub ids: Option<(&'a str, Expr)>,
}

impl<'a, 'b> StateFinder<'a, 'b> {
    pub fn new(
        model: &'a Model,
        schema: &'b DFSchema,
        derivation: &'b mut Derivation<'a>,
        stored: &'b [String],
    ) -> Self {
        Self { model, schema, derivation, stored, ids: None }
    }

    pub fn find(&mut self, state: &State) -> Option<Expr> {
        let wanted = match self.model.stored(state) {
            Some(stored) => stored.field.data_type().clone(),
            None => state.accumulated().get_type(self.schema).ok()?,
        };
        self.state_of(state.kind, &state.input, &wanted)
    }

    fn state_of(&mut self, kind: &'static StateKind, input: &Expr, wanted: &DataType) -> Option<Expr> {
        let twins =
            self.derivation.twins().into_iter().filter(|(one, _)| *one == input).map(|(_, other)| other);
        let mut stored =
            [input].into_iter().chain(twins).filter_map(|input| self.model.stored(&kind.of(input.clone())));
        if let Some(stored) = stored.find(|stored| self.stored.contains(stored.field.name())) {
            return self.use_stored(stored, input, wanted);
        } else if is_null(input) {
            return ScalarValue::try_from(wanted).ok().map(lit);
        } else if let Some(repeated) = kind.repeated
            && let Ok(value) = self.derivation.resolve(input)
        {
            return Some(repeated(value, ident(self.model.states[0].field.name()), wanted));
        }
        match input {
            Expr::Cast(Cast { expr, field })
                if kind.survives_widening
                    && is_widening(&expr.get_type(self.schema).ok()?, field.data_type()) =>
            {
                self.state_of(kind, expr, wanted)
            }
            Expr::Cast(Cast { expr, field }) if let Expr::Case(case) = &**expr => {
                let mut case = case.clone();
                for value in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr) {
                    **value = cast(std::mem::take(value), field.data_type().clone());
                }
                self.state_of(kind, &Expr::Case(case), wanted)
            }
            // All the source rows of a cuboid's row take the same branch.
            Expr::Case(Case { expr, when_then_expr, else_expr }) => {
                let mut operand = None;
                let mut branches = Vec::new();
                let mut otherwise = None;
                if let Some(expr) = expr {
                    operand = Some(self.derivation.resolve(expr).ok()?.into());
                }
                for (when, then) in when_then_expr {
                    branches.push((
                        self.derivation.resolve(when).ok()?.into(),
                        self.state_of(kind, then, wanted)?.into(),
                    ));
                }
                if let Some(expr) = else_expr {
                    otherwise = Some(self.state_of(kind, expr, wanted)?.into());
                }
                Some(Expr::Case(Case::new(operand, branches, otherwise)))
            }
            _ => None,
        }
    }

    fn use_stored(
        &mut self,
        StoredState { state, field }: &'a StoredState,
        input: &Expr,
        wanted: &DataType,
    ) -> Option<Expr> {
        let ids = (field.name().as_str(), input.clone());
        if state.kind.holds_ids && *self.ids.get_or_insert_with(|| ids.clone()) != ids {
            return None;
        }
        let column = ident(field.name());
        Some(if field.data_type() == wanted { column } else { cast(column, wanted.clone()) })
    }
}

fn is_null(expression: &Expr) -> bool {
    match expression {
        Expr::Cast(Cast { expr, .. }) => is_null(expr),
        other => other.as_literal().is_some_and(ScalarValue::is_null),
    }
}
