//! Works out the value of a quoted string. sqlparser's own unescaping follows the rules of neither dialect.

use cubegate_base::dialect::SqlDialect;

/// Resolves the escapes in `raw`, which is the text between the quotes.
pub fn unescape(raw: &str, quote: char, dialect: SqlDialect) -> String {
    let mut text = String::with_capacity(raw.len());
    let mut rest = raw;
    while let Some((plain, special)) = rest.find(['\\', quote]).map(|at| rest.split_at(at)) {
        text.push_str(plain);
        let after = &special[1..];
        let numbered = numbered(after).filter(|_| dialect == SqlDialect::Hive && special.starts_with('\\'));
        let (character, length) = numbered.unwrap_or_else(|| match after.chars().next() {
            Some('0') => ('\0', 1),
            Some('b') => ('\u{8}', 1),
            Some('n') => ('\n', 1),
            Some('r') => ('\r', 1),
            Some('t') => ('\t', 1),
            Some('Z') => ('\u{1a}', 1),
            // `%` and `_` stay escaped, for LIKE.
            Some('%' | '_') | None => ('\\', 0),
            Some(other) => (other, other.len_utf8()),
        });
        text.push(character);
        rest = &after[length..];
    }
    text + rest
}

/// Reads a character that is given by its number: `u00e9`, a surrogate pair of those, or the octal `101`. Also returns
/// the length of what it read.
fn numbered(text: &str) -> Option<(char, usize)> {
    let unit = |at: usize| {
        u16::from_str_radix(text.get(at..at + 5)?.strip_prefix('u').filter(|it| !it.starts_with('+'))?, 16)
            .ok()
    };
    if let Some(first) = unit(0) {
        let second = unit(6).filter(|_| text[5..].starts_with('\\'));
        let character = char::decode_utf16([first].into_iter().chain(second)).next()?.ok()?;
        return Some((character, character.len_utf16() * 6 - 1));
    }
    let octal = text.get(..3).filter(|digits| digits.starts_with(['0', '1']))?;
    Some((u8::from_str_radix(octal, 8).ok()?.into(), 3))
}
