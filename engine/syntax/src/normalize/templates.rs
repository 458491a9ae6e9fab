//! Expands the functions that are only other SQL under a shorter name.
//!
//! ```sql
//! nvl(a, 0), locate('x', s), count_if(a > 1)
//! -- become
//! CASE WHEN a IS NOT NULL THEN a ELSE 0 END, strpos(s, 'x'), count(CASE WHEN a > 1 THEN 1 END)
//! ```

use std::ops::ControlFlow;

use cubegate_base::dialect::SqlDialect::{Hive, Mysql};
use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_base::error::{Result, bail};
use datafusion::sql::sqlparser::ast::{Expr, Value, visit_expressions, visit_expressions_mut};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use crate::ast::take;
use crate::dialect::CubegateDialect;

/// The most expressions that are copied in one statement. Nested copies would otherwise double at each level.
const MOST_COPIED: usize = 200_000;
const BOTH: Option<SqlDialect> = None;

/// Each template has its dialect, its names, its number of arguments and its meaning. The first that fits is used. A
/// meaning is not rewritten again, so it calls each function by the first of its names.
const TEMPLATES: &[(Option<SqlDialect>, &str, usize, &str)] = &[
    (Some(Mysql), "if", 3, "CASE WHEN CAST($1 AS BOOLEAN) THEN $2 ELSE $3 END"),
    (BOTH, "if", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (BOTH, "ifnull nvl", 2, "CASE WHEN $1 IS NOT NULL THEN $1 ELSE $2 END"),
    (BOTH, "nvl2", 3, "CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END"),
    (BOTH, "isnull", 1, "$1 IS NULL"),
    (BOTH, "isnotnull", 1, "$1 IS NOT NULL"),
    (BOTH, "mod", 2, "$1 % $2"),
    (Some(Mysql), "sign", 1, "CAST(signum($1) AS INT)"),
    (Some(Hive), "ltrim", 2, "ltrim($2, $1)"),
    (Some(Hive), "rtrim", 2, "rtrim($2, $1)"),
    (Some(Mysql), "atan", 2, "atan2($1, $2)"),
    (Some(Mysql), "length", 1, "octet_length($1)"),
    (BOTH, "locate position", 2, "strpos($2, $1)"),
    (
        Some(Hive),
        "locate position",
        3,
        "CASE WHEN $3 IS NULL THEN CAST(0 AS INT) ELSE locate($1, $2, $3) END",
    ),
    (BOTH, "replace", 2, "replace($1, $2, '')"),
    (
        Some(Mysql),
        "find_in_set",
        2,
        "CASE WHEN octet_length($2) = 0 AND $1 IS NOT NULL THEN CAST(0 AS INT) ELSE find_in_set($1, $2) END",
    ),
    (BOTH, "size cardinality", 1, "CASE WHEN $1 IS NOT NULL THEN size($1) END"),
    (BOTH, "log", 1, "ln($1)"),
    (BOTH, "boolean", 1, "CAST($1 AS BOOLEAN)"),
    (BOTH, "int", 1, "CAST($1 AS INT)"),
    (BOTH, "bigint", 1, "CAST($1 AS BIGINT)"),
    (BOTH, "float", 1, "CAST($1 AS FLOAT)"),
    (BOTH, "double", 1, "CAST($1 AS DOUBLE)"),
    (BOTH, "string", 1, "CAST($1 AS STRING)"),
    (BOTH, "date to_date", 1, "CAST($1 AS DATE)"),
    (BOTH, "time", 1, "CAST(time_format($1, '%T.%f') AS TIME)"),
    (BOTH, "timestamp to_timestamp", 1, "CAST($1 AS TIMESTAMP)"),
    (BOTH, "to_date", 2, "CAST(to_timestamp($1, $2) AS DATE)"),
    (Some(Hive), "dayname", 1, "date_format($1, 'EEE')"),
    (Some(Mysql), "dayname", 1, "date_format($1, '%W')"),
    (Some(Mysql), "monthname", 1, "date_format($1, '%M')"),
    (BOTH, "unix_timestamp", 0, "epoch_now()"),
    (BOTH, "unix_timestamp to_unix_timestamp", 1, "epoch_seconds($1)"),
    (BOTH, "to_unix_timestamp", 2, "unix_timestamp($1, $2)"),
    (Some(Hive), "from_unixtime", 1, "from_unixtime($1, 'yyyy-MM-dd HH:mm:ss')"),
    (Some(Mysql), "from_unixtime", 1, "timestamp_seconds($1)"),
    (BOTH, "from_utc_timestamp", 2, "convert_tz($1, 'UTC', $2)"),
    (BOTH, "to_utc_timestamp", 2, "convert_tz($1, $2, 'UTC')"),
    (BOTH, "adddate", 2, "add_interval('day', $2, $1)"),
    (BOTH, "subdate", 2, "subtract_interval('day', $2, $1)"),
    (
        Some(Hive),
        "timestampadd dateadd date_add",
        3,
        "CAST(add_interval($1, CAST($2 AS BIGINT), $3) AS TIMESTAMP)",
    ),
    (BOTH, "timestampadd dateadd date_add", 3, "add_interval($1, $2, $3)"),
    (BOTH, "datediff date_diff", 3, "timestampdiff($1, $2, $3)"),
    (BOTH, "regexp_like regexp", 2, "rlike($1, $2)"),
    (BOTH, "count_if", 1, "count(CASE WHEN $1 THEN 1 END)"),
    (BOTH, "max_by", 2, "first_value($1 ORDER BY $2 DESC) FILTER (WHERE $2 IS NOT NULL)"),
    (BOTH, "min_by", 2, "first_value($1 ORDER BY $2) FILTER (WHERE $2 IS NOT NULL)"),
];

/// Other names for functions of any kind.
const SYNONYMS: &[(Option<SqlDialect>, &str, &str)] = &[
    (BOTH, "array", "make_array"),
    (BOTH, "collect_list", "array_agg"),
    (BOTH, "explode", "unnest"),
    (BOTH, "first", "first_value"),
    (BOTH, "last", "last_value"),
    (BOTH, "percentile", "percentile_cont"),
    (Some(Hive), "sign", "signum"),
    (Some(Hive), "std", "stddev_samp"),
    (Some(Hive), "variance", "var_samp"),
    (Some(Mysql), "std", "stddev_pop"),
    (Some(Mysql), "stddev", "stddev_pop"),
    (Some(Mysql), "variance", "var_pop"),
];

pub fn template(name: &str, arguments: usize, dialect: SqlDialect) -> Option<&'static str> {
    let mut fitting = TEMPLATES
        .iter()
        .filter(|(only, _, count, _)| only.is_none_or(|only| only == dialect) && *count == arguments);
    fitting.find(|(_, names, ..)| names.split(' ').any(|known| known == name)).map(|(.., meaning)| *meaning)
}

pub fn synonym(name: &str, dialect: SqlDialect) -> Option<&'static str> {
    let found =
        SYNONYMS.iter().find(|(only, known, _)| *known == name && only.is_none_or(|only| only == dialect));
    found.map(|(.., meaning)| *meaning)
}

pub fn template_names(dialect: SqlDialect) -> impl Iterator<Item = &'static str> {
    let all = TEMPLATES
        .iter()
        .map(|(only, names, ..)| (only, names))
        .chain(SYNONYMS.iter().map(|(only, name, _)| (only, name)));
    all.filter(move |(only, _)| only.is_none_or(|only| only == dialect))
        .flat_map(|(_, names)| names.split(' '))
}

pub struct Expander<'a> {
    pub setting: &'a SqlSetting,
    copied: usize,
}

impl<'a> Expander<'a> {
    pub fn new(setting: &'a SqlSetting) -> Self {
        Self { setting, copied: 0 }
    }

    pub fn copy(&mut self, expression: &Expr) -> Result<Expr> {
        let _ = visit_expressions(expression, |_| {
            self.copied += 1;
            ControlFlow::<()>::Continue(())
        });
        if self.copied > MOST_COPIED {
            bail!(Exhausted, "the statement nests too many functions that repeat their arguments");
        }
        Ok(expression.clone())
    }

    /// Parses the meaning, and puts the arguments in the places of `$1`, `$2` and so on.
    pub fn expand(&mut self, meaning: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        // The tokens get no locations, which errors would take for places in the statement.
        let dialect = CubegateDialect::get(self.setting);
        let tokens = Tokenizer::new(dialect, meaning).tokenize().map_err(ParserError::from)?;
        let mut expanded = Parser::new(dialect).with_tokens(tokens).parse_expr()?;
        let mut arguments = Vec::from_iter(arguments);
        let place = |part: &Expr| match part {
            Expr::Value(literal) => match &literal.value {
                Value::Placeholder(name) => name[1..].parse::<usize>().ok().map(|number| number - 1),
                _ => None,
            },
            _ => None,
        };
        let mut uses_left = vec![0; arguments.len()];
        let _ = visit_expressions(&expanded, |part| {
            place(part).into_iter().for_each(|place| uses_left[place] += 1);
            ControlFlow::<()>::Continue(())
        });
        let filled = visit_expressions_mut(&mut expanded, |part| {
            if let Some(place) = place(part) {
                uses_left[place] -= 1;
                match if uses_left[place] == 0 {
                    Ok(take(&mut arguments[place]))
                } else {
                    self.copy(&arguments[place])
                } {
                    Ok(argument) => *part = argument,
                    Err(error) => return ControlFlow::Break(error),
                }
            }
            ControlFlow::Continue(())
        });
        filled.break_value().map_or(Ok(expanded), Err)
    }
}
