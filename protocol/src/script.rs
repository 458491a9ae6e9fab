//! Cuts a script into statements at the semicolons outside quotes and comments.

pub struct Statement<'a> {
    /// The statement's text from its first word, without the semicolon.
    pub sql: &'a str,
    pub line: usize,
    pub is_terminated: bool,
}

/// The statements that are not empty. The last needs no semicolon.
pub fn statements(script: &str) -> Vec<Statement<'_>> {
    let (mut statements, mut start, mut at, mut line) = (Vec::new(), None, 0, 1);
    while let Some(first) = script[at..].chars().next() {
        let rest = &script[at..];
        let (length, is_sql) = match first {
            ';' => {
                let ended = start.take();
                statements.extend(ended.map(|(start, line)| Statement {
                    sql: &script[start..at],
                    line,
                    is_terminated: true,
                }));
                (1, false)
            }
            '-' if rest.starts_with("--") => (rest.find('\n').unwrap_or(rest.len()), false),
            // A comment that is never closed goes to the server, whose error names it.
            '/' if rest.starts_with("/*") => {
                comment_length(rest).map_or((rest.len(), true), |length| (length, false))
            }
            '\'' | '"' | '`' => (quoted_length(rest), true),
            _ => (first.len_utf8(), !first.is_whitespace() && first != '\u{feff}'),
        };
        if is_sql {
            start.get_or_insert((at, line));
        }
        line += rest[..length].matches('\n').count();
        at += length;
    }
    statements.extend(start.map(|(start, line)| Statement {
        sql: &script[start..],
        line,
        is_terminated: false,
    }));
    statements
}

fn comment_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" if depth == 1 => return Some(at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
}

/// A doubled quote reads as two quoted texts in a row, which ends at the same place.
fn quoted_length(text: &str) -> usize {
    let (quote, mut at) = (text.as_bytes()[0], 1);
    while let Some(&byte) = text.as_bytes().get(at) {
        if byte == quote {
            return at + 1;
        }
        at += if byte == b'\\' && quote != b'`' { 2 } else { 1 };
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(script: &str) -> Vec<(&str, usize, bool)> {
        statements(script).into_iter().map(|it| (it.sql, it.line, it.is_terminated)).collect()
    }

    #[test]
    fn semicolons_in_quotes_and_comments_end_nothing() {
        let select = "SELECT 'a;''\\';é', \"b;\", `c\\` /* ; /* ; */ ; */ -- it's;\r\n";
        let script = format!("\u{feff}-- first;\r\n{select};;\r\nUSE x");
        assert_eq!(cut(&script), [(select, 2, true), ("USE x", 4, false)]);
    }

    #[test]
    fn what_is_left_open_is_not_lost() {
        assert_eq!(
            cut("SELECT 1; /* open; SELECT 2;"),
            [("SELECT 1", 1, true), ("/* open; SELECT 2;", 1, false)]
        );
        assert_eq!(cut("SELECT 'open;\\"), [("SELECT 'open;\\", 1, false)]);
        assert_eq!(cut("-- nothing\n/* at all */"), []);
    }
}
