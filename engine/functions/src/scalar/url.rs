//! Defines the functions of URLs. `parse_url` gives a URL's parts as they are written, where a browser's parser would
//! change a host's case, and drop `..` and port 80.

use std::sync::LazyLock;

use cubegate_base::error::{Result, bail};
use datafusion_spark::function::url;
use regex::Regex;

use crate::builtin::Kind::Text;
use crate::builtin::{Builtin, Row, TEXT, Value};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["parse_url"], &[Text, Text, Text], TEXT, parse_url).optional(1),
    Builtin::library(&["url_decode"], &[Text], url::url_decode),
    Builtin::library(&["url_encode"], &[Text], url::url_encode),
];

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static FORBIDDEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"[\s\p{Cc}"<>\\^`{|}]|#.*#|%(?:$|[^[:xdigit:]]|.$|.[^[:xdigit:]])"#));
static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:(?<PROTOCOL>[A-Za-z][A-Za-z0-9+.-]*):)?(?://(?<AUTHORITY>[^/?#]+)?)?",
        r"(?<FILE>(?<PATH>[^?#\[\]]*)(?:\?(?<QUERY>[^#]*))?)(?:#(?<REF>.*))?$"
    ))
});
/// Matches an authority that names a server. Java finds no host in any other, such as one with an underscore.
static SERVER: LazyLock<Regex> = LazyLock::new(|| {
    let rest = "(?:[[:alnum:]-]*[[:alnum:]])?";
    let name = format!(r"(?:[[:alnum:]]{rest}\.)+[[:alpha:]]{rest}\.?|[[:alnum:]]{rest}\.?");
    pattern(&format!(
        r"^(?:(?<USERINFO>[^@]*)@)?(?<HOST>{name}|(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}|\[[[:xdigit:]:.]+\])(?::[0-9]*)?$"
    ))
});

fn parse_url(row: &Row) -> Result<Value> {
    let (text, wanted) = (row.text(0), row.text(1));
    if row.has(2) && wanted != "QUERY" {
        return Ok(Value::Null);
    }
    let Some(parts) = PARTS.captures(text).filter(|_| !FORBIDDEN.is_match(text)) else {
        bail!(Data, "'{text}' is no URL")
    };
    let part = |name| parts.name(name).map(|found| found.as_str());
    // A URL such as mailto:ann@example.com has no path.
    let has_no_path = part("PROTOCOL").is_some_and(|protocol| !text[protocol.len()..].starts_with(":/"));
    let found = match wanted {
        "HOST" | "USERINFO" => {
            part("AUTHORITY").and_then(|it| Some(SERVER.captures(it)?.name(wanted)?.as_str()))
        }
        "FILE" | "PATH" | "QUERY" if has_no_path => None,
        "QUERY" if row.has(2) => part("QUERY").and_then(|query| {
            query.split('&').find_map(|pair| pair.strip_prefix(row.text(2))?.strip_prefix('='))
        }),
        _ => part(wanted),
    };
    Ok(found.into())
}
