//! Cubegate's one executable runs as a gateway, an engine, the terminal client or the demo, by its subcommand.

mod client;
mod cluster;
mod ctl;
mod demo;
mod deployment;
mod engine;
mod import_kylin;
mod privacy;
mod process;
mod serve;
mod signals;
mod user;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The cluster's threads need large stacks, because plans are walked recursively.
const PLAN_STACK_BYTES: usize = 64 << 20;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A multi-tenant SQL gateway that answers star-schema queries from cubes.
#[derive(Parser)]
#[command(name = "cubegate", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Generate sample data, build a cube, and time 13 queries with it and without; all that is kept in the home folder
    Demo(demo::Arguments),
    /// Run a gateway, which launches engines as they are needed
    Serve(deployment::Arguments),
    /// Run one engine that clients connect to directly
    Engine(engine::Arguments),
    /// Run SQL on a gateway or an engine
    Sql(client::Arguments),
    /// List or delete gateways, engines and sessions
    Ctl(ctl::Arguments),
    /// Keep the users for authentication = FILE
    User(user::Arguments),
    /// Print the CREATE CUBE for an Apache Kylin model and cube
    ImportKylin(import_kylin::Arguments),
    /// Run the scheduler or an executor of a cluster that computes for engines
    Cluster(cluster::Arguments),
    /// Print a shell's script for completing commands
    Completions { shell: clap_complete::Shell },
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Serve(arguments) => serve::run(arguments).await,
        Command::Engine(arguments) => engine::run(arguments).await,
        Command::Sql(arguments) => client::run(arguments).await,
        Command::Ctl(arguments) => ctl::run(arguments).await,
        Command::User(arguments) => user::run(arguments),
        Command::ImportKylin(arguments) => import_kylin::run(arguments),
        Command::Cluster(arguments) => cluster::run(arguments).await,
        Command::Completions { shell } => {
            // Writing straight to a closed pipe would panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cubegate", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    cubegate_protocol::tls::install_provider();
    let mut runtime = match command {
        Command::Sql(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    if let Command::Cluster(_) = command {
        runtime.thread_stack_size(PLAN_STACK_BYTES);
    }
    let outcome = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|cause: &std::io::Error| cause.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            client::report(&error);
            ExitCode::FAILURE
        }
    }
}
