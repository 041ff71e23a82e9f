//! The fit over a range, replayed on recordings of every config at many shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use tuner_core::dims::{Resources, linear};
use tuner_core::limits;
use tuner_core::plan::Shape;
use tuner_search::fit::{Column, DEFAULT, Fit, Kernel, Launch, Problem, distance, shapes};
use tuner_search::random::Random;
use tuner_search::statistics::median;

use super::Benchmark;
use crate::Result;

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "ranges",
    about: "rules fitted to recorded kernels, scored at the shapes that they did not measure (needs TUNER_BENCH_SHAPES)",
    run,
};

const MAX_BINARIES: usize = 8;

/// One kernel: for each shape, the time and the launch of each config that passed. The default is first.
struct Recording(BTreeMap<Shape, Vec<Option<(f64, Launch)>>>);

impl Kernel for Recording {
    fn launch(&self, shape: &[i64], column: usize) -> Launch {
        let invalid = Launch {
            blocks: i64::MAX,
            wave: 1,
            is_allowed: false,
            is_valid: false,
        };
        self.0[shape][column].map_or(invalid, |(_, launch)| launch)
    }

    fn between(&self, a: &[i64], b: &[i64]) -> Vec<Shape> {
        let farther = |shape: &Shape| distance(shape, a).max(distance(shape, b));
        let mut shapes: Vec<_> = self
            .0
            .keys()
            .filter(|it| farther(it) < distance(a, b))
            .cloned()
            .collect();
        shapes.sort_by(|a, b| farther(a).total_cmp(&farther(b)));
        shapes
    }
}

impl Recording {
    /// Reads the format that docs/ranges.md gives.
    fn read(path: &Path) -> Result<Self> {
        let mut reader =
            csv::Reader::from_reader(flate2::read::GzDecoder::new(std::fs::File::open(path)?));
        let names = reader.headers()?.clone();
        let at = |name| {
            names
                .iter()
                .position(|it| it == name)
                .ok_or(format!("it has no column `{name}`"))
        };
        let (fields, params): (Vec<usize>, Vec<usize>) =
            (0..at("time_ms")?).partition(|&it| !names[it].contains(char::is_uppercase));
        let (mut cells, mut configs) = (Vec::new(), BTreeSet::new());
        for record in reader.records() {
            let record = record?;
            let number = |name| Result::Ok(record[at(name)?].parse::<u32>()?);
            if &record[at("status")?] != "ok" {
                continue;
            }
            let resources = Resources {
                registers: number("registers")?,
                ..Resources::default()
            };
            let dims = linear(
                number("blocks")?,
                number("threads")?,
                number("shared_bytes")?,
            );
            let launch = Launch {
                blocks: dims.grid[0].into(),
                wave: limits::wave(&limits::typical_device(90), &resources, &dims) as i64,
                is_allowed: true,
                is_valid: true,
            };
            let shape = fields
                .iter()
                .map(|&it| record[it].parse())
                .collect::<std::result::Result<Shape, _>>()?;
            // The default sorts first.
            let config: Vec<String> = match &record[at("is_default")?] {
                "true" => Vec::new(),
                _ => params.iter().map(|&it| record[it].into()).collect(),
            };
            configs.insert(config.clone());
            cells.push((shape, config, record[at("time_ms")?].parse()?, launch));
        }
        let mut rows = BTreeMap::new();
        for (shape, config, time, launch) in cells {
            let row = rows.entry(shape).or_insert(vec![None; configs.len()]);
            row[configs.range(..config).count()] = Some((time, launch));
        }
        rows.retain(|_, row| row[DEFAULT].is_some());
        match rows.len() {
            ..8 => Err("it has the default at fewer than 8 shapes".into()),
            _ => Ok(Self(rows)),
        }
    }

    /// Fits a rule as a tune would, from a first shape that `seed` picks. Returns a row of the table.
    fn replay(&self, seed: u64) -> [f64; 7] {
        let start = Instant::now();
        let all: Vec<_> = self.0.keys().map(|shape| (shape.clone(), 1.0)).collect();
        let first = &all[Random::new(seed).below(all.len())].0;
        let count = self.0[first].len();
        let column = |it| Column {
            binary: (it != DEFAULT).then_some(it),
            may_be_tested: it != DEFAULT,
        };
        let problem = Problem {
            columns: (0..count).map(column).collect(),
            tested_fields: (0..first.len()).collect(),
            divisors: shapes::divisors([].into_iter()),
            sm_count: limits::typical_device(90).sm_count.into(),
            max_binaries: MAX_BINARIES,
            extra_leaves: 0,
            for_each: tuner_sys::sync::for_each_in_parallel,
        };
        let mut fit = Fit::new(self, problem, &all);
        let mut trials = 0;
        let mut measure = |fit: &mut Fit, shape: &Shape, columns: Vec<usize>| {
            for column in columns {
                if let Some((time, _)) = self.0[shape][column] {
                    fit.observe(shape, column, time);
                    trials += 1;
                }
            }
        };
        let (anchors, wanted) = shapes::counts(self.0.keys());
        let mut taken = vec![first.clone()];
        while taken.len() < anchors.min(all.len() / 4) {
            taken.extend(shapes::farthest(self.0.keys(), &taken).cloned());
        }
        taken
            .iter()
            .for_each(|shape| measure(&mut fit, shape, (0..count).collect()));
        // At least half of the shapes are left to score.
        while fit.measured().count() < all.len() / 2
            && let Some(visit) = fit.next(wanted, &|_| Some(1.0))
        {
            measure(&mut fit, &visit.shape, visit.columns);
        }
        let mut rule = fit.rule();
        // A tune also times each pick at the measured shapes that it serves, and fits again.
        for _ in 0..2 {
            let measured = BTreeSet::from_iter(fit.measured());
            let picks = fit.picks(&rule).into_iter();
            let due = picks.filter(|&(shape, _, is_timed)| !is_timed && measured.contains(shape));
            for (shape, column) in Vec::from_iter(due.map(|it| (it.0.clone(), it.1))) {
                measure(&mut fit, &shape, vec![column]);
            }
            rule = fit.rule();
        }
        let seconds = start.elapsed().as_secs_f64();

        let measured: BTreeSet<_> = fit.measured().collect();
        let (mut logs, mut worst) = (Vec::new(), 0f64);
        for (shape, column, _) in fit
            .picks(&rule)
            .into_iter()
            .filter(|it| !measured.contains(it.0))
        {
            let time =
                |column: usize| self.0[shape][column].map_or(f64::INFINITY, |(time, _)| time);
            let best = (0..count).map(time).fold(f64::INFINITY, f64::min);
            logs.push((best / time(column)).ln());
            worst = worst.max(time(column) / time(DEFAULT));
        }
        let score = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        let binaries = BTreeSet::from_iter(rule.leaves().into_iter().flatten()).len();
        let [binaries, leaves, shapes, trials] =
            [binaries, rule.leaves().len(), measured.len(), trials].map(|it| it as f64);
        [score, worst, binaries, leaves, shapes, trials, seconds]
    }
}

fn run() -> Result {
    let (_, files) = super::search::recordings("TUNER_BENCH_SHAPES", "docs/ranges.md")?;
    let seeds: u64 = std::env::var("TUNER_BENCH_SEEDS").map_or(Ok(20), |it| it.parse())?;
    println!("Medians over {seeds} seeds, and in brackets the worst seed.");
    println!(
        "| Recording | Of the best | Worst, over the default | Binaries | Leaves | Shapes measured | Trials | Fit, s |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (name, file) in files {
        let recording =
            Recording::read(&file).map_err(|why| format!("{}: {why}", file.display()))?;
        let runs: Vec<_> = (0..seeds.max(1))
            .map(|seed| recording.replay(seed))
            .collect();
        let cell = |(at, digits): (usize, usize)| {
            let values: Vec<_> = runs.iter().map(|run| run[at]).collect();
            let worst = values
                .iter()
                .copied()
                .reduce(if at == 0 { f64::min } else { f64::max });
            format!(
                "{:.digits$} ({:.digits$})",
                median(&values),
                worst.unwrap_or_default()
            )
        };
        let cells: Vec<_> = [3, 3, 0, 0, 0, 0, 2]
            .into_iter()
            .enumerate()
            .map(cell)
            .collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}
