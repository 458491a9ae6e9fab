//! Holds the parts of a call of an aggregate or a window function, and finds the columns that an expression reads.

use cubegate_base::expressions::subquery_of;
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::sql::sqlparser::ast::{self, OrderByExpr, WindowType};
use datafusion::sql::sqlparser::tokenizer::Location;

/// A call, taken apart.
pub struct Call {
    pub name: String,
    pub place: Location,
    pub arguments: Vec<ast::Expr>,
    pub is_distinct: bool,
    pub order: Vec<OrderByExpr>,
    pub is_within_group: bool,
    pub filter: Option<ast::Expr>,
    pub nulls: Option<NullTreatment>,
    pub window: Option<WindowType>,
}

/// Returns the columns that an expression reads, of its own query and of enclosing ones, also through its subqueries.
pub fn columns_read_by(expression: &Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    let _ = expression.apply(|part| {
        let inner = subquery_of(part).into_iter().flat_map(|it| &it.outer_ref_columns);
        columns.extend(inner.chain([part]).filter_map(|it| match it {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Some(column.clone()),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}
