//! Rewrites operators, literals and special forms, so that DataFusion gives them our dialect's meaning.
//!
//! ```sql
//! a DIV b, s RLIKE 'x+', EXTRACT(YEAR FROM d), 1e-1
//! -- become, in Hive's dialect
//! div(a, b), rlike(s, 'x+'), year(d), CAST('1e-1' AS DOUBLE)
//! ```

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail};
use cubegate_functions::operator::{DATE_NUMBER, NEGATIVE};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, CharacterLength, DataType, DateTimeField,
    ExactNumberInfo, Expr, TimezoneInfo, TrimWhereField, TypedString, UnaryOperator, Value,
};

use super::intervals::with_fields;
use super::templates::Expander;
use super::tuples::spell_rows_alike;
use crate::ast::{call, cast, is_number, take, text, variable_in};

const UTF8: [&str; 3] = ["utf8", "utf8mb3", "utf8mb4"];

fn called(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Function(call(name, arguments))
}

fn require_utf8(character_set: &str) -> Result<()> {
    if !UTF8.iter().any(|known| known.eq_ignore_ascii_case(character_set)) {
        bail!(Unsupported, "the character set {character_set} is not supported: all text is utf8mb4");
    }
    Ok(())
}

impl Expander<'_> {
    /// Rewrites one expression, whose operands have been rewritten already.
    pub fn rewrite(&mut self, expression: &mut Expr) -> Result<()> {
        if let Some(variable) = variable_in(expression) {
            *expression = called(&variable, []);
            return Ok(());
        } else if let Some(several) = self.like_several(expression)? {
            *expression = several;
            return Ok(());
        }
        spell_rows_alike(expression);
        let rewritten = match expression {
            _ if self.is_call_in_other_words(expression) => self.as_call(expression)?,
            Expr::Interval(interval) => Some(self.interval(interval)?),
            // Read as a cast, `DECIMAL '1.5'` would lose its fraction.
            Expr::TypedString(TypedString {
                data_type: DataType::Decimal(ExactNumberInfo::None) | DataType::Numeric(ExactNumberInfo::None),
                ..
            }) => {
                bail!(
                    Unsupported,
                    "write {expression} as a number without quotes, or cast it to DECIMAL(p,s)"
                )
            }
            Expr::Function(function) => {
                self.keep_literal_intervals(function)?;
                self.rewrite_call(function)?
            }
            Expr::Identifier(name)
                if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("current_user") =>
            {
                Some(called("current_user", []))
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(**expr, Expr::Value(_)) => {
                Some(called(NEGATIVE, [self.number(expr)]))
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr }
            | Expr::IsTrue(expr)
            | Expr::IsNotTrue(expr)
            | Expr::IsFalse(expr)
            | Expr::IsNotFalse(expr) => {
                self.make_condition(expr);
                None
            }
            Expr::Case { operand: None, conditions, .. } => {
                conditions.iter_mut().for_each(|when| self.make_condition(&mut when.condition));
                None
            }
            // After a subscript, DataFusion takes a field's name only as a string.
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain.iter_mut().skip_while(|it| matches!(it, AccessExpr::Dot(_))) {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        *access = AccessExpr::Dot(text(field.value.to_lowercase()));
                    }
                }
                None
            }
            Expr::BinaryOp { left, op, right } => self.operation(left, op, right)?,
            Expr::InList { expr, list, negated } => match expr.as_ref() {
                Expr::Tuple(row) => Some(self.row_in(row, list, *negated)?),
                _ => None,
            },
            // DataFusion knows only the backslash as an escape character.
            Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
                if let Some(escape) = escape_char.take() {
                    **pattern = called("with_backslashes", [take(pattern), Expr::Value(escape)]);
                }
                None
            }
            Expr::RLike { negated, expr, pattern, .. } => Some(self.expand(
                if *negated { "NOT rlike($1, $2)" } else { "rlike($1, $2)" },
                [take(expr), take(pattern)],
            )?),
            Expr::Extract { field, expr, .. } => self
                .extraction(&field.to_string())
                .map(|meaning| self.expand(meaning, [take(expr)]))
                .transpose()?,
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) }
                if *unit != DateTimeField::NoDateTime =>
            {
                Some(called("date_trunc", [text(unit.to_string()), take(expr)]))
            }
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let start = substring_from
                    .take()
                    .map_or(Expr::value(Value::Number("1".to_owned(), false)), |start| *start);
                Some(self.substring(take(expr), start, substring_for.take().map(|length| *length))?)
            }
            // MySQL removes the whole text, where others remove each of its characters.
            Expr::Trim { trim_where, trim_what: Some(unwanted), expr, .. }
                if self.setting.dialect == SqlDialect::Mysql =>
            {
                let meaning = match trim_where {
                    Some(TrimWhereField::Leading) => "trim_start($1, $2)",
                    Some(TrimWhereField::Trailing) => "trim_end($1, $2)",
                    _ => "trim_end(trim_start($1, $2), $2)",
                };
                Some(self.expand(meaning, [take(expr), take(unwanted)])?)
            }
            Expr::Cast { data_type: DataType::Interval { fields: Some(fields), .. }, .. } => {
                let fields = *fields;
                Some(with_fields(take(expression), fields))
            }
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
                ..
            } => self.mysql_cast(expr, data_type)?,
            Expr::Convert { is_try: false, expr, data_type, charset, .. } => {
                charset.iter().try_for_each(|name| require_utf8(&name.to_string()))?;
                let data_type = data_type.take().map_or(DataType::String(None), jdbc_type);
                Some(self.mysql_cast(expr, &data_type)?.unwrap_or_else(|| cast(take(expr), data_type)))
            }
            Expr::Collate { expr, collation } => match collation.to_string().to_lowercase() {
                name if name.trim_matches(['\'', '`']).ends_with("_bin") => Some(take(expr)),
                name => bail!(
                    Unsupported,
                    "the collation {name} is not supported: strings compare by their bytes"
                ),
            },
            Expr::Prefixed { prefix, value } => {
                Some(require_utf8(prefix.value.trim_start_matches('_')).map(|()| take(value))?)
            }
            Expr::Value(literal) => match &mut literal.value {
                // 0.1 is a decimal, but 1e-1 is a double.
                Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                    Some(cast(text(std::mem::take(digits)), DataType::Double(ExactNumberInfo::None)))
                }
                Value::NationalStringLiteral(national) => Some(text(std::mem::take(national))),
                _ => None,
            },
            _ => None,
        };
        if let Some(rewritten) = rewritten {
            *expression = rewritten;
        }
        Ok(())
    }

    /// Casts to BOOLEAN what may be a number, in MySQL's dialect, where any number is a condition.
    pub fn make_condition(&self, expression: &mut Expr) {
        use BinaryOperator::*;
        let may_be_number = match &mut *expression {
            Expr::Nested(inner) => return self.make_condition(inner),
            Expr::BinaryOp { op, .. } => matches!(
                op,
                Plus | Minus | Multiply | Divide | MyIntegerDivide | Modulo | BitwiseAnd | BitwiseOr
            ),
            Expr::UnaryOp { op, .. } => *op == UnaryOperator::Minus,
            other => matches!(
                other,
                Expr::Identifier(_)
                    | Expr::CompoundIdentifier(_)
                    | Expr::Value(_)
                    | Expr::Function(_)
                    | Expr::Case { .. }
            ),
        };
        if may_be_number && self.setting.dialect == SqlDialect::Mysql {
            *expression = cast(take(expression), DataType::Boolean);
        }
    }

    /// Returns the operand as a number. In MySQL a date is a number too.
    fn number(&self, operand: &mut Expr) -> Expr {
        match self.setting.dialect {
            SqlDialect::Mysql if !is_number(operand) => called(DATE_NUMBER, [take(operand)]),
            _ => take(operand),
        }
    }

    fn operation(&mut self, left: &mut Expr, op: &BinaryOperator, right: &mut Expr) -> Result<Option<Expr>> {
        Ok(match (left, op, right) {
            (Expr::Tuple(left), op, Expr::Tuple(right)) => self.compare_rows(left, op, right)?,
            (left, BinaryOperator::MyIntegerDivide, right) => {
                Some(called("div", [self.number(left), self.number(right)]))
            }
            (left, BinaryOperator::Xor, right) => {
                Some(self.expand("CAST($1 AS BOOLEAN) <> CAST($2 AS BOOLEAN)", [take(left), take(right)])?)
            }
            _ => None,
        })
    }

    /// Builds a call of `substring`. In MySQL a start outside the text gives an empty string.
    pub fn substring(&mut self, text: Expr, mut start: Expr, length: Option<Expr>) -> Result<Expr> {
        let is_positive =
            matches!(start, Expr::Value(_)) && start.to_string().parse::<u64>().is_ok_and(|start| start > 0);
        if self.setting.dialect == SqlDialect::Mysql && !is_positive {
            let meaning = "CASE WHEN $1 = 0 OR $1 + char_length(concat($2)) < 0 THEN 2147483647 ELSE $1 END";
            let whole = self.copy(&text)?;
            start = self.expand(meaning, [start, whole])?;
        }
        Ok(called("substring", [text, start].into_iter().chain(length)))
    }

    /// Rewrites the casts that are more than a change of type.
    fn mysql_cast(&mut self, value: &mut Expr, data_type: &DataType) -> Result<Option<Expr>> {
        Ok(match data_type {
            DataType::Signed | DataType::SignedInteger => Some(called("to_signed", [self.number(value)])),
            DataType::Unsigned | DataType::UnsignedInteger => {
                Some(called("to_unsigned", [self.number(value)]))
            }
            DataType::Datetime(Some(digits @ (0 | 3))) | DataType::Timestamp(Some(digits @ (0 | 3)), _) => {
                let unit = if *digits == 0 { "second" } else { "millisecond" };
                Some(called("date_trunc", [text(unit), cast(take(value), data_type.clone())]))
            }
            DataType::Datetime(Some(..6)) | DataType::Timestamp(Some(..6), _) | DataType::Binary(Some(_)) => {
                bail!(Unsupported, "a cast to {data_type} is not supported")
            }
            DataType::Char(Some(CharacterLength::IntegerLength { length, .. }))
                if self.setting.dialect == SqlDialect::Mysql =>
            {
                Some(self.expand(&format!("substring($1, 1, {length})"), [take(value)])?)
            }
            _ => None,
        })
    }
}

/// Translates the type in `{fn convert(x, SQL_…)}` into ours.
fn jdbc_type(written: DataType) -> DataType {
    match written.to_string().to_uppercase().as_str() {
        "SQL_BIT" | "SQL_BOOLEAN" => DataType::Boolean,
        "SQL_TINYINT" | "SQL_SMALLINT" | "SQL_INTEGER" => DataType::Int(None),
        "SQL_BIGINT" => DataType::BigInt(None),
        "SQL_REAL" | "SQL_FLOAT" | "SQL_DOUBLE" => DataType::DoublePrecision,
        "SQL_CHAR" | "SQL_VARCHAR" | "SQL_LONGVARCHAR" | "SQL_WCHAR" | "SQL_WVARCHAR" => {
            DataType::String(None)
        }
        "SQL_DECIMAL" | "SQL_NUMERIC" => DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, 10)),
        "SQL_DATE" => DataType::Date,
        "SQL_TIME" => DataType::Time(None, TimezoneInfo::None),
        "SQL_TIMESTAMP" => DataType::Timestamp(None, TimezoneInfo::None),
        _ => written,
    }
}
