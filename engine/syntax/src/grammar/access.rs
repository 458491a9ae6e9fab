//! Parses GRANT, REVOKE, SHOW GRANTS, and the statements about row filters and owners.

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Grant, Grantee, Object, Privilege};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::command::{AccessChange, Show, Write};
use crate::reader::Reader;

const MOST_GRANTS: usize = 100_000;

pub fn access_statement(reader: &mut Reader) -> Result<Option<Write>> {
    let or_replace = reader.takes("CREATE OR REPLACE ROW FILTER");
    let (object, change) = if reader.takes("GRANT") {
        grants(reader, "TO").map(|(object, grants)| (object, AccessChange::Grant(grants)))?
    } else if reader.takes("REVOKE") {
        grants(reader, "FROM").map(|(object, grants)| (object, AccessChange::Revoke(grants)))?
    } else if or_replace || reader.takes("CREATE ROW FILTER") {
        let name = reader.identifier()?;
        let table = filtered_table(reader)?;
        reader.expect("TO")?;
        let grantees = several(reader, grantee)?;
        reader.expect("USING")?;
        reader.parser.expect_token(&Token::LParen)?;
        let (_, condition) = reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?;
        reader.parser.expect_token(&Token::RParen)?;
        (table, AccessChange::CreateFilter { name, or_replace, grantees, condition })
    } else if reader.takes("DROP ROW FILTER") {
        let if_exists = reader.takes("IF EXISTS");
        let name = reader.identifier()?;
        (filtered_table(reader)?, AccessChange::DropFilter { name, if_exists })
    } else if reader.sees("ALTER")
        && [3, 5].iter().any(|ahead| reader.sees_at(*ahead, "OWNER TO"))
        && !reader.sees_at(3, "RENAME")
    {
        reader.expect("ALTER")?;
        let object = object(reader)?;
        reader.expect("OWNER TO")?;
        (object, AccessChange::Owner(reader.exact_name()?))
    } else {
        return Ok(None);
    };
    Ok(Some(Write::Access(object, change)))
}

/// Parses what follows SHOW GRANTS.
pub fn show_grants(reader: &mut Reader) -> Result<Show> {
    let is_own = reader.takes("FOR CURRENT_USER");
    if is_own && reader.sees_token(&Token::LParen) {
        reader.list(|reader| reader.expected::<()>("')'"))?;
    }
    let grantee = (!is_own && reader.takes("FOR")).then(|| grantee(reader)).transpose()?;
    Ok(Show::Grants { grantee, object: reader.takes("ON").then(|| object(reader)).transpose()? })
}

fn several<T>(reader: &mut Reader, item: impl Fn(&mut Reader) -> Result<T>) -> Result<Vec<T>> {
    let mut items = vec![item(reader)?];
    while reader.parser.consume_token(&Token::Comma) {
        items.push(item(reader)?);
    }
    Ok(items)
}

fn object(reader: &mut Reader) -> Result<Object> {
    // A table or its database may be called connection or stream.
    let is_name = !matches!(reader.parser.peek_nth_token_ref(1).token, Token::Word(_))
        || ["TO", "FROM"].iter().any(|word| reader.sees_at(1, word));
    Ok(if reader.takes("DATABASE") || reader.takes("SCHEMA") {
        Object::Database(reader.identifier()?)
    } else if reader.takes("CUBE") {
        Object::Cube(reader.name()?)
    } else if !is_name && reader.takes("CONNECTION") {
        Object::Connection(reader.identifier()?)
    } else if reader.parser.peek_nth_token_ref(2).token == Token::Mul {
        let database = reader.identifier()?;
        reader.parser.expect_token(&Token::Period)?;
        reader.parser.advance_token();
        Object::Database(database)
    } else {
        let _ = reader.takes("TABLE") || reader.takes("VIEW") || !is_name && reader.takes("STREAM");
        Object::Table(reader.name()?)
    })
}

fn filtered_table(reader: &mut Reader) -> Result<Object> {
    reader.expect("ON")?;
    reader.takes("TABLE");
    reader.name().map(Object::Table)
}

fn grantee(reader: &mut Reader) -> Result<Grantee> {
    if reader.takes("GROUP") {
        return reader.exact_name().map(Grantee::Group);
    } else if reader.takes("PUBLIC") {
        return Ok(Grantee::Public);
    }
    reader.takes("USER");
    let name = reader.exact_name()?;
    if reader.parser.consume_token(&Token::AtSign) && reader.text()? != "%" {
        bail!(Unsupported, "a user is the same from every host; write '%', or leave the host out");
    }
    Ok(Grantee::User(name))
}

/// Parses a privilege and its columns. A single `None` stands for all columns.
fn privilege(reader: &mut Reader) -> Result<(Privilege, Vec<Option<String>>)> {
    use Privilege::*;
    match [Select, Insert, Create, Build, Usage].into_iter().find(|privilege| reader.takes(&privilege.name()))
    {
        Some(Select) if reader.parser.consume_token(&Token::LParen) => {
            let columns = several(reader, |reader| reader.identifier().map(Some))?;
            reader.parser.expect_token(&Token::RParen)?;
            Ok((Select, columns))
        }
        Some(privilege) => Ok((privilege, vec![None])),
        None => reader.expected("SELECT, INSERT, CREATE, BUILD, USAGE or ALL"),
    }
}

fn grants(reader: &mut Reader, preposition: &str) -> Result<(Object, Vec<Grant>)> {
    let is_all = reader.takes("ALL PRIVILEGES") || reader.takes("ALL");
    let mut privileges = if is_all { Vec::new() } else { several(reader, privilege)? };
    reader.expect("ON")?;
    let object = object(reader)?;
    privileges
        .extend(object.privileges().iter().filter(|_| is_all).map(|privilege| (*privilege, vec![None])));
    reader.expect(preposition)?;
    let grantees = several(reader, grantee)?;
    let mut grants = Vec::new();
    for (privilege, columns) in privileges {
        if !object.privileges().contains(&privilege) {
            bail!(Invalid, "{object} has no privilege {}", privilege.name());
        } else if columns != [None] && !matches!(object, Object::Table(_)) {
            bail!(Invalid, "only tables and views have columns to grant");
        } else if grants.len() + columns.len() * grantees.len() > MOST_GRANTS {
            bail!(
                Exhausted,
                "a statement names at most {MOST_GRANTS} pairs of a grantee and a privilege or column"
            );
        }
        for grantee in &grantees {
            grants.extend(columns.iter().map(|column| Grant {
                grantee: grantee.clone(),
                privilege,
                column: column.clone(),
            }));
        }
    }
    Ok((object, grants))
}
