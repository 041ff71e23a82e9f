//! What choosing and launching cost the program.

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "launch",
    about: "`choice`, and a launch beside a raw cuLaunchKernel, in examples/overhead (needs a GPU)",
    run,
};

fn run() -> Result {
    process::run(process::cargo().args(["run", "--quiet", "--release", "--package", "overhead"]))
}
