//! Translates a scan's filters into conditions in the server's SQL. A condition may pass more rows than its filter, but
//! never fewer.
//!
//! ```sql
//! SELECT id, name FROM shops WHERE id > 5 AND name < 'm'
//! -- is sent to PostgreSQL as this, since its collation may order texts differently
//! SELECT "id", "name"::text FROM "public"."shops" WHERE "id" > 5
//! ```

use chrono::{DateTime, Datelike, NaiveDateTime};
use cubegate_base::expressions::is_widening;
use cubegate_storage::catalog::ColumnType;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};
use datafusion::scalar::ScalarValue;

use super::columns::RemoteColumn;

const LONGEST_LIST: usize = 1000;
const DEEPEST_CONDITION: usize = 100;

pub struct Conditions<'a>(pub Vec<&'a RemoteColumn>);

impl Conditions<'_> {
    pub fn of(&self, filter: &Expr, depth: usize) -> Option<String> {
        use Operator::*;
        let inner = |part: &Expr| (depth < DEEPEST_CONDITION).then(|| self.of(part, depth + 1)).flatten();
        Some(match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: And, right }) => match (inner(left), inner(right)) {
                (Some(left), Some(right)) => format!("({left} AND {right})"),
                (left, right) => left.or(right)?,
            },
            Expr::BinaryExpr(BinaryExpr { left, op: Or, right }) => {
                format!("({} OR {})", inner(left)?, inner(right)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }) => {
                let (column, op, value) = match self.column(left) {
                    Some(column) => (column, *op, right),
                    None => (self.column(right)?, op.swap()?, left),
                };
                format!("{} {op} {}", column.sql, constant(value, column, op == Eq)?)
            }
            Expr::InList(list) if (1..=LONGEST_LIST).contains(&list.list.len()) => {
                let column = self.column(&list.expr)?;
                let values = list.list.iter().map(|value| constant(value, column, !list.negated));
                let not = if list.negated { "NOT " } else { "" };
                format!("{} {not}IN ({})", column.sql, values.collect::<Option<Vec<_>>>()?.join(", "))
            }
            Expr::IsNull(value) => format!("{} IS NULL", self.column(value)?.sql),
            Expr::IsNotNull(value) => format!("{} IS NOT NULL", self.column(value)?.sql),
            Expr::Not(value) if matches!(**value, Expr::Column(_)) => {
                format!("NOT {}", self.column(value)?.sql)
            }
            Expr::Column(_) => self.column(filter)?.sql.clone(),
            _ => return None,
        })
    }

    /// Finds the column that an expression reads, also through a cast that keeps each value as it is.
    fn column(&self, value: &Expr) -> Option<&RemoteColumn> {
        match value {
            Expr::Column(column) => self.0.iter().copied().find(|it| it.column.name == column.name),
            Expr::Cast(Cast { expr, field }) if matches!(**expr, Expr::Column(_)) => {
                self.column(expr).filter(|it| match (it.column.column_type.to_arrow(), field.data_type()) {
                    (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) => from <= *to,
                    (from, to) => !to.is_floating() && from.is_numeric() && is_widening(&from, to),
                })
            }
            _ => None,
        }
    }
}

/// Writes a literal in the server's SQL, if that is safe. A text is written only for an equality: each collation orders
/// texts in its own way, but texts with equal bytes are equal in all.
fn constant(value: &Expr, column: &RemoteColumn, is_equality: bool) -> Option<String> {
    use ScalarValue::*;
    let Expr::Literal(value, _) = value else { return None };
    // Beyond these years, the servers' types end or their calendars differ.
    let years = if matches!(column.column.column_type, ColumnType::Timestamp { zoned: true, .. }) {
        1971..=2037
    } else {
        1000..=9999
    };
    let moment = |micros: i64| {
        DateTime::from_timestamp_micros(micros)
            .map(|it| it.naive_utc())
            .filter(|it| years.contains(&it.year()))
    };
    let timestamp = |moment: NaiveDateTime| format!("TIMESTAMP '{moment}'");
    match value {
        _ if value.is_null() => None,
        Boolean(_) | Int8(_) | Int16(_) | Int32(_) | Int64(_) => Some(value.to_string()),
        Decimal128(..) => value.cast_to(&DataType::Utf8).ok().map(|text| text.to_string()),
        Date32(days) => {
            Some(format!("DATE '{}'", moment(i64::from((*days)?).checked_mul(86_400_000_000)?)?.date()))
        }
        TimestampMicrosecond(micros, _) => moment((*micros)?).map(timestamp),
        TimestampNanosecond(Some(nanos), _) if nanos % 1000 == 0 => moment(nanos / 1000).map(timestamp),
        _ => {
            let is_plain =
                |text: &&str| text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'\\');
            let text = value.try_as_str()?.filter(is_plain).filter(|text| is_equality && !text.is_empty())?;
            Some(format!("'{}'", text.replace('\'', "''")))
        }
    }
}
