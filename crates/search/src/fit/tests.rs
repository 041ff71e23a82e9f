use tuner_core::plan::{Ranges, Region, Sizes};

use super::shapes::{self, Domain};
use super::*;
use crate::random::Random;

/// A kernel whose times follow formulas of one size.
struct Formulas<'a> {
    domain: Domain<'a>,
}

impl Kernel for Formulas<'_> {
    fn launch(&self, _: &[i64], _: usize) -> Launch {
        Launch {
            blocks: 1,
            wave: 1,
            is_allowed: true,
            is_valid: true,
        }
    }

    fn between(&self, a: &[i64], b: &[i64]) -> Vec<Shape> {
        self.domain.between(a, b)
    }
}

fn up_to(to: i64) -> Ranges {
    let sizes = vec![Sizes::Range {
        from: 1,
        to,
        step: 1,
    }];
    Ranges {
        regions: vec![Region {
            sizes,
            is_from_file: false,
        }],
        ..Ranges::default()
    }
}

/// The rule for sizes up to 100,000, from `times` with 1% of noise. The first is the default's.
fn fit(times: &[fn(f64) -> f64], max_binaries: usize, seed: u64) -> Fitted {
    fit_with(times, max_binaries, seed, false)
}

/// The same, in which every pick may be timed in the end.
fn fit_with(times: &[fn(f64) -> f64], max_binaries: usize, seed: u64, times_all: bool) -> Fitted {
    let (ranges, divisors) = (up_to(100_000), shapes::divisors([].into_iter()));
    let domain = Domain {
        ranges: &ranges,
        divisors: &divisors,
        is_valid: &|_| true,
    };
    let (sample, kernel) = (domain.sample(seed), Formulas { domain });
    let column = |it| Column {
        binary: (it != DEFAULT).then_some(it),
        may_be_tested: false,
    };
    let problem = Problem {
        columns: (0..times.len()).map(column).collect(),
        tested_fields: vec![0],
        divisors: divisors.clone(),
        sm_count: 1,
        max_binaries,
        extra_leaves: 0,
        for_each: |count, work| (0..count).for_each(work),
    };
    let (mut fit, mut random) = (Fit::new(&kernel, problem, &sample), Random::new(seed));
    let mut measure = |fit: &mut Fit, visit: Visit| {
        for column in visit.columns {
            let time = times[column](visit.shape[0] as f64) * (1.0 + 0.01 * random.unit());
            fit.observe(&visit.shape, column, time);
        }
    };
    for size in [4096, 1, 65536, 99_999, 256, 17, 1001] {
        measure(
            &mut fit,
            Visit {
                shape: vec![size],
                columns: (0..times.len()).collect(),
            },
        );
    }
    while let Some(visit) = fit.next(86, &|_| Some(1.0)) {
        measure(&mut fit, visit);
    }
    while times_all && let due @ [_, ..] = &fit.untimed_picks()[..] {
        due.iter().for_each(|it| measure(&mut fit, it.clone()));
    }
    fit.rule()
}

fn pick(rule: &Fitted, size: i64) -> usize {
    let leaf = rule.walk(|it| it.holds(&[size], |_| unreachable!("no column may be tested")));
    leaf.map_or(DEFAULT, |&column| column)
}

const CROSSING: [fn(f64) -> f64; 5] = [
    |n| 300.0 + n / 100.0,
    |n| 60.0 + n / 10.0,
    |n| 140.0 + n / 50.0,
    |n| 260.0 + n / 300.0,
    |n| {
        if n % 64.0 == 0.0 {
            100.0 + n / 500.0
        } else {
            400.0 + n / 50.0
        }
    },
];

#[test]
fn a_rule_finds_switch_points_and_a_path_for_aligned_sizes() {
    for seed in 0..3 {
        let rule = fit(&CROSSING, 8, seed);
        for size in (1..100_000).step_by(31) {
            let time = |column: usize| CROSSING[column](size as f64);
            let best = (0..CROSSING.len()).map(time).fold(f64::INFINITY, f64::min);
            assert!(
                time(pick(&rule, size)) < 1.1 * best,
                "seed {seed}, size {size}: {rule:?}"
            );
        }
        assert!(rule.leaves().len() <= 6, "seed {seed}: {rule:?}");
    }
}

#[test]
fn a_rule_uses_no_more_binaries_than_it_may() {
    let rule = fit(&CROSSING, 2, 0);
    assert_eq!(
        BTreeSet::from_iter(rule.leaves().into_iter().flatten()).len(),
        2
    );
}

#[test]
fn a_sudden_change_is_found_to_within_a_few_percent() {
    let rule = fit(
        &[|_| 100.0, |n| if n <= 3000.0 { 50.0 } else { 200.0 }],
        8,
        0,
    );
    assert_eq!(
        [1, 2900, 3100, 100_000].map(|size| pick(&rule, size)),
        [1, 1, DEFAULT, DEFAULT]
    );
}

#[test]
fn timing_every_pick_finds_the_narrow_bands_in_which_a_default_is_fast() {
    const BANDS: [i64; 6] = [150, 700, 2500, 9000, 30_000, 70_000];
    let default = |n: f64| match BANDS.iter().any(|&it| (n / it as f64).ln().abs() < 0.05) {
        true => 60.0,
        false => 130.0,
    };
    let found = |times_all| {
        let rule = fit_with(&[default, |_| 100.0], 8, 0, times_all);
        BANDS
            .iter()
            .filter(|&&it| pick(&rule, it) == DEFAULT)
            .count()
    };
    assert!(found(false) < BANDS.len());
    assert_eq!(found(true), BANDS.len());
}

#[test]
fn the_default_stays_where_nothing_is_clearly_better() {
    let rule = fit(&[|n| 10.0 + n, |n| 10.0 + n, |n| 11.0 + 1.1 * n], 8, 0);
    assert_eq!(rule, Fitted::Default);
}

#[test]
fn the_end_of_a_part_keeps_the_alignment_that_it_needs() {
    let ranges = up_to(100_000);
    let domain = Domain {
        ranges: &ranges,
        divisors: &[2],
        is_valid: &|_| true,
    };
    let is_inside = |shape: &[i64]| shape[0] % 64 == 0 && shape[0] <= 70_000;
    assert_eq!(domain.end(&[640], 1, &is_inside), [69_952]);
    assert_eq!(domain.end(&[640], -1, &is_inside), [64]);
}
