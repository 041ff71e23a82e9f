//! The selection rule, applied to what the journals hold.

use std::collections::HashMap;

use tuner_core::device::Device;
use tuner_core::plan::{Instance, Plan, Shape};
use tuner_core::select::{Chosen, Entry, LOST, Pick, Winners};

use super::bounds::{blocks, bounds, sizes};
use super::{KnownRule, KnownWinner};

/// What a program would run on one device. Make it once, to ask about many shapes.
pub struct Selection<'w, 'a> {
    plan: &'w Plan,
    device: &'w Device,
    /// The winners that the device may run. [`Chosen`] holds an index in them.
    pub winners: Vec<&'w KnownWinner<'a>>,
    /// Each rule, with the index of its winner at each measured shape.
    rules: Vec<(&'w KnownRule<'a>, HashMap<&'w Shape, usize>)>,
    index: Winners,
}

impl<'w, 'a> Selection<'w, 'a> {
    /// For a program that carries `winners`.
    pub fn new(
        plan: &'w Plan,
        device: &'w Device,
        winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
    ) -> Self {
        let mut winners = Vec::from_iter(winners);
        winners.retain(|winner| winner.device_match(plan, device).is_some());
        let mut selection = Self {
            plan,
            device,
            winners: winners.clone(),
            rules: Vec::new(),
            index: Winners::new(Vec::new(), &[]),
        };
        for (index, winner) in winners.into_iter().enumerate() {
            if let Some(rule) = &winner.rule {
                let number = selection.rule_of(winner).unwrap_or_else(|| {
                    selection.rules.push((rule, HashMap::new()));
                    selection.rules.len() - 1
                });
                selection.rules[number].1.insert(&winner.shape, index);
            }
        }
        selection.index = selection.index();
        selection
    }

    fn rule_of(&self, winner: &KnownWinner<'a>) -> Option<usize> {
        let own = winner.rule.as_deref()?;
        (self.rules.iter()).position(|&(rule, _)| std::ptr::eq(rule, own))
    }

    fn index(&self) -> Winners {
        let mut variants = HashMap::new();
        let bounds = bounds(self.plan, self.winners.iter().copied());
        let entry = |(&winner, bounds): (&&'w KnownWinner<'a>, _)| {
            let (variant, next) = (
                (&winner.config, winner.verdict.winner.built.by_step()),
                variants.len(),
            );
            Some(Entry {
                device: winner.device_match(self.plan, self.device)?,
                rule: self.rule_of(winner),
                shape: sizes(&winner.shape),
                reusable: winner.is_reusable(),
                bounds,
                variant: *variants.entry(variant).or_insert(next),
            })
        };
        let entries = self.winners.iter().zip(bounds).filter_map(entry);
        Winners::new(entries.collect(), self.plan.same_across())
    }

    /// What runs at `shape`, and why.
    pub fn choose(&self, shape: &[i64]) -> Chosen {
        let instance = self.plan.at(self.device, shape);
        let pick = |number: usize| {
            let (known, measured) = &self.rules[number];
            let pick = known.rule.pick(instance)?;
            Some(Pick {
                winner: (pick.winner).map(|shape| measured.get(shape).copied().unwrap_or(LOST)),
                is_inside: pick.is_inside,
            })
        };
        let blocks_if_valid = |index: usize| {
            let KnownWinner {
                config, verdict, ..
            } = self.winners[index];
            let mut like_own = shape.to_vec();
            for &field in self.plan.same_across() {
                like_own[field] = self.winners[index].shape[field];
            }
            let instance = self.plan.at(self.device, &like_own);
            let is_valid = instance.is_valid(config, verdict.winner.built.by_step());
            is_valid.then(|| blocks(instance, config).unwrap_or(1))
        };
        let is_default_valid = || {
            let default = instance.default_config();
            default.is_ok_and(|it| instance.is_valid(&it, &[]))
        };
        match self.index.choose(&sizes(shape), pick, blocks_if_valid) {
            Chosen::PastBounds(at) if self.plan.same_across().is_empty() && !is_default_valid() => {
                Chosen::Reused(at)
            }
            chosen => chosen,
        }
    }

    /// The winner that runs at `shape`, or `None` for the default.
    pub fn winner(&self, shape: &[i64]) -> Option<&'w KnownWinner<'a>> {
        self.choose(shape).winner().map(|index| self.winners[index])
    }
}

/// The winner that a program would run for `instance`, by the selection rule, or `None` for the
/// default. `winners` are those that the program would carry. For many shapes, use a [`Selection`].
pub fn select<'w, 'a>(
    instance: Instance,
    winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
) -> Option<&'w KnownWinner<'a>> {
    let mut winners = Vec::from_iter(winners);
    winners.retain(|it| it.device_match(instance.plan, instance.device).is_some());
    let selection = Selection::new(instance.plan, instance.device, winners.iter().copied());
    let chosen = selection.choose(instance.shape);
    chosen.winner().map(|index| winners[index])
}
