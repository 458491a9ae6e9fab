//! Implements `get_json_object`. Values stay text, so numbers keep their digits and objects their order.

use std::collections::BTreeMap;

use cubegate_base::error::Result;
use serde_json::value::RawValue;

use crate::builtin::Kind::Text;
use crate::builtin::{Builtin, TEXT};

pub static FUNCTIONS: &[Builtin] = &[Builtin::new(&["get_json_object"], &[Text, Text], TEXT, |row| {
    let path = row.compiled(1, |path| Result::Ok(steps(path)))?;
    Ok(path.as_deref().and_then(|path| extract(row.text(0), path)).into())
})];

enum Step {
    Key(String),
    Index(usize),
    Every,
}

/// Parses a path such as `$.a[0]['b c'][*]` into its steps. Returns `None` if the text is no such path.
fn steps(path: &str) -> Option<Vec<Step>> {
    let mut rest = path.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(quoted) = rest.strip_prefix("['") {
            quoted.split_once("']").map(|(key, rest)| (Step::Key(key.to_owned()), rest))?
        } else if let Some(bracketed) = rest.strip_prefix('[') {
            let (index, rest) = bracketed.split_once(']')?;
            (if index == "*" { Step::Every } else { Step::Index(index.parse().ok()?) }, rest)
        } else {
            let dotted = rest.strip_prefix('.')?;
            let (key, rest) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
            (Step::Key(key.to_owned()), rest)
        };
        steps.push(step);
    }
    Some(steps)
}

impl Step {
    fn follow<'a>(&self, value: &'a RawValue) -> Vec<&'a RawValue> {
        let items = || serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_default();
        match self {
            Self::Key(key) => {
                let members: BTreeMap<String, &RawValue> =
                    serde_json::from_str(value.get()).unwrap_or_default();
                Vec::from_iter(members.get(key).copied().filter(|member| member.get() != "null"))
            }
            Self::Index(index) => Vec::from_iter(items().get(*index).copied()),
            Self::Every => items(),
        }
    }
}

fn extract(document: &str, path: &[Step]) -> Option<String> {
    let mut found = vec![serde_json::from_str::<&RawValue>(document).ok()?];
    for step in path {
        found = found.into_iter().flat_map(|value| step.follow(value)).collect();
    }
    let is_single = !path.iter().any(|step| matches!(step, Step::Every));
    match found.as_slice() {
        [] => None,
        [only] if is_single && only.get().starts_with('"') => serde_json::from_str(only.get()).ok(),
        [only] => Some(compact(only.get())),
        all => Some(compact(&serde_json::to_string(all).ok()?)),
    }
}

fn compact(json: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let kept = json.chars().filter(|character| {
        in_string ^= *character == '"' && !is_escaped;
        is_escaped = *character == '\\' && !is_escaped;
        in_string || !character.is_whitespace()
    });
    kept.collect()
}
