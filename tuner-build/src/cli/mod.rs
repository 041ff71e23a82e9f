//! The commands, as `cargo tuner` has them. A project's own xtask is one call:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     tuner_build::cli::main()
//! }
//! ```

// These macros panic at a closed pipe, which `output` does not.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod check;
mod checks;
mod env;
mod exec;
mod export;
mod gc;
mod import;
mod init;
mod manifest;
mod output;
mod progress;
mod record;
mod replay;
mod report;
mod results;
mod retune;
mod sanitize;
mod scope;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::scope::Scope;

/// Tunes the kernels of a package or workspace, shows the results and ships them.
#[derive(Parser)]
#[command(name = "cargo-tuner", bin_name = "cargo tuner", version)]
#[command(after_help = "Exit status: 0 on success, 1 on failure, 2 for a wrong command line.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Retune(retune::Retune),
    Record(record::Record),
    Status(status::Status),
    Check(check::Check),
    Export(export::Export),
    Import(import::Import),
    Report(report::Report),
    Gc(gc::Gc),
    Env(env::Env),
    Exec(exec::Exec),
    Replay(replay::Replay),
}

/// Runs the command that the process's arguments name. Make it the first line of `main`.
pub fn main() -> ExitCode {
    crate::init();
    // Cargo passes a subcommand its own name first.
    let arguments = std::env::args_os()
        .enumerate()
        .filter(|(index, word)| *index != 1 || word != "tuner");
    let Arguments { command, scope } = Arguments::parse_from(arguments.map(|(_, word)| word));
    let result = match command {
        Command::Init(init) => init.run(&scope),
        Command::Retune(retune) => retune.run(&scope),
        Command::Record(record) => record.run(&scope),
        Command::Status(status) => status.run(&scope),
        Command::Check(check) => check.run(&scope),
        Command::Export(export) => export.run(&scope),
        Command::Import(import) => import.run(&scope),
        Command::Report(report) => report.run(&scope),
        Command::Gc(gc) => gc.run(&scope),
        Command::Env(env) => env.run(&scope),
        Command::Exec(exec) => exec.run(&scope),
        Command::Replay(replay) => replay.run(scope.json),
    };
    result.unwrap_or_else(|error| {
        output::say(error);
        ExitCode::FAILURE
    })
}
