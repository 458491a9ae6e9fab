//! Writes the audit log: a file of JSON lines for each day, which a home folder's gateways and engines all append to.

use std::borrow::Cow;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use chrono::{SecondsFormat, Utc};
use regex::{Captures, Regex};
use serde_json::Value;

const PREFIX: &str = "audit-";
const SUFFIX: &str = ".jsonl";
const LONGEST_TEXT: usize = 64 << 10;

/// Hides the values of keys that sound secret, and passwords in URLs.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    const WORDS: [&str; 9] = [
        "password",
        "passwd",
        "secret",
        "token",
        "bindpw",
        "credential",
        "access.key",
        "auth.digest",
        "webhook.url",
    ];
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let key = format!(r"[\w.:-]*(?:{})[\w.]*", WORDS.join("|"));
        let string = r#"'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.)*""#;
        let (name, url) = (format!(r#"(?:{key}|'{key}'|"{key}"|`{key}`)"#), r"(://[^/:@\s]*:)[^/@\s]+(@)");
        let in_sql = [
            // The value of a setting runs to the end.
            format!(r"^(\s*set\s+{name}\s*=\s*).*"),
            format!(r"({name}\s*=\s*)(?:{string}|[^\s,;)']+)"),
            format!(r"({name}\s+|identified\s+by\s+)(?:{string})"),
            url.to_owned(),
            // No mask may begin within a string or a comment and end beyond it, since that would hide SQL.
            format!(r"(?<enclosed>{string}|`[^`]*`|/\*.*?\*/|(?:--|#)[^\n]*)"),
        ];
        let enclosed = format!(r#"({key}\s*=\s*)[^\s,;&'"`]+|{url}"#);
        [in_sql.join("|"), enclosed]
            .map(|it| Regex::new(&format!("(?si){it}")).expect("the pattern is valid"))
    });
    // A typing error could leave a connection's password under no such key.
    static OF_CONNECTION: LazyLock<Regex> = LazyLock::new(|| {
        let opening = r"^(?:\s|/\*.*?\*/|--[^\n]*\n)*create\s+(?:or\s+replace\s+)?connection\s[^(]*\(";
        Regex::new(&format!("(?si){opening}")).expect("the pattern is valid")
    });
    // Looking for plain words first spares most engines from ever compiling the patterns.
    let lower = text.to_ascii_lowercase();
    if let Some(opening) = lower.contains("connection").then(|| OF_CONNECTION.find(text)).flatten() {
        return format!("{}***)", opening.as_str()).into();
    }
    if !WORDS.iter().chain(&["identified", "://"]).any(|word| lower.contains(word)) {
        return text.into();
    }
    PATTERNS[0].replace_all(text, |found: &Captures| match found.name("enclosed") {
        Some(enclosed) => PATTERNS[1].replace_all(enclosed.as_str(), "${1}${2}***${3}").into_owned(),
        None => {
            let mut masked = String::new();
            found.expand("${1}${2}${3}${4}***${5}", &mut masked);
            masked
        }
    })
}

pub fn is_audit_log(file: &Path) -> bool {
    file.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
}

#[derive(Clone, Default)]
pub struct Audit(Option<PathBuf>);

impl Audit {
    /// Makes an audit log in `folder`. Without a folder, nothing is written.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self(folder)
    }

    /// Appends an event, whose `facts` are a JSON object. A log that cannot be written stops nobody's work.
    pub fn record(&self, event: &str, mut facts: Value) {
        let (Some(folder), Some(fields), now) = (&self.0, facts.as_object_mut(), Utc::now()) else { return };
        fields.retain(|_, value| !value.is_null());
        for value in fields.values_mut() {
            if let Value::String(text) = value {
                *text = without_secrets(&text[..text.floor_char_boundary(LONGEST_TEXT)]).into_owned();
            }
        }
        fields.insert("time".to_owned(), now.to_rfc3339_opts(SecondsFormat::Micros, true).into());
        fields.insert("event".to_owned(), event.into());
        let file = folder.join(format!("{PREFIX}{}{SUFFIX}", now.date_naive()));
        let create = || {
            OpenOptions::new().append(true).create(true).mode(cubegate_conf::private_mode(folder)).open(&file)
        };
        // Finding the mode would be a further call for each line.
        let open = || OpenOptions::new().append(true).open(&file).or_else(|_| create());
        let opened = open().or_else(|_| fs::create_dir_all(folder).and_then(|()| open()));
        if let Err(cause) = opened.and_then(|file| append_line(file, &format!("{facts}\n"))) {
            tracing::warn!("cannot write {}: {cause}", file.display());
        }
    }
}

/// Appends the line in one write, so that the lines of several processes do not mix.
fn append_line(mut file: File, line: &str) -> io::Result<()> {
    let written = file.write(line.as_bytes())?;
    if written < line.len() {
        // Half a line would spoil the next one too.
        let end = file.stream_position()?;
        file.set_len(end - written as u64)?;
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_the_rest_stays() {
        for (text, masked) in [
            ("SET s3.secret.key=a/b+c", "SET s3.secret.key=***"),
            (
                "OPTIONS ('Password' = 'it''s \\' so', user = 'ann')",
                "OPTIONS ('Password' = ***, user = 'ann')",
            ),
            ("CREATE USER ann IDENTIFIED BY \"x y\"", "CREATE USER ann IDENTIFIED BY ***"),
            ("LOCATION 'postgres://ann:x@db:5432/shop'", "LOCATION 'postgres://ann:***@db:5432/shop'"),
            ("SET spark.my.password = two words", "SET spark.my.password = ***"),
            ("OPTIONS (password 'x', user 'ann')", "OPTIONS (password ***, user 'ann')"),
            ("/* password = ' */ DROP TABLE t -- '", "/* password = ' */ DROP TABLE t -- '"),
            ("SELECT 'password=' AS a, 'b?token=x&c=d'", "SELECT 'password=' AS a, 'b?token=***&c=d'"),
            (
                "CREATE CONNECTION c TYPE MYSQL OPTIONS (pasword = 'x')",
                "CREATE CONNECTION c TYPE MYSQL OPTIONS (***)",
            ),
            ("SET bindpw = 'never closed", "SET bindpw = ***"),
            (
                "SELECT password FROM t WHERE a = 'http://b:80/c@d'",
                "SELECT password FROM t WHERE a = 'http://b:80/c@d'",
            ),
        ] {
            assert_eq!(without_secrets(text), masked);
        }
    }
}
