//! compute-sanitizer: how to start it, and what its log means.

use std::path::Path;

use tuner_core::trial::{Failure, Outcome};
use tuner_cuda::toolkit;

use crate::backend::Sanitizer;
use crate::error::{Error, Result};

/// How each kind of finding begins, and what it makes of a candidate.
const FINDINGS: [(&str, Outcome); 5] = [
    ("Invalid __", Outcome::OutOfBounds),
    ("Out-of-range", Outcome::OutOfBounds),
    ("Misaligned", Outcome::Crashed),
    ("Race reported", Outcome::Wrong),
    ("Barrier error", Outcome::Wrong),
];

/// Lines that say nothing of the kernel. A worker always ends with a failing status.
const NOISE: [&str; 3] = [
    "",
    "COMPUTE-SANITIZER",
    "Target application returned an error",
];

/// Its tools, each watching all kernels but the tuner's own; or what to install.
pub fn tools(log: &Path) -> Result<Vec<Sanitizer>> {
    let program = toolkit::program("compute-sanitizer").ok_or(Error::unavailable(
        "compute-sanitizer was not found: install the CUDA toolkit's, or set CUDA_HOME to it",
    ))?;
    let tool = |name: &str| {
        let options = [
            ["--tool", name],
            ["--kernel-name-exclude", "regex=^tuner_"],
            // It expands `%` in this name.
            ["--log-file", &log.to_string_lossy().replace('%', "%%")],
            // The tuner makes calls that may fail, to learn what the driver can do.
            ["--report-api-errors", "no"],
            ["--show-backtrace", "device"],
            ["--print-limit", "1"],
        ];
        let words = options.as_flattened().iter().map(|&word| word.to_owned());
        Sanitizer {
            command: [program.display().to_string()]
                .into_iter()
                .chain(words)
                .collect(),
            read_log,
        }
    };
    Ok(["memcheck", "racecheck", "synccheck"].map(tool).into())
}

fn read_log(log: &str) -> Result<Option<Failure>> {
    let lines = log.lines().map(|line| line.trim_start_matches('=').trim());
    let lines: Vec<_> = lines.filter(|line| !NOISE.contains(line)).collect();
    let text = lines.join("\n");
    if let Some((_, outcome)) = FINDINGS.iter().find(|(mark, _)| text.contains(mark)) {
        return Ok(Some(Failure::new(
            *outcome,
            format!("compute-sanitizer: {text}"),
        )));
    }
    // It also counts its own failures as errors, such as a GPU that it does not support.
    if text.contains("SUMMARY: 0 ") {
        Ok(None)
    } else {
        Err(Error::Unavailable(format!(
            "compute-sanitizer did not do its work: {text}"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clean_summary_passes_and_only_a_finding_blames() {
        let outcome = |log| {
            read_log(log)
                .map_err(drop)
                .map(|found| found.map(|failure| failure.outcome))
        };
        assert_eq!(outcome("========= ERROR SUMMARY: 0 errors"), Ok(None));
        let read =
            "========= Invalid __global__ read of size 4 bytes\n========= ERROR SUMMARY: 1 error";
        assert_eq!(outcome(read), Ok(Some(Outcome::OutOfBounds)));
        assert!(
            outcome("========= Error: Device not supported\n========= ERROR SUMMARY: 1 error")
                .is_err()
        );
        assert!(outcome("").is_err());
    }
}
