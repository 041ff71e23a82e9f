//! What runs between listed shapes, replayed on recordings of the gallery's kernels.

use std::collections::BTreeMap;
use std::path::Path;

use tuner_core::device::Device;
use tuner_core::history::History;
use tuner_core::key::{Environment, METHOD_VERSION, PortableKey};
use tuner_core::limits::typical_device;
use tuner_core::plan::{Config, Plan, Shape};
use tuner_core::record::{
    Estimate, FORMAT, Header, Record, SpaceSummary, Stop, Trial, Verdict, WinnerRecord,
};
use tuner_core::score::Score;
use tuner_core::trial::{Binary, BinaryInfo, Measurement};
use tuner_engine::artifacts::Provenance;
use tuner_engine::winners::{Selection, Study, known_winners};
use tuner_search::random::Random;
use tuner_search::statistics::median;

use super::Benchmark;
use super::scripted::Scripted;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "listed",
    about: "winners at a few recorded shapes, with and without bounds, scored at the others (needs TUNER_BENCH_SHAPES)",
    run,
};

const SEEDS: u64 = 20;

struct Recording {
    plan: Plan,
    device: Device,
    /// For each shape, the microseconds of each config that passed.
    times: BTreeMap<Shape, BTreeMap<Config, f64>>,
}

impl Recording {
    /// Reads the format that docs/ranges.md gives. The parameters of `plan` are integers.
    fn read(path: &Path, mut plan: Plan) -> Result<Self> {
        let file = flate2::read::GzDecoder::new(std::fs::File::open(path)?);
        let mut times = BTreeMap::<_, BTreeMap<_, _>>::new();
        for row in csv::Reader::from_reader(file).deserialize() {
            let row: BTreeMap<String, String> = row?;
            let cell = |name: &str| row.get(name).ok_or(format!("it has no column `{name}`"));
            if cell("status")? == "ok" {
                let number = |name: &String| Result::Ok(cell(name)?.parse::<i64>()?);
                let shape = plan.space.shape_fields.iter().map(number);
                let config = plan.space.params.iter().map(|it| number(&it.name));
                let at_shape = times.entry(shape.collect::<Result<Shape>>()?).or_default();
                let time = 1e3 * cell("time_ms")?.parse::<f64>()?;
                at_shape.insert(config.collect::<Result<Config>>()?, time);
            }
        }
        plan.space.ranges = None;
        Ok(Self {
            plan,
            device: typical_device(90),
            times,
        })
    }

    /// The fastest config at `shape`, its time and the default's.
    fn best(&self, shape: &Shape) -> (&Config, f64, f64) {
        let times = &self.times[shape];
        let (config, &time) =
            (times.iter().min_by(|a, b| a.1.total_cmp(b.1))).expect("it has a row");
        let default = self.plan.at(&self.device, shape).default_config().ok();
        let default = default.and_then(|it| times.get(&it).copied());
        (config, time, default.unwrap_or(f64::INFINITY))
    }

    /// The journal of an exhaustive search at the shapes of `plan`.
    fn study(&self, plan: &Plan, with_bounds: bool) -> Study {
        let mut history = History::default();
        let estimate = |value| Estimate {
            value,
            error: 0.0,
            unitless: false,
        };
        for shape in &plan.space.shapes {
            for (config, &time) in &self.times[shape] {
                let trial = Trial {
                    config: plan.name_config(config),
                    result: Measurement::new(
                        Ok(Score::microseconds(time)),
                        None,
                        Default::default(),
                    ),
                    spent_ms: 0,
                    timeout_ms: None,
                };
                history.apply(Record::Trial(plan.name_shape(shape), trial));
            }
            let (config, time, default_time) = self.best(shape);
            let winner = WinnerRecord {
                config: plan.name_config(config),
                built: BinaryInfo {
                    machine_code: String::new(),
                    target: "sm_90".into(),
                    ..Binary::none().built
                },
                score: estimate(time),
                default_score: estimate(default_time),
                reusable: true,
                not_reusable: None,
                confirmed: None,
                warning: None,
                // Bounds that are stored are not worked out again.
                bounds: (!with_bounds).then(Vec::new),
            };
            let verdict = Verdict {
                winner,
                stop: Stop::Exhausted,
                budget_ms: 0,
                trials: None,
                space: SpaceSummary::of(plan),
                spent_ms: 0,
                cut: None,
            };
            history.apply(Record::Verdict(plan.name_shape(shape), verdict));
        }
        let header = Header {
            format: FORMAT,
            kernel: plan.id(),
            portable: PortableKey::new(plan),
            environment: Environment {
                compiler: String::new(),
                system_headers: String::new(),
                device: self.device.clone(),
                method: METHOD_VERSION,
                revision: String::new(),
                headers: Vec::new(),
            },
        };
        Study {
            header,
            history,
            provenance: Provenance::Tuned,
        }
    }

    /// Lists `count` random shapes, and scores the others. Returns the share of the best config's
    /// speed, the percentage of shapes that are over 5% slower than the default, and the worst.
    fn replay(&self, count: usize, seed: u64, with_bounds: bool) -> [f64; 3] {
        let (mut plan, mut random) = (self.plan.clone(), Random::new(seed));
        let mut others = Vec::from_iter(self.times.keys().cloned());
        let listed = (0..count).map(|_| others.swap_remove(random.below(others.len())));
        plan.space.shapes = listed.collect();
        let studies = [self.study(&plan, with_bounds)];
        let winners = known_winners(&plan, &studies, &[]);
        let selection = Selection::new(&plan, &self.device, &winners);
        let (mut logs, mut slower, mut worst) = (0.0, 0.0, 0f64);
        for shape in &others {
            let (_, best, default) = self.best(shape);
            let time = selection.winner(shape).map_or(default, |winner| {
                *self.times[shape]
                    .get(&winner.config)
                    .unwrap_or(&f64::INFINITY)
            });
            logs += (best / time).ln();
            slower += f64::from(time > 1.05 * default);
            worst = worst.max(time / default);
        }
        let scored = others.len() as f64;
        [(logs / scored).exp(), 100.0 * slower / scored, worst]
    }
}

fn run() -> Result {
    let (_, files) = super::search::recordings("TUNER_BENCH_SHAPES", "docs/ranges.md")?;
    let (gallery, out) = (Scripted::example("examples/gallery")?, tempfile::tempdir()?);
    let mut script = gallery.script()?;
    process::read(script.env("TUNER_MODE", "off").env("OUT_DIR", out.path()))?;
    println!("Medians over {SEEDS} seeds, without bounds and then with them.");
    println!(
        "| Recording | Listed | Of the best | Over 5% slower than the default | Worst, over the default |"
    );
    println!("|---|--:|--:|--:|--:|");
    for (name, file) in files {
        let kernel = name.rsplit_once('_').map_or(&*name, |(kernel, _)| kernel);
        let plan = std::fs::read_to_string(out.path().join(format!("plans/{kernel}.json")))
            .map_err(|_| format!("the gallery has no kernel `{kernel}`"))?;
        let recording = Recording::read(&file, Plan::from_json(&plan))
            .map_err(|why| format!("{}: {why}", file.display()))?;
        for count in [3, 16, 64]
            .into_iter()
            .filter(|&it| it < recording.times.len())
        {
            let [[a, b, c], [x, y, z]] = [false, true].map(|with_bounds| {
                let runs = (0..SEEDS).map(|seed| recording.replay(count, seed, with_bounds));
                let runs = Vec::from_iter(runs);
                [0, 1, 2].map(|at| median(&Vec::from_iter(runs.iter().map(|run| run[at]))))
            });
            println!(
                "| {name} | {count} | {a:.3} → {x:.3} | {b:.1}% → {y:.1}% | {c:.2} → {z:.2} |"
            );
        }
    }
    Ok(())
}
