//! A simulation of a shared search: the real scheduler, and measurers that take recorded times on a
//! virtual clock. docs/groups.md describes the model.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tuner_core::dims::Resources;
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Failure, Measurement, Outcome, Stages};
use tuner_engine::distribute::{Command, Report, Scheduler, Transport};
use tuner_engine::measure::{Cutoff, Measurer};
use tuner_engine::observer::Observer;
use tuner_search::random::Random;

use super::Benchmark;
use crate::Result;

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "scaling",
    about: "a SIMULATION of one search on 1 to 64 ranks (needs TUNER_BENCH_SPACES)",
    run,
};

const RANKS: [usize; 6] = [2, 4, 8, 16, 32, 64];
const COMPILERS_PER_RANK: usize = 8;

// Times are in microseconds.
const LATENCY: u64 = 1000;
/// A worker's start, and the support routines' compile.
const START: u64 = 300_000;
/// Loading and checking a candidate, besides its runs.
const OVERHEAD: u64 = 2000;
const RUNS_PER_TRIAL: u64 = 3;
const FINALISTS: usize = 6;
const ROUNDS: usize = 17;

/// One recorded config. The scheduler knows it by its index.
#[derive(Clone, Copy)]
struct Row {
    compile: u64,
    run: Option<u64>,
}

fn run() -> Result {
    let (_, files) = super::search::spaces()?;
    let spaces = files.iter().map(|(name, file)| Ok((name, read(file)?)));
    let spaces = spaces.collect::<Result<Vec<_>>>()?;
    println!("simulated efficiency: the time on one rank over N times the time on N ranks");
    for count in [usize::MAX, 2000, 200] {
        let title = match count {
            usize::MAX => "every candidate".into(),
            _ => format!("{count} candidates"),
        };
        let heads: String = RANKS.map(|ranks| format!("{ranks:>6}")).concat();
        println!("\n{title:<26}{:>9}{heads}", "1 rank");
        let mut sums = [0.0; RANKS.len()];
        for (name, rows) in &spaces {
            let rows = &rows[..count.min(rows.len())];
            let alone = simulate(rows, 1)?;
            print!("{name:<26}{alone:>7.0} s");
            for (ranks, sum) in RANKS.into_iter().zip(&mut sums) {
                let percent = 100.0 * alone / (ranks as f64 * simulate(rows, ranks)?);
                *sum += percent;
                print!("{percent:>5.0}%");
            }
            println!();
        }
        let means = sums.map(|sum| format!("{:>5.0}%", sum / spaces.len() as f64));
        println!("{:<35}{}", "mean", means.concat());
    }
    Ok(())
}

/// A space's rows in a seeded order. The first, which is the default, has a time.
fn read(file: &Path) -> Result<Vec<Row>> {
    let mut table =
        csv::Reader::from_reader(flate2::read::GzDecoder::new(std::fs::File::open(file)?));
    let mut column = |name| -> Result<usize> {
        let found = table.headers()?.iter().position(|head| head == name);
        Ok(found.ok_or(format!("{} has no column `{name}`", file.display()))?)
    };
    let (compile, run) = (column("compile_ms")?, column("time_ms")?);
    let (mut rows, mut random) = (Vec::new(), Random::new(0));
    for record in table.records() {
        let record = record?;
        let time = |at: usize| record[at].parse().ok().map(|ms: f64| (ms * 1e3) as u64);
        rows.push(Row {
            compile: time(compile).unwrap_or(0),
            run: time(run),
        });
        let last = rows.len() - 1;
        rows.swap(last, random.below(last + 1));
    }
    let default = rows.iter().position(|row| row.run.is_some());
    rows.swap(0, default.ok_or("no config has a time")?);
    Ok(rows)
}

/// The seconds that `ranks` take to try all `rows` and race the best.
fn simulate(rows: &[Row], ranks: usize) -> Result<f64> {
    let now = Cell::new(0);
    let finalists_ready = Cell::new(0);
    let mut cluster = Cluster {
        rows,
        now: &now,
        finalists_ready: &finalists_ready,
        measurers: (0..ranks).map(|_| Rank::default()).collect(),
        events: BinaryHeap::new(),
    };
    let prefetch = |_: &[i64], config: &[i64]| {
        // The finalists compile side by side, on the first rank. A lone rank has them already.
        let compile = if ranks == 1 {
            0
        } else {
            rows[config[0] as usize].compile
        };
        finalists_ready.set(finalists_ready.get().max(now.get() + compile));
    };
    let observer: Observer = Arc::new(|_| {});
    let mut measurer = Scheduler::new(
        &mut cluster,
        vec![String::new(); ranks],
        &observer,
        &prefetch,
    );
    let describe = |error| format!("{error:?}");
    measurer.enter(&[]).map_err(describe)?;
    let (mut submitted, mut passed) = (0, Vec::new());
    for tried in 0..rows.len() {
        while submitted < rows.len().min(tried + measurer.width()) {
            measurer.submit(vec![submitted as i64]);
            submitted += 1;
        }
        let cutoff = Cutoff {
            deadline: None,
            best: None,
        };
        let (config, result) = measurer
            .next(cutoff, &mut |_| {})
            .map_err(describe)?
            .ok_or("a candidate was lost")?;
        passed.extend(result.value.map(|time| (time as u64, config)));
    }
    measurer.abandon();
    passed.sort();
    let near = passed
        .iter()
        .filter(|(time, _)| *time <= passed[0].0 * 11 / 10);
    let mut entrants: Vec<_> = near
        .take(FINALISTS)
        .map(|(_, config)| config.clone())
        .collect();
    entrants.push(vec![0]);
    for round in 0..ROUNDS {
        // A default that is far behind leaves the race after three rounds.
        if round == 3 && rows[0].run > Some(3 * passed[0].0) {
            entrants.pop();
        }
        for config in &entrants {
            _ = measurer.sample(config).map_err(describe)?;
        }
    }
    Ok(now.get() as f64 / 1e6)
}

#[derive(Default)]
struct Rank {
    /// Commands, with the times at which they arrive.
    inbox: VecDeque<(u64, Command)>,
    /// Reports on their way, in order.
    outbox: VecDeque<Report>,
    /// When each compiler is next free.
    compilers: [u64; COMPILERS_PER_RANK],
    /// Candidates, with the times at which they are compiled.
    held: Vec<(usize, u64)>,
    /// When the reference has run.
    prepared: u64,
    /// When it is next free to read a command.
    busy_until: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Wakes,
    Reports,
}

struct Cluster<'a> {
    rows: &'a [Row],
    /// The scheduler's time.
    now: &'a Cell<u64>,
    /// When the first rank has the finalists' binaries.
    finalists_ready: &'a Cell<u64>,
    measurers: Vec<Rank>,
    events: BinaryHeap<Reverse<(u64, usize, Event)>>,
}

impl Cluster<'_> {
    /// Has a rank that is free at `time` take its next step, as a real rank does.
    fn wake(&mut self, index: usize, time: u64) {
        let (rows, measurer) = (self.rows, &mut self.measurers[index]);
        if time < measurer.busy_until {
            return;
        }
        let ready = Report::Ready(COMPILERS_PER_RANK * 3 / 2);
        let (end, report) = loop {
            let has_command = measurer
                .inbox
                .front()
                .is_some_and(|&(arrival, _)| arrival <= time);
            match has_command.then(|| measurer.inbox.pop_front()).flatten() {
                Some((_, Command::Try { config, .. })) => {
                    let row = config[0] as usize;
                    let compiler = measurer.compilers.iter_mut().min().expect("there are some");
                    *compiler = time.max(*compiler) + rows[row].compile;
                    measurer.held.push((row, *compiler));
                }
                Some((_, Command::Enter(_))) => {
                    measurer.compilers[0] = time + rows[0].compile;
                    measurer.prepared =
                        measurer.compilers[0].max(time + START) + 2 * rows[0].run.unwrap_or(0);
                    break (time, ready);
                }
                Some((_, Command::Sample(config))) => {
                    let run = rows[config[0] as usize].run.unwrap_or(0);
                    let built = BinaryInfo {
                        digest: String::new(),
                        machine_code: String::new(),
                        target: String::new(),
                        symbol: String::new(),
                        resources: Resources::default(),
                        steps: Vec::new(),
                    };
                    break (
                        time.max(self.finalists_ready.get()) + run,
                        Report::Sampled(Ok((Score::microseconds(run as f64), built))),
                    );
                }
                Some(_) => break (time, ready),
                None => {
                    let start = |at: &usize| measurer.held[*at].1.max(time).max(measurer.prepared);
                    let Some((start, at)) =
                        (0..measurer.held.len()).map(|at| (start(&at), at)).min()
                    else {
                        return;
                    };
                    let (row, _) = measurer.held.remove(at);
                    let run = rows[row].run;
                    let result = run
                        .map(|run| run as f64)
                        .ok_or(Failure::new(Outcome::CompileError, ""));
                    let measurement =
                        Measurement::new(result.map(Score::microseconds), None, Stages::default());
                    break (
                        start + OVERHEAD + RUNS_PER_TRIAL * run.unwrap_or(0),
                        Report::Tried(vec![row as i64], measurement),
                    );
                }
            }
        };
        measurer.busy_until = end;
        measurer.outbox.push_back(report);
        self.events.push(Reverse((end, index, Event::Wakes)));
        self.events
            .push(Reverse((end + latency(index), index, Event::Reports)));
    }
}

/// The first measurer is a thread of the scheduler's own process.
fn latency(measurer: usize) -> u64 {
    if measurer == 0 { 0 } else { LATENCY }
}

impl Transport for Cluster<'_> {
    fn send(&mut self, measurer: usize, command: Command) {
        let arrival = self.now.get() + latency(measurer);
        self.measurers[measurer].inbox.push_back((arrival, command));
        self.events.push(Reverse((arrival, measurer, Event::Wakes)));
    }

    fn receive(&mut self, _: Option<Instant>) -> Option<(usize, Report)> {
        /// What the scheduler's process spends on a report: mostly writing its journal.
        const BOOKKEEPING: u64 = 200;
        loop {
            match self.events.pop()?.0 {
                (time, measurer, Event::Wakes) => self.wake(measurer, time),
                (time, measurer, Event::Reports) => {
                    self.now.set(self.now.get().max(time) + BOOKKEEPING);
                    return Some((measurer, self.measurers[measurer].outbox.pop_front()?));
                }
            }
        }
    }
}
