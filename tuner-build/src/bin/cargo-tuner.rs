//! `cargo tuner`: the commands of tuner-build.

fn main() -> std::process::ExitCode {
    tuner_build::cli::main()
}
