//! Turns JDBC's escapes into plain SQL, since Hive's driver passes them on as they are.
//!
//! ```sql
//! SELECT {fn year(d)} FROM t WHERE d > {d '2024-02-29'}
//! -- becomes
//! SELECT (year(d)) FROM t WHERE d > (DATE '2024-02-29')
//! ```

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

const GAP: Token = Token::Whitespace(Whitespace::Space);

/// Replaces the braces of each escape with parentheses. Each token keeps its place in the text.
pub fn resolve_escapes(tokens: &mut [TokenWithSpan]) {
    let mut open = Vec::new();
    let mut follows_map = false;
    for index in 0..tokens.len() {
        match &tokens[index].token {
            Token::Whitespace(_) => continue,
            Token::LBrace => open.push(Some(index).filter(|_| !follows_map)),
            Token::RBrace => {
                if let Some(start) = open.pop().flatten() {
                    resolve(&mut tokens[start..=index]);
                }
            }
            _ => {}
        }
        follows_map =
            matches!(&tokens[index].token, Token::Word(word) if word.value.eq_ignore_ascii_case("map"));
    }
}

fn resolve(escape: &mut [TokenWithSpan]) {
    let [opening, inside @ .., closing] = escape else { return };
    let mut inside = inside.iter_mut().filter(|it| !matches!(it.token, Token::Whitespace(_)));
    let Some(kind) = inside.next() else { return };
    kind.token = match kind.token.to_string().to_lowercase().as_str() {
        "fn" | "oj" => GAP,
        "d" => Token::make_keyword("DATE"),
        "t" => Token::make_keyword("TIME"),
        "ts" => Token::make_keyword("TIMESTAMP"),
        // ESCAPE and LIMIT are clauses, which cannot stand in parentheses.
        "escape" | "limit" => {
            if let Some(last) = inside.next_back() {
                (opening.token, closing.token) = (GAP, std::mem::replace(&mut last.token, GAP));
            }
            return;
        }
        _ => return,
    };
    (opening.token, closing.token) = (Token::LParen, Token::RParen);
}
