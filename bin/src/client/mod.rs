//! `cubegate sql` is the terminal client, which runs a script or opens a prompt.

mod connection;
mod output;

mod shell;
mod target;

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use cubegate_protocol::script::statements;

pub use connection::Connection;
pub use output::{Format, Printer, printable, report};

pub use target::Target;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to connect
    #[arg(short, long, value_name = "HOST:PORT|JDBC_URL", default_value = "127.0.0.1:10009")]
    url: String,
    /// Who to connect as [default: the URL's user, else your login name]
    #[arg(short = 'n', long, value_name = "USER")]
    user: Option<String>,
    /// Ask for the password [default: the URL's, else CUBEGATE_PASSWORD]
    #[arg(short = 'p', long)]
    ask_password: bool,
    /// A value for ${NAME} in statements
    #[arg(long = "hivevar", value_name = "NAME=VALUE")]
    variables: Vec<String>,
    /// Run these statements and exit
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    execute: Option<String>,
    /// Run the statements of a UTF-8 file and exit
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args, Clone, Copy)]
struct Style {
    /// How to print rows
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// In CSV, put no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    raw: bool,
    /// Print no times, logs or progress
    #[arg(short, long)]
    quiet: bool,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let script = match (arguments.execute, &arguments.file) {
        (Some(sql), _) => Some(sql),
        (_, Some(file)) => {
            Some(std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?)
        }
        _ if std::io::stdin().is_terminal() => None,
        _ => {
            let mut sql = String::new();
            std::io::stdin().read_to_string(&mut sql).context("cannot read standard input")?;
            Some(sql)
        }
    };
    // A comment ends only at a line feed, which old Mac files do not have.
    let script = script.map(|script| if script.contains('\n') { script } else { script.replace('\r', "\n") });
    let mut target = Target::parse(&arguments.url, arguments.user)?;
    if arguments.ask_password {
        target.password = rpassword::prompt_password("Password: ").context("cannot ask for the password")?;
    }
    for variable in &arguments.variables {
        let (name, value) = variable
            .split_once('=')
            .with_context(|| format!("--hivevar takes NAME=VALUE, not '{variable}'"))?;
        target.session.variables.insert(name.to_owned(), value.to_owned());
    }
    let mut connection = Connection::open(target).await?;
    connection.shows_progress = !arguments.style.quiet;
    match script {
        Some(script) => run_script(&connection, &script, arguments.style).await?,
        None => shell::run(&mut connection, arguments.style).await?,
    }
    connection.close().await;
    Ok(())
}

/// Stops at the first failure.
async fn run_script(connection: &Connection, script: &str, style: Style) -> Result<()> {
    let statements = statements(script);
    for statement in &statements {
        let outcome = run_statement(connection, statement.sql, style).await;
        match statements.len() {
            1 => outcome?,
            _ => outcome.with_context(|| format!("the statement at line {}", statement.line))?,
        }
    }
    Ok(())
}

async fn run_statement(connection: &Connection, sql: &str, style: Style) -> Result<()> {
    let started = Instant::now();
    let mut printer = Printer::new(style.format, style.raw);
    let mut rows = 0;
    let status = connection.run(sql, |page| {
        rows += page.batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        printer.print(page)
    });
    let status = status.await?;
    printer.finish()?;
    let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
    let count = |rows| if rows == 1 { "1 row".to_owned() } else { format!("{rows} rows") };
    if !style.quiet {
        let outcome = match status.affected_rows {
            _ if status.has_result => count(rows),
            Some(rows) => format!("{} written", count(rows)),
            None => "Done".to_owned(),
        };
        match milliseconds < 1000.0 {
            true => eprintln!("{outcome} ({milliseconds:.2} ms)"),
            false => eprintln!("{outcome} ({:.3} s)", milliseconds / 1000.0),
        }
    }
    Ok(())
}
