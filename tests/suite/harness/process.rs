//! Running a process to its end, and asserting on its output.

use std::fmt;
use std::process::{Command, ExitStatus};

/// Runs a [`Command`] to its end.
pub trait Run {
    /// Runs it, however it ends.
    fn outcome(&mut self) -> Outcome;

    /// Runs it, and asserts that it succeeds.
    #[track_caller]
    fn succeeds(&mut self) -> Outcome {
        let outcome = self.outcome();
        assert!(outcome.status.success(), "expected success\n{outcome}");
        outcome
    }

    /// Runs it, and asserts that it fails cleanly, with no panic and no signal.
    #[track_caller]
    fn fails(&mut self) -> Outcome {
        let outcome = self.outcome();
        let refused = outcome.status.code().is_some_and(|code| code != 0);
        assert!(refused, "expected an error\n{outcome}");
        outcome.never_says("panicked at");
        outcome
    }
}

impl Run for Command {
    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        let command = format!(
            "{:?} {:?} in {:?}",
            self.get_program(),
            self.get_args().collect::<Vec<_>>(),
            self.get_current_dir().unwrap_or(".".as_ref())
        );
        let output = self.output().expect(&command);
        Outcome {
            command,
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

/// A finished process. Its `Display` holds all that a failed assertion should show.
pub struct Outcome {
    command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.contains(text), "expected {text:?}\n{self}");
        self
    }

    /// Asserts that neither stdout nor stderr contains `text`.
    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "did not expect {text:?}\n{self}");
        self
    }

    /// The warnings that a build script gave to Cargo.
    pub fn warnings(&self) -> Vec<&str> {
        self.instructions("warning")
    }

    /// The values of a build script's `cargo:KEY=VALUE` lines, in either spelling.
    pub fn instructions(&self, key: &str) -> Vec<&str> {
        let lines = self.stdout.lines();
        lines
            .filter_map(|line| line.strip_prefix("cargo:")?.split_once('='))
            .filter(|(name, _)| name.trim_start_matches(':') == key)
            .map(|(_, value)| value)
            .collect()
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.command, self.status)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
