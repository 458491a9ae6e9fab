//! Where a decimal meets a float, both become doubles, as in Spark.
//!
//! DataFusion would make both decimals. Since `0.5` is a decimal here, `ratio > 0.5` would then fail on
//! NaN and on large values, and take small ones for zero.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use crate::error::Result;

/// Runs before DataFusion's own coercion, and applies that as it goes, so that operands' types are final.
#[derive(Debug)]
pub struct FloatsAbsorbDecimals;

impl AnalyzerRule for FloatsAbsorbDecimals {
    fn name(&self) -> &str {
        "floats_absorb_decimals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !has_decimals(&plan)? {
            return Ok(plan);
        }
        plan.transform_up_with_subqueries(coerce_node).map(|coerced| coerced.data)
    }
}

fn has_decimals(plan: &LogicalPlan) -> Result<bool> {
    let makes_decimal = |part: &Expr| {
        let is_typed_by_itself = matches!(part, Expr::Literal(..) | Expr::Cast(_) | Expr::TryCast(_));
        Ok(is_typed_by_itself && part.get_type(&DFSchema::empty()).is_ok_and(|found| found.is_decimal()))
    };
    let stop_if = |found| Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    let search = plan.apply_with_subqueries(|node| {
        let has_column = node.schema().fields().iter().any(|field| field.data_type().is_decimal());
        if has_column {
            stop_if(true)
        } else {
            node.apply_expressions(|expression| stop_if(expression.exists(makes_decimal)?))
        }
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

fn coerce_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let mut stock = TypeCoercionRewriter::new(&schema);
    let plan = plan.map_expressions(|expression| {
        let name = names.save(&expression);
        let coerced = expression.transform_up(|mut part| {
            align_operands(&mut part, &schema)?;
            stock.f_up(part)
        });
        Ok(Transformed::yes(name.restore(coerced?.data)))
    });
    let mut plan = plan?.data;
    match &mut plan {
        LogicalPlan::Join(join) => {
            join.on.iter_mut().try_for_each(|(left, right)| align([left, right], &schema))?
        }
        LogicalPlan::Union(union) => {
            let is_float = |column: usize| {
                union.inputs.iter().any(|input| input.schema().field(column).data_type().is_floating())
            };
            let floats: Vec<_> = (0..union.schema.fields().len()).map(is_float).collect();
            union.inputs.iter_mut().try_for_each(|input| align_columns(input, &floats))?;
        }
        _ => {}
    }
    stock.coerce_plan(plan)?.recompute_schema().map(Transformed::yes)
}

fn align_operands(expression: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expression {
        Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() => {
            align([&mut *binary.left, &mut *binary.right], schema)
        }
        Expr::Between(between) => align([&mut *between.expr, &mut *between.low, &mut *between.high], schema),
        Expr::InList(within) => align([&mut *within.expr].into_iter().chain(&mut within.list), schema),
        Expr::Case(case) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            align(whens.into_iter().chain(case.expr.as_deref_mut()), schema)?;
            align(thens.into_iter().chain(case.else_expr.as_deref_mut()), schema)
        }
        Expr::ScalarFunction(call) => match call.func.name() {
            "coalesce" | "greatest" | "least" | "make_array" | "nullif" | "nvl" => {
                align(&mut call.args, schema)
            }
            "nvl2" => align(call.args.iter_mut().skip(1), schema),
            _ => Ok(()),
        },
        Expr::InSubquery(within) => {
            align_with_subquery(&mut within.expr, &mut within.subquery.subquery, schema)
        }
        Expr::SetComparison(within) => {
            align_with_subquery(&mut within.expr, &mut within.subquery.subquery, schema)
        }
        _ => Ok(()),
    }
}

fn align<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let typed =
        peers.into_iter().map(|peer| Ok((peer.get_type(schema)?, peer))).collect::<Result<Vec<_>>>()?;
    if typed.iter().any(|(found, _)| found.is_floating()) {
        for (_, peer) in typed.into_iter().filter(|(found, _)| found.is_decimal()) {
            *peer = cast(std::mem::take(peer), DataType::Float64);
        }
    }
    Ok(())
}

fn align_with_subquery(value: &mut Expr, subquery: &mut Arc<LogicalPlan>, schema: &DFSchema) -> Result<()> {
    let value_type = value.get_type(schema)?;
    if value_type.is_decimal() && subquery.schema().field(0).data_type().is_floating() {
        *value = cast(std::mem::take(value), DataType::Float64);
    }
    align_columns(subquery, &[value_type.is_floating()])
}

/// Makes doubles of the decimal columns for which `meets_float` holds.
fn align_columns(plan: &mut Arc<LogicalPlan>, meets_float: &[bool]) -> Result<()> {
    let changes = |column: usize| {
        meets_float.get(column) == Some(&true) && plan.schema().field(column).data_type().is_decimal()
    };
    if (0..plan.schema().fields().len()).any(changes) {
        let columns =
            plan.schema().columns().into_iter().enumerate().map(|(place, column)| match changes(place) {
                true => cast(column.clone().into(), DataType::Float64)
                    .alias_qualified(column.relation, column.name),
                false => column.into(),
            });
        *plan =
            Arc::new(LogicalPlanBuilder::from(plan.clone()).project(columns.collect::<Vec<_>>())?.build()?);
    }
    Ok(())
}
