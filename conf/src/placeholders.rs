//! Gives the values that a launch command's placeholders stand for.

use crate::{Home, Settings, keys};

/// Returns the values that describe an engine. `settings` are that engine's own.
pub fn placeholders(
    home: &Home,
    settings: &Settings,
    id: &str,
    [level, owner, subdomain]: [&str; 3],
) -> Vec<(&'static str, String)> {
    let (home, memory) =
        (home.path().to_string_lossy(), settings.get(&keys::ENGINE_MEMORY).as_u64().to_string());
    let values = [
        ("id", id),
        ("share_level", level),
        ("owner", owner),
        ("subdomain", subdomain),
        ("home", &home),
        ("memory", &memory),
    ];
    values.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}
