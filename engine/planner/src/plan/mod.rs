//! Turns a query into a logical plan over the catalog's tables.

mod reuse;
mod tables;

use std::ops::ControlFlow;
use std::sync::Arc;

use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::{Result, bail};
use cubegate_protocol::Principal;
use cubegate_storage::catalog::Name;
use cubegate_syntax::ast::{modifier_of, name_of, text_in};
use cubegate_syntax::normalize::Query;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Function, visit_expressions};

pub use reuse::PlanCache;
pub use tables::require_whole_tables;

use self::tables::Filtering;
use crate::barrier::{lift_needless_barriers, partly_hidden};
use crate::bind::{Parameters, bind};
use crate::growth::require_bounded;
use crate::provider::Provider;
use crate::view::StatementView;
use crate::zones;

const LONGEST_ARROW_TYPE: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Query,
    /// A cube's query, whose tables are taken whole. The right to the listed ones is checked elsewhere.
    Cube(&'a [Name]),
    /// A row filter of the named table, which is taken whole.
    RowFilter(&'a Name),
}

pub struct Planner<'a> {
    pub(super) view: &'a StatementView,
    pub(super) setting: &'a SqlSetting,
    /// The views being expanded or defined, outermost first.
    pub(super) views: Vec<Name>,
    pub(super) parameters: Option<&'a RecordBatch>,
    pub(super) values_for: Option<SchemaRef>,
    /// Whether every view passes for a table, and not only those that are lookups.
    pub(super) keeps_views: bool,
    /// Whether the planner works on the text that the client sent.
    pub(super) is_statement: bool,
    pub(super) purpose: Purpose<'a>,
    /// The user whose grants count.
    pub(super) reader: Arc<Principal>,
    /// The users whose row filters count: the session's user, and the owners of the views on the way.
    pub(super) viewers: Vec<Arc<Principal>>,
    filtering: Option<&'a Filtering<'a>>,
}

impl<'a> Planner<'a> {
    /// Makes a planner for the statement's own SQL.
    pub fn new(view: &'a StatementView) -> Self {
        Self {
            parameters: view.parameters.as_ref(),
            is_statement: true,
            ..Self::for_stored(view, &view.sql_setting)
        }
    }

    pub fn for_stored(view: &'a StatementView, written_in: &'a SqlSetting) -> Self {
        Self {
            view,
            setting: written_in,
            views: Vec::new(),
            parameters: None,
            values_for: None,
            keeps_views: false,
            is_statement: false,
            purpose: Purpose::Query,
            reader: view.who.clone(),
            viewers: Vec::new(),
            filtering: None,
        }
        .for_user(view.who.clone())
    }

    pub(super) fn for_user(mut self, reader: Arc<Principal>) -> Self {
        if !reader.is_administrator && self.viewers.iter().all(|viewer| viewer.user != reader.user) {
            self.viewers.push(reader.clone());
        }
        Self { reader, ..self }
    }

    pub fn for_cube(self, tables: &'a [Name]) -> Self {
        Self { keeps_views: true, purpose: Purpose::Cube(tables), ..self }
    }

    pub fn defining_view(self, view: &Name) -> Self {
        Self { views: vec![view.clone()], parameters: None, ..self }
    }

    /// Plans for an INSERT, in which each cell of a VALUES list is cast to its column's type, not to one that suits all
    /// rows.
    pub fn inserting_into(self, columns: SchemaRef) -> Self {
        Self { values_for: Some(zones::schema_seen_from(&self.setting.time_zone, &columns)), ..self }
    }

    /// Returns the query's plan, with its types checked and coerced.
    pub fn plan(&self, query: &Query) -> Result<LogicalPlan> {
        let view = self.view;
        let plan = self.translate(query)?;
        if !view.services.directory.enforces_rights || matches!(self.purpose, Purpose::Cube(_)) {
            return Ok(plan);
        } else if !view.who.is_administrator {
            partly_hidden(&view.rights(), &plan)?.iter().for_each(|table| view.conceal(table));
        }
        lift_needless_barriers(plan)
    }

    pub(super) fn translate(&self, query: &Query) -> Result<LogicalPlan> {
        self.check_calls(query)?;
        self.translate_with(&query.ast, Parameters::Values(&self.parameter_values(query.parameters)?))
    }

    pub(super) fn translate_with(&self, query: &ast::Query, parameters: Parameters) -> Result<LogicalPlan> {
        let plan = self.with_provider(|provider| bind(provider, query.clone(), parameters))?;
        require_bounded(&plan).map(|()| plan)
    }

    /// Checks the query's calls. DataFusion would ignore the clauses of an aggregate on any other function.
    fn check_calls(&self, query: &Query) -> Result<()> {
        let check = |function: &Function| {
            let name = name_of(function);
            match modifier_of(function) {
                _ if name.starts_with('@') => self.view.session.variable(&name).map(drop),
                // Arrow's parser of types has no limit of its own.
                _ if name.starts_with("arrow_") && has_long_text(function) => {
                    bail!(Exhausted, "the type in {name} is too long")
                }
                Some(modifier) if self.with_provider(|it| it.get_function_meta(&name)).is_some() => {
                    bail!(Unsupported, "{name} does not take {modifier}")
                }
                _ => Ok(()),
            }
        };
        let checked = visit_expressions(&query.ast, |expression| match expression {
            ast::Expr::Function(function) => {
                check(function).map_or_else(ControlFlow::Break, ControlFlow::Continue)
            }
            _ => ControlFlow::Continue(()),
        });
        checked.break_value().map_or(Ok(()), Err)
    }

    pub(super) fn parameter_values(&self, wanted: usize) -> Result<Vec<ScalarValue>> {
        let given = self.parameters.filter(|row| row.num_rows() == 1).map_or(&[][..], RecordBatch::columns);
        if given.is_empty() && self.view.describe_only {
            return Ok(vec![ScalarValue::Null; wanted]);
        } else if given.len() != wanted {
            bail!(Invalid, "the statement has {wanted} parameters, but {} values were given", given.len());
        }
        given.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn with_provider<T>(&self, act: impl FnOnce(&Provider) -> T) -> T {
        act(&Provider {
            view: self.view,
            setting: self.setting,
            table: &|name| self.permitted(name),
            viewer: self.filtering.map(|it| it.viewer),
            values_for: self.values_for.as_deref(),
            is_statement: self.is_statement,
        })
    }

    /// Returns the names of all functions in order, each once.
    pub fn function_names(&self) -> Vec<String> {
        self.with_provider(|provider| provider.function_names())
    }
}

fn has_long_text(function: &Function) -> bool {
    let is_long = |part: &ast::Expr| text_in(part).is_some_and(|text| text.len() > LONGEST_ARROW_TYPE);
    visit_expressions(function, |part| {
        if is_long(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}
