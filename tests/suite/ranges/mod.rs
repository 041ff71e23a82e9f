//! Kernels that are tuned over ranges of shapes.

mod commands;
mod gpu;
mod listed;
mod recording;
mod report;
mod tuning;

use crate::harness::{Project, Run};

/// The path and the origin that the program of the fixture `switch_points` gives for each of `sizes`.
fn choices(project: &Project, sizes: &[i64]) -> Vec<(usize, String)> {
    let sizes = sizes.iter().map(i64::to_string);
    let outcome = project.cargo("run").arg("--").args(sizes).succeeds();
    let choice = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        (words[1].parse().unwrap(), words[2].to_owned())
    };
    outcome.stdout.lines().map(choice).collect()
}
