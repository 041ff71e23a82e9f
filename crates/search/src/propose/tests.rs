use std::cell::Cell;
use std::collections::{HashSet, VecDeque};

use super::*;
use crate::random::Random;

fn axes(lens: &[usize]) -> Vec<Axis> {
    let axis = |&len: &usize| Axis {
        values: (0..len as i64).rev().collect(),
        ordered: len % 2 == 0,
    };
    lens.iter().map(axis).collect()
}

fn free(lens: &[usize]) -> SearchSpace<'static> {
    SearchSpace::new(axes(lens), Box::new(|_| None))
}

fn bowl(config: &[i64]) -> Option<f64> {
    Some(10.0 + config.iter().map(|value| (value - 6).pow(2)).sum::<i64>() as f64)
}

/// Up to `trials` configs with their times, in the order tried.
fn run(
    search: &mut Search,
    trials: usize,
    in_flight: usize,
    time: impl Fn(&[i64]) -> Option<f64>,
) -> PriorTrials {
    let (mut under_way, mut tried) = (VecDeque::new(), Vec::new());
    loop {
        let has_room = under_way.len() < in_flight.min(trials - tried.len());
        if has_room && !search.is_exhausted() {
            under_way.extend(search.propose());
        } else if let Some(config) = under_way.pop_front() {
            search.observe(&config, time(&config));
            tried.push((config.clone(), time(&config)));
        } else {
            return tried;
        }
    }
}

fn best(tried: &PriorTrials) -> f64 {
    let times = tried.iter().filter_map(|(_, time)| *time);
    times.fold(f64::INFINITY, f64::min)
}

#[test]
fn each_valid_config_is_proposed_exactly_once() {
    for seed in 0..40 {
        let mut random = Random::new(seed);
        let lens: Vec<_> = (0..random.below(4)).map(|_| 1 + random.below(6)).collect();
        let modulus = 1 + random.below(4) as i64;
        let is_valid = |config: &[i64]| config.iter().take(2).sum::<i64>() % modulus == 0;
        let broken_constraint = |config: &[i64]| (!is_valid(config)).then_some(config.len().min(2));
        let mut search = Search::new(
            SearchSpace::new(axes(&lens), Box::new(broken_constraint)),
            seed,
        );
        let mut expected = vec![vec![]];
        for &len in &lens {
            let longer =
                |start: Config| (0..len as i64).map(move |it| [&start[..], &[it]].concat());
            expected = expected.into_iter().flat_map(longer).collect();
        }
        expected.retain(|config| is_valid(config));
        match seed % 4 {
            0 => search.expect_exhaustion(),
            1 => search.claim(&expected.remove(0)),
            // A default need not be among the values, and then stands for none of them.
            2 if !lens.is_empty() => search.observe(&vec![99; lens.len()], Some(1.0)),
            _ => search.warm_start(&[vec![(vec![-1; lens.len()], Some(1.0)); 2]]),
        }
        let time = |config: &[i64]| [None, Some(1.0), bowl(config)][seed as usize % 3];
        let tried = run(&mut search, usize::MAX, 1 + random.below(24), time);
        let mut configs: Vec<_> = tried.into_iter().map(|(config, _)| config).collect();
        configs.sort();
        assert_eq!(configs, expected, "seed {seed}");
    }
}

#[test]
fn the_ten_valid_configs_of_a_huge_space_are_found() {
    let unequal = |config: &[i64]| Some(config.iter().position(|it| *it != config[0])? + 1);
    let mut search = Search::new(SearchSpace::new(axes(&[10; 12]), Box::new(unequal)), 0);
    assert_eq!(run(&mut search, usize::MAX, 4, bowl).len(), 10);
}

#[test]
fn a_fruitless_proposal_is_brief_and_claims_no_exhaustion() {
    let looks = Cell::new(0);
    let never = |config: &[i64]| {
        looks.set(looks.get() + 1);
        Some(config.len())
    };
    let mut search = Search::new(SearchSpace::new(axes(&[10; 12]), Box::new(never)), 0);
    for _ in 0..2 * SWEEP_AFTER {
        assert_eq!(search.propose(), None);
        assert!(looks.take() <= 2 * MAX_CHECKS && !search.is_exhausted());
    }
}

#[test]
fn the_optimum_of_ten_thousand_is_found_in_a_hundred_trials() {
    for (seed, in_flight) in [(0, 1), (1, 1), (2, 16)] {
        let tried = run(&mut Search::new(free(&[10; 4]), seed), 100, in_flight, bowl);
        assert_eq!(best(&tried), 10.0, "seed {seed}");
    }
}

#[test]
fn a_region_of_failures_is_avoided() {
    let time = |config: &[i64]| bowl(config).filter(|_| config[0] >= 5);
    let tried = run(&mut Search::new(free(&[10; 4]), 0), 50, 1, time);
    let failures = tried.iter().filter(|(_, time)| time.is_none()).count();
    assert!(failures < 13, "{failures} of 50, where half of all fail");
}

#[test]
fn a_seed_fixes_the_search() {
    let tried = |seed| run(&mut Search::new(free(&[10; 4]), seed), 20, 4, bowl);
    assert_eq!(tried(1), tried(1));
    assert_ne!(tried(1), tried(2));
}

#[test]
fn a_warm_start_helps_and_a_misleading_one_is_overcome() {
    let warm = |elsewhere: fn(&[i64]) -> Option<f64>, trials| {
        let earlier = run(&mut Search::new(free(&[10; 4]), 0), 60, 1, elsewhere);
        let mut search = Search::new(free(&[10; 4]), 1);
        search.warm_start(&[earlier]);
        best(&run(&mut search, trials, 1, bowl))
    };
    assert!(warm(|it| bowl(&[it[0] + 1, it[1], it[2] - 1, it[3]]), 10) <= 11.0);
    assert!(warm(|it| Some(1.0 / bowl(it)?), 80) <= 11.0);
}

#[test]
fn a_long_history_is_not_repeated() {
    let mut search = Search::new(free(&[10; 4]), 0);
    let mut configs = HashSet::new();
    for number in (0..10_000).step_by(3) {
        let config = [1, 10, 100, 1000].map(|unit| number / unit % 10).to_vec();
        search.observe(&config, bowl(&config));
        configs.insert(config);
    }
    for (config, time) in run(&mut search, 5, 1, bowl) {
        assert!(configs.insert(config) && time < Some(20.0));
    }
}

#[test]
fn it_converges_only_after_many_trials_without_progress() {
    let mut search = Search::new(free(&[8, 8]), 0);
    run(&mut search, 64, 1, |_| Some(1.0));
    assert!(!search.has_converged());

    let mut search = Search::new(free(&[20, 20]), 0);
    let mut configs = (0..400).map(|number| [number / 20, number % 20]);
    let mut observe = |search: &mut Search, count, time: fn(i32) -> Option<f64>| {
        (0..count).for_each(|at| search.observe(&configs.next().unwrap(), time(at)));
        search.has_converged()
    };
    assert!(!observe(&mut search, 100, |_| None));
    assert!(!observe(&mut search, 100, |at| Some(0.998f64.powi(at))));
    assert!(observe(&mut search, 150, |_| Some(1.0)));
    search.reset_stall_count();
    assert!(!search.has_converged());
}

#[test]
fn cheap_configs_are_new_and_compiled_and_bring_convergence_no_nearer() {
    // Only the first parameter is compiled, and only with the leader's value.
    let cheap = Cheap {
        free: &[1, 2],
        is_compiled: &|config| config[0] == 6,
    };
    let mut search = Search::new(free(&[12, 12, 12]), 0);
    assert_eq!(search.propose_cheap(&cheap), None);
    search.observe(&[6, 6, 6], bowl(&[6, 6, 6]));

    let beside = Vec::from_iter(std::iter::from_fn(|| search.propose_beside_leader(&cheap)));
    let changes = |config: &Config| config.iter().filter(|&&value| value != 6).count();
    assert_eq!(beside.len(), 12);
    assert!(beside.iter().all(|config| changes(config) == 1));

    let mut seen = HashSet::<_>::from_iter(beside.into_iter().chain([vec![6; 3]]));
    while let Some(config) = search.propose_cheap(&cheap) {
        search.observe_extra(&config, bowl(&config));
        assert!(config[0] == 6 && seen.insert(config));
    }
    assert!(seen.len() > 100 && !search.has_converged());
}
