//! Prints planned expressions as the SQL that a user would have written.

use cubegate_base::expressions::changes_values;
use cubegate_functions::cast::converted_type;
use cubegate_functions::declared::HasProperties;
use cubegate_functions::property::Property;
use cubegate_protocol::text::quote_text;
use cubegate_storage::catalog::ColumnType;
use cubegate_syntax::types::type_sql;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Cast, Expr, Operator, ScalarUDF, TryCast};
use datafusion::scalar::ScalarValue;

/// Prints an expression for a message, without tables and without the casts that planning adds.
pub fn as_written(expression: &Expr) -> String {
    SqlPrinter { column: &|column| column.name.clone(), keeps_cast: &|_, _| false }.of(expression)
}

/// Prints an expression as [`as_written`] does, but keeps the casts that change a value.
pub fn with_casts(expression: &Expr, schema: &DFSchema) -> String {
    SqlPrinter {
        column: &|column| column.name.clone(),
        keeps_cast: &|value, to| changes_values(value, to, schema),
    }
    .of(expression)
}

pub struct SqlPrinter<'a> {
    pub column: &'a dyn Fn(&Column) -> String,
    pub keeps_cast: &'a dyn Fn(&Expr, &DataType) -> bool,
}

impl SqlPrinter<'_> {
    pub fn of(&self, expression: &Expr) -> String {
        let not = |negated: bool| if negated { " NOT" } else { "" };
        match expression {
            Expr::Column(column) => (self.column)(column),
            Expr::Alias(alias) => self.of(&alias.expr),
            Expr::Literal(value, _) => literal(value),
            Expr::Cast(Cast { expr, field }) => self.cast("CAST", expr, field.data_type()),
            Expr::TryCast(TryCast { expr, field }) => self.cast("TRY_CAST", expr, field.data_type()),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                format!("{} {op} {}", self.operand(left), self.operand(right))
            }
            Expr::Not(operand) => format!("NOT {}", self.operand(operand)),
            Expr::IsNull(operand) => format!("{} IS NULL", self.operand(operand)),
            Expr::IsNotNull(operand) => format!("{} IS NOT NULL", self.operand(operand)),
            Expr::Like(like) => {
                let keyword = if like.case_insensitive { "ILIKE" } else { "LIKE" };
                format!(
                    "{}{} {keyword} {}",
                    self.operand(&like.expr),
                    not(like.negated),
                    self.operand(&like.pattern)
                )
            }
            Expr::Between(Between { expr, negated, low, high }) => format!(
                "{}{} BETWEEN {} AND {}",
                self.operand(expr),
                not(*negated),
                self.operand(low),
                self.operand(high)
            ),
            Expr::InList(within) => format!(
                "{}{} IN ({})",
                self.operand(&within.expr),
                not(within.negated),
                self.list(&within.list)
            ),
            Expr::Case(Case { expr, when_then_expr, else_expr }) => {
                let whens = when_then_expr
                    .iter()
                    .map(|(when, then)| format!("WHEN {} THEN {}", self.of(when), self.of(then)));
                let otherwise = else_expr.iter().map(|value| format!("ELSE {}", self.of(value)));
                format!(
                    "CASE {} END",
                    Vec::from_iter(expr.iter().map(|operand| self.of(operand)).chain(whens).chain(otherwise))
                        .join(" ")
                )
            }
            Expr::ScalarFunction(call) => {
                match (operator_of(&call.func), call.args.as_slice(), converted_type(&call.func)) {
                    (Some(operator), [left, right], _) => {
                        format!("{} {operator} {}", self.operand(left), self.operand(right))
                    }
                    (_, [value], Some(to)) => self.cast("CAST", value, to),
                    _ => format!("{}({})", call.name(), self.list(&call.args)),
                }
            }
            Expr::AggregateFunction(call) => self.aggregate(call),
            other => {
                let worded = |part| Ok(Transformed::yes(Column::new_unqualified(self.operand(&part)).into()));
                let outline = other.clone().map_children(worded);
                outline.as_ref().map_or(other, |it| &it.data).human_display().to_string()
            }
        }
    }

    fn operand(&self, operand: &Expr) -> String {
        match operand {
            Expr::Cast(Cast { expr, field }) if !(self.keeps_cast)(expr, field.data_type()) => {
                self.operand(expr)
            }
            Expr::Column(_) | Expr::Literal(..) | Expr::Cast(_) | Expr::Case(_) => self.of(operand),
            Expr::ScalarFunction(call) if operator_of(&call.func).is_none() => self.of(operand),
            _ => format!("({})", self.of(operand)),
        }
    }

    fn list(&self, items: &[Expr]) -> String {
        Vec::from_iter(items.iter().map(|item| self.of(item))).join(", ")
    }

    fn cast(&self, keyword: &str, value: &Expr, to: &DataType) -> String {
        match ColumnType::from_arrow(to).ok().filter(|_| (self.keeps_cast)(value, to)) {
            Some(to) => format!("{keyword}({} AS {})", self.of(value), type_sql(&to).to_uppercase()),
            None => self.of(value),
        }
    }

    fn aggregate(&self, AggregateFunction { func, params }: &AggregateFunction) -> String {
        let distinct = if params.distinct { "DISTINCT " } else { "" };
        let arguments = self.list(&params.args);
        let filter = params
            .filter
            .as_ref()
            .map(|filter| format!(" FILTER (WHERE {})", self.of(filter)))
            .unwrap_or_default();
        match func.properties().iter().find(|it| matches!(it, Property::WrittenAs(_) | Property::Intersects))
        {
            Some(Property::WrittenAs(form)) => form.replace("{}", &arguments) + &filter,
            Some(_) => format!("COUNT(DISTINCT {})", self.of(&params.args[0])),
            None => format!("{}({distinct}{arguments}){filter}", func.name().to_uppercase()),
        }
    }
}

fn operator_of(function: &ScalarUDF) -> Option<Operator> {
    function
        .properties()
        .iter()
        .find_map(|it| if let Property::Infix(operator) = it { Some(*operator) } else { None })
}

fn literal(value: &ScalarValue) -> String {
    let text =
        value.cast_to(&DataType::Utf8).ok().and_then(|text| text.try_as_str().flatten().map(str::to_owned));
    match text {
        None => "NULL".to_owned(),
        Some(text) if value.data_type().is_numeric() || value.data_type() == DataType::Boolean => text,
        Some(text) => quote_text(&text),
    }
}
