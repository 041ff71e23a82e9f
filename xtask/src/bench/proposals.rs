//! What the search itself costs. This program is unoptimised, as a build script is.

use std::collections::VecDeque;
use std::time::Duration;

use tuner_core::expr::{Binary, Expr, Op, Scope, Var};
use tuner_engine::backends::host;
use tuner_search::propose::{Axis, Search, SearchSpace};
use tuner_search::random::Random;

use super::Benchmark;
use crate::Result;

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "proposals",
    about: "the search's time and memory on made-up spaces, unoptimised",
    run,
};

const IN_FLIGHT: usize = 16;
const TRIALS: usize = 2000;

/// `(P[a] + 31 * (P[a + 1] + 31 * ...)) % one_in == 0` over `params`, with their count.
fn constraint(params: std::ops::Range<usize>, one_in: i64) -> (usize, Expr) {
    let mut expr = Expr::constant(0);
    for param in params.clone() {
        let (times, plus) = (Op::Binary(Binary::Mul), Op::Binary(Binary::Add));
        let step = [Op::Const(31), times, Op::Var(Var::Param(param)), plus];
        expr.ops.extend(step);
    }
    let (rest, equals) = (Op::Binary(Binary::Rem), Op::Binary(Binary::Eq));
    expr.ops
        .extend([Op::Const(one_in), rest, Op::Const(0), equals]);
    (params.end, expr)
}

/// `params` parameters with the values 1 to 10.
fn space(params: usize, constraints: &[(usize, Expr)]) -> SearchSpace<'_> {
    let axis = Axis {
        values: (1..=10).collect(),
        ordered: true,
    };
    let broken_constraint = |config: &[i64]| {
        let scope = Scope {
            lets: &[],
            config,
            shape: &[],
            device: host::cpu(),
            index: 0,
        };
        let mut constraints = constraints.iter();
        let broken = constraints.find(|(_, expr)| expr.eval(&scope) != Ok(1));
        broken.map(|&(reach, _)| reach)
    };
    SearchSpace::new(vec![axis; params], Box::new(broken_constraint))
}

/// A made-up time for a config: a smooth bowl, with ripples that make local minima.
fn time_of(config: &[i64]) -> Option<f64> {
    let cost = |(at, &value): (usize, &i64)| (value - 1 - at as i64 % 10).pow(2) + value % 3 * 4;
    Some(100.0 + config.iter().enumerate().map(cost).sum::<i64>() as f64)
}

/// This thread's CPU time in milliseconds, which other processes do not lengthen.
fn cpu_ms() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_secs_f64() * 1e3
}

/// Prints a row for a search that has been under way since `start`.
fn drive(name: &str, mut search: Search, trials: usize, start: f64) {
    let (mut under_way, mut calls, mut proposed, mut filled) = (VecDeque::new(), vec![], 0, None);
    while proposed < trials && !search.is_exhausted() {
        let before = cpu_ms();
        if under_way.len() == IN_FLIGHT {
            filled.get_or_insert(before - start);
            let config: Vec<_> = under_way.pop_front().expect("it is full");
            search.observe(&config, time_of(&config));
        }
        if let Some(config) = search.propose() {
            under_way.push_back(config);
            proposed += 1;
        }
        calls.push(cpu_ms() - before);
    }
    let mean = calls.iter().sum::<f64>() / proposed as f64;
    let longest = calls.into_iter().fold(0.0, f64::max);
    let filled = filled.unwrap_or(f64::NAN);
    println!("{name:<52}{proposed:>7}{filled:>10.1}{mean:>10.2}{longest:>10.2}");
}

fn run() -> Result {
    // Resets the peak of memory that earlier benchmarks have left.
    std::fs::write("/proc/self/clear_refs", "5")?;
    println!(
        "CPU time in ms: to the first {IN_FLIGHT} proposals, for each, and of the longest call"
    );
    println!("{:<52} trials     start      mean   longest", "");
    let apart = [0..3, 3..6, 6..9].map(|params| constraint(params, 10));
    let joint = [constraint(0..12, 1000)];
    for (name, params, constraints, trials) in [
        ("10^5 combinations", 5, &[][..], TRIALS),
        ("10^30 combinations", 30, &[], 500),
        (
            "10^12, 1 in 1,000 valid by three constraints",
            12,
            &apart,
            TRIALS,
        ),
        (
            "10^12, 1 in 1,000 valid by one over all parameters",
            12,
            &joint,
            200,
        ),
    ] {
        let start = cpu_ms();
        drive(
            name,
            Search::new(space(params, constraints), 0),
            trials,
            start,
        );
    }

    let mut random = Random::new(0);
    let trial = |_| {
        let config: Vec<_> = (0..12).map(|_| 1 + random.below(10) as i64).collect();
        (config.clone(), time_of(&config))
    };
    let earlier: Vec<_> = (0..10_000).map(trial).collect();
    let start = cpu_ms();
    let mut search = Search::new(space(12, &[]), 0);
    earlier
        .iter()
        .for_each(|(config, time)| search.observe(config, *time));
    drive("10^12, resumed after 10,000 trials", search, 200, start);

    let experiences: Vec<_> = earlier.chunks(400).take(3).map(Vec::from).collect();
    let start = cpu_ms();
    let mut search = Search::new(space(12, &[]), 0);
    search.warm_start(&experiences);
    drive("10^12, warm from three searches", search, 500, start);

    let start = cpu_ms();
    let mut search = Search::new(space(2, &[]), 0);
    search.expect_exhaustion();
    drive("100 combinations, exhaustive", search, 100, start);

    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!(
        "peak memory of the process: {}",
        peak.ok_or("no peak")?.trim()
    );
    Ok(())
}
