//! Rewrites calls whose meaning depends on how their arguments are written.
//!
//! ```sql
//! datediff(DAY, a, b), trunc(d, 'MM'), date_add(d, INTERVAL 1 DAY)
//! -- become
//! timestampdiff('day', a, b), trunc_date(d, 'MM'), d + interval_of('day', 1)
//!
//! count(DISTINCT a, b), group_concat(x ORDER BY y SEPARATOR ';'), approx_count_distinct(x)
//! -- become
//! count(DISTINCT combination(a, b)), join_values(array_agg(x ORDER BY y), ';'), distinct_in_sketch(distinct_sketch(x))
//! ```

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail, failure};
use cubegate_functions::registry::find_builtin;
use cubegate_functions::time::{DatePattern, Unit};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, Spanned,
};

use super::forms::field_name;
use super::intervals::is_interval;
use super::templates::{Expander, synonym, template};
use crate::ast::{arguments_of, call, is_number, modifier_of, name_of, take, text, text_in};

const WITH_UNIT: [&str; 6] =
    ["timestampadd", "timestampdiff", "dateadd", "date_add", "datediff", "date_diff"];
const WITH_INTERVAL: [(&str, &str); 4] =
    [("date_add", "$1 + $2"), ("adddate", "$1 + $2"), ("date_sub", "$1 - $2"), ("subdate", "$1 - $2")];

/// Lists `$1`, `$2` and so on, each followed by `after`.
fn each(count: usize, after: &str, separator: &str) -> String {
    Vec::from_iter((1..=count).map(|place| format!("${place}{after}"))).join(separator)
}

fn require_plain(name: &str, modifier: Option<&str>) -> Result<()> {
    modifier.map_or(Ok(()), |modifier| Err(failure!(Unsupported, "{name} does not take {modifier}")))
}

/// Whether the delimiter can overlap itself, as `::` does in `:::`. Only then does it matter from which end the search
/// starts.
fn overlaps_itself(delimiter: &str) -> bool {
    let bytes = delimiter.as_bytes();
    (1..bytes.len()).any(|start| bytes.starts_with(&bytes[start..]))
}

fn always_pads(arguments: &[&mut Expr]) -> bool {
    matches!(arguments[1], Expr::Value(_))
        && is_number(arguments[1])
        && arguments.get(2).is_none_or(|filler| text_in(filler).is_some_and(|it| !it.is_empty()))
}

/// Returns the template for `lpad` or `rpad`. DataFusion's functions can fail on a negative length, and MySQL gives
/// NULL for any length that it cannot reach.
fn padding(name: &str, count: usize, dialect: SqlDialect) -> String {
    let (filler, can_fill) = match count {
        3 => (", $3", " AND (octet_length($3) > 0 OR $2 <= character_length($1))"),
        _ => ("", ""),
    };
    let padded = format!("{name}($1, CASE WHEN $2 < 0 THEN 0 ELSE $2 END{filler})");
    match dialect {
        SqlDialect::Hive => padded,
        SqlDialect::Mysql => format!("CASE WHEN $2 >= 0{can_fill} THEN {padded} END"),
    }
}

/// Gives a `string_agg` with ORDER BY the form of `group_concat`, and returns whether it did. DataFusion's `string_agg`
/// takes only one order in a query.
fn take_separator_of_sorted(function: &mut Function) -> bool {
    if let FunctionArguments::List(list) = &mut function.args
        && let [FunctionArgumentClause::OrderBy(_)] = list.clauses[..]
        && let [_, FunctionArg::Unnamed(FunctionArgExpr::Expr(last))] = &list.args[..]
        && let (Some(_), Expr::Value(separator)) = (text_in(last), last)
    {
        list.clauses.push(FunctionArgumentClause::Separator(separator.clone()));
        list.args.pop();
        return true;
    }
    false
}

impl Expander<'_> {
    /// Returns what replaces the call, unless it was changed in place.
    pub fn rewrite_call(&mut self, function: &mut Function) -> Result<Option<Expr>> {
        let name = name_of(function);
        let dialect = self.setting.dialect;
        let modifier = modifier_of(function);
        if name == "group_concat" || name == "string_agg" && take_separator_of_sorted(function) {
            return self.group_concat(function).map(Some);
        } else if ["approx_count_distinct", "approx_distinct", "percentile_approx", "approx_percentile"]
            .contains(&name.as_str())
        {
            return estimate(&name, function).map(Some);
        } else if name == "intersect_count" {
            return self.intersect_count(function).map(|()| None);
        } else if name == "count" {
            return self.count_combinations(function).map(|()| None);
        } else if name == "collect_set"
            && let FunctionArguments::List(list) = &function.args
            && list.clauses.iter().any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)))
        {
            bail!(Unsupported, "{name} does not take ORDER BY; use array_agg, or sort_array on its result");
        }
        if let Some(first_name) =
            synonym(&name, dialect).or_else(|| Some(find_builtin(&name, dialect)?.names[0]))
        {
            rename(function, first_name);
        }
        let Some(mut arguments) = arguments_of(function) else { return Ok(None) };
        let count = arguments.len();
        if count == 3 && WITH_UNIT.contains(&name.as_str()) {
            let unit = if let Expr::Identifier(unit) = &arguments[0] {
                Some(unit.value.as_str())
            } else {
                text_in(arguments[0])
            };
            let Some(unit) = unit.map(str::to_lowercase) else {
                bail!(Invalid, "{name} starts with a unit, such as DAY")
            };
            Unit::named(&unit)?;
            *arguments[0] = text(unit.trim_start_matches("sql_tsi_"));
        }
        if let (Some((_, meaning)), [moment, interval], None) =
            (WITH_INTERVAL.iter().find(|(known, _)| *known == name), arguments.as_mut_slice(), modifier)
            && is_interval(interval)
        {
            return self.expand(meaning, [take(moment), take(interval)]).map(Some);
        }
        if let ("mid", [text, start, length], None) = (name.as_str(), arguments.as_mut_slice(), modifier) {
            return self.substring(take(text), take(start), Some(take(length))).map(Some);
        }
        let second_text = arguments.get(1).and_then(|second| text_in(second));
        let meaning = match (name.as_str(), count) {
            ("trunc", 2) if second_text.is_some() => "trunc_date($1, $2)".to_owned(),
            // DataFusion's `map` would take two arrays for the keys and the values.
            ("map", _) => format!("make_map({})", each(count, "", ", ")),
            ("arrays_zip", 1..) => {
                let names = arguments
                    .iter()
                    .enumerate()
                    .map(|(place, it)| field_name(it).unwrap_or(place.to_string()));
                let names = text(serde_json::Value::from_iter(names).to_string());
                let zipped = call("arrays_zip", [names].into_iter().chain(arguments.into_iter().map(take)));
                return require_plain(&name, modifier).map(|()| Some(Expr::Function(zipped)));
            }
            ("substring_index", 3) if second_text.is_none_or(overlaps_itself) => {
                "overlapping_index($1, $2, $3)".to_owned()
            }
            ("split_part", 3) if second_text.is_none_or(overlaps_itself) => {
                "overlapping_part($1, $2, $3)".to_owned()
            }
            ("lpad" | "rpad", 2 | 3) if !always_pads(&arguments) => padding(&name, count, dialect),
            ("struct", 1..) => {
                require_plain(&name, modifier)?;
                let values = arguments.into_iter().map(take).collect();
                return self.as_call(&mut Expr::Struct { values, fields: Vec::new() });
            }
            ("now" | "current_timestamp" | "localtimestamp" | "sysdate", 1) => {
                match arguments[0].to_string().as_str() {
                    "0" => "date_trunc('second', exact_now())".to_owned(),
                    "3" => "date_trunc('millisecond', exact_now())".to_owned(),
                    "6" => "exact_now()".to_owned(),
                    _ => bail!(Unsupported, "the precision of {name} must be 0, 3 or 6"),
                }
            }
            ("date_part" | "datepart", 2) => {
                match text_in(arguments[0]).and_then(|field| self.extraction(field)) {
                    Some(meaning) => meaning.replace("$1", "$2"),
                    None => return Ok(None),
                }
            }
            ("str_to_date", 2) => match second_text.map(DatePattern::mysql).transpose()? {
                Some(pattern) if !pattern.has_time() => "CAST(str_to_date($1, $2) AS DATE)".to_owned(),
                Some(pattern) if !pattern.has_date() => "CAST(str_to_date($1, $2) AS TIME)".to_owned(),
                _ => return Ok(None),
            },
            ("field", 2..) => {
                let places = (2..=count).map(|place| format!("WHEN ${place} THEN {}", place - 1));
                format!("CASE $1 {} ELSE 0 END", Vec::from_iter(places).join(" "))
            }
            ("greatest" | "least", 1..) if dialect == SqlDialect::Mysql => {
                format!(
                    "CASE WHEN {} THEN {name}({}) END",
                    each(count, " IS NOT NULL", " AND "),
                    each(count, "", ", ")
                )
            }
            _ => match template(&name, count, dialect) {
                Some(meaning) => meaning.to_owned(),
                None => return Ok(None),
            },
        };
        let mut expanded = self.expand(&meaning, arguments.into_iter().map(take))?;
        if let (Expr::Function(aggregate), "count_if" | "max_by" | "min_by") = (&mut expanded, name.as_str())
        {
            pass_clauses(function, aggregate);
        }
        require_plain(&name, modifier_of(function)).map(|()| Some(expanded))
    }

    /// Returns the template for `EXTRACT(field FROM $1)`, or `None` if the field is left to DataFusion.
    pub fn extraction(&self, field: &str) -> Option<&'static str> {
        let field = field.to_lowercase();
        Some(
            match (field.strip_suffix('s').filter(|it| it.len() > 1).unwrap_or(&field), self.setting.dialect)
            {
                ("year" | "yr" | "y", _) => "year($1)",
                ("yearofweek", _) => "yearofweek($1)",
                ("quarter" | "qtr", _) => "quarter($1)",
                ("month" | "mon", _) => "month($1)",
                ("day" | "d", _) => "day($1)",
                ("hour" | "hr" | "h", _) => "hour($1)",
                ("minute" | "min" | "m", _) => "minute($1)",
                ("week" | "w", SqlDialect::Hive) => "weekofyear($1)",
                ("week", SqlDialect::Mysql) => "week($1)",
                ("dow" | "dayofweek", _) => "dayofweek($1)",
                ("isodow" | "dow_iso" | "dayofweek_iso", _) => "weekday($1) + 1",
                ("doy" | "dayofyear", _) => "dayofyear($1)",
                ("year_month", _) => "year($1) * 100 + month($1)",
                ("second" | "sec" | "s", SqlDialect::Hive) => {
                    "CAST(second($1) + microsecond($1) * 0.000001 AS DECIMAL(8,6))"
                }
                ("second", SqlDialect::Mysql) => "second($1)",
                ("microsecond", SqlDialect::Mysql) => "microsecond($1)",
                _ => return None,
            },
        )
    }

    /// Rewrites `group_concat` to collect the values into an array, and then join the array.
    fn group_concat(&mut self, function: &mut Function) -> Result<Expr> {
        let mut values = Vec::from_iter(arguments_of(function).into_iter().flatten().map(take));
        let mut separator = text(",");
        if let FunctionArguments::List(list) = &mut function.args {
            if let Some(FunctionArgumentClause::Separator(given)) =
                list.clauses.pop_if(|last| matches!(last, FunctionArgumentClause::Separator(_)))
            {
                separator = Expr::Value(given);
            }
            for clause in &mut list.clauses {
                let FunctionArgumentClause::OrderBy(keys) = clause else { continue };
                for key in keys.iter_mut().filter(|key| is_number(&key.expr)) {
                    let position = key
                        .expr
                        .to_string()
                        .parse::<usize>()
                        .ok()
                        .and_then(|position| position.checked_sub(1));
                    let Some(value) = position.and_then(|position| values.get(position)) else {
                        bail!(Invalid, "group_concat has no argument {}", key.expr)
                    };
                    key.expr = self.copy(value)?;
                }
            }
            let value =
                if values.len() == 1 { values.remove(0) } else { Expr::Function(call("concat", values)) };
            list.args = vec![FunctionArg::Unnamed(value.into())];
        }
        rename(function, "array_agg");
        Ok(Expr::Function(call(
            "join_values",
            [Expr::Function(std::mem::replace(function, call("", []))), separator],
        )))
    }

    fn intersect_count(&mut self, function: &mut Function) -> Result<()> {
        let misspelled =
            || failure!(Invalid, "write INTERSECT_COUNT(value, dimension, array(first, second, …))");
        let [value, dimension, listed] = arguments_of(function)
            .and_then(|arguments| <[_; 3]>::try_from(arguments).ok())
            .ok_or_else(misspelled)?;
        let wanted = match listed {
            Expr::Array(array) => std::mem::take(&mut array.elem),
            Expr::Function(array) if name_of(array) == "make_array" => {
                arguments_of(array).into_iter().flatten().map(take).collect()
            }
            _ => Vec::new(),
        };
        let mut arguments = vec![take(value)];
        for wanted in Some(wanted).filter(|wanted| !wanted.is_empty()).ok_or_else(misspelled)? {
            let dimension = self.copy(dimension)?;
            arguments.push(self.expand("$1 = $2", [dimension, wanted])?);
        }
        replace_call(function, "count_in_all", arguments);
        Ok(())
    }

    /// `COUNT(DISTINCT a, b)` counts the combinations without a NULL.
    fn count_combinations(&mut self, function: &mut Function) -> Result<()> {
        let is_distinct = matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        let Some(arguments) = arguments_of(function).filter(|arguments| is_distinct && arguments.len() > 1)
        else {
            return Ok(());
        };
        let combination = call("combination", arguments.into_iter().map(take));
        replace_call(function, "count", vec![Expr::Function(combination)]);
        Ok(())
    }
}

/// Renames the function. The new name keeps the old one's place in the statement's text.
fn rename(function: &mut Function, name: &str) {
    function.name = Ident::with_span(function.name.span(), name).into();
}

/// Moves FILTER and OVER from a shorthand, such as `count_if`, to the aggregate that it stands for.
fn pass_clauses(from: &mut Function, to: &mut Function) {
    let both = |own: Box<Expr>, given: Box<Expr>| {
        Box::new(Expr::BinaryOp { left: given, op: BinaryOperator::And, right: own })
    };
    to.filter = match (to.filter.take(), from.filter.take()) {
        (Some(own), Some(given)) => Some(both(own, given)),
        (own, given) => own.or(given),
    };
    to.over = from.over.take();
}

/// Replaces the call's name and arguments, and keeps its clauses.
fn replace_call(function: &mut Function, name: &str, arguments: Vec<Expr>) {
    rename(function, name);
    if let FunctionArguments::List(list) = &mut function.args {
        list.args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    }
}

/// Splits an approximate aggregate into a sketch, which a cube gives just as the source does, and a function that reads
/// the estimate from the sketch.
fn estimate(name: &str, function: &mut Function) -> Result<Expr> {
    let mut arguments = Vec::from_iter(arguments_of(function).into_iter().flatten().map(take));
    let (sketch, reading) = match (name.contains("percentile"), arguments.len()) {
        (false, 1) => ("distinct_sketch", "distinct_in_sketch"),
        (true, 2) => ("percentile_sketch", "percentile_in_sketch"),
        _ => bail!(
            Invalid,
            "write APPROX_COUNT_DISTINCT(x) or PERCENTILE_APPROX(x, fraction); their accuracy is fixed"
        ),
    };
    replace_call(function, sketch, vec![arguments.remove(0)]);
    Ok(Expr::Function(call(
        reading,
        [Expr::Function(std::mem::replace(function, call("", [])))].into_iter().chain(arguments),
    )))
}
