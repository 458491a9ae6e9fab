//! Parses and fills in a command line with placeholders. No shell ever reads the values.

use std::ffi::OsString;

use crate::Value;

const PLACEHOLDERS: [&str; 9] =
    ["arguments", "command", "home", "id", "memory", "owner", "port", "share_level", "subdomain"];
/// Clients choose the values of these placeholders. They must be plain, since the command may itself be a shell script.
const OF_CLIENTS: [&str; 2] = ["owner", "subdomain"];

/// A command line, split into words.
#[derive(PartialEq)]
pub struct Template(Vec<String>);

/// Returns the text before the first placeholder, its name, and the rest. `${name}` and other braces are plain text.
fn split(word: &str) -> Option<(&str, &str, &str)> {
    word.match_indices('{').find_map(|(start, _)| {
        let (before, (name, rest)) = (&word[..start], word[start + 1..].split_once('}')?);
        let is_name = !name.is_empty() && name.chars().all(|it| it.is_ascii_lowercase() || it == '_');
        (is_name && !before.ends_with('$')).then_some((before, name, rest))
    })
}

fn is_plain(value: &str) -> bool {
    !value.starts_with(['-', '.']) && value.chars().all(|it| it.is_alphanumeric() || "_.@-".contains(it))
}

impl Value for Template {
    fn parse(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).ok_or("a command whose quotes are closed")?;
        for word in &words {
            let mut placeholders = std::iter::successors(split(word), |(.., rest)| split(rest));
            if let Some((_, name, _)) = placeholders.find(|(_, name, _)| !PLACEHOLDERS.contains(name)) {
                return Err(format!("only the placeholders {}, not {{{name}}}", PLACEHOLDERS.join(", ")));
            }
        }
        Ok(Self(words))
    }
}

impl Template {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn depends_on_owner(&self) -> bool {
        self.0.iter().any(|word| word.contains("{owner}"))
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.0.iter().any(|own| own == word)
    }

    /// Replaces the placeholders with their values. Each of the `lists` stands for several words.
    pub fn fill(
        &self,
        values: &[(&str, String)],
        lists: &[(&str, &[OsString])],
    ) -> Result<Vec<OsString>, String> {
        let mut words = Vec::new();
        for word in &self.0 {
            if let Some((_, list)) = lists.iter().find(|(name, _)| *word == format!("{{{name}}}")) {
                words.extend_from_slice(list);
                continue;
            }
            let (mut filled, mut left) = (String::new(), word.as_str());
            while let Some((before, name, rest)) = split(left) {
                let known = values.iter().find(|(known, _)| *known == name);
                let (_, value) = known.ok_or_else(|| format!("{{{name}}} has no meaning in '{word}'"))?;
                if OF_CLIENTS.contains(&name) && !is_plain(value) {
                    return Err(format!(
                        "the {name} '{value}' may have only letters, digits and _.@-, and may not start with - or ."
                    ));
                }
                filled.extend([before, value.as_str()]);
                left = rest;
            }
            words.push((filled + left).into());
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_within_their_words_and_are_not_read_again() {
        let template = Template::parse("run 'in {home}' -u={owner} ${owner} {} {command}").unwrap();
        let fill = |owner| {
            template.fill(
                &[("home", "/a b/{owner}".to_owned()), ("owner", str::to_owned(owner))],
                &[("command", &["x y".into(), "z".into()])],
            )
        };
        assert_eq!(fill("bob").unwrap(), ["run", "in /a b/{owner}", "-u=bob", "${owner}", "{}", "x y", "z"]);
        for owner in ["-f", "..", "a b", "a;b", "$(id)", "a/b"] {
            assert!(fill(owner).unwrap_err().contains("may have only"), "{owner}");
        }
        assert!(Template::parse("run {ownr}").is_err() && Template::parse("run 'a").is_err());
    }
}
