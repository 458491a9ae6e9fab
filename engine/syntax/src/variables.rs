//! Substitutes Hive's variables in the text of a statement, before it is parsed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use cubegate_base::error::{Result, bail};

use crate::reader::LONGEST_STATEMENT;

/// Replaces each `${name}` and `${hivevar:name}` with its value, once. As in Hive, that is done inside
/// strings too, and one that is not defined stays as it is.
pub fn substitute<'a>(sql: &'a str, variables: &BTreeMap<String, String>) -> Result<Cow<'a, str>> {
    if variables.is_empty() {
        return Ok(sql.into());
    }
    let mut pieces = sql.split("${");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let reference = piece.split_once('}');
        match reference.and_then(|(name, rest)| {
            Some([variables.get(name.strip_prefix("hivevar:").unwrap_or(name))?, rest])
        }) {
            Some(replaced) => text.extend(replaced),
            None => text.extend(["${", piece]),
        }
        if text.len() > LONGEST_STATEMENT {
            bail!(
                Exhausted,
                "with its variables the statement is too long: the limit is {LONGEST_STATEMENT} bytes"
            );
        }
    }
    Ok(text.into())
}
