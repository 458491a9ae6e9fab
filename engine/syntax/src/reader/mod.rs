//! Wraps sqlparser's parser with the limits, lower-cased names and small parsing steps that our grammar builds on.

mod brackets;
mod escapes;
mod strings;

use std::collections::HashMap;

use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::{DEEPEST_NESTING, Result, bail};
use cubegate_base::memory::require_room_to_plan;
use cubegate_storage::catalog::Name;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use self::brackets::repair_tokens;
use self::escapes::resolve_escapes;
use self::strings::unescape;
use crate::dialect::{CubegateDialect, TRIES_LEFT};
use crate::normalize::{Query, normalize};

pub const LONGEST_STATEMENT: usize = 16 << 20;
/// The most names, keywords and operators in a statement. This bounds the height of the syntax tree, which is dropped
/// recursively.
const MOST_WORDS: usize = 200_000;

pub struct Reader<'a> {
    pub parser: Parser<'static>,
    pub setting: &'a SqlSetting,
    sql: &'a str,
    /// The original spelling of each name that the reader has lower-cased, by its place in the text.
    spellings: HashMap<Location, String>,
    parameters: usize,
}

impl<'a> Reader<'a> {
    /// `values` is a row with a column for each `?`.
    pub fn new(sql: &'a str, setting: &'a SqlSetting, values: Option<&RecordBatch>) -> Result<Self> {
        if sql.len() > LONGEST_STATEMENT {
            bail!(Exhausted, "the statement has {} bytes, and the limit is {LONGEST_STATEMENT}", sql.len());
        }
        let dialect = CubegateDialect::get(setting);
        let mut tokens = Tokenizer::new(dialect, sql)
            .with_unescape(false)
            .tokenize_with_location()
            .map_err(ParserError::from)?;
        resolve_escapes(&mut tokens);
        repair_tokens(&mut tokens);

        let mut spellings = HashMap::new();
        let mut parameters = 0;
        let mut words = 0;
        let mut opens_value = true;
        for TokenWithSpan { token, span } in &mut tokens {
            match token {
                Token::Whitespace(_) => continue,
                // DataFusion lower-cases only what is unquoted and ASCII.
                Token::Word(word) if word.quote_style.is_some() || !word.value.is_ascii() => {
                    if let Some(quote) = word.quote_style {
                        word.value = word.value.replace(&format!("{quote}{quote}"), &quote.to_string());
                    }
                    let lower = word.value.to_lowercase();
                    spellings.insert(span.start, std::mem::replace(&mut word.value, lower));
                }
                Token::Placeholder(name) if name == "?" => {
                    // Text often decides what a call means, as a pattern or a unit does, so a text parameter is filled
                    // in before parsing.
                    let column = values
                        .filter(|row| row.num_rows() == 1)
                        .and_then(|row| row.columns().get(parameters));
                    parameters += 1;
                    match column.and_then(|column| column.as_string_opt::<i32>()?.iter().next()?) {
                        Some(text) => *token = Token::SingleQuotedString(text.to_owned()),
                        None => *name = format!("${parameters}"),
                    }
                }
                Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => {
                    *text = unescape(text, '\'', setting.dialect)
                }
                Token::DoubleQuotedString(text) => *text = unescape(text, '"', setting.dialect),
                _ => {}
            }
            words += usize::from(!is_part_of_value_list(token, opens_value));
            opens_value = matches!(token, Token::Comma | Token::LParen);
        }
        if words > MOST_WORDS {
            bail!(Exhausted, "the statement has {words} names and operators, and the limit is {MOST_WORDS}");
        }
        require_room_to_plan(tokens.iter().filter(|it| !matches!(it.token, Token::Whitespace(_))).count())?;
        require_shallow(&tokens)?;
        TRIES_LEFT.set(20 * tokens.len() + 20_000);
        let parser =
            Parser::new(dialect).with_recursion_limit(DEEPEST_NESTING).with_tokens_with_locations(tokens);
        Ok(Self { parser, setting, sql, spellings, parameters })
    }

    /// Whether these unquoted words come next, in any letter case.
    pub fn sees(&self, words: &str) -> bool {
        self.sees_at(0, words)
    }

    pub fn sees_at(&self, skipped: usize, words: &str) -> bool {
        (skipped..).zip(words.split(' ')).all(|(ahead, expected)| {
            matches!(&self.parser.peek_nth_token_ref(ahead).token,
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
        })
    }

    pub fn takes(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.takes(words) { Ok(()) } else { self.expected(words) }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected(what, self.parser.peek_token())?)
    }

    pub fn sees_token(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    pub fn at_end(&self) -> bool {
        self.sees_token(&Token::EOF) || self.sees_token(&Token::SemiColon)
    }

    pub fn finish(&mut self) -> Result<()> {
        if !self.at_end() {
            return self.expected("the end of the statement");
        }
        while self.parser.consume_token(&Token::SemiColon) {}
        if !self.at_end() {
            bail!(Syntax, "syntax error: send one statement at a time");
        }
        Ok(())
    }

    pub fn identifier(&mut self) -> Result<String> {
        match &self.parser.peek_token_ref().token {
            Token::Word(word) if !word.value.is_empty() => {
                Ok(self.parser.parse_identifier()?.value.to_lowercase())
            }
            _ => self.expected("a name"),
        }
    }

    /// Reads the name of a user or a group, in which letter case counts. It may be written as a string.
    pub fn exact_name(&mut self) -> Result<String> {
        let TokenWithSpan { token, span } = self.parser.peek_token();
        let name = match token {
            Token::Word(word) => self.spellings.get(&span.start).cloned().unwrap_or(word.value),
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text,
            _ => String::new(),
        };
        if name.is_empty() {
            return self.expected("a name");
        }
        self.parser.advance_token();
        Ok(name)
    }

    /// Reads `[database.]name`.
    pub fn name(&mut self) -> Result<Name> {
        let first = self.identifier()?;
        Ok(match self.parser.consume_token(&Token::Period) {
            true => Name { database: first, name: self.identifier()? },
            false => Name { database: self.setting.database.clone(), name: first },
        })
    }

    /// Reads a string. Where only text can stand, `"x"` is text too.
    pub fn text(&mut self) -> Result<String> {
        let TokenWithSpan { token, span } = self.parser.peek_token();
        let text = match token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text,
            Token::Word(word) if word.quote_style == Some('"') => self.spellings[&span.start].clone(),
            _ => return self.expected("a string in quotes"),
        };
        self.parser.advance_token();
        Ok(text)
    }

    pub fn text_after(&mut self, words: &str) -> Result<Option<String>> {
        self.takes(words).then(|| self.text()).transpose()
    }

    /// Reads a list, `(item, …)`, which may be empty.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let mut items = Vec::new();
        while !self.parser.consume_token(&Token::RParen) {
            if !items.is_empty() && !self.parser.consume_token(&Token::Comma) {
                return self.expected("',' or ')'");
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn query(&mut self) -> Result<Query> {
        let first = self.parser.index();
        let query = self.parser.parse_query()?;
        for index in first + 1..self.parser.index() {
            let (number, suffix) = (self.parser.token_at(index - 1), self.parser.token_at(index));
            // The suffix would be taken for an alias.
            if is_suffixed_number(number, suffix) {
                bail!(
                    Syntax,
                    "syntax error: {number}{suffix} is neither a number nor a name{}",
                    number.span.start
                );
            }
        }
        normalize(query, &self.spellings, self.parameters, self.setting)
    }

    /// Parses as one query the text `opening`, followed by the tokens that `step` consumes.
    pub fn query_around(
        &mut self,
        opening: &str,
        step: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Query> {
        let first = self.parser.index();
        let dialect = CubegateDialect::get(self.setting);
        step(self)?;
        let mut tokens =
            Tokenizer::new(dialect, opening).tokenize_with_location().map_err(ParserError::from)?;
        tokens.extend((first..self.parser.index()).map(|index| self.parser.token_at(index).clone()));
        let parser =
            Parser::new(dialect).with_recursion_limit(DEEPEST_NESTING).with_tokens_with_locations(tokens);
        let own = std::mem::replace(&mut self.parser, parser);
        let query = self.query().and_then(|query| self.finish().map(|()| query));
        self.parser = own;
        query
    }

    /// Runs `step`, and also returns the text that it consumed.
    pub fn with_text<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let (first, start) = (self.parser.index(), self.parser.peek_token_ref().span.start);
        let value = step(self)?;
        let consumed = (first..self.parser.index()).rev().map(|index| self.parser.token_at(index));
        let last = consumed.into_iter().find(|last| !matches!(last.token, Token::Whitespace(_) | Token::EOF));
        Ok((
            value,
            last.map_or("", |last| &self.sql[self.offset(start)..self.offset(last.span.end)]).to_owned(),
        ))
    }

    /// Consumes and returns the text up to where `stop` holds, or the statement ends.
    pub fn text_until(&mut self, stop: impl Fn(&Self) -> bool) -> Result<String> {
        let skip = |reader: &mut Self| {
            while !reader.at_end() && !stop(reader) {
                reader.parser.advance_token();
            }
            Ok(())
        };
        self.with_text(skip).map(|((), text)| text)
    }

    pub fn offset(&self, location: Location) -> usize {
        let lines_before = self.sql.split_inclusive('\n').take((location.line as usize).saturating_sub(1));
        let start: usize = lines_before.map(str::len).sum();
        let characters = self.sql[start..].chars().take((location.column as usize).saturating_sub(1));
        start + characters.map(char::len_utf8).sum::<usize>()
    }
}

/// Limits the nesting of brackets, since the parser counts the levels of expressions and queries but not those of
/// types.
fn require_shallow(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut are_angles = Vec::new();
    let mut follows_type = false;
    for token in tokens.iter().map(|it| &it.token).filter(|token| !matches!(token, Token::Whitespace(_))) {
        match token {
            Token::LParen => are_angles.push(false),
            Token::Lt if follows_type => are_angles.push(true),
            Token::RParen => while are_angles.pop() == Some(true) {},
            Token::Gt => _ = are_angles.pop_if(|is_angle| *is_angle),
            Token::ShiftRight => (0..2).for_each(|_| _ = are_angles.pop_if(|is_angle| *is_angle)),
            _ => {}
        }
        if are_angles.len() > DEEPEST_NESTING {
            return Err(ParserError::RecursionLimitExceeded.into());
        }
        follows_type = matches!(token, Token::Word(word) if matches!(word.keyword, Keyword::ARRAY | Keyword::MAP | Keyword::STRUCT));
    }
    Ok(())
}

fn is_suffixed_number(first: &TokenWithSpan, second: &TokenWithSpan) -> bool {
    matches!((&first.token, &second.token),
        (Token::Number(..), Token::Word(word)) if word.quote_style.is_none() && word.keyword == Keyword::NoKeyword)
}

/// Long lists of values are flat, so they do not count against [`MOST_WORDS`].
fn is_part_of_value_list(token: &Token, opens_value: bool) -> bool {
    match token {
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::LParen | Token::RParen => {
            true
        }
        Token::Minus | Token::Placeholder(_) => opens_value,
        Token::Word(word) => {
            ["null", "true", "false", "date"].iter().any(|value| word.value.eq_ignore_ascii_case(value))
        }
        _ => false,
    }
}
