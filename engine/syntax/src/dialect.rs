//! Teaches sqlparser the grammar of Hive and Spark, and the forms of MySQL that do not clash with it.

use std::cell::Cell;

use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_functions::time::{Unit, span_units};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, FunctionArgumentClause, FunctionArguments, Interval,
};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::ast::call;

type Parsed = Result<Expr, ParserError>;

/// The most parts that are added to an interval's first: enough for each unit from years to microseconds.
const MOST_UNITS: usize = 10;

thread_local! {
    /// How many more expressions the parser may begin. It tries `CAST(` and its like twice if what follows is wrong,
    /// which doubles the work at each level.
    pub static TRIES_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

#[derive(Debug)]
pub struct CubegateDialect {
    double_quoted_strings: bool,
    is_mysql: bool,
}

impl CubegateDialect {
    pub fn get(setting: &SqlSetting) -> &'static Self {
        match (setting.double_quoted_strings, setting.dialect) {
            (true, SqlDialect::Hive) => &Self { double_quoted_strings: true, is_mysql: false },
            (false, SqlDialect::Hive) => &Self { double_quoted_strings: false, is_mysql: false },
            (true, SqlDialect::Mysql) => &Self { double_quoted_strings: true, is_mysql: true },
            (false, SqlDialect::Mysql) => &Self { double_quoted_strings: false, is_mysql: true },
        }
    }
}

macro_rules! enable {
    ($($feature:ident),+ $(,)?) => { $(fn $feature(&self) -> bool { true })+ };
}

impl Dialect for CubegateDialect {
    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`' || (c == '"' && !self.double_quoted_strings)
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_' || c == '@'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        if TRIES_LEFT.replace(TRIES_LEFT.get().saturating_sub(1)) == 0 {
            return Some(Err(ParserError::RecursionLimitExceeded));
        } else if parser.parse_keyword(Keyword::INTERVAL) {
            return Some(intervals(parser, self.prec_value(Precedence::Eq), !self.is_mysql));
        }
        if begins_set_operation(parser) {
            return Some(parser.parse_query().map(Expr::Subquery));
        }
        let is_group_concat = next_word(parser).is_some_and(|word| word.eq_ignore_ascii_case("group_concat"));
        (is_group_concat && parser.peek_nth_token_ref(1).token == Token::LParen).then(|| group_concat(parser))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        if parser.peek_keyword(Keyword::XOR) {
            return Some(Ok(self.prec_value(Precedence::Or) + 1));
        } else if !self.is_mysql && parser.peek_token_ref().token == Token::StringConcat {
            return Some(Ok(self.prec_value(Precedence::PlusMinus)));
        } else if self.is_mysql && parser.peek_token_ref().token == Token::Caret {
            return Some(Ok(self.prec_value(Precedence::MulDivModOp) + 1));
        }
        (self.is_mysql && parser.peek_keyword(Keyword::MOD))
            .then(|| Ok(self.prec_value(Precedence::MulDivModOp)))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        // sqlparser would take all that follows, even past an AND, for the right operand.
        for (words, make) in [
            (&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM][..], Expr::IsDistinctFrom as fn(_, _) -> _),
            (&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM], Expr::IsNotDistinctFrom),
        ] {
            if parser.parse_keywords(words) {
                return Some(
                    parser.parse_subexpr(precedence).map(|right| make(left.clone().into(), right.into())),
                );
            }
        }
        let negated = parser.peek_keyword(Keyword::NOT);
        if begins_list_with_subquery(parser, usize::from(negated)) {
            (0..2 + usize::from(negated)).for_each(|_| parser.advance_token());
            let list = parser.parse_comma_separated(Parser::parse_expr);
            let list = list.and_then(|list| parser.expect_token(&Token::RParen).map(|_| list));
            return Some(list.map(|list| Expr::InList { expr: left.clone().into(), list, negated }));
        }
        let op = match parser.parse_one_of_keywords(&[Keyword::DIV, Keyword::MOD])? {
            Keyword::DIV => BinaryOperator::MyIntegerDivide,
            _ => BinaryOperator::Modulo,
        };
        Some(parser.parse_subexpr(precedence).map(|right| Expr::BinaryOp {
            left: left.clone().into(),
            op,
            right: right.into(),
        }))
    }

    fn supports_select_modifiers(&self) -> bool {
        self.is_mysql
    }

    enable! {
        allow_extract_custom,
        support_map_literal_syntax,
        supports_bitwise_shift_operators,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_interval_options,
        supports_limit_comma,
        supports_long_type_as_bigint,
        supports_map_literal_with_angle_brackets,
        supports_nested_comments,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_string_literal_concatenation,
        supports_struct_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}

/// The keywords that can continue a query after a query in brackets.
const AFTER_QUERY: [Keyword; 6] =
    [Keyword::UNION, Keyword::INTERSECT, Keyword::EXCEPT, Keyword::MINUS, Keyword::ORDER, Keyword::LIMIT];

fn is_written(token: &&Token) -> bool {
    !matches!(token, Token::Whitespace(_))
}

fn is_one_of(token: &Token, words: &[Keyword]) -> bool {
    matches!(token, Token::Word(it) if words.contains(&it.keyword))
}

/// Returns the token after a query in brackets, if such a query begins `distance` tokens ahead.
fn after_subquery<'a>(parser: &'a Parser, distance: usize) -> Option<&'a Token> {
    let tokens = (parser.index()..).map(|index| &parser.token_at(index).token);
    let mut ahead = tokens.take_while(|it| **it != Token::EOF).filter(is_written).skip(distance);
    let first_word = ahead.clone().find(|it| **it != Token::LParen)?;
    if *ahead.clone().next()? != Token::LParen
        || !is_one_of(first_word, &[Keyword::SELECT, Keyword::WITH, Keyword::VALUES])
    {
        return None;
    }
    let mut depth = 0;
    ahead.find(|token| {
        depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
        depth == 0
    });
    ahead.next()
}

/// Whether the parser is just inside the first bracket of `((SELECT …) UNION (SELECT …))` or its like, where sqlparser
/// would end the subquery after the first query.
fn begins_set_operation(parser: &Parser) -> bool {
    parser.peek_token_ref().token == Token::LParen
        && (0..parser.index()).rev().map(|index| &parser.token_at(index).token).find(is_written)
            == Some(&Token::LParen)
        && after_subquery(parser, 0).is_some_and(|next| is_one_of(next, &AFTER_QUERY))
}

/// Whether a list such as `IN ((SELECT …), 2)` comes next, where sqlparser would take the subquery for the whole list.
fn begins_list_with_subquery(parser: &Parser, distance: usize) -> bool {
    let ends_query = |next: &Token| {
        *next == Token::RParen
            || is_one_of(next, &AFTER_QUERY)
            || is_one_of(next, &[Keyword::OFFSET, Keyword::FETCH])
    };
    is_one_of(&parser.peek_nth_token_ref(distance).token, &[Keyword::IN])
        && parser.peek_nth_token_ref(distance + 1).token == Token::LParen
        && after_subquery(parser, distance + 2).is_some_and(|next| !ends_query(next))
}

fn next_word<'a>(parser: &'a Parser) -> Option<&'a str> {
    match &parser.peek_token_ref().token {
        Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
        _ => None,
    }
}

fn is_unit(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && Unit::named(&word.value).is_ok())
}

/// Parses an interval that may have several parts, such as `INTERVAL 1 DAY 2 HOURS`, and adds them up as Spark does.
fn intervals(parser: &mut Parser, precedence: u8, takes_several: bool) -> Parsed {
    let has_more = |parser: &Parser| {
        let start = usize::from(matches!(parser.peek_token_ref().token, Token::Plus | Token::Minus));
        matches!(parser.peek_nth_token_ref(start).token, Token::Number(..) | Token::SingleQuotedString(_))
            && is_unit(&parser.peek_nth_token_ref(start + 1).token)
    };
    let mut sum = interval(parser, precedence)?;
    for _ in 0..MOST_UNITS {
        if !takes_several || !has_more(parser) {
            break;
        }
        let right = interval(parser, precedence)?.into();
        sum = Expr::Nested(Expr::BinaryOp { left: sum.into(), op: BinaryOperator::Plus, right }.into());
    }
    Ok(sum)
}

/// Parses one part of an interval. Its count is any arithmetic, as in `INTERVAL DAYOFWEEK(d) - 1 DAY`. Only a string
/// needs no unit.
fn interval(parser: &mut Parser, precedence: u8) -> Parsed {
    let is_string =
        matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_) | Token::DoubleQuotedString(_));
    let value = if is_string { parser.parse_prefix()? } else { parser.parse_subexpr(precedence)? };
    let has_unit =
        next_word(parser).is_some_and(|word| Unit::named(word).is_ok() || span_units(word).is_some());
    if !has_unit && !is_string {
        return parser.expected("a unit of time, such as DAY or MONTH", parser.peek_token());
    }
    let leading_field = has_unit.then(|| parser.parse_date_time_field()).transpose()?;
    let leading_precision = if has_unit { parser.parse_optional_precision()? } else { None };
    let last_field = (has_unit && parser.parse_keyword(Keyword::TO))
        .then(|| parser.parse_date_time_field())
        .transpose()?;
    Ok(Expr::Interval(Interval {
        value: value.into(),
        leading_field,
        leading_precision,
        last_field,
        fractional_seconds_precision: None,
    }))
}

/// Parses a call of `group_concat`, since sqlparser reads `SEPARATOR` only in dialects of its own.
fn group_concat(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let is_distinct = parser.parse_keyword(Keyword::DISTINCT);
    let mut function = call("group_concat", parser.parse_comma_separated(Parser::parse_expr)?);
    if let FunctionArguments::List(list) = &mut function.args {
        list.duplicate_treatment = is_distinct.then_some(DuplicateTreatment::Distinct);
        if parser.parse_keywords(&[Keyword::ORDER, Keyword::BY]) {
            list.clauses.push(FunctionArgumentClause::OrderBy(
                parser.parse_comma_separated(Parser::parse_order_by_expr)?,
            ));
        }
        if parser.parse_keyword(Keyword::SEPARATOR) {
            list.clauses.push(FunctionArgumentClause::Separator(parser.parse_value()?));
        }
    }
    parser.expect_token(&Token::RParen).map(|_| Expr::Function(function))
}
