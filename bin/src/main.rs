//! The one executable: gateway, engine, terminal client and demo.

mod client;
mod ctl;
mod demo;
mod deployment;
mod engine;
mod front;
mod import_kylin;
mod serve;
mod user;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Generate sample data, build a cube, and time 13 queries with it and without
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
    }
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    cubegate_protocol::tls::install_provider();
    let mut runtime = match command {
        Command::Sql(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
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
