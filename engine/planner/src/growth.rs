//! Refuses the plans whose expressions would grow exponentially while they are optimized, which nothing can cancel.

use cubegate_base::error::{Result, bail};
use cubegate_base::expressions::subquery_of;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use cubegate_syntax::limits::{require_few_steps, require_shallow_subquery, require_shallow_type};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The most parts that an expression may gain when all that it repeats is written out.
const MOST_REPEATED: u64 = 100_000;

pub fn require_bounded(plan: &LogicalPlan) -> Result<()> {
    column_sizes(plan, 0, &mut 0).map(drop)
}

/// Returns how large each column is as an expression over the tables, which is what a condition on it is turned into.
fn column_sizes(plan: &LogicalPlan, depth: usize, operators: &mut usize) -> Result<Vec<u64>> {
    require_shallow_subquery(depth)?;
    *operators += 1;
    require_few_steps(*operators)?;
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| Ok((&**input.schema(), column_sizes(input, depth, operators)?)));
    let (inputs, mut sizes) = (inputs.collect::<Result<Vec<_>>>()?, Vec::new());
    plan.apply_expressions(|expression| {
        let mut written = 0;
        let inlined = size(expression, &inputs);
        expression.apply(|part| {
            written += 1;
            subquery_of(part)
                .map(|it| column_sizes(&it.subquery, depth + 1, operators))
                .transpose()
                .map(|_| TreeNodeRecursion::Continue)
        })?;
        let is_pushed_down =
            matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Sort(_));
        if (if is_pushed_down { inlined } else { size(expression, &[]) }) > 3 * written + MOST_REPEATED {
            bail!(Exhausted, "the statement nests too many expressions that repeat their arguments");
        }
        sizes.push(inlined);
        Ok(TreeNodeRecursion::Continue)
    })?;
    plan.schema()
        .fields()
        .iter()
        .try_for_each(|field| require_shallow_type(field.name(), field.data_type()))?;
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::Projection(_) => return Ok(sizes),
        LogicalPlan::Aggregate(it) => sizes.truncate(it.group_expr.len()),
        LogicalPlan::Union(_) => {
            sizes = Vec::from_iter(
                (0..width)
                    .map(|place| inputs.iter().filter_map(|it| it.1.get(place).copied()).max().unwrap_or(1)),
            )
        }
        _ => sizes = inputs.into_iter().flat_map(|(_, sizes)| sizes).collect(),
    }
    sizes.resize(width, 1);
    Ok(sizes)
}

fn size(expression: &Expr, inputs: &[(&DFSchema, Vec<u64>)]) -> u64 {
    if let Expr::Column(column) = expression {
        let known =
            inputs.iter().find_map(|(schema, sizes)| sizes.get(schema.maybe_index_of_column(column)?));
        return known.copied().unwrap_or(1);
    }
    // This many of the expression's first operands are written twice when it is simplified.
    let mut repeated = match expression {
        Expr::Between(_) => 1,
        Expr::InList(it) if (2..=3).contains(&it.list.len()) => 1,
        Expr::ScalarFunction(call) if call.func.has(Property::FirstNotNull) => {
            call.args.len().saturating_sub(1)
        }
        _ => 0,
    };
    let mut total = 1_u64;
    let _ = expression.apply_children(|part| {
        total = total.saturating_add(size(part, inputs).saturating_mul(if repeated > 0 { 2 } else { 1 }));
        repeated = repeated.saturating_sub(1);
        Ok(TreeNodeRecursion::Continue)
    });
    total
}
