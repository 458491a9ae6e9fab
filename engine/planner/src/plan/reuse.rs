//! Caches the analyzed plans of queries that come again with other literals. Routing still sees each query's literals.
//!
//! ```sql
//! SELECT SUM(price) FROM sales WHERE store = 7
//! -- is kept as a template, which each later query fills with its own values
//! SELECT SUM(price) FROM sales WHERE store = $1
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use cubegate_base::cache::{Weighed, WeighedCache, plan_bytes, weighed_cache};
use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::{Result, failure};
use cubegate_base::expressions::{has_part, is_timeless};
use cubegate_base::plans::{has_expression, has_node, scanned};
use cubegate_connectors::source::{Source, detach, detached_table};
use cubegate_functions::cast::converted_type;
use cubegate_protocol::{Principal, User};
use cubegate_syntax::literals::without_literals;
use cubegate_syntax::normalize::Query;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;

use super::Planner;
use crate::bind::Parameters;

const LONGEST_QUERY: usize = 16 << 10;
/// The estimated size of a syntax tree, for each byte of its text.
const TREE_BYTES: usize = 64;

/// The cache's key: all that a plan depends on, but for the groups of users.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    query: ast::Query,
    types: Vec<DataType>,
    setting: SqlSetting,
    user: User,
    catalog_version: u64,
}

#[derive(Clone)]
enum Known {
    /// Making a template takes as long as planning, so one is made only for a shape that comes again.
    SeenOnce,
    Unfit,
    Template(Arc<Template>),
}

struct Template {
    /// The plan, detached from its tables and with placeholders for its literals.
    plan: LogicalPlan,
    /// The users whose rights were asked for.
    principals: Vec<Arc<Principal>>,
    /// The objects that the query uses, for the audit log.
    used: BTreeSet<String>,
}

pub struct PlanCache(WeighedCache<Shape, Entry>);

#[derive(Clone)]
struct Entry {
    known: Known,
    bytes: usize,
}

impl Weighed for Entry {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl PlanCache {
    /// `memory` is `engine.memory`.
    pub fn new(memory: usize) -> Self {
        Self(weighed_cache(memory / 128))
    }
}

impl Planner<'_> {
    /// Returns the same plan as [`Planner::plan`], from the cache if it can. `length` is that of the query's text.
    pub fn plan_or_reuse(&self, query: &Query, length: usize, cache: &PlanCache) -> Result<LogicalPlan> {
        let view = self.view;
        let given = self.parameter_values(query.parameters).ok().filter(|_| length <= LONGEST_QUERY);
        let Some((shape, values)) = given.and_then(|given| without_literals(&query.ast, &given)) else {
            return self.plan(query);
        };
        let shape = Shape {
            query: shape,
            types: values.iter().map(ScalarValue::data_type).collect(),
            setting: self.setting.clone(),
            user: view.who.user.clone(),
            catalog_version: view.catalog.version,
        };
        let known = cache.0.get(&shape).map(|entry| entry.known);
        let is_unchanged =
            |then: &Arc<Principal>| view.principal(then.user.name()).is_ok_and(|now| now == *then);
        if let Some(Known::Template(template)) = &known
            && template.principals.iter().all(is_unchanged)
        {
            template.used.iter().for_each(|object| view.notes.note_use(object));
            view.notes.log("Reusing the plan of an earlier query".to_owned());
            return self.filled(template.plan.clone(), &values);
        }
        let plan = self.plan(query)?;
        let (known, plan_bytes) = match known {
            None => (Known::SeenOnce, 0),
            Some(Known::Unfit) => return Ok(plan),
            Some(_) => match self.template(&shape, &values, &plan) {
                Some(template) => (Known::Template(template.into()), plan_bytes(&plan)),
                None => (Known::Unfit, 0),
            },
        };
        cache.0.insert(shape, Entry { known, bytes: plan_bytes + length * TREE_BYTES });
        Ok(plan)
    }

    /// Makes a template, which is planned without the values and so holds for any. Filled with these values, it must
    /// equal the `expected` plan that planning them gave.
    fn template(&self, shape: &Shape, values: &[ScalarValue], expected: &LogicalPlan) -> Option<Template> {
        let view = self.view;
        let plan =
            self.translate_with(&shape.query, Parameters::Types(&shape.types)).ok().filter(is_reusable)?;
        let plan = detach(plan).ok()?;
        let is_fit = !view.notes.is_concealed() && self.filled(plan.clone(), values).ok()? == *expected;
        let used = view.notes.used();
        is_fit.then(|| Template { plan, principals: view.principals_so_far(), used })
    }

    /// Fills a template with the values, and with the tables as this statement sees them.
    fn filled(&self, template: LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
        let fill = |part: Expr| {
            let Expr::Placeholder(placeholder) = &part else { return Ok(Transformed::no(part)) };
            let value = placeholder.id[1..].parse::<usize>().ok().and_then(|number| values.get(number - 1));
            let value = value.ok_or_else(|| failure!(Internal, "a plan has an unknown placeholder"))?;
            Ok(Transformed::yes(lit(value.clone())))
        };
        let filled = template.transform_up_with_subqueries(|mut node| {
            match &mut node {
                LogicalPlan::Filter(filter) => {
                    filter.predicate = std::mem::take(&mut filter.predicate).transform_up(fill)?.data
                }
                LogicalPlan::TableScan(scan) => {
                    if let Some(name) = detached_table(scan) {
                        scan.source = provider_as_source(self.source(self.view.catalog.table(name)?)?);
                    }
                }
                _ => {}
            }
            Ok(Transformed::yes(node))
        });
        Ok(filled?.data)
    }
}

/// Whether the plan reads only tables, and holds nothing of the statement that it was made for.
fn is_reusable(plan: &LogicalPlan) -> bool {
    // A text beside a decimal is cast by its digits, or as a float if it is unknown.
    let is_by_digits = |part: &Expr| {
        let (value, to) = match part {
            Expr::Cast(Cast { expr, field }) => (Some(&**expr), Some(field.data_type())),
            Expr::ScalarFunction(call) => (call.args.first(), converted_type(&call.func)),
            _ => (None, None),
        };
        let is_text = |it: &Expr| matches!(it, Expr::Placeholder(it) if it.field.as_ref().is_none_or(|it| it.data_type().is_string()));
        value.is_some_and(is_text) && to.is_some_and(DataType::is_numeric)
    };
    !has_node(plan, |node| match node {
        LogicalPlan::TableScan(_) => scanned::<Source>(node).is_none_or(|it| it.view.is_some()),
        _ => has_expression(node, |it| !is_timeless(it) || has_part(it, is_by_digits)),
    })
}
