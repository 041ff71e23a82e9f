//! fixtures/logged, a kernel that logs its runs, and the journal that tuning it leaves.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Project, files_in};

impl Project {
    /// A package with fixtures/logged: candidates `C` from 0 to 9, of which 5 is the best.
    pub fn logged(name: &str) -> Self {
        let project = Self::new(name).fixture("logged");
        ["RUNS", "KILL_TUNER", "KILL_WORKER", "STALL"]
            .into_iter()
            .fold(project, |project, variable| {
                let path = project.scratch(variable);
                project.env(variable, path)
            })
    }

    /// Injects `fault` into the next run of `candidate`: `KILL_TUNER`, `KILL_WORKER` or `STALL`.
    pub fn arm(&self, fault: &str, candidate: i64) {
        self.write(self.scratch(&format!("{fault}-{candidate}")), "");
    }

    /// The workers' process IDs and the candidates that they ran, since the last call.
    pub fn take_runs(&self) -> Vec<(u32, i64)> {
        let runs = std::fs::read_to_string(self.scratch("RUNS")).unwrap_or_default();
        self.write(self.scratch("RUNS"), "");
        let run = |line: &str| {
            line.split_once(' ')
                .map(|(worker, candidate)| (worker.parse().unwrap(), candidate.parse().unwrap()))
        };
        runs.lines().filter_map(run).collect()
    }

    /// The only journal in the cache, if there is one yet.
    pub fn journal(&self) -> Option<PathBuf> {
        let folder = self.cache().join("v1/journals");
        let mut names = if folder.exists() {
            files_in(&folder).into_keys().collect()
        } else {
            Vec::new()
        };
        assert!(names.len() <= 1, "{names:?}");
        names.pop().map(|name| folder.join(name))
    }

    /// The candidate `C` and the outcome of each finished trial in that journal, in order.
    pub fn journalled_trials(&self) -> Vec<(i64, String)> {
        let text = self
            .journal()
            .map(|path| self.read(path))
            .unwrap_or_default();
        let records = text
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line.split_once(' ')?.1).ok());
        let trial = |record: Value| {
            let trial = &record.get("trial")?[1];
            Some((
                trial["config"]["C"].as_i64()?,
                trial["result"]["outcome"].as_str()?.to_owned(),
            ))
        };
        records.filter_map(trial).collect()
    }

    /// The live processes that were started in this package's environment.
    pub fn processes(&self) -> Vec<PathBuf> {
        let mark = format!("TUNER_CACHE_DIR={}", self.cache().display());
        let is_ours = |process: &PathBuf| {
            let environment = std::fs::read(process.join("environ")).unwrap_or_default();
            environment
                .split(|&byte| byte == 0)
                .any(|variable| variable == mark.as_bytes())
        };
        std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
            .filter(is_ours)
            .collect()
    }
}

/// Waits until `condition` holds, and panics with `what` if it does not within a minute.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "never happened: {what}"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
}
