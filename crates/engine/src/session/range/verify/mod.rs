//! Checks each config of a rule across the part of the range that it is to serve.
//!
//! A config that fails anywhere is dropped everywhere, and the rule is fitted again. A leaf that could
//! not be checked in time runs the default.

mod confirm;
mod parts;
mod shapes;

use std::collections::{HashMap, HashSet};

use tuner_core::plan::{Config, Shape, Stage};
use tuner_core::record::{Stop, WinnerRecord};
use tuner_core::rule::Tree;
use tuner_search::fit::{DEFAULT, Fit, Question, Visit};

use self::parts::{Numbered, Part, keep, number, parts};
use super::columns::Columns;
use super::trials::{Trials, Visited};
use crate::clock;
use crate::error::Result;

/// How often the picks that have not been measured are, and the rule is fitted again.
const REFITS: usize = 2;

/// The share of the allowance after which the rule is fitted again only if a config fails.
const REFIT_END: f64 = 1.1;

/// A pick that takes this many times the default's time at an end of its part has the rule fitted again.
const HARM: f64 = 1.04;

/// How often a leaf may reach into shapes with an empty check before its config is dropped.
const EMPTY_CHECKS: usize = 6;

/// A leaf of the rule that runs another config than the default.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    pub column: usize,
    /// The shape of it at which the config was confirmed.
    pub home: Shape,
}

/// A rule that may be used.
pub struct Verified {
    pub tree: Tree<Question, Leaf>,
    /// What the checks showed of each config that runs anywhere, the default included.
    pub winners: HashMap<Config, WinnerRecord>,
    /// Whether time ran out before all leaves were checked.
    pub is_undecided: bool,
}

/// Why a leaf was not verified.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// Its config must be dropped.
    Unfit,
    /// Part of it has an empty check.
    EmptyCheck,
    /// There was no time, or no shape of it could be measured.
    Unchecked,
}

struct Verifier<'v, 'a> {
    trials: &'v mut Trials<'a>,
    columns: &'v Columns<'v>,
    winners: HashMap<Config, WinnerRecord>,
    confirmed: HashSet<(usize, Shape)>,
    /// The columns that have been probed for reuse.
    probed: HashSet<usize>,
    is_undecided: bool,
}

/// Fits a rule, and checks its configs and the default.
pub fn rule(trials: &mut Trials, columns: &Columns, fit: &mut Fit) -> Result<Verified> {
    let mut verifier = Verifier {
        trials,
        columns,
        winners: HashMap::new(),
        confirmed: HashSet::new(),
        probed: HashSet::new(),
        is_undecided: false,
    };
    let mut tree = verifier.settle(fit)?;
    // Unless something else says what is right, no other config can be more so than the default.
    let kernel = verifier.trials.session.plan.kernel();
    if verifier.confirm_defaults()? && (kernel.has(Stage::Reference) || kernel.deterministic) {
        fit.avoid_default();
        tree = verifier.settle(fit)?;
    }
    Ok(Verified {
        tree,
        winners: verifier.winners,
        is_undecided: verifier.is_undecided,
    })
}

impl Verifier<'_, '_> {
    /// Fits the rule until all of its leaves have passed their checks, or time is up.
    fn settle(&mut self, fit: &mut Fit) -> Result<Tree<Question, Leaf>> {
        let (mut refits, mut empty_checks, mut has_seen_harm) = (0, 0, false);
        let columns = self.columns;
        loop {
            let tree = number(&fit.rule());
            let mut parts = parts(&tree, columns, fit);
            // Long runs that were made before are lost if time ends the checks ahead of their leaves.
            parts.sort_by_cached_key(|it| {
                self.long_runs_of(columns.config(it.column))
                    .next()
                    .is_none()
            });
            let has_time = |trials: &Trials| !trials.time_until(REFIT_END).is_zero();
            if self.measure_picks(&parts, fit)? && refits < REFITS && has_time(self.trials) {
                refits += 1;
                continue;
            }
            if !has_seen_harm && self.is_harmful(&tree, &parts, fit)? && has_time(self.trials) {
                (has_seen_harm, refits) = (true, REFITS);
                continue;
            }
            let configs = HashSet::<_>::from_iter(parts.iter().map(|it| columns.config(it.column)));
            let unconfirmed = configs.iter().filter(|it| !self.winners.contains_key(**it));
            self.trials.measurer.expect_long_runs(unconfirmed.count());
            let (mut homes, mut dropped, mut has_changed) = (HashMap::new(), HashSet::new(), false);
            for part in &parts {
                if dropped.contains(&part.column) {
                    continue;
                }
                match self.check(&tree, part, &parts)? {
                    Ok(home) => {
                        _ = homes.insert(
                            part.number,
                            Leaf {
                                column: part.column,
                                home,
                            },
                        )
                    }
                    Err(Flaw::EmptyCheck) if empty_checks < EMPTY_CHECKS => has_changed = true,
                    Err(Flaw::Unfit | Flaw::EmptyCheck) => _ = dropped.insert(part.column),
                    Err(Flaw::Unchecked) => {}
                }
            }
            let mut leaves = Vec::from_iter(parts.iter().filter_map(|it| homes.get(&it.number)));
            leaves.retain(|it| !dropped.contains(&it.column));
            dropped.extend(self.probe(&leaves)?);
            homes.retain(|_, leaf| !dropped.contains(&leaf.column));
            if (dropped.is_empty() && !has_changed) || self.is_overdue() {
                self.is_undecided = homes.len() < parts.len() && self.is_overdue();
                return Ok(keep(&tree, &homes));
            }
            empty_checks += usize::from(has_changed);
            fit.retain(|column| !dropped.contains(&column));
            self.trials
                .empty_checks
                .keys()
                .for_each(|shape| fit.keep_default_near(shape));
        }
    }

    fn is_overdue(&mut self) -> bool {
        let is_overdue = clock::is_past(self.trials.last_deadline());
        if is_overdue {
            self.trials.end_with(Stop::Interrupted);
        }
        is_overdue
    }

    fn is_compared(&self, shape: &[i64], column: usize) -> bool {
        let own = self.trials.result(shape, self.columns.config(column));
        own.is_some_and(|it| it.value.is_some()) && self.trials.default_result(shape).is_some()
    }

    /// Times each leaf's config at the measured shapes of that leaf, and at one at least. Returns whether
    /// any of that was new.
    fn measure_picks(&mut self, parts: &[Part], fit: &mut Fit) -> Result<bool> {
        let measured: HashSet<Shape> = fit.measured().cloned().collect();
        let mut is_new = false;
        for Part { column, shapes, .. } in parts {
            let mut due: Vec<_> = shapes.iter().filter(|it| measured.contains(*it)).collect();
            if due.is_empty() {
                due.extend(
                    shapes[..=shapes.len() / 2]
                        .iter()
                        .rfind(|it| self.trials.is_affordable(it)),
                );
            }
            for (at, shape) in due.into_iter().enumerate() {
                if self
                    .trials
                    .result(shape, self.columns.config(*column))
                    .is_some()
                    || self.trials.empty_checks.contains_key(shape)
                {
                    continue;
                }
                let is_needed = at == 0 || self.trials.session.lists(shape);
                let deadline = if is_needed {
                    self.trials.last_deadline()
                } else {
                    self.trials.deadline(REFIT_END)
                };
                let visit = Visit {
                    shape: shape.clone(),
                    columns: vec![DEFAULT, *column],
                };
                is_new |= self.trials.visit(self.columns, &visit, deadline)? != Visited::OutOfTime;
                self.trials.teach(self.columns, fit, shape);
            }
        }
        Ok(is_new)
    }

    /// Times each leaf's config beside the default at the ends of that leaf, where it must run anyway and
    /// where its gain is least certain. Returns whether any of them is slower there.
    fn is_harmful(&mut self, tree: &Numbered, parts: &[Part], fit: &mut Fit) -> Result<bool> {
        let mut is_harmful = false;
        for part in parts {
            for shape in self.ends(tree, part) {
                let visit = Visit {
                    shape,
                    columns: vec![DEFAULT, part.column],
                };
                let trials = &mut *self.trials;
                trials.visit(self.columns, &visit, trials.deadline(REFIT_END))?;
                trials.teach(self.columns, fit, &visit.shape);
                let own = trials.result(&visit.shape, self.columns.config(part.column));
                let times = [own, trials.default_result(&visit.shape)].map(|it| it?.value);
                is_harmful |= matches!(times, [Some(own), Some(default)] if own > HARM * default);
            }
        }
        Ok(is_harmful)
    }

    /// Makes all checks of `part`, which is one of `parts`. Returns its home.
    fn check(
        &mut self,
        tree: &Numbered,
        part: &Part,
        parts: &[Part],
    ) -> Result<std::result::Result<Shape, Flaw>> {
        let Part {
            column, ref shapes, ..
        } = *part;
        let config = self.columns.config(column).clone();
        if self.trials.wrong_configs().contains(&config) {
            return Ok(Err(Flaw::Unfit));
        }
        let compared: Vec<_> = shapes
            .iter()
            .filter(|it| !self.trials.is_empty(it) && self.is_compared(it, column))
            .collect();
        let is_large = |shape: &&&Shape| !self.is_tiny(shape);
        let Some(&home) = compared.iter().find(is_large).or(compared.last()) else {
            let is_empty = shapes
                .iter()
                .any(|it| self.trials.empty_checks.contains_key(it));
            return Ok(Err(if is_empty {
                Flaw::EmptyCheck
            } else {
                Flaw::Unchecked
            }));
        };
        let is_cheap = |shape: &&&Shape| self.trials.costs.relative(shape) < 4.0;
        let mut own = parts.iter().filter(|it| it.column == column).peekable();
        let is_first = own.peek().is_some_and(|it| it.number == part.number);
        let largest = compared
            .iter()
            .rfind(is_cheap)
            .filter(|_| is_first)
            .copied();
        for shape in [home].into_iter().chain(largest) {
            if let Err(flaw) = self.confirm(column, shape)? {
                return Ok(Err(flaw));
            }
        }

        let mut due = self.ends(tree, part);
        if is_first {
            due.extend(self.spread(&Vec::from_iter(own.flat_map(|it| &it.shapes)), &config));
        }
        due.extend(self.with_other_steps(tree, part, &due));
        for shape in &due {
            let deadline = self.trials.last_deadline();
            match self
                .trials
                .try_all(shape, std::slice::from_ref(&config), deadline)?
            {
                Visited::OutOfTime => {
                    self.trials.end_with(Stop::Interrupted);
                    return Ok(Err(Flaw::Unchecked));
                }
                Visited::EmptyCheck => return Ok(Err(Flaw::EmptyCheck)),
                _ if self
                    .trials
                    .result(shape, &config)
                    .is_some_and(|it| it.value.is_none()) =>
                {
                    return Ok(Err(Flaw::Unfit));
                }
                _ => {}
            }
        }
        Ok(Ok(home.clone()))
    }
}
