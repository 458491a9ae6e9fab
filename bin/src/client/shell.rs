//! Runs the interactive prompt, with line editing and history.

use std::path::PathBuf;

use anyhow::Result;
use cubegate_conf::Home;
use cubegate_protocol::script::statements;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use super::{Connection, Style, report, run_script};
use crate::deployment::default_home;

const HELP: &str = "End a statement with ; and try SHOW DATABASES, SHOW TABLES, SHOW CUBES or EXPLAIN SELECT …\n\
                    Ctrl-C cancels a statement or clears the input. Ctrl-R searches the history. Ctrl-D or quit leaves.";

fn history_file() -> Option<PathBuf> {
    let home = std::env::var_os("CUBEGATE_HOME").map(PathBuf::from).or_else(default_home)?;
    Some(Home::open(&home).ok()?.path().join("sql-history"))
}

pub async fn run(connection: &mut Connection, style: Style) -> Result<()> {
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(1000)?.build())?;
    let history = history_file();
    if let Some(file) = &history {
        // The history file does not exist on the first run.
        let _ = editor.load_history(file);
    }
    println!("Connected to {} as {}. Type help for help.", connection.target.address, connection.target.user);
    let mut input = String::new();
    loop {
        match editor.readline(if input.is_empty() { "cubegate> " } else { "       -> " }) {
            Ok(line) => input.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => input.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        match input.trim().trim_end_matches(';').to_lowercase().as_str() {
            "quit" | "exit" | "!quit" | "\\q" => return Ok(()),
            "help" | "?" => println!("{HELP}"),
            _ => match statements(&input).last() {
                None => {}
                Some(last) if !last.is_terminated => continue,
                Some(_) => {
                    editor.add_history_entry(input.trim_end())?;
                    if let Some(file) = &history {
                        // A history that cannot be saved is no reason to stop.
                        let _ = editor.append_history(file);
                    }
                    if let Err(error) = run_script(connection, &input, style).await {
                        report(&error);
                        reconnect_if_lost(connection).await;
                    }
                }
            },
        }
        input.clear();
    }
}

async fn reconnect_if_lost(connection: &mut Connection) {
    if !connection.is_alive().await
        && let Ok(mut fresh) = Connection::open(connection.target.clone()).await
    {
        fresh.shows_progress = connection.shows_progress;
        *connection = fresh;
        eprintln!("Connected again in a new session, without the old one's USE and SET.");
    }
}
