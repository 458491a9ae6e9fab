//! Adds and removes tokens where sqlparser would otherwise misread a clause.
//!
//! ```sql
//! WITH w AS MATERIALIZED (SELECT * FROM t) SELECT COUNT(*) FROM w GROUP BY ROLLUP ((a + b) * 2, c)
//! -- becomes
//! WITH w AS (SELECT * FROM t) SELECT COUNT(*) FROM w GROUP BY ROLLUP (((a + b) * 2), c)
//! ```

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

fn is_word(token: &Token, words: &[Keyword]) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && words.contains(&word.keyword))
}

pub fn repair_tokens(tokens: &mut Vec<TokenWithSpan>) {
    let may_need_fix = |it: &TokenWithSpan| {
        is_word(&it.token, &[Keyword::MATERIALIZED, Keyword::ROLLUP, Keyword::CUBE, Keyword::SETS])
    };
    if !tokens.iter().any(may_need_fix) {
        return;
    }
    let written =
        Vec::from_iter((0..tokens.len()).filter(|it| !matches!(tokens[*it].token, Token::Whitespace(_))));
    let words = Vec::from_iter(written.iter().map(|it| &tokens[*it].token));
    let hints = materialization_hints(&words);
    let keys = bracketed_keys(&words);
    for hint in hints {
        tokens[written[hint]].token = Token::Whitespace(Whitespace::Space);
    }
    let mut brackets = Vec::from_iter(
        keys.into_iter().flat_map(|(first, last)| [(written[first], true), (written[last], false)]),
    );
    brackets.sort_unstable_by(|one, other| other.cmp(one));
    for (index, own) in std::mem::take(tokens).into_iter().enumerate() {
        let bracket = |token| TokenWithSpan { token, span: own.span };
        match brackets.pop_if(|(at, _)| *at == index) {
            Some((_, true)) => tokens.extend([bracket(Token::LParen), own]),
            Some((_, false)) => tokens.extend([own.clone(), bracket(Token::RParen)]),
            None => tokens.push(own),
        }
    }
}

/// Returns the positions of the hint's words in each `AS [NOT] MATERIALIZED (`. The hint changes no rows.
fn materialization_hints(words: &[&Token]) -> Vec<usize> {
    let is_at = |place: Option<usize>, word| place.is_some_and(|it| is_word(words[it], &[word]));
    let hints = (0..words.len())
        .filter(|it| is_at(Some(*it), Keyword::MATERIALIZED) && words.get(it + 1) == Some(&&Token::LParen));
    let whole = hints.map(|last| (last - usize::from(is_at(last.checked_sub(1), Keyword::NOT)), last));
    whole
        .filter(|(first, _)| is_at(first.checked_sub(1), Keyword::AS))
        .flat_map(|(first, last)| first..=last)
        .collect()
}

/// Returns the positions of the first and last words of each key such as `(a + b) * 2` or `(SELECT …)` in ROLLUP, CUBE
/// and GROUPING SETS. sqlparser would take such a key's first bracket for the start of a list.
fn bracketed_keys(words: &[&Token]) -> Vec<(usize, usize)> {
    // `open` has an entry for each open bracket. If the bracket holds keys, the entry says where its present key began,
    // and where that key's first bracket ended.
    let mut open = Vec::<Option<(usize, Option<usize>)>>::new();
    let mut keys = Vec::new();
    for (place, word) in words.iter().enumerate() {
        if matches!(word, Token::Comma | Token::RParen)
            && let Some(Some((first, closed))) = open.last_mut()
        {
            let is_query = || is_word(words[*first + 1], &[Keyword::SELECT, Keyword::WITH]);
            if *words[*first] == Token::LParen && (*closed != Some(place - 1) || is_query()) {
                keys.push((*first, place - 1));
            }
            (*first, *closed) = (place + 1, None);
        }
        match word {
            Token::LParen => {
                let has_keys =
                    place > 0 && is_word(words[place - 1], &[Keyword::ROLLUP, Keyword::CUBE, Keyword::SETS]);
                open.push(has_keys.then_some((place + 1, None)));
            }
            Token::RParen => {
                open.pop();
                if let Some(Some((_, closed))) = open.last_mut() {
                    closed.get_or_insert(place);
                }
            }
            _ => {}
        }
    }
    keys
}
