//! Binds an expression.
//!
//! Names, subqueries, aggregates and windows are bound here, and each leaves a slot. DataFusion plans the operators
//! and scalar functions between the slots, and so never looks up a name.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use cubegate_base::error::{Result, failure, suggestion};
use cubegate_base::plans::replace;
use cubegate_functions::coercion::coerce;
use cubegate_functions::markers::one_draw;
use cubegate_optimizer::expression::constant_of;
use cubegate_protocol::text::type_name;
use cubegate_syntax::ast::{name_of, take, text};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{Expr, ScalarUDF, Volatility, cast, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CastKind, Function, FunctionArguments, Ident, VisitMut, VisitorMut,
    visit_expressions_mut,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::call::Call;
use super::places::{first_place, in_users_words, place_of_call};
use super::scope::Clause;
use super::{Binder, Parameters, lower, refuse};

/// The quote that marks a slot. No user can quote a name with it.
const SLOT_QUOTE: char = '[';
/// How many parts of a faulty expression are planned by themselves, to find the one at fault.
const MOST_SUSPECTS: usize = 200;

struct Slots<'a, 'b> {
    binder: &'b mut Binder<'a>,
    values: HashMap<String, Expr>,
}

impl Slots<'_, '_> {
    /// Makes a slot for a value. The slot is named as the value was written, since errors may quote it.
    fn slot(&mut self, mut name: String, value: Expr, place: Location) -> ast::Expr {
        if self.values.get(&name).is_some_and(|known| *known != value) {
            name = format!("{name} ({})", self.values.len());
        }
        self.values.insert(name.clone(), value);
        ast::Expr::Identifier(Ident::with_quote_and_span(SLOT_QUOTE, place.span_to(place), name))
    }

    /// Returns the slot for a name, and the fields that are read from it.
    fn name(&mut self, parts: &[Ident]) -> Result<(ast::Expr, Vec<AccessExpr>)> {
        let (value, taken) = self.binder.resolve(parts)?;
        let name = Vec::from_iter(parts[..taken].iter().map(lower)).join(".");
        let fields = parts[taken..].iter().map(|field| AccessExpr::Dot(text(lower(field))));
        Ok((self.slot(name, value, parts[0].span.start), fields.collect()))
    }

    fn fill(&mut self, written: &mut ast::Expr) -> Result<()> {
        let (root, access_chain) = match written {
            ast::Expr::Identifier(name) if name.quote_style == Some(SLOT_QUOTE) => return Ok(()),
            ast::Expr::Identifier(name) => self.name(std::slice::from_ref(name))?,
            ast::Expr::CompoundIdentifier(parts) => self.name(parts)?,
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                let (mut parts, mut rest) = (Vec::new(), Vec::new());
                if let ast::Expr::Identifier(first) = &**root {
                    parts.push(first.clone());
                }
                for access in std::mem::take(access_chain) {
                    match access {
                        AccessExpr::Dot(ast::Expr::Identifier(it))
                            if !parts.is_empty() && rest.is_empty() =>
                        {
                            parts.push(it)
                        }
                        AccessExpr::Dot(ast::Expr::Identifier(it)) => {
                            rest.push(AccessExpr::Dot(text(lower(&it))))
                        }
                        other => rest.push(other),
                    }
                }
                let (root, fields) =
                    if parts.is_empty() { (take(root), Vec::new()) } else { self.name(&parts)? };
                (root, [fields, rest].concat())
            }
            ast::Expr::Function(function) => {
                let name = name_of(function);
                let place = place_of_call(function);
                let Some(value) = self.binder.special_call(&name, function)? else { return Ok(()) };
                (self.slot(format!("{name}(…)"), value, place), Vec::new())
            }
            _ => match self.binder.subquery_expression(written)? {
                Some((value, place)) => (self.slot("(SELECT …)".to_owned(), value, place), Vec::new()),
                None => return Ok(()),
            },
        };
        *written = match access_chain.is_empty() {
            true => root,
            false => ast::Expr::CompoundFieldAccess { root: root.into(), access_chain },
        };
        Ok(())
    }
}

impl VisitorMut for Slots<'_, '_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<Self::Break> {
        self.fill(written).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    /// With `ROLLUP (n, CAST(n AS BIGINT))`, the cast that `n + 1` needs must not be taken for the second key, which is
    /// NULL in other rows. So there a cast that the user has written is made twice.
    fn post_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<Self::Break> {
        if matches!(written, ast::Expr::Cast { expr, .. } if !matches!(**expr, ast::Expr::Value(_)))
            && self.binder.levels.iter().any(|level| level.has_sets)
        {
            let once = written.clone();
            if let ast::Expr::Cast { expr, kind: CastKind::Cast | CastKind::DoubleColon, .. } = written {
                **expr = once;
            }
        }
        ControlFlow::Continue(())
    }
}

impl Binder<'_> {
    pub(super) fn scalar(&mut self, mut written: ast::Expr) -> Result<Expr> {
        let mut slots = Slots { binder: self, values: HashMap::new() };
        if let ControlFlow::Break(error) = written.visit(&mut slots) {
            return Err(error);
        }
        let mut values = slots.values;
        if let ast::Expr::Identifier(slot) = &written
            && let Some(value) = values.remove(&slot.value)
        {
            return Ok(value);
        }
        let fields = values.iter().map(|(name, value)| Ok(Field::new(name, self.type_of(value)?, true)));
        let schema = DFSchema::from_unqualified_fields(fields.collect::<Result<_>>()?, HashMap::new())?;
        match self.between_slots(written.clone(), &schema) {
            Ok(planned) if values.is_empty() => Ok(planned),
            Ok(planned) => Ok(replace(planned, |part| values.get(&part.try_as_col()?.name).cloned())),
            Err(error) => Err(self.blame(written, &schema, error)),
        }
    }

    pub(super) fn scalars(&mut self, written: impl IntoIterator<Item = ast::Expr>) -> Result<Vec<Expr>> {
        written.into_iter().map(|it| self.scalar(it)).collect()
    }

    pub(super) fn condition(&mut self, written: ast::Expr) -> Result<Expr> {
        let place = first_place(&written);
        let clause = self.level().clause.name;
        let condition = self.scalar(written)?;
        match self.type_of(&condition)? {
            DataType::Boolean => Ok(condition),
            DataType::Null => Ok(cast(condition, DataType::Boolean)),
            other => refuse!(
                self,
                place,
                Invalid,
                "{clause} needs a condition, not a value of type {}",
                type_name(&other)
            ),
        }
    }

    pub(super) fn constant(&mut self, written: ast::Expr, purpose: &'static str) -> Result<ScalarValue> {
        let place = first_place(&written);
        let value = self.seeing(Vec::new(), Clause::of_rows(purpose), |binder| binder.scalar(written))?;
        self.require_constant(value, purpose, place)
    }

    pub(super) fn require_constant(
        &self,
        value: Expr,
        purpose: &str,
        place: Location,
    ) -> Result<ScalarValue> {
        match constant_of(value).map_err(|error| self.at(place, error))? {
            Some(constant) => Ok(constant),
            None => refuse!(self, place, Unsupported, "{purpose} must be a constant"),
        }
    }

    fn between_slots(&self, written: ast::Expr, slots: &DFSchema) -> Result<Expr> {
        let mut scope = PlannerContext::new();
        let field = |data_type: DataType| Some(Arc::new(Field::new("", data_type, true)));
        if has_placeholder(&written) {
            scope = scope.with_prepare_param_data_types(match self.parameters {
                Parameters::Values(values) => values.iter().map(|it| field(it.data_type())).collect(),
                Parameters::Types(types) => types.iter().cloned().map(field).collect(),
            });
        }
        let options = ParserOptions::new().with_parse_float_as_decimal(true);
        let planned =
            SqlToRel::new_with_options(self.provider, options).sql_to_expr(written, slots, &mut scope)?;
        let plain = planned.transform_up(|part| {
            Ok(Transformed::yes(match (part, self.parameters) {
                (Expr::Alias(alias), _) => *alias.expr,
                (Expr::Placeholder(it), Parameters::Values(values)) => {
                    let value =
                        it.id[1..].parse::<usize>().ok().and_then(|it| values.get(it.checked_sub(1)?));
                    lit(value
                        .ok_or_else(|| failure!(Invalid, "the parameter {} has no value", it.id))?
                        .clone())
                }
                (other, _) => other,
            }))
        });
        let typed = coerce(plain?.data, slots)?;
        datafusion::logical_expr::ExprSchemable::get_type(&typed, slots).map(|_| typed)
    }

    /// Returns the error of the smallest part that has one, at that part's place.
    fn blame(&self, mut written: ast::Expr, slots: &DFSchema, error: DataFusionError) -> DataFusionError {
        let mut tries = 0..MOST_SUSPECTS;
        let mut suspect = (written.clone(), error);
        let _ = visit_expressions_mut(&mut written, |part| {
            if matches!(part, ast::Expr::Identifier(_) | ast::Expr::Named { .. }) {
                return ControlFlow::Continue(());
            } else if tries.next().is_some() {
                let Err(error) = self.between_slots(part.clone(), slots) else {
                    return ControlFlow::Continue(());
                };
                suspect = (part.clone(), error);
            }
            ControlFlow::Break(())
        });
        let (mut part, error) = suspect;
        let _ = visit_expressions_mut(&mut part, |it| {
            if let ast::Expr::Identifier(slot) = it {
                slot.quote_style = None;
            }
            ControlFlow::<()>::Continue(())
        });
        self.at(first_place(&part), in_users_words(&error, &part.to_string()))
    }

    /// Binds a call that needs a slot. Returns `None` for a call that DataFusion plans.
    fn special_call(&mut self, name: &str, function: &mut Function) -> Result<Option<Expr>> {
        let provider = self.provider;
        let place = place_of_call(function);
        if matches!(function.args, FunctionArguments::Subquery(_))
            || function.parameters != FunctionArguments::None
        {
            refuse!(self, place, Unsupported, "the arguments of {name} must be a list of expressions");
        } else if let Some(scalar) = provider.get_function_meta(name) {
            let is_volatile = scalar.signature().volatility == Volatility::Volatile;
            return is_volatile.then(|| self.draw(&scalar, function)).transpose();
        } else if name == "make_map" || provider.get_higher_order_meta(name).is_some() {
            return Ok(None);
        }
        let is_window = provider.get_window_meta(name).is_some();
        let value = match (name, provider.get_aggregate_meta(name)) {
            ("unnest" | "unnest_outer", _) => self.generated(Call::of(self, function)?)?,
            ("grouping" | "grouping_id", _) => self.grouping_call(Call::of(self, function)?)?,
            (_, found) if function.over.is_some() && (is_window || found.is_some()) => {
                self.window_call(Call::of(self, function)?)?
            }
            (_, Some(aggregate)) => self.aggregate_call(aggregate, Call::of(self, function)?)?,
            _ if is_window => refuse!(self, place, Invalid, "{name} needs an OVER clause"),
            _ if function.args == FunctionArguments::None => {
                self.resolve(&[Ident::with_span(place.span_to(place), name)])?.0
            }
            _ => {
                let known = provider.function_names();
                let hint = suggestion(name, known.iter().map(String::as_str).filter(|it| *it != name));
                if known.iter().any(|it| it == name) {
                    refuse!(self, place, Invalid, "{name} does not take such arguments");
                }
                refuse!(self, place, FunctionNotFound, "there is no function '{name}'{hint}")
            }
        };
        Ok(Some(value))
    }

    /// Binds a volatile call such as `rand()`, which has one value for each row, however often it is written out later.
    fn draw(&mut self, scalar: &ScalarUDF, function: &mut Function) -> Result<Expr> {
        let Call { arguments, place, .. } = Call::of(self, function)?;
        let call = scalar.call(self.scalars(arguments)?);
        let call = self.typed(call).map_err(|error| self.at(place, error))?;
        let name = if place.line > 0 { place.to_string() } else { self.names.next("draw") };
        Ok(one_draw(call, name))
    }
}

fn has_placeholder(written: &ast::Expr) -> bool {
    let found = ast::visit_expressions(written, |part| match part {
        ast::Expr::Value(it) if matches!(it.value, ast::Value::Placeholder(_)) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}
