//! Limits on what is kept of a process's output, which may have no end.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tuner_sys::fs;

/// How much is kept of the end of a log, and of the start of a tool's.
pub const KEPT_BYTES: u64 = 4 << 20;

/// How often a log is trimmed while its writer runs.
const TRIM_INTERVAL: Duration = Duration::from_millis(25);

/// Frees the disk space of all but the end of `log`, which its writer does not notice.
pub fn trim(log: &File) {
    let length = log.metadata().map_or(0, |metadata| metadata.len());
    if length > KEPT_BYTES {
        _ = tuner_sys::process::discard_start(log, length - KEPT_BYTES);
    }
}

/// Runs `work`, and keeps trimming `log` meanwhile.
pub fn trim_during<T>(log: &File, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(TRIM_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                trim(log);
            }
        });
        work()
    })
}

/// As [`Command::output`], but the middle of a long output is left out.
pub fn output_of(command: &mut Command) -> io::Result<Output> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.stdin(Stdio::null()).spawn()?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (stdout, stderr) = pipes.expect("both are piped");
    let (stdout, stderr) = std::thread::scope(|scope| {
        let stdout = scope.spawn(|| read_ends(stdout));
        let stderr = read_ends(stderr);
        (stdout.join().expect("reading does not panic"), stderr)
    });
    Ok(Output {
        status: child.wait()?,
        stdout: stdout?,
        stderr: stderr?,
    })
}

/// As [`output_of`], but it does not wait for what the program leaves running, such as a server, and
/// keeps only the end of a long output. That goes through files in `folder`.
pub fn output_at_exit(command: &mut Command, folder: &Path) -> io::Result<Output> {
    let log = || tempfile::Builder::new().append(true).tempfile_in(folder);
    let (stdout, stderr) = (log()?.into_file(), log()?.into_file());
    (command.stdin(Stdio::null()).stdout(stdout.try_clone()?)).stderr(stderr.try_clone()?);
    let status = trim_during(&stdout, || trim_during(&stderr, || command.status()))?;
    Ok(Output {
        status,
        stdout: fs::tail(&stdout, KEPT_BYTES)?,
        stderr: fs::tail(&stderr, KEPT_BYTES)?,
    })
}

/// Reads all of `pipe`, and returns its start and its end.
fn read_ends(mut pipe: impl Read) -> io::Result<Vec<u8>> {
    let mut read = || {
        let mut part = Vec::new();
        (pipe.by_ref().take(KEPT_BYTES).read_to_end(&mut part)).map(|_| part)
    };
    let (start, mut before_last, mut last) = (read()?, Vec::new(), Vec::new());
    let mut gap = "";
    loop {
        let next = read()?;
        if next.is_empty() {
            return Ok([&start, gap.as_bytes(), &before_last, &last].concat());
        }
        if !before_last.is_empty() {
            gap = "\n[...]\n";
        }
        before_last = std::mem::replace(&mut last, next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_output_loses_only_its_middle() {
        for (bytes, is_whole) in [(0, true), (2 * KEPT_BYTES, true), (20 * KEPT_BYTES, false)] {
            let middle = io::repeat(b'.').take(bytes);
            let kept = read_ends(b"first".chain(middle).chain(&b"last"[..])).unwrap();
            assert!(kept.starts_with(b"first") && kept.ends_with(b"last"));
            assert_eq!(kept.len() as u64 == bytes + 9, is_whole);
            assert!(kept.len() as u64 <= 3 * KEPT_BYTES);
        }
    }
}
