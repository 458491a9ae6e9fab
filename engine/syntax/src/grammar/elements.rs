//! Parses the parts that several statements have: a column's definition, and an option.

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::Column;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::reader::Reader;
use crate::types::column_of;

pub fn column(reader: &mut Reader) -> Result<Column> {
    let column = column_of(reader.identifier()?, &reader.parser.parse_data_type()?)?;
    if ["NOT NULL", "PRIMARY KEY", "UNIQUE", "DEFAULT", "REFERENCES", "CHECK"]
        .iter()
        .any(|words| reader.sees(words))
    {
        bail!(Unsupported, "column '{}': constraints and defaults are not supported", column.name);
    }
    reader.takes("NULL");
    Ok(Column { comment: reader.text_after("COMMENT")?, ..column })
}

/// Parses `key = 'value'`. The key may be quoted, and a simple value need not be.
pub fn option(reader: &mut Reader) -> Result<(String, String)> {
    let key = reader.identifier().or_else(|_| reader.text())?.to_lowercase();
    let _ = reader.parser.consume_token(&Token::Eq);
    let value = match reader.parser.peek_token().token {
        Token::Number(..) => reader.parser.next_token().to_string(),
        _ => reader.text().or_else(|_| reader.identifier())?,
    };
    Ok((key, value))
}
