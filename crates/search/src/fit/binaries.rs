//! Chooses the few configs that together serve a range best.

use super::table::{DEFAULT, Problem};

/// What one more config must save, as a share of the mean time. Each has to be confirmed.
const CONFIG_COST: f64 = 0.001;

/// The default and the chosen ones of `open`, the most useful first. `losses` has each row's loss with
/// each column.
pub(super) fn choose(
    problem: &Problem,
    weights: &[f64],
    losses: &[Vec<f64>],
    open: &[usize],
) -> Vec<usize> {
    let weighted = |column: usize| -> Vec<f64> {
        losses
            .iter()
            .zip(weights)
            .map(|(row, weight)| weight * row[column])
            .collect()
    };
    let by_column: Vec<_> = (0..problem.columns.len()).map(weighted).collect();
    let binaries = |columns: &[usize], added: usize| {
        let all = columns
            .iter()
            .chain([&added])
            .filter_map(|&it| problem.columns[it].binary);
        std::collections::BTreeSet::from_iter(all).len()
    };
    let best_addition = |chosen: &[usize]| {
        let least = |row| {
            chosen
                .iter()
                .map(|&it| by_column[it][row])
                .fold(f64::INFINITY, f64::min)
        };
        let now: Vec<f64> = (0..losses.len()).map(least).collect();
        let fitting = open
            .iter()
            .filter(|&&it| binaries(chosen, it) <= problem.max_binaries);
        let gains = fitting.map(|&column| (saving(&now, &by_column[column]), column));
        let best = gains.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
        best.filter(|&(gain, _)| gain > CONFIG_COST)
            .map(|(_, column)| column)
    };
    let mut chosen = vec![DEFAULT];
    // An early choice is often a compromise that later ones make needless, so each is made again.
    for _ in 0..2 {
        while let Some(column) = best_addition(&chosen) {
            chosen.push(column);
        }
        for at in (1..chosen.len()).rev() {
            chosen.remove(at);
            if let Some(column) = best_addition(&chosen) {
                chosen.insert(at, column);
            }
        }
    }
    chosen
}

/// How much the sum of `now` falls if each row may have its loss in `other` instead.
fn saving(mut now: &[f64], mut other: &[f64]) -> f64 {
    let mut sum = 0.0;
    while let [a, now_rest @ ..] = now
        && let [b, other_rest @ ..] = other
    {
        if *b < *a {
            sum += *a - *b;
        }
        (now, other) = (now_rest, other_rest);
    }
    sum
}
