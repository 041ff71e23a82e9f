//! What a worker's death costs a search.

use tuner_core::record::Trial;
use tuner_core::trial::Outcome;
use tuner_search::statistics::median;

use super::Benchmark;
use super::scripted::Scripted;
use crate::Result;

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "crash",
    about: "the cost of a wild write, with and without a spare worker (needs a GPU)",
    run,
};

/// A crashing candidate is run twice before it counts as crashed.
const CRASHES_PER_CANDIDATE: f64 = 2.0;

/// How long a slow candidate runs. Two such runs give both spare workers time to start.
const PAUSE_MS: u32 = 500;

/// The trials of candidates 1 to `count`, after the default's. `role` is as in crash.cu.
fn trials(count: i64, role: &str, pause_ms: u32) -> Result<Vec<Trial>> {
    let values: Vec<_> = (0..=count).collect();
    let spec = format!(
        r#"[kernel.crash]
source = "crash.cu"
exhaustive = true
timeout = "10s"
grid = ["1"]
block = ["1"]
args = [
  {{ name = "out", type = "&mut [f32]", len = "1" }},
  {{ name = "role", type = "i32", value = "{role}" }},
  {{ name = "milliseconds", type = "i32", value = {pause_ms} }},
]
params.C = {{ values = {values:?}, default = 0 }}
"#
    );
    let source = include_str!("../../kernels/crash.cu");
    let package = Scripted::new(&[("tuner.toml", &spec), ("crash.cu", source)])?;
    package.build()?;
    Ok(package.results()?.1.trials().to_vec())
}

fn run() -> Result {
    const CANDIDATES: i64 = 12;
    let crashed = |trial: &Trial| trial.result.outcome == Outcome::Crashed;
    let between = |from: &Trial, to: &Trial| (to.spent_ms - from.spent_ms) as f64;

    let in_a_row = trials(CANDIDATES, "-C", 0)?;
    let count =
        in_a_row.iter().filter(|trial| crashed(trial)).count() as f64 * CRASHES_PER_CANDIDATE;
    let spent_ms = between(&in_a_row[0], &in_a_row[in_a_row.len() - 1]);
    println!("{count} crashes in a row: {:.0} ms each", spent_ms / count);

    // The search is seeded, so it takes the same order again: every third candidate crashes.
    let every_third = in_a_row
        .iter()
        .skip(1)
        .step_by(3)
        .map(|trial| format!("C == {}", trial.config["C"]));
    let role = format!("{} ? -C : C", every_third.collect::<Vec<_>>().join(" || "));
    let spaced = trials(CANDIDATES, &role, PAUSE_MS)?;
    let is_spaced = |four: &&[Trial]| four.iter().map(crashed).eq([false, true, false, false]);
    let cost = |four: &[Trial]| {
        (between(&four[0], &four[3]) - 2.0 * f64::from(PAUSE_MS)) / CRASHES_PER_CANDIDATE
    };
    // Until the first crash there is only one spare.
    let costs: Vec<f64> = spaced[1..].windows(4).filter(is_spaced).map(cost).collect();
    if costs.is_empty() {
        return Err("no crash came between slow candidates".into());
    }
    println!(
        "with spares ready: {:.0} ms each, the median of {costs:.0?}",
        median(&costs)
    );
    Ok(())
}
