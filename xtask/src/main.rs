//! `cargo xtask`: the repository's own chores. Every other command is the tuner's.

mod bench;
mod process;
mod test;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Run the tests: the plain ones, or those that need the toolkit, MPI or a GPU
    Test(test::Options),
    /// Run benchmarks and print their figures
    Bench(bench::Options),
}

fn main() -> ExitCode {
    tuner_build::init();

    let command = std::env::args_os().nth(1).unwrap_or_else(|| "help".into());
    if command == bench::scripted::AS_BUILD_SCRIPT {
        tuner_build::build();
        return ExitCode::SUCCESS;
    }
    if Chore::command().find_subcommand(&command).is_none() {
        if ["help", "--help", "-h"].iter().any(|word| command == *word) {
            list_chores();
        }
        return tuner_build::cli::main();
    }
    let outcome = match Chore::parse() {
        Chore::Test(options) => test::run(&options),
        Chore::Bench(options) => bench::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn list_chores() {
    println!("Chores of this repository:");
    for chore in Chore::command().get_subcommands() {
        let about = chore.get_about().cloned().unwrap_or_default();
        println!("  {:<8}{about}", chore.get_name());
    }
    println!();
}
