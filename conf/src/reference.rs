//! Keeps the sample file and the reference page equal to the declarations.

use crate::{Scope, keys};

fn who_sets(scope: Scope) -> &'static str {
    match scope {
        Scope::Server => "server",
        Scope::User => "user",
        Scope::Login => "login",
        Scope::Limit => "limit",
        Scope::Session => "session",
    }
}

fn require_current(relative: &str, text: String) {
    let path = format!("{}/{relative}", std::env::var("CARGO_MANIFEST_DIR").unwrap());
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), text);
}

#[test]
fn the_sample_file_is_current() {
    let head = "# Cubegate's settings, with their defaults. Copy this file into the home folder to change them.\n\
                # docs/settings.md says who else may set each.\n";
    let settings = keys::ALL
        .iter()
        .map(|it| format!("\n# {}\n{}\n", it.meaning, format!("#{} = {}", it.key, it.default).trim_end()));
    require_current("cubegate-defaults.conf", head.to_owned() + &String::from_iter(settings));
}

#[test]
fn the_reference_page_is_current() {
    const TABLE: &str = "| Key | Default | Scope | Meaning |\n|---|---|---|---|\n";
    let page = include_str!("../../docs/settings.md").split(TABLE).next().unwrap();
    let rows = keys::ALL
        .iter()
        .map(|it| format!("| `{}` | {} | {} | {} |\n", it.key, it.default, who_sets(it.scope), it.meaning));
    require_current("../docs/settings.md", [page, TABLE].concat() + &String::from_iter(rows));
}
