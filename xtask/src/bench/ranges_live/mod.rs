//! Kernels with ranges, tuned on this machine, against an exhaustive tune at other shapes.

mod picks;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::Value;
use toml::de::DeTable;
use tuner_core::history::History;
use tuner_core::record::{NamedConfig, NamedShape};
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

/// A shape is timed twice more if its pick still seems this much slower than the default.
const DOUBTFUL: f64 = 1.03;

/// For each config, the times that the tunes gave at one shape.
type Times = BTreeMap<NamedConfig, Vec<f64>>;

/// A kernel or variant that has a range.
struct Kernel {
    id: String,
    /// Where the spec has its `shapes`, and where its list of `constraints` begins.
    shapes: Range<usize>,
    constraints: Option<usize>,
}

/// A copy of the package, whose tuner.toml the benchmark rewrites.
struct Package {
    scripted: Scripted,
    spec: String,
}

impl Package {
    fn kernels(&self) -> Result<Vec<Kernel>> {
        let spec = DeTable::parse(&self.spec)?.into_inner();
        let tables = spec.get("kernel").and_then(|it| it.get_ref().as_table());
        let mut kernels = Vec::new();
        for (name, table) in tables.into_iter().flatten() {
            let (name, table) = (name.get_ref(), table.get_ref());
            let shapes = table.get("shapes").map(|it| it.span());
            let Some(shapes) = shapes.filter(|it| self.spec[it.clone()].contains("from")) else {
                continue;
            };
            let ids = match table.get("variants").and_then(|it| it.get_ref().as_table()) {
                Some(it) => Vec::from_iter(it.keys().map(|it| format!("{name}::{}", it.get_ref()))),
                None => vec![name.to_string()],
            };
            kernels.extend(ids.into_iter().map(|id| Kernel {
                id,
                shapes: shapes.clone(),
                constraints: table.get("constraints").map(|it| it.span().start + 1),
            }));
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

    /// Times every config that meets the further `constraints`, at the shapes of `picks`.
    fn time_configs(
        &self,
        kernel: &Kernel,
        picks: &[&Pick],
        constraints: &[String],
        times: &mut BTreeMap<NamedShape, Times>,
    ) -> Result {
        let table = |pick: &&Pick| format!("{{ {} }}", equations(&pick.shape, "=", ","));
        let list = Vec::from_iter(picks.iter().map(table)).join(", ");
        let constraints = String::from_iter(constraints.iter().map(|it| format!("{it:?}, ")));
        let keys = format!("[{list}]\nexhaustive = true\nborrow = false");
        let mut edits = match kernel.constraints {
            Some(at) => vec![(kernel.shapes.clone(), keys), (at..at, constraints)],
            None => vec![(
                kernel.shapes.clone(),
                format!("{keys}\nconstraints = [{constraints}]"),
            )],
        };
        edits.sort_by_key(|(place, _)| std::cmp::Reverse(place.start));
        let mut spec = self.spec.clone();
        for (place, text) in edits {
            spec.replace_range(place, &text);
        }
        self.write_spec(&spec)?;
        let report = self.retune(&kernel.id, &["--fresh", "--budget=10m"])?;
        for result in report["results"].as_array().into_iter().flatten() {
            let shape = serde_json::from_value(result["shape"].clone())?;
            let own = times.entry(shape).or_default();
            for trial in result["trials"].as_array().into_iter().flatten() {
                if let Some(time) = trial["time_us"].as_f64() {
                    let config = serde_json::from_value(trial["config"].clone())?;
                    own.entry(config).or_default().push(time);
                }
            }
        }
        Ok(())
    }

    /// For each of `picks`, its time over that of the best config, and over the default's.
    ///
    /// The least of many noisy times is too low. So an exhaustive tune only finds the best config, and
    /// a second one times it, beside the pick and the default.
    fn compare(&self, kernel: &Kernel, picks: &[Pick]) -> Result<Vec<[f64; 2]>> {
        let (mut times, all) = (BTreeMap::new(), Vec::from_iter(picks));
        self.time_configs(kernel, &all, &[], &mut times)?;
        let mut constraints = Vec::new();
        for pick in picks {
            let own = times.get_mut(&pick.shape).ok_or("a shape was not tuned")?;
            let best = own.iter().min_by(|a, b| a.1[0].total_cmp(&b.1[0]));
            let best = best.ok_or("no config passed")?.0.clone();
            own.retain(|config, _| {
                *config != best && [&pick.config, &pick.default].contains(&config)
            });
            let configs = [&best, &pick.config, &pick.default].map(|config| {
                let quoted = |(name, value): (&String, _)| (name.clone(), serde_json::json!(value));
                equations(&config.iter().map(quoted).collect(), "==", " &&").replace('"', "'")
            });
            let shape = equations(&pick.shape, "!=", " ||");
            constraints.push(format!("{shape} || {}", configs.join(" || ")));
        }
        self.time_configs(kernel, &all, &constraints, &mut times)?;
        for _ in 0..2 {
            let is_doubtful = |pick: &&Pick| ratios(pick, &times).is_ok_and(|it| it[1] > DOUBTFUL);
            let doubtful = Vec::from_iter(picks.iter().filter(is_doubtful));
            if !doubtful.is_empty() {
                self.time_configs(kernel, &doubtful, &constraints, &mut times)?;
            }
        }
        picks.iter().map(|pick| ratios(pick, &times)).collect()
    }

    /// Tunes `kernel` from an empty cache, and prints its line. Returns its worst shapes and its rule.
    fn score(&self, kernel: &Kernel) -> Result<String> {
        self.write_spec(&self.spec)?;
        self.scripted.empty_cache()?;
        let start = Instant::now();
        let report = self.retune(&kernel.id, &[])?;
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

        let picks = picks::at_other_shapes(&self.scripted, &kernel.id, &history, SHAPES)?;
        let ratios = self.compare(kernel, &picks)?.into_iter();
        let ratios = Vec::from_iter(ratios.zip(picks.iter().map(|it| &it.shape)));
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
            "| {} | {seconds:.1} | {:.3} | {:.3} | {:.2}× | {binaries} | {} | {} |",
            kernel.id,
            mean(0),
            worst(1).0,
            mean(1),
            leaves.len(),
            history.shapes.len()
        );
        let ((behind, best), (_, default)) = (worst(0), worst(1));
        let lines = report["rules"][0]["lines"].as_array().into_iter().flatten();
        let lines = Vec::from_iter(lines.filter_map(Value::as_str)).join("\n    ");
        Ok(format!(
            "{} is furthest behind the best config ({behind:.2}×) at {best:?}, and behind the default at {default:?}. Its rule:\n\n    {lines}\n",
            kernel.id
        ))
    }
}

/// Each name and value with `sign` between them, such as `m = 1, n = 2`.
fn equations(values: &BTreeMap<String, impl Display>, sign: &str, separator: &str) -> String {
    let each = values
        .iter()
        .map(|(name, it)| format!(" {name} {sign} {it}"));
    Vec::from_iter(each).join(separator)
}

/// The median time of `pick` over that of the best config, and over the default's.
fn ratios(pick: &Pick, times: &BTreeMap<NamedShape, Times>) -> Result<[f64; 2]> {
    let own = &times[&pick.shape];
    let time = |config: &NamedConfig| match own.get(config) {
        Some(times) => Ok(median(times)),
        None => Err(format!("{config:?} fails at {:?}", pick.shape)),
    };
    let best = own.values().map(|it| median(it)).fold(f64::MAX, f64::min);
    let picked = time(&pick.config)?;
    Ok([picked / best, picked / time(&pick.default)?])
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
        kernels.retain(|kernel| only.split(',').any(|it| it == kernel.id));
    }
    println!(
        "| Kernel | Tuning, s | Of the best | Worst, over the default | Gain | Binaries | Leaves | Shapes measured |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let notes = kernels.iter().map(|kernel| package.score(kernel));
    println!("\n{}", notes.collect::<Result<Vec<_>>>()?.join("\n"));
    Ok(())
}
