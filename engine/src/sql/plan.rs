//! Turns a query into a logical plan over the catalog's tables.

use std::ops::ControlFlow;
use std::sync::Arc;

use cubegate_protocol::Principal;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::TableReference;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Function, visit_expressions};

use super::bind::{Parameters, bind};
use super::growth::require_bounded;
use super::syntax::{modifier_of, name_of, text_in};
use super::tables::Filtering;
use super::templates::template_names;
use super::types::DialectTypes;
use super::{Query, zones};
use crate::access::lift_needless_guards;
use crate::catalog::{Name, SqlDialect, SqlSetting};
use crate::context::Context;
use crate::error::{Result, bail, failure};
use crate::function::{Builtin, as_step, mysql_planners, session_function, session_function_names};
use crate::system;

const LONGEST_ARROW_TYPE: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Query,
    /// Its tables are taken whole. The right to those listed is checked elsewhere.
    Cube(&'a [Name]),
    /// That table is taken whole.
    RowFilter(&'a Name),
}

pub struct Planner<'a> {
    pub(super) context: &'a Context,
    pub(super) setting: &'a SqlSetting,
    /// The views being expanded or defined, outermost first.
    pub(super) views: Vec<Name>,
    pub(super) parameters: Option<&'a RecordBatch>,
    pub(super) values_for: Option<SchemaRef>,
    /// Whether every view passes for a table, and not only those that are lookups.
    pub(super) keeps_views: bool,
    /// Whether it plans the text that the client sent.
    pub(super) is_statement: bool,
    pub(super) purpose: Purpose<'a>,
    /// Whose grants count.
    pub(super) reader: Arc<Principal>,
    /// Whose row filters count: the session's user, and the owners of the views on the way.
    pub(super) viewers: Vec<Arc<Principal>>,
    pub(super) filtering: Option<&'a Filtering<'a>>,
}

impl<'a> Planner<'a> {
    /// For the statement's own SQL.
    pub fn new(context: &'a Context) -> Self {
        Self {
            parameters: context.parameters.as_ref(),
            is_statement: true,
            ..Self::for_stored(context, &context.sql_setting)
        }
    }

    pub fn for_stored(context: &'a Context, written_in: &'a SqlSetting) -> Self {
        Self {
            context,
            setting: written_in,
            views: Vec::new(),
            parameters: None,
            values_for: None,
            keeps_views: false,
            is_statement: false,
            purpose: Purpose::Query,
            reader: context.who.clone(),
            viewers: Vec::new(),
            filtering: None,
        }
        .for_user(context.who.clone())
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

    /// Each cell of a VALUES list is then cast to its column's type, not to one that suits all rows.
    pub fn inserting_into(self, columns: SchemaRef) -> Self {
        Self { values_for: Some(zones::schema_seen_from(&self.setting.time_zone, &columns)), ..self }
    }

    /// The plan, with its types checked and coerced.
    pub fn plan(&self, query: &Query) -> Result<LogicalPlan> {
        let (context, plan) = (self.context, self.translate(query)?);
        if !context.engine.directory.enforces_rights || matches!(self.purpose, Purpose::Cube(_)) {
            return Ok(plan);
        } else if !context.who.is_administrator {
            context.rights().partly_hidden(&plan)?.iter().for_each(|table| context.operation.conceal(table));
        }
        lift_needless_guards(plan)
    }

    pub(super) fn translate(&self, query: &Query) -> Result<LogicalPlan> {
        self.check_calls(query)?;
        self.translate_with(&query.ast, Parameters::Values(&self.parameter_values(query.parameters)?))
    }

    pub(super) fn translate_with(&self, query: &ast::Query, parameters: Parameters) -> Result<LogicalPlan> {
        let plan = bind(self, query.clone(), parameters)?;
        require_bounded(&plan).map(|()| plan)
    }

    /// DataFusion would ignore the clauses of an aggregate on any other function.
    fn check_calls(&self, query: &Query) -> Result<()> {
        let check = |function: &Function| {
            let name = name_of(function);
            match modifier_of(function) {
                _ if name.starts_with('@') => self.context.state.variable(&name).map(drop),
                // Its parser has no limit of its own.
                _ if name.starts_with("arrow_") && has_long_text(function) => {
                    bail!(Exhausted, "the type in {name} is too long")
                }
                Some(modifier) if self.get_function_meta(&name).is_some() => {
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
        if given.is_empty() && self.context.describe_only {
            return Ok(vec![ScalarValue::Null; wanted]);
        } else if given.len() != wanted {
            bail!(Invalid, "the statement has {wanted} parameters, but {} values were given", given.len());
        }
        given.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn state(&self) -> &SessionState {
        self.context.engine.compute.state()
    }
}

impl ContextProvider for Planner<'_> {
    fn get_table_source(&self, reference: TableReference) -> Result<Arc<dyn TableSource>> {
        if reference.catalog().is_some() {
            bail!(TableNotFound, "Table or view not found: {reference}; a name is table or database.table");
        }
        let name = Name {
            database: reference.schema().unwrap_or(&self.setting.database).to_owned(),
            name: reference.table().to_owned(),
        };
        if let Some(table) = system::find(&name) {
            let rows = table.read(self.context)?;
            return Ok(provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)));
        }
        zones::view_from(&self.setting.time_zone, self.permitted(&name)?).map(provider_as_source)
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function = self.state().table_functions().get(&name.to_lowercase());
        let function = function.ok_or_else(|| failure!(Invalid, "there is no table function '{name}'"))?;
        // They take NULL only without a type.
        let untyped = |argument| match argument {
            Expr::Literal(ScalarValue::Int64(None), _) => Expr::Literal(ScalarValue::Null, None),
            other => other,
        };
        let arguments = arguments.into_iter().map(untyped).map(as_step).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state()))
            .map(provider_as_source)
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        match self.setting.dialect {
            SqlDialect::Hive => self.state().expr_planners(),
            SqlDialect::Mysql => mysql_planners(),
        }
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(DialectTypes { zone: self.setting.time_zone.clone() }))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        // DataFusion's own follow PostgreSQL.
        if self.setting.postgres_strings && ["concat", "left", "right", "substring"].contains(&name) {
            return self.state().scalar_functions().get(name).cloned();
        }
        let builtin = Builtin::find(name, self.setting.dialect)
            .map(|builtin| builtin.bind(self.setting.dialect, &self.setting.time_zone));
        builtin
            .or_else(|| {
                session_function(name, self.context, self.setting, self.filtering.map(|it| it.viewer))
            })
            .or_else(|| self.state().scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state().aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state().window_functions().get(name).map(crate::function::stoppable_window)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state().config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        let builtins = Builtin::all(self.setting.dialect).flat_map(|builtin| builtin.names.iter().copied());
        let ours =
            builtins.chain(session_function_names()).chain(template_names(self.setting.dialect)).chain([
                "approx_count_distinct",
                "field",
                "group_concat",
                "grouping_id",
                "intersect_count",
                "percentile_approx",
            ]);
        self.state().scalar_functions().keys().cloned().chain(ours.map(String::from)).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state().higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state().aggregate_functions().keys().map(|name| name.to_lowercase()).collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state().window_functions().keys().cloned().collect()
    }
}

impl Planner<'_> {
    /// In order, each once.
    pub fn function_names(&self) -> Vec<String> {
        let mut names = [self.udf_names(), self.udaf_names(), self.udwf_names()].concat();
        names.sort_unstable();
        names.dedup();
        names
    }
}

fn has_long_text(function: &Function) -> bool {
    let is_long = |part: &ast::Expr| text_in(part).is_some_and(|text| text.len() > LONGEST_ARROW_TYPE);
    visit_expressions(function, |part| {
        if is_long(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}
