//! Simplifies expressions. Each rule gives the same value for every row, NULL included.
//!
//! ```sql
//! WHERE NOT (a < 1 + 1) AND s LIKE 'x' AND b BETWEEN 1 AND 5 AND c IN (1, 2)
//! -- becomes
//! WHERE a >= 2 AND s = 'x' AND b >= 1 AND b <= 5 AND (c = 1 OR c = 2)
//! ```

use std::sync::{Arc, LazyLock};

use cubegate_base::error::Result;
use cubegate_base::expressions::{has_part, has_subquery, is_comparison, is_widening};
use cubegate_base::plans::{map_operands, map_values};
use cubegate_functions::analysis::may_fail;
use cubegate_functions::cast::{converted_type, opaque_cast};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{
    conjunction, disjunction, merge_schema, split_binary_owned, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Like, LogicalPlan, Operator, TryCast, Volatility,
    binary_expr, lit, not,
};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;

use super::floats::normalize_floats_in;
use super::guards::guard_arguments;

/// A list of more values is quicker to look up than to compare with one by one.
const LONGEST_SHORT_LIST: usize = 3;

static CONTEXT: LazyLock<SimplifyContext> = LazyLock::new(|| SimplifyContext::builder().build());

pub struct Simplifier {
    context: SimplifyContext,
    /// Whether the optional rules apply. Without them only functions and constants are worked out.
    has_rules: bool,
}

pub fn simplify_plan(
    plan: LogicalPlan,
    has_rules: bool,
    options: &Arc<ConfigOptions>,
) -> Result<LogicalPlan> {
    let simplified = plan.transform_up(|node| {
        let schema = match node.inputs()[..] {
            _ if matches!(node, LogicalPlan::TableScan(_)) => return Ok(Transformed::no(node)),
            [only] => only.schema().clone(),
            ref inputs => merge_schema(inputs).into(),
        };
        let context = SimplifyContext::builder().with_config_options(options.clone()).with_schema(schema);
        let simplifier = Simplifier { context: context.build(), has_rules };
        map_values(node, |value| simplifier.simplify(value, false)).map(Transformed::yes)
    });
    Ok(simplified?.data)
}

/// Evaluates a constant expression. Returns `None` if its value is not the same for all rows.
pub fn constant_of(value: Expr) -> Result<Option<ScalarValue>> {
    let is_open =
        |it: &Expr| matches!(it, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::Placeholder(_));
    if has_part(&value, is_open) || has_subquery(&value) || value.is_volatile() {
        return Ok(None);
    }
    evaluate(&Simplifier::new(DFSchema::empty().into()).simplify(value, false)?).map(Some)
}

/// Prepares an expression that is evaluated outside of a plan.
pub fn executable(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let simple = Simplifier::new(schema.clone().into()).simplify(value, false)?;
    Ok(simple.transform_up(|part| normalize_floats_in(part, schema).map(Transformed::yes))?.data)
}

fn evaluate(constant: &Expr) -> Result<ScalarValue> {
    static SETTING: LazyLock<(DFSchema, RecordBatch, ExecutionProps)> = LazyLock::new(|| {
        let size = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &size);
        let mut properties = ExecutionProps::new();
        properties.mark_start_execution(CONTEXT.config_options().clone());
        (DFSchema::empty(), row.expect("it has no columns"), properties)
    });
    let (schema, row, properties) = &*SETTING;
    match constant {
        Expr::Literal(value, _) => Ok(value.clone()),
        _ => {
            let physical = create_physical_expr(constant, schema, properties, &Default::default())?;
            match physical.evaluate(row)? {
                datafusion::logical_expr::ColumnarValue::Scalar(value) => Ok(value),
                values => ScalarValue::try_from_array(&values.into_array(1)?, 0),
            }
        }
    }
}

fn truth_of(condition: &Expr) -> Option<Option<bool>> {
    if let Some(ScalarValue::Boolean(truth)) = condition.as_literal() { Some(*truth) } else { None }
}

/// Whether the operation gives one value for all rows, since its operands are literals.
fn is_foldable(part: &Expr) -> bool {
    let is_steady = match part {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Volatile,
        Expr::BinaryExpr(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::Negative(_) | Expr::Not(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsUnknown(_) | Expr::IsNotUnknown(_) => true,
        Expr::IsTrue(_) | Expr::IsNotTrue(_) | Expr::IsFalse(_) | Expr::IsNotFalse(_) => true,
        Expr::Like(_) | Expr::InList(_) | Expr::Case(_) => true,
        _ => false,
    };
    let look = |it: &Expr| {
        Ok(if it.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    is_steady && matches!(part.apply_children(look), Ok(TreeNodeRecursion::Continue))
}

impl Simplifier {
    pub fn new(schema: DFSchemaRef) -> Self {
        let context = SimplifyContext::builder()
            .with_config_options(CONTEXT.config_options().clone())
            .with_schema(schema);
        Self { context: context.build(), has_rules: true }
    }

    fn type_of(&self, value: &Expr) -> Result<DataType> {
        value.get_type(self.context.schema().as_ref())
    }

    /// Simplifies the expression and its operands. `is_optional` says that not every row evaluates it.
    pub fn simplify(&self, expression: Expr, is_optional: bool) -> Result<Expr> {
        let has_branches = match &expression {
            Expr::Column(_) | Expr::Literal(..) => return Ok(expression),
            Expr::ScalarFunction(call) => call.func.short_circuits(),
            other => matches!(other, Expr::Case(_)),
        };
        let part = map_operands(expression, |it| self.simplify(it, is_optional || has_branches))?;
        self.step(part, is_optional)
    }

    /// Simplifies one operation, whose operands are simple already.
    fn step(&self, mut part: Expr, is_optional: bool) -> Result<Expr> {
        if let Expr::ScalarFunction(call) = &mut part {
            match call.func.simplify(std::mem::take(&mut call.args), &self.context)? {
                ExprSimplifyResult::Original(arguments) => call.args = arguments,
                ExprSimplifyResult::Simplified(simpler) => return self.simplify(simpler, is_optional),
            }
        }
        if is_foldable(&part) {
            let is_cast = matches!(&part, Expr::Cast(_))
                || matches!(&part, Expr::ScalarFunction(it) if converted_type(&it.func).is_some());
            match evaluate(&normalize_floats_in(part.clone(), self.context.schema())?) {
                Ok(value) => return Ok(lit(value)),
                // A text that is no date is a mistake in the statement, whatever rows there are.
                Err(error) if is_cast && !is_optional => return Err(error),
                Err(_) => return Ok(part),
            }
        }
        let again = |part| self.step(part, is_optional);
        Ok(match part {
            Expr::Cast(Cast { expr, field }) => self.cast(*expr, field.data_type(), false)?,
            Expr::TryCast(TryCast { expr, field }) => self.cast(*expr, field.data_type(), true)?,
            Expr::Between(Between { expr, negated, low, high }) => {
                let within = again(again(expr.clone().gt_eq(*low))?.and(again(expr.lt_eq(*high))?))?;
                if negated { again(not(within))? } else { within }
            }
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => guard_arguments(part),
            _ if !self.has_rules => part,
            Expr::Not(operand) => negation(*operand),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                self.connective(*left, op, *right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
                self.comparison(*left, op, *right)?
            }
            Expr::InList(within) => self.list(within)?,
            Expr::Like(Like { expr, pattern, negated, case_insensitive: false, escape_char: None })
                if pattern
                    .as_literal()
                    .and_then(|it| it.try_as_str()?)
                    .is_some_and(|it| !it.contains(['%', '_', '\\']))
                    && self.type_of(&expr)? == self.type_of(&pattern)? =>
            {
                binary_expr(*expr, if negated { Operator::NotEq } else { Operator::Eq }, *pattern)
            }
            Expr::Case(case) if case.expr.is_none() => self.case(case)?,
            other => other,
        })
    }

    /// Builds a cast, and hides it where DataFusion would misuse it. Its scans drop a cast from a comparison even if
    /// the cast rounds or fails. It also casts a column's least and greatest value, although text has another order.
    fn cast(&self, value: Expr, to: &DataType, misfits_are_null: bool) -> Result<Expr> {
        let from = self.type_of(&value)?;
        let is_exact = is_widening(&from, to) || from.is_null();
        let changes_order = from.is_string() != to.is_string() && !from.is_binary() && !to.is_binary();
        Ok(if from == *to {
            value
        } else if !is_exact && (misfits_are_null || changes_order || to.is_numeric() && !to.is_floating()) {
            opaque_cast(value, to, misfits_are_null)
        } else {
            datafusion::logical_expr::cast(value, to.clone())
        })
    }

    /// Returns the operand of a cast that keeps all values apart and in order, and the constant in that operand's type.
    fn uncast<'a>(&self, value: &'a Expr, constant: &Expr) -> Option<(&'a Expr, Expr)> {
        let (Expr::Cast(Cast { expr, field }), Some(constant)) = (value, constant.as_literal()) else {
            return None;
        };
        let (from, to) = (self.type_of(expr).ok()?, field.data_type());
        let keeps_values =
            is_widening(&from, to) || from == DataType::Date32 && matches!(to, DataType::Timestamp(_, None));
        let narrow = keeps_values.then(|| constant.cast_to(&from).ok())??;
        (narrow.cast_to(to).ok()? == *constant).then(|| (&**expr, lit(narrow)))
    }

    fn comparison(&self, left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
        if [&left, &right].iter().any(|it| it.as_literal().is_some_and(ScalarValue::is_null)) {
            return Ok(lit(ScalarValue::Boolean(None)));
        } else if let Some(swapped) =
            operator.swap().filter(|_| left.as_literal().is_some() && right.as_literal().is_none())
        {
            return self.comparison(right, swapped, left);
        }
        Ok(match (self.uncast(&left, &right), truth_of(&right), operator) {
            (Some((value, constant)), ..) => self.comparison(value.clone(), operator, constant)?,
            (_, Some(Some(true)), Operator::Eq) | (_, Some(Some(false)), Operator::NotEq) => left,
            _ => binary_expr(left, operator, right),
        })
    }

    fn list(&self, InList { mut expr, mut list, negated }: InList) -> Result<Expr> {
        let narrow = list.iter().map(|it| self.uncast(&expr, it)).collect::<Option<Vec<_>>>();
        if let Some(narrow) = narrow.filter(|it| !it.is_empty()) {
            (expr, list) = (Box::new(narrow[0].0.clone()), narrow.into_iter().map(|(_, it)| it).collect());
        }
        if list.len() != 1
            && (list.is_empty() || list.len() > LONGEST_SHORT_LIST || expr.try_as_col().is_none())
        {
            return Ok(Expr::InList(InList { expr, list, negated }));
        }
        let each = list.into_iter().map(|it| self.comparison(*expr.clone(), Operator::Eq, it));
        let any = disjunction(each.collect::<Result<Vec<_>>>()?).unwrap_or_default();
        Ok(if negated { negation(any) } else { any })
    }

    fn connective(&self, left: Expr, operator: Operator, right: Expr) -> Expr {
        let decisive = operator == Operator::Or;
        match (truth_of(&left).flatten(), truth_of(&right).flatten()) {
            (Some(truth), _) | (_, Some(truth)) if truth == decisive => lit(decisive),
            (Some(_), _) => right,
            (_, Some(_)) => left,
            _ if decisive => self.alternatives(left, right),
            _ => left.and(right),
        }
    }

    /// `(k AND a) OR (k AND b)` becomes `k AND (a OR b)`, in which `k` can be a join's key.
    fn alternatives(&self, left: Expr, right: Expr) -> Expr {
        let (ours, theirs) = (split_conjunction(&left), split_conjunction(&right));
        let is_common =
            |it: &&Expr| theirs.contains(it) && !it.is_volatile() && !may_fail(it, self.context.schema());
        let common = Vec::from_iter(ours.iter().copied().filter(is_common).cloned());
        if common.is_empty() {
            return merged_lists(left, right);
        }
        let rest = |side: Expr| {
            conjunction(split_conjunction_owned(side).into_iter().filter(|it| !common.contains(it)))
        };
        let either = rest(left).zip(rest(right)).map(|(left, right)| merged_lists(left, right));
        conjunction(common.into_iter().chain(either)).unwrap_or_default()
    }

    fn case(&self, mut case: Case) -> Result<Expr> {
        let is_known = |(when, _): &(Box<Expr>, Box<Expr>)| truth_of(when).is_some();
        if !case.when_then_expr.iter().any(is_known) {
            return Ok(Expr::Case(case));
        }
        let result = self.type_of(&Expr::Case(case.clone()))?;
        if let Some(sure) =
            case.when_then_expr.iter().position(|(when, _)| truth_of(when) == Some(Some(true)))
        {
            case.else_expr = case.when_then_expr.drain(sure..).next().map(|(_, then)| then);
        }
        case.when_then_expr.retain(|branch| !is_known(branch));
        let simpler = match case.when_then_expr.is_empty() {
            true => case.else_expr.map_or_else(|| ScalarValue::try_from(&result).map(lit), |it| Ok(*it))?,
            false => Expr::Case(case),
        };
        self.cast(simpler, &result, false)
    }
}

/// Negates the condition. Floats have a total order here, so every comparison has an opposite.
fn negation(condition: Expr) -> Expr {
    match condition {
        Expr::Not(operand) => *operand,
        Expr::IsNull(operand) => Expr::IsNotNull(operand),
        Expr::IsNotNull(operand) => Expr::IsNull(operand),
        Expr::InList(within) => Expr::InList(InList { negated: !within.negated, ..within }),
        Expr::Like(like) => Expr::Like(Like { negated: !like.negated, ..like }),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            negation(*left).or(negation(*right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            negation(*left).and(negation(*right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some(opposite) = op.negate().filter(|_| is_comparison(op)) =>
        {
            binary_expr(*left, opposite, *right)
        }
        other => not(other),
    }
}

/// `x = 1 OR x = 2 OR x = 3 OR x = 4` becomes `x IN (1, 2, 3, 4)`.
fn merged_lists(left: Expr, right: Expr) -> Expr {
    /// Counts the values that the condition compares the column with. Returns `None` if it does anything else.
    fn count_values(condition: &Expr, column: &Expr) -> Option<usize> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(count_values(right, column)? + count_values(left, column)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if **left == *column => {
                right.as_literal().map(|_| 1)
            }
            Expr::InList(InList { expr, list, negated: false }) if **expr == *column => Some(list.len()),
            _ => None,
        }
    }
    let Expr::BinaryExpr(BinaryExpr { left: column, op: Operator::Eq, .. }) = &right else {
        return left.or(right);
    };
    let (column, either) = (*column.clone(), left.or(right));
    if column.try_as_col().is_none()
        || count_values(&either, &column).is_none_or(|it| it <= LONGEST_SHORT_LIST)
    {
        return either;
    }
    let lists = split_binary_owned(either, Operator::Or).into_iter().map(|part| match part {
        Expr::InList(within) => within.list,
        Expr::BinaryExpr(equality) => vec![*equality.right],
        _ => Vec::new(),
    });
    column.in_list(lists.flatten().collect(), false)
}
