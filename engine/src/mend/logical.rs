use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, FunctionalDependencies, NullEquality};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Aggregate, Expr, Join, JoinType, LogicalPlan, Projection, SubqueryAlias, Unnest, Window,
};
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use crate::error::Result;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub fn logical_rules() -> Vec<Rule> {
    let mended = Optimizer::new().rules.into_iter().flat_map(|rule| match rule.name() {
        "eliminate_cross_join" => vec![Arc::new(UnlessNullsMatch(rule)) as Rule],
        // Whether a key that divides by zero fails would depend on whether it is shown.
        "eliminate_group_by_constant" => Vec::new(),
        "replace_distinct_aggregate" | "eliminate_duplicated_expr" | "optimize_projections" => {
            vec![Arc::new(ForgetDependencies), rule]
        }
        _ => vec![rule],
    });
    mended.collect()
}

fn has_node(plan: &LogicalPlan, is_wanted: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let visit = |node: &LogicalPlan| {
        Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    Ok(plan.apply_with_subqueries(visit)? == TreeNodeRecursion::Stop)
}

/// In reordering joins, that rule would let NULLs match in all of them if they do in one.
#[derive(Debug)]
struct UnlessNullsMatch(Rule);

impl OptimizerRule for UnlessNullsMatch {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let matches_nulls = |node: &LogicalPlan| {
            matches!(
                node,
                LogicalPlan::Join(Join {
                    join_type: JoinType::Inner,
                    null_equality: NullEquality::NullEqualsNull,
                    ..
                })
            )
        };
        if has_node(&plan, matches_nulls)? { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

/// A grouping takes a key that was unique before a join for the key of its whole result. The rules that follow
/// would then drop the other keys from GROUP BY and ORDER BY.
#[derive(Debug)]
struct ForgetDependencies;

impl OptimizerRule for ForgetDependencies {
    fn name(&self) -> &str {
        "forget_dependencies"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let is_misled = |node: &LogicalPlan| {
            matches!(node, LogicalPlan::Aggregate(Aggregate { schema, group_expr, .. })
                if schema.functional_dependencies().iter().any(|it| it.source_indices.len() < group_expr.len()))
        };
        if !has_node(&plan, is_misled)? {
            return Ok(Transformed::no(plan));
        }
        plan.transform_up_with_subqueries(|mut node| {
            if let LogicalPlan::Aggregate(Aggregate { schema, .. })
            | LogicalPlan::Join(Join { schema, .. })
            | LogicalPlan::Projection(Projection { schema, .. })
            | LogicalPlan::SubqueryAlias(SubqueryAlias { schema, .. })
            | LogicalPlan::Unnest(Unnest { schema, .. })
            | LogicalPlan::Window(Window { schema, .. }) = &mut node
            {
                *schema = DFSchema::clone(schema)
                    .with_functional_dependencies(FunctionalDependencies::empty())?
                    .into();
            }
            Ok(Transformed::yes(node))
        })
    }
}

/// The planner gives a cast among the arguments of GROUPING an alias, and then cannot find it among the keys.
#[derive(Debug)]
pub struct PlainGroupingArguments;

impl AnalyzerRule for PlainGroupingArguments {
    fn name(&self) -> &str {
        "plain_grouping_arguments"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_grouping =
            |call: &Expr| matches!(call, Expr::AggregateFunction(call) if call.func.name() == "grouping");
        if !has_node(
            &plan,
            |node| matches!(node, LogicalPlan::Aggregate(it) if it.aggr_expr.iter().any(is_grouping)),
        )? {
            return Ok(plan);
        }
        let mended = plan.transform_up_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|call| match is_grouping(&call) {
                true => Ok(Transformed::yes(names.save(&call).restore(call.unalias_nested().data))),
                false => Ok(Transformed::no(call)),
            })
        });
        Ok(mended?.data)
    }
}
