//! CREATE CUBE. Its parts are kept as the text that the user wrote.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::command::{CreateCube, CuboidChoice, NamedSql};
use super::reader::Reader;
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
    let cuboids = reader.takes("CUBOIDS").then(|| reader.list(cuboid)).transpose()?;
    Ok(CreateCube { name, if_not_exists, from, dimensions, measures, cuboids })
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
        // `d.d_year` is the dimension d_year.
        reader.list(|reader| Ok(reader.name()?.name)).map(CuboidChoice::Dimensions)
    } else {
        reader.expected("BASE or dimensions in parentheses")
    }
}
