//! The search's scores on recorded spaces. docs/search.md says where to get them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Benchmark;
use crate::{Result, process};

pub(super) const PLAIN: Benchmark = Benchmark {
    name: "search",
    about: "scores beside Kernel Tuner's, and the early stop (needs TUNER_BENCH_SPACES)",
    run: plain,
};

pub(super) const NOISY: Benchmark = Benchmark {
    name: "search-noisy",
    about: "scores with 16 candidates in flight and 2% noise (needs TUNER_BENCH_SPACES)",
    run: noisy,
};

pub(super) const WARM: Benchmark = Benchmark {
    name: "search-warm",
    about: "scores after a search on another GPU (needs TUNER_BENCH_SPACES)",
    run: warm,
};

const BUDGETS: [usize; 4] = [25, 50, 100, 200];

/// The folder of spaces, and its files by their names, `<kernel>_<GPU>`.
pub(super) fn spaces() -> Result<(PathBuf, BTreeMap<String, PathBuf>)> {
    recordings("TUNER_BENCH_SPACES", "docs/search.md")
}

/// The folder that `variable` names, and its recordings by their names. `page` describes them.
pub(super) fn recordings(
    variable: &str,
    page: &str,
) -> Result<(PathBuf, BTreeMap<String, PathBuf>)> {
    let folder = std::env::var_os(variable).ok_or(format!(
        "set {variable} to a folder of recordings; see {page}"
    ))?;
    let folder = std::path::absolute(folder)?;
    let listing = folder.read_dir();
    let mut files = BTreeMap::new();
    for file in listing.map_err(|error| format!("{}: {error}", folder.display()))? {
        let file = file?;
        if let Some(name) = file.file_name().to_string_lossy().strip_suffix(".csv.gz") {
            files.insert(name.to_owned(), file.path());
        }
    }
    if files.is_empty() {
        return Err(format!("{} has no .csv.gz file", folder.display()).into());
    }
    Ok((folder, files))
}

/// What one `replay` printed.
struct Replayed {
    /// The mean score after each trial.
    scores: Vec<f64>,
    early_stop: [f64; 2],
}

fn replay(file: &Path, trials: usize, options: &[&str]) -> Result<Replayed> {
    let seeds = std::env::var("TUNER_BENCH_SEEDS").unwrap_or("100".into());
    let mut replay = process::command(std::env::current_exe()?);
    replay.arg("replay").arg(file).arg("--json").args(options);
    replay.args(["--trials", &trials.to_string(), "--seeds", &seeds]);
    let mut report: Value = serde_json::from_str(&process::read(&mut replay)?)?;
    let mut scores: Vec<f64> = serde_json::from_value(report["scores"].take())?;
    scores.resize(trials, *scores.last().ok_or("no scores")?);
    let early = |key| report["early_stop"][key].as_f64().ok_or("no early stop");
    Ok(Replayed {
        scores,
        early_stop: [early("trials")?, early("score")?],
    })
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values: Vec<_> = values.into_iter().collect();
    values.iter().sum::<f64>() / values.len() as f64
}

fn print_row(name: &str, cells: impl IntoIterator<Item = String>) {
    let cells: String = cells.into_iter().map(|cell| format!("{cell:>8}")).collect();
    println!("{name:<44}{cells}");
}

/// Prints the scores at each budget, and the first trial after which the score is 0.95.
fn print_scores(name: &str, scores: &[f64]) {
    let cells = BUDGETS.map(|budget| scores.get(budget - 1).map(|score| format!("{score:.3}")));
    let reached = scores.iter().position(|&score| score >= 0.95);
    let cells = cells
        .into_iter()
        .chain([reached.map(|at| (at + 1).to_string())]);
    print_row(name, cells.map(|cell| cell.unwrap_or("-".into())));
}

/// Replays each case (a name, a file and options), and prints their scores and the mean.
fn table<'a>(
    trials: usize,
    cases: impl Iterator<Item = (String, &'a PathBuf, Vec<&'a str>)>,
) -> Result<Vec<Replayed>> {
    let budgets = BUDGETS.map(|budget| budget.to_string());
    print_row("trials", budgets.into_iter().chain(["to .95".into()]));
    let mut all = Vec::new();
    for (name, file, options) in cases {
        let replayed = replay(file, trials, &options)?;
        print_scores(&name, &replayed.scores);
        all.push(replayed);
    }
    let means = (0..trials).map(|at| mean(all.iter().map(|each| each.scores[at])));
    print_scores("mean", &means.collect::<Vec<_>>());
    Ok(all)
}

fn plain() -> Result {
    let (folder, files) = spaces()?;
    let cases = files
        .iter()
        .map(|(name, file)| (name.clone(), file, vec![]));
    let all = table(200, cases)?;
    let [trials, score] = [0, 1].map(|at| mean(all.iter().map(|each| each.early_stop[at])));
    print_peers(&folder.join("baseline.csv"), &files)?;
    println!("with the early stop: {score:.3} after {trials:.0} of the 200 trials");
    Ok(())
}

/// Prints what a file of `space,strategy,budget,seeds,mean_fraction` says of these spaces.
fn print_peers(path: &Path, spaces: &BTreeMap<String, PathBuf>) -> Result {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| format!("{}: {error}", path.display()))?;
    let mut scores: BTreeMap<(usize, &str), Vec<f64>> = BTreeMap::new();
    for line in text.lines().skip(1) {
        if let [space, strategy, budget, _, score] = line.split(',').collect::<Vec<_>>()[..]
            && spaces.contains_key(space)
        {
            let key = (budget.parse()?, strategy);
            scores.entry(key).or_default().push(score.parse()?);
        }
    }
    let print_best = |name, counts: fn(&str) -> bool| {
        let best = |budget| {
            let at_budget = scores
                .iter()
                .filter(|(key, _)| key.0 == budget && counts(key.1));
            let best = at_budget
                .map(|(_, each)| mean(each.clone()))
                .reduce(f64::max);
            best.map_or("-".into(), |best| format!("{best:.3}"))
        };
        print_row(name, BUDGETS.map(best));
    };
    print_best("Kernel Tuner, its best strategy (recorded)", |strategy| {
        !strategy.starts_with("reference")
    });
    print_best("random search (recorded)", |strategy| {
        strategy == "random_sample"
    });
    Ok(())
}

fn noisy() -> Result {
    let (_, files) = spaces()?;
    let options = vec!["--in-flight", "16", "--noise", "0.02"];
    let cases = files.iter();
    let all = table(
        200,
        cases.map(|(name, file)| (name.clone(), file, options.clone())),
    )?;
    let [trials, score] = [0, 1].map(|at| mean(all.iter().map(|each| each.early_stop[at])));
    println!("with the early stop: {score:.3} after {trials:.0} of the 200 trials");
    Ok(())
}

/// Each kernel's GPUs are paired in the order of their names, and each warm-starts the other.
fn warm() -> Result {
    let (_, files) = spaces()?;
    let split = |name: &'_ str| name.rsplit_once('_').map(|(kernel, _)| kernel.to_owned());
    let files: Vec<_> = files.iter().collect();
    let mut cases = Vec::new();
    let kernels = files.chunk_by(|a, b| split(a.0) == split(b.0));
    for pair in kernels.flat_map(|gpus| gpus.chunks_exact(2)) {
        for [(name, file), (other, prior)] in [[pair[0], pair[1]], [pair[1], pair[0]]] {
            let gpu = other.rsplit('_').next().unwrap_or(other);
            let prior = prior.to_str().ok_or("the folder's name is not UTF-8")?;
            cases.push((format!("{name} after {gpu}"), file, vec!["--prior", prior]));
        }
    }
    if cases.is_empty() {
        return Err("no kernel was recorded on two GPUs".into());
    }
    table(50, cases.into_iter()).map(drop)
}
