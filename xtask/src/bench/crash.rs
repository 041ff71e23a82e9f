//! What a worker's death costs a search.

use tuner_runtime::__private::statistics::median;
use tuner_runtime::__private::store::record::Trial;
use tuner_runtime::__private::trial::Outcome;

use super::Benchmark;
use super::scripted::Scripted;
use crate::Result;

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "crash",
    about: "the cost of a wild write, with and without a spare worker (needs a GPU)",
    run,
};

/// A crashing candidate is run twice before it is blamed.
const CRASHES_PER_CANDIDATE: f64 = 2.0;

/// One slow candidate's run: enough for both spares to start.
const PAUSE_MS: u32 = 900;

/// The trials of a kernel with these roles besides the default: see crash.cu.
fn trials(roles: impl Iterator<Item = i32>) -> Result<Vec<Trial>> {
    let roles: Vec<_> = roles.chain([0]).collect();
    let spec = format!(
        r#"[kernel.crash]
source = "crash.cu"
exhaustive = true
timeout = "10s"
grid = ["1"]
block = ["1"]
args = [
  {{ name = "out", type = "&mut [f32]", len = "1" }},
  {{ name = "role", type = "i32", value = "ROLE" }},
  {{ name = "milliseconds", type = "i32", value = "{PAUSE_MS}" }},
]
params.ROLE = {{ values = {roles:?}, default = 0 }}
"#
    );
    let package = Scripted::new(&[
        ("tuner.toml", &spec),
        ("crash.cu", include_str!("../../kernels/crash.cu")),
    ])?;
    package.build()?;
    Ok(package.results()?.1.trials().to_vec())
}

fn run() -> Result {
    let crashed = |trial: &Trial| trial.result.outcome == Outcome::Crashed;

    let in_a_row = trials(-8..0)?;
    let count =
        in_a_row.iter().filter(|trial| crashed(trial)).count() as f64 * CRASHES_PER_CANDIDATE;
    let spent_ms = in_a_row[in_a_row.len() - 1].spent_ms - in_a_row[0].spent_ms;
    println!(
        "{count} crashes in a row: {:.0} ms each",
        spent_ms as f64 / count
    );

    // Before the first crash there is one spare, and after it two.
    let spaced = trials((-4..=6).filter(|&role| role != 0))?;
    let first = spaced.iter().position(crashed).ok_or("nothing crashed")?;
    let is_alone = |three: &&[Trial]| three.iter().map(crashed).eq([false, true, false]);
    let cost = |three: &[Trial]| {
        ((three[2].spent_ms - three[0].spent_ms) as f64 - f64::from(PAUSE_MS))
            / CRASHES_PER_CANDIDATE
    };
    let costs: Vec<f64> = spaced[first..]
        .windows(3)
        .filter(is_alone)
        .map(cost)
        .collect();
    if costs.is_empty() {
        return Err("no crash came between two slow candidates".into());
    }
    println!(
        "with spares ready: {:.0} ms each, the median of {costs:.0?}",
        median(&costs)
    );
    Ok(())
}
