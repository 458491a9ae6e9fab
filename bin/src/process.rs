//! Prepares a server's process when it starts, and writes its last log line when it ends.

use std::io::IsTerminal;

use anyhow::Result;
use chrono::Utc;
use cubegate_conf::{LogFormat, Settings, keys};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Starts the log, and takes all the file descriptors allowed: each session needs some.
pub fn prepare(settings: &Settings) -> Result<()> {
    let level: Level = settings.get(&keys::LOG_LEVEL).name().parse()?;
    // Libraries' details would drown ours, and may hold what clients sent.
    let targets = Targets::new().with_target("cubegate", level).with_default(level.min(Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match settings.get(&keys::LOG_FORMAT) {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(targets).init();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !cubegate_engine::is_abandonment(panic.payload()) {
            report(panic)
        }
    }));
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    Ok(())
}

/// Writes a line whatever `log.level` is, since a gateway may pass it on to clients.
pub fn last_words(format: LogFormat, level: Level, message: &str) {
    match format {
        LogFormat::Text => eprintln!("{message}"),
        LogFormat::Json => {
            eprintln!("{}", json!({ "timestamp": Utc::now(), "level": level.as_str(), "message": message }))
        }
    }
}
