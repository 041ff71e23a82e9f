//! Chooses the models' settings: those that best predict each measured shape from the others.

use super::model::Settings;
use super::table::{DEFAULT, Problem, Row, alignments};

/// The most configs and shapes to judge settings by.
const COLUMNS: usize = 12;
const ROWS: usize = 96;

/// A change must lower the error to this share, or it may only fit the noise.
const WORTHWHILE: f64 = 0.97;

/// How many changes one call makes at most.
const CHANGES: usize = 3;

/// The settings to start from.
pub(super) fn first() -> Settings {
    Settings {
        is_relative: false,
        is_rough: false,
        field_scale: 0.3,
        wave_scale: 0.3,
        noise: 0.04,
        alignments: Vec::new(),
    }
}

/// `settings`, after the few changes that help most.
pub(super) fn improve(problem: &Problem, all_rows: &[Row], mut settings: Settings) -> Settings {
    let rows: Vec<_> = all_rows
        .iter()
        .filter(|row| row.is_measured())
        .take(ROWS)
        .collect();
    let columns = most_relevant(&rows);
    let alignments = alignments(problem, all_rows);
    let error = |settings: &mut Settings| error(problem, &rows, &columns, settings);
    let mut least = error(&mut settings);
    let mut changes = changes(&alignments);
    for _ in 0..CHANGES {
        let changed = |change: &Change| {
            let mut other = settings.clone();
            change(&mut other);
            other
        };
        let mut others: Vec<_> = changes.iter().map(changed).collect();
        let errors = problem.map(&mut others, error);
        let best = (0..others.len()).min_by(|&a, &b| errors[a].total_cmp(&errors[b]));
        let Some(best) = best.filter(|&best| errors[best] < WORTHWHILE * least) else {
            break;
        };
        // What did harm once is not tried again.
        let mut helped = errors.iter().map(|&error| error < least);
        changes.retain(|_| helped.next() == Some(true));
        (settings, least) = (others.swap_remove(best), errors[best]);
    }
    settings
}

type Change = Box<dyn Fn(&mut Settings)>;

fn changes(alignments: &[(usize, i64)]) -> Vec<Change> {
    let mut changes: Vec<Change> = vec![
        Box::new(|it| it.is_relative ^= true),
        Box::new(|it| it.is_rough ^= true),
        Box::new(|it| it.wave_scale = 0.3 - it.wave_scale),
        Box::new(|it| (it.is_relative, it.wave_scale) = (!it.is_relative, 0.3 - it.wave_scale)),
        Box::new(|it| it.field_scale = (it.field_scale * 2.0).min(1.2)),
        Box::new(|it| it.field_scale = (it.field_scale / 2.0).max(0.15)),
        Box::new(|it| it.noise = (it.noise * 2.0).min(0.16)),
        Box::new(|it| it.noise = (it.noise / 2.0).max(0.02)),
    ];
    for &pair in alignments {
        changes.push(Box::new(move |it| match it.alignments.contains(&pair) {
            true => it.alignments.retain(|&other| other != pair),
            false => it.alignments.push(pair),
        }));
        // A few shapes may not tell one divisor from the next, so the first guess can be replaced.
        changes.push(Box::new(move |it| {
            it.alignments.retain(|other| other.0 != pair.0);
            it.alignments.push(pair);
        }));
    }
    changes
}

/// How much the time of `column` matters at `row`: 1 for the fastest, and less for slower ones.
fn relevance(row: &Row, column: usize) -> f64 {
    let best = row
        .times
        .iter()
        .flatten()
        .copied()
        .fold(f64::INFINITY, f64::min);
    row.times[column].map_or(0.0, |time| 1.0 / (1.0 + 10.0 * (time - best)))
}

/// The default, and the configs that are most often near the best.
fn most_relevant(rows: &[&Row]) -> Vec<usize> {
    let total = |column| {
        rows.iter()
            .map(|row| relevance(row, column).powi(4))
            .sum::<f64>()
    };
    let mut columns: Vec<_> = (1..rows[0].times.len()).map(|it| (total(it), it)).collect();
    columns.sort_by(|a, b| b.0.total_cmp(&a.0));
    let columns = columns.into_iter().map(|(_, column)| column);
    [DEFAULT].into_iter().chain(columns).take(COLUMNS).collect()
}

/// How wrong the predictions are. An error that all configs share at a shape does not count, since it
/// changes no choice.
fn error(problem: &Problem, rows: &[&Row], columns: &[usize], settings: &Settings) -> f64 {
    let errors: Vec<_> = columns
        .iter()
        .map(|&it| settings.errors(problem, rows, it))
        .collect();
    let of_row = |(at, row): (usize, &&Row)| {
        let pairs = columns.iter().zip(&errors);
        let pairs =
            pairs.filter_map(|(&column, errors)| Some((relevance(row, column), errors[at]?)));
        let pairs: Vec<_> = pairs.collect();
        let total: f64 = pairs.iter().map(|(weight, _)| weight).sum();
        let shared = pairs
            .iter()
            .map(|(weight, error)| weight * error)
            .sum::<f64>()
            / total;
        pairs
            .iter()
            .map(|(weight, error)| weight * (error - shared).abs())
            .sum::<f64>()
            / total
    };
    rows.iter().enumerate().map(of_row).sum()
}
