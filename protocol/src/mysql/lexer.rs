//! Cuts a query into statements by MySQL's rules, and respells what only MySQL would read rightly.
//!
//! ```sql
//! -- before
//! SELECT 1--1, _binary 'A' # note
//! ; /*!40101 SET a=1 */
//! -- after, as two statements
//! SELECT 1- -1, X'41'
//! SET a=1
//! ```

use super::failure::{Outcome, SYNTAX, utf8};

/// A comment such as `/*!40101 … */` is SQL for servers of that version or later.
const VERSION: u32 = 80040;
const WORDS_KEPT: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Lexed {
    pub sql: String,
    /// The first tokens, in lower case.
    pub words: Vec<String>,
    pub parameters: usize,
}

/// Yields the statements that have a token. An error ends it.
#[derive(Default)]
pub struct Statements {
    rest: bytes::Bytes,
    in_executable_comment: bool,
}

impl Statements {
    pub fn new(query: bytes::Bytes) -> Self {
        Self { rest: query, in_executable_comment: false }
    }

    fn read(&mut self) -> Outcome<Option<Lexed>> {
        let (mut lexed, mut sql) = (Lexed::default(), Vec::new());
        while !self.rest.is_empty() {
            let (kind, length) = self.next_token()?;
            let token = self.rest.split_to(length);
            match kind {
                Token::Semicolon if lexed.words.is_empty() => sql.clear(),
                Token::Semicolon => break,
                Token::Gap => sql.extend_from_slice(&token),
                Token::ForeignComment => sql.push(b' '),
                Token::Bytes(bytes) => sql.extend_from_slice(format!("X'{}'", hex::encode(bytes)).as_bytes()),
                Token::MinusBeforeMinus => sql.extend_from_slice(b"- "),
                Token::Other => {
                    sql.extend_from_slice(&token);
                    lexed.parameters += usize::from(token == "?");
                    if lexed.words.len() < WORDS_KEPT {
                        lexed.words.push(String::from_utf8_lossy(&token).to_lowercase());
                    }
                }
            }
        }
        lexed.sql = utf8(sql.trim_ascii(), "the statement")?.to_owned();
        Ok((!lexed.words.is_empty()).then_some(lexed))
    }

    fn next_token(&mut self) -> Outcome<(Token, usize)> {
        let rest = &self.rest[..];
        let until = |is_end: fn(&u8) -> bool| rest.iter().position(is_end).unwrap_or(rest.len());
        Ok(match rest {
            [b';', ..] => (Token::Semicolon, 1),
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => {
                (Token::ForeignComment, until(|byte| *byte == b'\n'))
            }
            [b'-', b'-', ..] => (Token::MinusBeforeMinus, 1),
            [b'*', b'/', ..] if self.in_executable_comment => {
                self.in_executable_comment = false;
                (Token::ForeignComment, 2)
            }
            [b'/', b'*', body @ ..] => {
                let unclosed = || SYNTAX.failure("syntax error: a comment is not closed");
                let length = body.windows(2).position(|pair| pair == b"*/").ok_or_else(unclosed)?;
                if let Some(opening) = executable_opening(body) {
                    self.in_executable_comment = true;
                    return Ok((Token::ForeignComment, 2 + opening));
                }
                // The engine's comments nest.
                let is_plain =
                    body[..length].is_ascii() && !body[..=length].windows(2).any(|pair| pair == b"/*");
                (if is_plain { Token::Gap } else { Token::ForeignComment }, length + 4)
            }
            [b'`', ..] => (Token::Other, quoted(rest)?.1),
            [b'\'' | b'"', ..] => match quoted(rest)? {
                (_, length) if str::from_utf8(&rest[..length]).is_ok() => (Token::Other, length),
                (bytes, length) => (Token::Bytes(bytes), length),
            },
            [first, ..] if first.is_ascii_whitespace() => {
                (Token::Gap, until(|byte| !byte.is_ascii_whitespace()))
            }
            _ => {
                let length =
                    until(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && *byte != b'_').max(1);
                match rest[length..].trim_ascii_start() {
                    text @ [b'\'' | b'"', ..] if rest[..length].eq_ignore_ascii_case(b"_binary") => {
                        let (bytes, text_length) = quoted(text)?;
                        (Token::Bytes(bytes), rest.len() - text.len() + text_length)
                    }
                    _ => (Token::Other, length),
                }
            }
        })
    }
}

impl Iterator for Statements {
    type Item = Outcome<Lexed>;

    fn next(&mut self) -> Option<Outcome<Lexed>> {
        self.read().inspect_err(|_| self.rest.clear()).transpose()
    }
}

enum Token {
    Semicolon,
    /// Space, or a comment that the engine also takes for one.
    Gap,
    ForeignComment,
    Bytes(Vec<u8>),
    MinusBeforeMinus,
    Other,
}

/// The length of `!` and the version, if the comment's body is to be run.
fn executable_opening(body: &[u8]) -> Option<usize> {
    let digits = body.strip_prefix(b"!")?.iter().take(6).take_while(|byte| byte.is_ascii_digit());
    let (count, version) =
        digits.fold((0, 0), |(count, version), digit| (count + 1, version * 10 + u32::from(digit - b'0')));
    match count {
        ..5 => Some(1),
        _ => (version <= VERSION).then_some(1 + count),
    }
}

/// The value of the quoted text that opens `text`, and its length there.
fn quoted(text: &[u8]) -> Outcome<(Vec<u8>, usize)> {
    let (quote, mut value, mut at) = (text[0], Vec::new(), 1);
    loop {
        let (byte, length) = match text[at..] {
            [] => return Err(SYNTAX.failure(format!("syntax error: a {} is not closed", char::from(quote)))),
            [first, second, ..] if first == quote && second == quote => (quote, 2),
            [first, ..] if first == quote => return Ok((value, at + 1)),
            [b'\\', escaped, ..] if quote != b'`' => match escaped {
                b'0' => (0, 2),
                b'b' => (8, 2),
                b'n' => (b'\n', 2),
                b'r' => (b'\r', 2),
                b't' => (b'\t', 2),
                b'Z' => (26, 2),
                b'%' | b'_' => (b'\\', 1),
                other => (other, 2),
            },
            [other, ..] => (other, 1),
        };
        value.push(byte);
        at += length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(query: &'static [u8]) -> Outcome<Vec<String>> {
        Statements::new(query.into()).map(|lexed| Ok(lexed?.sql)).collect()
    }

    #[test]
    fn comments_follow_mysql() {
        let query =
            b"# a;\nSELECT 1--1 -- b;\n; /* /* */ SELECT /* kept */ 2;; /*!40101 SET a=1 */; /*!999999 no */";
        assert_eq!(cut(query).unwrap(), ["SELECT 1- -1", "SELECT /* kept */ 2", "SET a=1"]);
    }

    #[test]
    fn bytes_that_are_not_text_become_hex() {
        assert_eq!(
            cut(b"SELECT _binary 'A\\0''', '\xff\\n', ';'").unwrap(),
            ["SELECT X'410027', X'ff0a', ';'"]
        );
        assert_eq!(cut(b"SELECT \xff").unwrap_err().code.number, 1300);
    }

    #[test]
    fn only_bare_question_marks_are_parameters() {
        let lexed = Statements::new("SELECT ?, '?', `?` /* ? */, ?-- ?".into()).next().unwrap().unwrap();
        assert_eq!(lexed.parameters, 2);
    }
}
