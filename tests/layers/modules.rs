//! The modules of one folder never import each other in a cycle. A module and those within it may use each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::{crate_folders, entries};

const MOST_TOP_LEVEL_MODULES: usize = 16;

/// A module's path from its crate's root.
type Module = Vec<String>;

/// The code of each module of a crate, without comments, texts and tests.
struct Crate(BTreeMap<Module, String>);

fn code_of(source: &str) -> String {
    static NO_CODE: LazyLock<Regex> = LazyLock::new(|| {
        let texts = r##"(?s:r#".*?"#)|\br"[^"]*"|'(?:[^'\\]|\\.)'|(?s:"(?:[^"\\]|\\.)*")"##;
        Regex::new(&format!(r"{texts}|//.*|(?s:#\[cfg\(test\)\]\nmod tests \{{.*)")).unwrap()
    });
    NO_CODE.replace_all(source, " ").into_owned()
}

/// Writes out the braces of `a::{b, c::{d, e}}`.
fn paths_in(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.trim().to_owned()] };
    let mut depth = 0;
    let branches = rest.trim_end().strip_suffix('}').unwrap().split(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    });
    let paths = branches.flat_map(paths_in).filter(|path| !path.is_empty());
    paths.map(|path| format!("{}{path}", prefix.trim())).collect()
}

/// The paths that the code imports or writes out, each with the name that it gives them.
fn paths_of(code: &str) -> Vec<(String, String)> {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\buse\s+([^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap());
    let named = |path: String| match path.split_once(" as ") {
        Some((path, name)) => (path.to_owned(), name.to_owned()),
        None => (path.clone(), path.trim_end_matches("::self").rsplit("::").next().unwrap().to_owned()),
    };
    PATH.captures_iter(code).flat_map(|found| paths_in(found.extract::<1>().1[0])).map(named).collect()
}

impl Crate {
    fn read(folder: &Path) -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add(&folder.join("src"), &[]);
        modules
    }

    fn add(&mut self, folder: &Path, parent: &[String]) {
        for path in entries(folder) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let is_parent = ["mod", "lib", "main"].contains(&name.as_str());
            let module = if is_parent { parent.to_vec() } else { [parent, &[name]].concat() };
            if path.is_dir() {
                self.add(&path, &module);
            } else if path.extension().is_some_and(|ending| ending == "rs") {
                self.0.insert(module, code_of(&std::fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// The module that defines what the path names, behind all re-exports. None if it is in another crate.
    fn resolve(&self, from: &Module, path: &str) -> Option<Module> {
        let mut module = from.clone();
        for (place, name) in path.split("::").enumerate() {
            let child = [&module[..], &[name.to_owned()]].concat();
            match name {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if place == 0 => return None,
                _ => {
                    let import = paths_of(&self.0[&module]).into_iter().find(|(_, given)| given == name);
                    let import = import.filter(|(other, _)| module != *from || other != path);
                    return Some(
                        import.and_then(|(other, _)| self.resolve(&module, &other)).unwrap_or(module),
                    );
                }
            }
        }
        Some(module)
    }

    /// The modules that take part in a cycle among their siblings.
    fn cycles(&self) -> BTreeSet<String> {
        let mut edges = BTreeSet::new();
        for (module, code) in &self.0 {
            for used in paths_of(code).iter().filter_map(|(path, _)| self.resolve(module, path)) {
                if let Some(fork) = module.iter().zip(&used).position(|(own, other)| own != other) {
                    edges.insert((module[..=fork].join("::"), used[..=fork].join("::")));
                }
            }
        }
        // An edge from a module that nothing uses, or to one that uses nothing, is in no cycle.
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            if users == used {
                return edges.iter().map(|(user, used)| format!("{user} -> {used}")).collect();
            }
            edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    for folder in crate_folders() {
        assert_eq!(Crate::read(&folder).cycles(), BTreeSet::new(), "in {}", folder.display());
    }
}

#[test]
fn no_crate_has_many_top_level_modules() {
    for folder in crate_folders() {
        let count = Crate::read(&folder).0.keys().filter(|module| module.len() == 1).count();
        assert!((1..=MOST_TOP_LEVEL_MODULES).contains(&count), "{} has {count}", folder.display());
    }
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let cycles_with = |code: &str| {
        let modules = [("", "pub use a::A;"), ("a", "use crate::b::B;"), ("b", ""), ("b c", code)];
        let module =
            |(path, code): (&str, _)| (path.split_whitespace().map(String::from).collect(), code_of(code));
        Crate(modules.map(module).into()).cycles().len()
    };
    for code in [
        "use crate::a::A;",
        "use crate::{b::B, a::{self}};",
        "use crate::A as Other;",
        "super::super::a::f()",
    ] {
        assert_eq!(cycles_with(code), 2, "{code}");
    }
    assert_eq!(cycles_with("use super::B; // crate::a::A\n\"crate::a::A\""), 0);
}
