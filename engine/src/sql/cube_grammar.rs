//! CREATE CUBE. Its parts are kept as the text that the user wrote.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::command::{CreateCube, CuboidChoice, NamedSql};
use super::reader::Reader;
use crate::catalog::{AggregationGroup, Partitioning, SqlSetting};
use crate::error::{Result, bail};

pub fn create_cube(reader: &mut Reader) -> Result<CreateCube> {
    let (if_not_exists, name) = (reader.takes("IF NOT EXISTS"), reader.name()?);
    reader.expect("FROM")?;
    // Not left to sqlparser, which would read `t DIMENSIONS (a, b)` as an alias with column names.
    let from = reader.text_until(|reader| {
        (reader.sees("DIMENSIONS") || reader.sees("MEASURES"))
            && reader.parser.peek_nth_token_ref(1).token == Token::LParen
    })?;
    reader.expect("DIMENSIONS")?;
    let dimensions = reader.list(dimension)?;
    let measures = if reader.takes("MEASURES") { reader.list(measure)? } else { Vec::new() };
    let partitioning = reader.takes("PARTITION BY").then(|| partitioning(reader)).transpose()?;
    let cuboids = reader.takes("CUBOIDS").then(|| reader.list(cuboid)).transpose()?;
    let mut groups = Vec::new();
    while reader.takes("AGGREGATION GROUP") {
        groups.push(group(reader)?);
    }
    Ok(CreateCube { name, if_not_exists, from, dimensions, measures, partitioning, cuboids, groups })
}

/// The arguments as text, if the measure is a call of `name`. These calls are no functions of queries.
pub fn arguments_of_form(name: &str, measure: &str, setting: &SqlSetting) -> Result<Option<Vec<String>>> {
    let mut reader = Reader::new(measure, setting, None)?;
    if !reader.takes(name) {
        return Ok(None);
    }
    let arguments =
        reader.list(|reader| Ok(reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?.1))?;
    reader.finish().map(|()| Some(arguments))
}

fn partitioning(reader: &mut Reader) -> Result<Partitioning> {
    let (_, column) = reader.with_text(Reader::name)?;
    let format = reader.text_after("FORMAT")?;
    let every = match reader.takes("EVERY") {
        true => ["HOUR", "DAY", "MONTH", "YEAR"].into_iter().find(|unit| reader.takes(unit)),
        false => Some("MONTH"),
    };
    every.map_or_else(
        || reader.expected("HOUR, DAY, MONTH or YEAR"),
        |every| Ok(Partitioning { column, format, every: every.to_owned() }),
    )
}

fn group(reader: &mut Reader) -> Result<AggregationGroup<String>> {
    reader.parser.expect_token(&Token::LParen)?;
    reader.expect("INCLUDE")?;
    let (mandatory, hierarchies, joints) = Default::default();
    let mut group = AggregationGroup { include: names(reader)?, mandatory, hierarchies, joints };
    while !reader.parser.consume_token(&Token::RParen) {
        if reader.takes("MANDATORY") {
            group.mandatory.extend(names(reader)?);
        } else if reader.takes("HIERARCHY") {
            group.hierarchies.push(names(reader)?);
        } else if reader.takes("JOINT") {
            group.joints.push(names(reader)?);
        } else {
            return reader.expected("MANDATORY, HIERARCHY, JOINT or ')'");
        }
    }
    Ok(group)
}

/// `d.d_year` is the dimension d_year.
fn names(reader: &mut Reader) -> Result<Vec<String>> {
    reader.list(|reader| Ok(reader.name()?.name))
}

fn item(reader: &mut Reader) -> Result<(Expr, String, Option<String>)> {
    let (expression, sql) = reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?;
    Ok((expression, sql, reader.takes("AS").then(|| reader.identifier()).transpose()?))
}

fn dimension(reader: &mut Reader) -> Result<NamedSql> {
    let (expression, sql, alias) = item(reader)?;
    let column = match &expression {
        Expr::Identifier(column) => Some(column),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    };
    match alias.or(column.map(|column| column.value.to_lowercase())) {
        Some(name) => Ok(NamedSql { name, sql }),
        None => bail!(Invalid, "the dimension {sql} is an expression, so it needs a name: add AS name"),
    }
}

fn measure(reader: &mut Reader) -> Result<NamedSql> {
    let (_, sql, alias) = item(reader)?;
    Ok(NamedSql { name: alias.unwrap_or_else(|| sql.to_lowercase()), sql })
}

fn cuboid(reader: &mut Reader) -> Result<CuboidChoice> {
    if reader.takes("BASE") {
        Ok(CuboidChoice::Base)
    } else if reader.sees_token(&Token::LParen) {
        names(reader).map(CuboidChoice::Dimensions)
    } else {
        reader.expected("BASE or dimensions in parentheses")
    }
}
