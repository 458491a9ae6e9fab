//! Finds the tables and functions that a query names, for the binder and for DataFusion's planner.

use std::sync::Arc;

use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_base::error::{Result, bail, failure};
use cubegate_functions::aggregate::stoppable_window;
use cubegate_functions::operator::{as_step, mysql_planners};
use cubegate_functions::registry::{find_builtin, listed_builtins};
use cubegate_functions::session::{SessionFacts, session_constant, session_function, session_function_names};
use cubegate_storage::catalog::Name;
use cubegate_syntax::normalize::template_names;
use cubegate_syntax::types::DialectTypes;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::scalar::ScalarValue;

use crate::view::StatementView;
use crate::zones;

/// What the names in one text of SQL stand for.
pub struct Provider<'a> {
    pub view: &'a StatementView,
    pub setting: &'a SqlSetting,
    /// Gives a table of the catalog as its reader may see it.
    pub table: &'a dyn Fn(&Name) -> Result<Arc<dyn TableProvider>>,
    /// In a row filter, the user whom it is planned for.
    pub viewer: Option<&'a str>,
    /// The columns that a VALUES list is inserted into.
    pub values_for: Option<&'a datafusion::arrow::datatypes::Schema>,
    /// Whether the text is the one that the client sent.
    pub is_statement: bool,
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, reference: TableReference) -> Result<Arc<dyn TableSource>> {
        if reference.catalog().is_some() {
            bail!(TableNotFound, "Table or view not found: {reference}; a name is table or database.table");
        }
        let name = Name {
            database: reference.schema().unwrap_or(&self.setting.database).to_owned(),
            name: reference.table().to_owned(),
        };
        if let Some(rows) = self.view.session.system_table(self.view, &name).transpose()? {
            return Ok(provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)));
        }
        zones::view_from(&self.setting.time_zone, (self.table)(&name)?).map(provider_as_source)
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function = self.state().table_functions().get(&name.to_lowercase());
        let function = function.ok_or_else(|| failure!(Invalid, "there is no table function '{name}'"))?;
        // Table functions take NULL only without a type.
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
        // DataFusion's own string functions follow PostgreSQL.
        if self.setting.postgres_strings && ["concat", "left", "right", "substring"].contains(&name) {
            return self.state().scalar_functions().get(name).cloned();
        }
        let builtin = find_builtin(name, self.setting.dialect)
            .map(|builtin| builtin.bind(self.setting.dialect, &self.setting.time_zone));
        builtin
            .or_else(|| self.session_function(name))
            .or_else(|| self.state().scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state().aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state().window_functions().get(name).map(stoppable_window)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state().config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        let builtins =
            listed_builtins(self.setting.dialect).flat_map(|builtin| builtin.names.iter().copied());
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

impl Provider<'_> {
    fn state(&self) -> &SessionState {
        self.view.services.compute.state()
    }

    fn session_function(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let StatementView { session, who, sql_setting, started, .. } = self.view;
        if name.starts_with('@') {
            return Some(session_constant(name, session.variable(name).ok()?));
        }
        let facts = SessionFacts {
            database: &sql_setting.database,
            user: who.user.name(),
            connection_id: session.connection_id(),
            started: *started,
        };
        session_function(name, &facts, self.setting, self.viewer)
    }

    /// Returns the names of all functions in order, each once.
    pub fn function_names(&self) -> Vec<String> {
        let mut names = [self.udf_names(), self.udaf_names(), self.udwf_names()].concat();
        names.sort_unstable();
        names.dedup();
        names
    }
}
