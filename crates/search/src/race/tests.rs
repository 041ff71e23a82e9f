//! Races against a simulated clock.

use super::*;
use crate::random::Random;

/// Times the default, which is 0, then `order` once each, as a search does; then races them.
fn winner(order: impl Iterator<Item = i64>, clock: impl FnMut(i64) -> f64) -> i64 {
    winner_beside(None, order, clock)
}

/// The same, where one of them may be `confirmed` already.
fn winner_beside(
    confirmed: Option<i64>,
    order: impl Iterator<Item = i64>,
    mut clock: impl FnMut(i64) -> f64,
) -> i64 {
    let default = (vec![0], clock(0));
    let mut challengers: Vec<_> = order.map(|value| (vec![value], clock(value))).collect();
    challengers.sort_by(|a, b| a.1.total_cmp(&b.1));
    let measure = |configs: &[&Config]| {
        Ok::<_, ()>(
            configs
                .iter()
                .take(3)
                .map(|config| clock(config[0]))
                .collect(),
        )
    };
    run(
        measure,
        &default,
        &challengers,
        |it| Some(it[0]) == confirmed,
        || false,
    )
    .unwrap()
    .config[0]
}

#[test]
fn equal_candidates_under_a_noisy_timer_keep_the_default() {
    for seed in 0..100 {
        let mut random = Random::new(seed);
        let noisy = |_| {
            100.0 * (1.0 + 0.3 * random.unit()) + if random.below(10) == 0 { 300.0 } else { 0.0 }
        };
        assert_eq!(winner(1..30, noisy), 0, "seed {seed}");
    }
}

#[test]
fn a_real_gain_wins_under_the_same_timer() {
    for seed in 0..100 {
        let mut random = Random::new(seed);
        let noisy = |value| {
            let time = if value == 7 { 50.0 } else { 100.0 };
            time * (1.0 + 0.3 * random.unit())
                + if random.below(10) == 0 && value != 7 {
                    300.0
                } else {
                    0.0
                }
        };
        assert_eq!(winner(1..30, noisy), 7, "seed {seed}");
    }
}

#[test]
fn a_clock_that_ramps_up_does_not_favour_late_candidates() {
    let ramping = || {
        let mut runs = 0.0;
        move |value: i64| {
            runs += 1.0;
            let time = if value == 0 {
                200.0
            } else {
                100.0 + 2.0 * value as f64
            };
            time * (3.0 - runs / 15.0f64).max(1.0)
        }
    };
    assert_eq!(winner(1..30, ramping()), 1);
    assert_eq!(winner((1..30).rev(), ramping()), 1);
}

#[test]
fn a_confirmed_config_wins_a_tie_and_nothing_more() {
    for (time, expected) in [(100.3, 2), (100.8, 1)] {
        let clock = |value: i64| [200.0, 100.0, time][value as usize];
        assert_eq!(winner_beside(Some(2), 1..3, clock), expected);
        assert_eq!(winner(1..3, clock), 1);
    }
}

#[test]
fn a_precise_timer_ends_a_race_of_equals_early_and_still_finds_a_small_gain() {
    for seed in 0..100 {
        let (mut random, mut samples) = (Random::new(seed), 0);
        let mut noise = || 1.0 + 0.002 * random.unit();
        let equal = |value| {
            samples += 1;
            noise() * if value == 0 { 200.0 } else { 100.0 }
        };
        winner(1..7, equal);
        assert!(samples <= 7 * (1 + FEW_ROUNDS), "seed {seed}: {samples}");
        let close = |value| noise() * if value == 3 { 98.5 } else { 100.0 };
        assert_eq!(winner(1..7, close), 3, "seed {seed}");
    }
}

#[test]
fn near_ties_under_a_gpus_noise_take_few_rounds_and_cost_little() {
    const TIMES: [f64; 7] = [200.0, 100.0, 100.1, 100.3, 100.6, 101.0, 102.5];
    let (mut samples, mut loss) = (0, 0.0);
    for seed in 0..200 {
        let mut random = Random::new(seed);
        // The standard deviation is 0.5%.
        let mut noise = || 1.0 + 0.01 * (random.unit() + random.unit() + random.unit());
        let clock = |value: i64| {
            samples += 1;
            noise() * TIMES[value as usize]
        };
        let time = TIMES[winner(1..7, clock) as usize];
        assert!(time < 101.0, "seed {seed}: {time}");
        loss += time / 100.0 - 1.0;
    }
    assert!(samples < 200 * 7 * 12, "{samples}");
    assert!(loss / 200.0 < 0.001, "{loss}");
}

#[test]
fn a_race_does_not_end_while_noise_may_hide_a_gain_over_the_default() {
    const TIMES: [f64; 5] = [101.5, 100.0, 100.3, 100.6, 101.0];
    let keeps_default = |seed: &u64| {
        let mut random = Random::new(*seed);
        let mut noise = || 1.0 + 0.01 * (random.unit() + random.unit() + random.unit());
        winner(1..5, |value| noise() * TIMES[value as usize]) == 0
    };
    let kept = (0..200).filter(keeps_default).count();
    assert!(kept <= 2, "{kept}");
}
