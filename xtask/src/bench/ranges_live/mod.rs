//! Kernels with ranges, tuned on this machine, against an exhaustive tune at other shapes.

mod picks;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::Value;
use toml::de::DeTable;
use tuner_core::history::History;
use tuner_core::record::NamedShape;
use tuner_search::statistics::median;

use self::picks::Pick;
use super::Benchmark;
use super::scripted::Scripted;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "ranges-live",
    about: "cold tunes over ranges, against an exhaustive tune at other shapes (needs a GPU)",
    run,
};

/// How many shapes each rule is scored at.
const SHAPES: usize = 100;

/// A shape is tuned twice more if its pick seems this much slower than the best config or than the default.
const DOUBTFUL: [f64; 2] = [1.05, 1.02];

/// For each config, as JSON, the times that the exhaustive tunes gave at one shape.
type Times = BTreeMap<String, Vec<f64>>;

/// A copy of the package, whose tuner.toml the benchmark rewrites.
struct Package {
    scripted: Scripted,
    spec: String,
}

impl Package {
    /// Each kernel or variant that has a range, with the place of its `shapes` in the spec.
    fn kernels(&self) -> Result<Vec<(String, Range<usize>)>> {
        let spec = DeTable::parse(&self.spec)?.into_inner();
        let tables = spec.get("kernel").and_then(|it| it.get_ref().as_table());
        let mut kernels = Vec::new();
        for (name, table) in tables.into_iter().flatten() {
            let (name, table) = (name.get_ref(), table.get_ref());
            let place = table.get("shapes").map(|it| it.span());
            let Some(place) = place.filter(|it| self.spec[it.clone()].contains("from")) else {
                continue;
            };
            match table.get("variants").and_then(|it| it.get_ref().as_table()) {
                None => kernels.push((name.to_string(), place)),
                Some(variants) => kernels.extend(
                    (variants.keys())
                        .map(|it| (format!("{name}::{}", it.get_ref()), place.clone())),
                ),
            }
        }
        Ok(kernels)
    }

    fn write_spec(&self, text: &str) -> Result {
        Ok(std::fs::write(
            self.scripted.root().join("tuner.toml"),
            text,
        )?)
    }

    fn retune(&self, kernel: &str, options: &[&str]) -> Result<Value> {
        let mut retune = self.scripted.command("retune")?;
        retune.args(["--json", "--kernel", kernel]).args(options);
        Ok(serde_json::from_str(&process::read(&mut retune)?)?)
    }

    /// Times every config at `shapes`, and adds the times to `times`.
    fn tune_exhaustively(
        &self,
        (kernel, place): &(String, Range<usize>),
        shapes: &[&NamedShape],
        times: &mut BTreeMap<NamedShape, Times>,
    ) -> Result {
        let table = |shape: &&NamedShape| {
            let fields = shape.iter().map(|(name, size)| format!("{name} = {size}"));
            format!("{{ {} }}", Vec::from_iter(fields).join(", "))
        };
        let list = Vec::from_iter(shapes.iter().map(table)).join(", ");
        let mut spec = self.spec.clone();
        let keys = format!("[{list}]\nexhaustive = true\nborrow = false");
        spec.replace_range(place.clone(), &keys);
        self.write_spec(&spec)?;
        let report = self.retune(kernel, &["--fresh", "--budget=10m"])?;
        for result in report["results"].as_array().into_iter().flatten() {
            let shape = serde_json::from_value(result["shape"].clone())?;
            let own = times.entry(shape).or_default();
            for trial in result["trials"].as_array().into_iter().flatten() {
                let known = own.entry(trial["config"].to_string()).or_default();
                known.extend(trial["time_us"].as_f64());
            }
        }
        Ok(())
    }

    /// Tunes `kernel` from an empty cache, and prints its line. Returns a note on its worst shapes.
    fn score(&self, kernel: &(String, Range<usize>)) -> Result<String> {
        self.write_spec(&self.spec)?;
        self.scripted.empty_cache()?;
        let start = Instant::now();
        self.retune(&kernel.0, &[])?;
        let seconds = start.elapsed().as_secs_f64();
        let history = History::parse(&std::fs::read(self.scripted.journal()?)?);
        let record = history.rule.as_ref().ok_or("there is no rule")?;
        let leaves = record.rule.tree.leaves();
        let binary = |shape: &&NamedShape| {
            let (_, verdict) = record.verdicts.iter().find(|it| it.0 == **shape)?;
            Some(&verdict.winner.built.digest)
        };
        let binaries = leaves.iter().flatten().filter_map(binary);
        let binaries = std::collections::BTreeSet::from_iter(binaries).len();

        let picks = picks::at_other_shapes(&self.scripted, &kernel.0, &history, SHAPES)?;
        let mut times = BTreeMap::new();
        let shapes = Vec::from_iter(picks.iter().map(|it| &it.shape));
        self.tune_exhaustively(kernel, &shapes, &mut times)?;
        keep_recording(&self.scripted, &kernel.0)?;
        let mut doubtful = Vec::new();
        for pick in &picks {
            let [of_best, of_default] = ratios(pick, &times)?;
            if of_best > DOUBTFUL[0] || of_default > DOUBTFUL[1] {
                doubtful.push(&pick.shape);
            }
        }
        for _ in 0..if doubtful.is_empty() { 0 } else { 2 } {
            self.tune_exhaustively(kernel, &doubtful, &mut times)?;
        }

        let ratios = picks.iter().map(|it| Ok((ratios(it, &times)?, &it.shape)));
        let ratios = ratios.collect::<Result<Vec<_>>>()?;
        let mean = |at: usize| {
            let logs = ratios.iter().map(|it| it.0[at].ln());
            (-logs.sum::<f64>() / ratios.len() as f64).exp()
        };
        let worst = |at: usize| {
            let worst = ratios.iter().max_by(|a, b| a.0[at].total_cmp(&b.0[at]));
            let (ratios, shape) = worst.expect("there are shapes");
            (ratios[at], shape)
        };
        println!(
            "| {} | {seconds:.1} | {:.3} | {:.3} | {:.2}× | {binaries} | {} | {} | {} |",
            kernel.0,
            mean(0),
            worst(1).0,
            mean(1),
            leaves.len(),
            history.shapes.len(),
            doubtful.len()
        );
        let ((behind, best), (_, default)) = (worst(0), worst(1));
        Ok(format!(
            "{} is furthest behind the best config ({behind:.2}×) at {best:?}, and behind the default at {default:?}",
            kernel.0
        ))
    }
}

/// The time of `pick` over that of the best config, and over the default's. Each time is a median.
fn ratios(pick: &Pick, times: &BTreeMap<NamedShape, Times>) -> Result<[f64; 2]> {
    let mut own = times[&pick.shape].clone();
    own.retain(|_, times| !times.is_empty());
    let time = |config: &String| {
        let times = own.get(config);
        Result::Ok(median(
            times.ok_or(format!("{config} fails at {:?}", pick.shape))?,
        ))
    };
    let best = own.values().map(|it| median(it)).fold(f64::MAX, f64::min);
    let picked = time(&pick.config)?;
    Ok([picked / best, picked / time(&pick.default)?])
}

/// Writes the exhaustive tune's trials to the folder `TUNER_BENCH_TRIALS`, if that is set.
fn keep_recording(package: &Scripted, kernel: &str) -> Result {
    let Some(folder) = std::env::var_os("TUNER_BENCH_TRIALS") else {
        return Ok(());
    };
    let file = std::path::absolute(folder)?.join(kernel.replace("::", "_") + ".csv");
    let mut report = package.command("report")?;
    process::read(report.args(["--kernel", kernel, "--output"]).arg(file)).map(drop)
}

fn run() -> Result {
    let root = match std::env::var_os("TUNER_BENCH_PACKAGE") {
        Some(root) => std::path::absolute(root)?,
        None => PathBuf::from("examples/gallery"),
    };
    let scripted = Scripted::copy_of(Path::new(&root))?;
    let package = Package {
        spec: std::fs::read_to_string(scripted.root().join("tuner.toml"))?,
        scripted,
    };
    let mut kernels = package.kernels()?;
    if let Ok(only) = std::env::var("TUNER_BENCH_KERNELS") {
        kernels.retain(|(kernel, _)| only.split(',').any(|it| it == kernel));
    }
    println!(
        "| Kernel | Tuning, s | Of the best | Worst, over the default | Gain | Binaries | Leaves | Shapes measured | Shapes timed again |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    let notes = kernels.iter().map(|kernel| package.score(kernel));
    println!("\n{}", notes.collect::<Result<Vec<_>>>()?.join("\n"));
    Ok(())
}
