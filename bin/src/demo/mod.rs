//! `cubegate demo` runs the Star Schema Benchmark through a gateway and an engine, with a cube and without.

mod generate;
mod tables;

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use cubegate_conf::keys;
use cubegate_protocol::script::statements;

use crate::client::{Connection, Target};
use crate::deployment;
use crate::serve::RunningGateway;
use crate::signals::Signals;

const CUBE: &str = include_str!("cube.sql");
const QUERIES: &str = include_str!("queries.sql");

#[derive(clap::Args)]
pub struct Arguments {
    /// The size of the data: 1 is 6 million facts, in 200 MB
    #[arg(long, value_name = "N", default_value = "1", value_parser = scale)]
    scale: f64,
    /// Only write the Parquet files, and print their folder
    #[arg(long)]
    data_only: bool,
    #[command(flatten)]
    deployment: deployment::Arguments,
}

fn scale(text: &str) -> Result<f64> {
    let scale = text.parse()?;
    ensure!((0.001..=1000.0).contains(&scale), "the scale is from 0.001 to 1000");
    Ok(scale)
}

pub async fn run(Arguments { scale, data_only, deployment }: Arguments) -> Result<()> {
    let mut deployment = deployment.open()?;
    let home = deployment.home.path().to_owned();
    let database = if scale == 1.0 { "demo".to_owned() } else { format!("demo_{scale}").replace('.', "_") };
    let data = home.join("samples").join(&database);
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised, so its times mean little. Build with --release.");
    }
    eprintln!("Generating Star Schema Benchmark data at scale {scale}");
    generate::generate(&data, scale)?;
    if data_only {
        writeln!(stdout(), "{}", data.display())?;
        return Ok(());
    }

    deployment.settings.configure(keys::THRIFT_PORT.declared.key, "0")?;
    deployment.settings.configure(keys::PROTOCOLS.declared.key, "THRIFT_BINARY")?;
    let mut signals = Signals::listen()?;
    let gateway = RunningGateway::start(deployment).await?;
    let address = gateway.address.to_string();
    let outcome = tokio::select! {
        outcome = show(&address, &database, &data) => outcome,
        _ = signals.next() => Err(anyhow::anyhow!("the demo was interrupted")),
    };
    outcome.and(gateway.stop().await)?;

    let (program, home) = (shell_word(&std::env::current_exe()?), shell_word(&home));
    writeln!(
        stdout(),
        "\nThe tables and the cube are kept. To go on, start a gateway:\n  {program} serve --home {home}\n\
         and connect from another terminal with any of:\n  {program} sql -u 127.0.0.1:10009/{database}\n  \
         beeline -u jdbc:hive2://127.0.0.1:10009/{database}\n  \
         mysql -h 127.0.0.1 -P 3309 {database}\n\
         Then try:\n  SHOW CREATE CUBE sales;\n  \
         EXPLAIN SELECT d_year, SUM(lo_revenue) FROM lineorder JOIN dates ON lo_orderdate = d_datekey GROUP BY 1;"
    )?;
    Ok(())
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

async fn show(address: &str, database: &str, data: &Path) -> Result<()> {
    let connection = Connection::open(Target::parse(address, None)?).await?;
    let execute = async |sql: &str| connection.run(sql, |_| Ok(())).await.map(drop);
    execute(&format!("CREATE DATABASE IF NOT EXISTS {database}")).await?;
    execute(&format!("USE {database}")).await?;
    for table in &tables::TABLES {
        let location = data.join(table.name).to_string_lossy().replace('\\', r"\\").replace('\'', r"\'");
        execute(&format!(
            "CREATE EXTERNAL TABLE IF NOT EXISTS {} STORED AS PARQUET LOCATION '{location}'",
            table.name
        ))
        .await?;
    }
    execute("SET query.cache.enabled = false").await?;
    execute(CUBE).await?;
    eprintln!("Building the cube");
    execute("BUILD CUBE sales").await?;

    writeln!(stdout(), "\nquery   rows   source ms   cube ms   faster")?;
    let names = QUERIES.lines().filter_map(|line| line.strip_prefix("-- Q"));
    let mut ratios = Vec::new();
    for (name, query) in names.zip(statements(QUERIES)) {
        execute("SET cube.routing = off").await?;
        let (from_source, source_time) = second_run(&connection, query.sql).await?;
        execute("SET cube.routing = require").await?;
        let (from_cube, cube_time) = second_run(&connection, query.sql).await?;
        if from_cube != from_source {
            bail!("Q{name} has other rows from the cube than from the source, which is a bug in Cubegate");
        }
        let (rows, ratio) = (from_cube.num_rows(), source_time / cube_time);
        writeln!(stdout(), "Q{name} {rows:7} {source_time:11.1} {cube_time:9.1} {ratio:7.0}×")?;
        ratios.push(ratio);
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    writeln!(
        stdout(),
        "\nAll {} queries gave the same rows both ways. The cube was {mean:.0}× faster (geometric mean).",
        ratios.len()
    )?;
    connection.close().await;
    Ok(())
}

/// Runs a query once to warm the caches, and returns the rows and the milliseconds of a second run.
async fn second_run(connection: &Connection, sql: &str) -> Result<(RecordBatch, f64)> {
    connection.run(sql, |_| Ok(())).await?;
    let (started, mut pages) = (Instant::now(), Vec::new());
    let keep = |page| {
        pages.push(page);
        Ok(())
    };
    connection.run(sql, keep).await?;
    let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
    Ok((concat_batches(&pages[0].schema, pages.iter().flat_map(|page| &page.batches))?, milliseconds))
}
