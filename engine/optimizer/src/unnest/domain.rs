//! Moves a dependent join down through a subquery, until nothing below it reads an outer column.
//!
//! The domain is the set of the outer values. Each operator on the way gains the domain's columns, and then does for
//! each value what it did for one: an aggregate groups by them, a window and a LIMIT partition by them, a join compares
//! them.
//!
//! ```sql
//! SELECT qty FROM sales WHERE day <= s.opened ORDER BY day DESC LIMIT 1
//! -- becomes, for the outer rows `shops s`
//! SELECT qty, opened FROM (
//!   SELECT qty, opened, row_number() OVER (PARTITION BY opened ORDER BY day DESC) AS n
//!   FROM (SELECT DISTINCT opened FROM shops) JOIN sales ON day <= opened
//! ) WHERE n <= 1
//! ```

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::{has_part, has_subquery, join_key, subquery_of};
use cubegate_base::plans::{
    Names, aggregate, columns_of, conditions_of, extend, filter, has_node, is_same, join, named, number_rows,
    numbers, one_row, or_else, project, provider_of, replace, union_all,
};
use cubegate_functions::analysis::{may_fail, plan_may_fail};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, Extension, FetchType, Filter, GroupingSet, Join,
    JoinType, Limit, LogicalPlan, LogicalPlanBuilder, Operator, RecursiveQuery, SkipType, Unnest, Window,
    cast, lit,
};

use super::correlation::{as_own, free_references, map_subqueries, outer_column, redirect};
use super::empty::result_for_no_rows;

pub struct Domain<'a> {
    /// The values that the subquery reads, as expressions over outer columns.
    pub values: Vec<Expr>,
    columns: Vec<Column>,
    /// The outer rows.
    pub source: LogicalPlan,
    /// Whether the subquery can fail, and so must not be computed for values that no outer row has.
    pub is_exact: bool,
    /// Whether a plan has come to read `source`.
    pub is_read: bool,
    pub names: &'a mut Names,
    /// The name of each recursive query on the way, with its earlier rows and their domain.
    earlier_rows: Vec<(String, Pushed)>,
}

#[derive(Clone)]
pub struct Pushed {
    /// The plan with the domain pushed into it. It keeps all the columns that it had.
    pub plan: LogicalPlan,
    /// The plan's columns that hold the domain, one for each of the domain's values.
    pub domain: Vec<Column>,
}

fn as_values(columns: &[Column]) -> impl Iterator<Item = Expr> {
    columns.iter().cloned().map(Expr::Column)
}

fn all_same(one: &[Column], other: &[Column]) -> Vec<Expr> {
    as_values(one).zip(as_values(other)).map(|(one, other)| is_same(one, other)).collect()
}

fn owned(plan: Arc<LogicalPlan>) -> LogicalPlan {
    Arc::unwrap_or_clone(plan)
}

impl<'a> Domain<'a> {
    /// Finds the plan's domain. Returns `None` if the plan reads no outer column.
    pub fn of(plan: &LogicalPlan, names: &'a mut Names) -> Option<Self> {
        let columns = Vec::from_iter(free_references(plan).iter().filter_map(outer_column).cloned());
        if columns.is_empty() {
            return None;
        }
        let is_exact = plan_may_fail(plan);
        let mut domain = Self {
            values: Vec::new(),
            columns,
            source: one_row(),
            is_exact,
            is_read: false,
            names,
            earlier_rows: Vec::new(),
        };
        domain.find_values(plan);
        Some(domain)
    }

    fn is_outer(&self, part: &Expr) -> bool {
        outer_column(part).is_some_and(|column| self.columns.contains(column))
    }

    fn is_read_by(&self, expression: &Expr) -> bool {
        has_part(expression, |part| {
            self.is_outer(part)
                || subquery_of(part).is_some_and(|it| it.outer_ref_columns.iter().any(|it| self.is_outer(it)))
        })
    }

    fn is_needed_by(&self, plan: &LogicalPlan) -> bool {
        free_references(plan).iter().any(|it| self.is_outer(it))
            || !self.earlier_rows.is_empty() && has_node(plan, |node| self.earlier_rows_in(node).is_some())
    }

    fn earlier_rows_in(&self, node: &LogicalPlan) -> Option<&Pushed> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        let table = provider_of::<CteWorkTable>(scan)?;
        self.earlier_rows.iter().find(|(name, _)| name == table.name()).map(|(_, rows)| rows)
    }

    fn add_value(&mut self, value: &Expr) {
        if self.is_read_by(value) && !self.values.contains(value) {
            self.values.push(value.clone());
        }
    }

    fn find_values(&mut self, node: &LogicalPlan) {
        match node {
            LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Subquery(it) => it.outer_ref_columns.iter().for_each(|it| self.add_value(it)),
            _ => {
                node.expressions().iter().for_each(|it| self.find_values_in(it));
                node.inputs().into_iter().for_each(|input| self.find_values(input));
            }
        }
    }

    /// Collects the expression's outer values. A whole side of an equality is one value, so that the other side can
    /// stand in for it.
    fn find_values_in(&mut self, expression: &Expr) {
        let _ = expression.apply(|part| {
            if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = part {
                for side in [left, right] {
                    let is_foreign = |it: &Expr| {
                        it.try_as_col().is_some() || outer_column(it).is_some() && !self.is_outer(it)
                    };
                    let is_whole = !has_part(side, is_foreign) && !has_subquery(side) && !side.is_volatile();
                    match is_whole && !may_fail(side, &DFSchema::empty()) {
                        true => self.add_value(side),
                        false => self.find_values_in(side),
                    }
                }
                return Ok(TreeNodeRecursion::Jump);
            }
            let inner = subquery_of(part).into_iter().flat_map(|it| &it.outer_ref_columns);
            inner.chain(outer_column(part).map(|_| part)).for_each(|it| self.add_value(it));
            Ok(TreeNodeRecursion::Continue)
        });
    }

    fn target(&self, domain: &[Column]) -> impl Fn(&Column) -> Option<Column> {
        |column| Some(domain[self.values.iter().position(|it| outer_column(it) == Some(column))?].clone())
    }

    /// Rewrites the expression to read the columns that hold the domain, in place of outer columns.
    fn localize(&self, expression: Expr, domain: &[Column]) -> Result<Expr> {
        let column_for =
            |part: &Expr| Some(domain[self.values.iter().position(|it| it == part)?].clone().into());
        map_subqueries(replace(expression, column_for), |inner| redirect(inner, &self.target(domain)))
    }

    fn localize_all(&self, expressions: Vec<Expr>, domain: &[Column]) -> Result<Vec<Expr>> {
        expressions.into_iter().map(|it| self.localize(it, domain)).collect()
    }

    fn new_columns(&mut self) -> Vec<Column> {
        self.values.iter().map(|value| self.names.column_for(value)).collect()
    }

    fn read(&mut self) -> Result<Pushed> {
        self.is_read = true;
        let domain = self.new_columns();
        let keys = self.values.iter().zip(&domain).map(|(value, it)| named(as_own(value.clone()), it));
        Ok(Pushed { plan: aggregate(self.source.clone(), keys.collect(), Vec::new())?, domain })
    }

    pub fn push(&mut self, node: LogicalPlan) -> Result<Pushed> {
        if !self.is_needed_by(&node) {
            let Pushed { plan, domain } = self.read()?;
            let plan = if node == one_row() { plan } else { join(plan, JoinType::Inner, node, [])? };
            return Ok(Pushed { plan, domain });
        }
        match node {
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Union(union) => self.union(union.inputs, &union.schema),
            LogicalPlan::Sort(sort) => self.push(owned(sort.input)),
            LogicalPlan::Projection(projection) => {
                let Pushed { plan, domain } = self.push(owned(projection.input))?;
                let values = self.localize_all(projection.expr, &domain)?;
                Ok(Pushed { plan: project(plan, values.into_iter().chain(as_values(&domain)))?, domain })
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let columns = columns_of(&input);
                let Pushed { plan, domain } = self.push(owned(input))?;
                let plan = project(plan, columns.into_iter().chain(as_values(&domain)))?;
                Ok(Pushed { plan: LogicalPlan::Distinct(Distinct::All(plan.into())), domain })
            }
            LogicalPlan::Unnest(Unnest { input, exec_columns, options, .. }) => {
                let Pushed { plan, domain } = self.push(owned(input))?;
                let plan = LogicalPlan::Unnest(Unnest::try_new(plan.into(), exec_columns, options)?);
                Ok(Pushed { plan, domain })
            }
            LogicalPlan::Extension(with) => {
                let [rows, body] = [0, 1].map(|it| with.node.inputs()[it].clone());
                let Pushed { plan, domain } = self.push(body)?;
                let node = with.node.with_exprs_and_inputs(Vec::new(), vec![rows, plan])?;
                Ok(Pushed { plan: LogicalPlan::Extension(Extension { node }), domain })
            }
            LogicalPlan::RecursiveQuery(query) => self.recursion(query),
            other => match self.earlier_rows_in(&other) {
                Some(rows) => Ok(rows.clone()),
                None => bail!(Internal, "a subquery holds an unknown step"),
            },
        }
    }

    fn filter(&mut self, Filter { predicate, input, .. }: Filter) -> Result<Pushed> {
        let mut conditions = split_conjunction_owned(predicate);
        let equals =
            self.values.iter().map(|value| conditions.iter().find_map(|it| self.equal_of(value, it)));
        let equals =
            equals.collect::<Option<Vec<_>>>().filter(|_| !self.is_exact && !self.is_needed_by(&input));
        let Pushed { plan, domain } = match equals {
            // In `WHERE shop = s.id`, the values of `shop` serve as the domain.
            Some(equals) => {
                let domain = self.new_columns();
                for condition in &mut conditions {
                    let mut pairs = self.values.iter().zip(&equals);
                    if let Some((_, equal)) =
                        pairs.find(|(value, equal)| self.equal_of(value, condition).as_ref() == Some(equal))
                    {
                        *condition = equal.clone().is_not_null();
                    }
                }
                let values = equals.into_iter().zip(&domain).map(|(equal, it)| named(equal, it));
                Pushed { plan: extend(owned(input), values.collect())?, domain }
            }
            None => self.push(owned(input))?,
        };
        Ok(Pushed { plan: filter(plan, self.localize_all(conditions, &domain)?), domain })
    }

    /// Returns what the condition equates with the value, if that is an expression of the subquery's own.
    fn equal_of(&self, value: &Expr, condition: &Expr) -> Option<Expr> {
        let (_, other) = join_key(condition, |side| side == value, |_| true)?;
        (!self.is_read_by(other) && !has_subquery(other) && !other.is_volatile()).then(|| other.clone())
    }

    fn join(&mut self, node: Join) -> Result<Pushed> {
        use JoinType::*;
        let mut conditions = conditions_of(&node);
        let kind = node.join_type;
        let (left, right) = (owned(node.left), owned(node.right));
        if let LogicalPlan::Subquery(mut lateral) = right {
            let Pushed { plan, domain } = self.push(left)?;
            redirect(&mut lateral, &self.target(&domain))?;
            let conditions = self.localize_all(conditions, &domain)?;
            return Ok(Pushed {
                plan: join(plan, kind, LogicalPlan::Subquery(lateral), conditions)?,
                domain,
            });
        }
        let (in_left, in_right) = (self.is_needed_by(&left), self.is_needed_by(&right));
        if kind == Inner && !in_left && !in_right {
            return self.push(filter(join(left, Inner, right, [])?, conditions));
        }
        // A side whose rows are kept needs the domain, even if it reads none of it.
        let mut side = |plan, is_needed: bool| match is_needed {
            true => self.push(plan),
            false => Ok(Pushed { plan, domain: Vec::new() }),
        };
        let left = side(left, in_left || matches!(kind, Left | LeftSemi | LeftAnti | Full))?;
        let right = side(right, in_right || matches!(kind, Right | RightSemi | RightAnti | Full))?;
        let is_right = left.domain.is_empty() || matches!(kind, Right | RightSemi | RightAnti);
        let mut domain = if is_right { right.domain.clone() } else { left.domain.clone() };
        conditions =
            [all_same(&left.domain, &right.domain), self.localize_all(conditions, &domain)?].concat();
        let mut plan = join(left.plan, kind, right.plan, conditions)?;
        if kind == Full {
            domain = self.new_columns();
            let sides = as_values(&left.domain).zip(as_values(&right.domain)).zip(&domain);
            plan = extend(plan, sides.map(|((left, right), it)| named(or_else(left, right), it)).collect())?;
        }
        Ok(Pushed { plan, domain })
    }

    /// Groups by the domain as well as by the aggregate's keys. A value for which the input is empty gets no row.
    pub fn group(&mut self, node: Aggregate) -> Result<Pushed> {
        let Pushed { plan, domain } = self.push(owned(node.input))?;
        let with_domain = |keys: Vec<Expr>| Vec::from_iter(as_values(&domain).chain(keys));
        let keys = match self.localize_all(node.group_expr, &domain)?.as_slice() {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                let sets = sets.iter().cloned().map(with_domain).collect();
                vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))]
            }
            keys => with_domain(keys.to_vec()),
        };
        Ok(Pushed { plan: aggregate(plan, keys, self.localize_all(node.aggr_expr, &domain)?)?, domain })
    }

    /// Pushes the domain through an aggregate. A grouping without keys keeps its row for a value whose input is empty.
    fn aggregate(&mut self, node: Aggregate) -> Result<Pushed> {
        let totals = match node.group_expr.as_slice() {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                sets.iter().filter(|keys| keys.is_empty()).count()
            }
            keys => usize::from(keys.is_empty()),
        };
        let grouped = self.group(node.clone())?;
        if totals == 0 {
            return Ok(grouped);
        }
        let found = self.names.column("found");
        let Pushed { plan: all, domain } = self.read()?;
        let groups = extend(grouped.plan, vec![named(lit(true), &found)])?;
        let mut plan = join(all, JoinType::Left, groups, all_same(&domain, &grouped.domain))?;
        if totals > 1 {
            let copy = self.names.column("copy");
            let is_kept = Expr::from(found).is_null().or(Expr::from(copy.clone()).eq(lit(1_i64)));
            plan = join(plan, JoinType::Inner, numbers(totals, &copy)?, [is_kept])?;
        }
        let first_call = node.schema.fields().len() - node.aggr_expr.len();
        let values = node.schema.columns().into_iter().enumerate().map(|(place, column)| {
            let value = Expr::from(column.clone());
            let padding = match place.checked_sub(first_call) {
                Some(call) => lit(result_for_no_rows(&node.aggr_expr[call], node.input.schema())?),
                // The grouping id has a bit for each key that is left out.
                None if column.name == Aggregate::INTERNAL_GROUPING_ID => {
                    cast(lit(u64::MAX >> (64 - place.clamp(1, 64))), value.get_type(plan.schema())?)
                }
                None => return Ok(value),
            };
            Ok(named(or_else(value, padding), &column))
        });
        let values = values.chain(as_values(&domain).map(Ok)).collect::<Result<Vec<_>>>()?;
        Ok(Pushed { plan: project(plan, values)?, domain })
    }

    fn limit(&mut self, node: Limit) -> Result<Pushed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (node.get_skip_type()?, node.get_fetch_type()?)
        else {
            bail!(Internal, "a LIMIT is not a constant")
        };
        let order = if let LogicalPlan::Sort(sort) = &*node.input { sort.expr.clone() } else { Vec::new() };
        let Pushed { plan, domain } = self.push(owned(node.input))?;
        let number = self.names.column("number");
        let plan = number_rows(plan, as_values(&domain).collect(), order, &number)?;
        let last = fetch.map(|fetch| Expr::from(number.clone()).lt_eq(lit(skip as u64 + fetch as u64)));
        let first = (skip > 0).then(|| Expr::from(number).gt(lit(skip as u64)));
        Ok(Pushed { plan: filter(plan, first.into_iter().chain(last)), domain })
    }

    fn window(&mut self, node: Window) -> Result<Pushed> {
        let Pushed { plan, domain } = self.push(owned(node.input))?;
        let partitioned = |part: &Expr| {
            let Expr::WindowFunction(call) = part else { return None };
            let mut call = call.clone();
            call.params.partition_by.splice(..0, as_values(&domain));
            Some(Expr::WindowFunction(call))
        };
        let calls =
            self.localize_all(node.window_expr, &domain)?.into_iter().map(|it| replace(it, partitioned));
        let plan = LogicalPlan::Window(Window::try_new(calls.collect(), plan.into())?);
        Ok(Pushed { plan, domain })
    }

    /// Pushes the domain through a recursive query, in which each row carries the value that it stems from. The domain
    /// must be exact: for a value that no outer row has, the recursion might never end.
    fn recursion(&mut self, query: RecursiveQuery) -> Result<Pushed> {
        self.is_exact = true;
        let own = query.schema.columns();
        let domain = self.new_columns();
        let table = TableReference::bare(&*query.name);
        let all = [own.clone(), domain.clone()].concat();
        let as_rows = |Pushed { plan, domain }: Pushed| {
            project(
                plan,
                as_values(&own).chain(as_values(&domain)).zip(&all).map(|(value, it)| named(value, it)),
            )
        };
        let first = as_rows(self.push(owned(query.static_term))?)?;
        let fields =
            Vec::from_iter(first.schema().fields().iter().map(|it| Field::clone(it).with_nullable(true)));
        let name = self.names.next(&query.name);
        let earlier = provider_as_source(Arc::new(CteWorkTable::new(&name, Schema::new(fields).into())));
        let plan = LogicalPlanBuilder::scan(table.clone(), earlier, None)?.build()?;
        let carried = domain.iter().map(|it| it.with_relation(table.clone())).collect();
        self.earlier_rows.push((query.name, Pushed { plan, domain: carried }));
        let step = as_rows(self.push(owned(query.recursive_term))?)?;
        self.earlier_rows.pop();
        let query = RecursiveQuery::try_new(name, first.into(), step.into(), query.is_distinct)?;
        Ok(Pushed { plan: LogicalPlan::RecursiveQuery(query), domain })
    }

    fn union(&mut self, inputs: Vec<Arc<LogicalPlan>>, schema: &DFSchema) -> Result<Pushed> {
        let domain = self.new_columns();
        let united = [schema.columns(), domain.clone()].concat();
        let inputs = inputs.into_iter().map(|input| {
            let columns = columns_of(&input);
            let pushed = self.push(owned(input))?;
            let values = columns.into_iter().chain(as_values(&pushed.domain));
            project(pushed.plan, values.zip(&united).map(|(value, it)| named(value, it)))
        });
        Ok(Pushed { plan: union_all(inputs.collect::<Result<_>>()?)?, domain })
    }
}
