//! A user's xtask.

fn main() -> std::process::ExitCode {
    tuner_build::cli::main()
}
