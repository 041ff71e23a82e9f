//! The winners that a device may run, and their index for the selection rule.

use std::sync::OnceLock;

use tuner_core::dims::Resources;
use tuner_core::select::{Chosen, DeviceMatch, Entry, LOST, Pick, Winners};

use crate::choice::Winner;
use crate::error::{Error, Refusal};
use crate::launch::LaunchTracker;
use crate::launch::embedded::{Rule, Spec};
use crate::launch::load::{Backend, Loaded};

/// A winner that the device may run.
pub(crate) struct Candidate<K: Spec, B: Backend> {
    pub(super) winner: &'static Winner<K::Shape, K::Config>,
    pub(super) device: DeviceMatch,
    /// The rule that it belongs to, and the number by which that picks it.
    pub rule: Option<(&'static Rule<K::Shape>, usize)>,
    /// `None` only if it is refused.
    pub(super) loaded: Option<Loaded<B>>,
    /// Once set, it is never run again.
    pub(super) refused: OnceLock<Refusal>,
    pub(super) tracker: Option<&'static LaunchTracker>,
}

impl<K: Spec, B: Backend> Candidate<K, B> {
    pub fn new(
        winner: &'static Winner<K::Shape, K::Config>,
        device: DeviceMatch,
        rule: Option<(&'static Rule<K::Shape>, usize)>,
        loaded: Result<Loaded<B>, Error>,
    ) -> Self {
        let refused = match &loaded {
            Ok(_) => OnceLock::new(),
            Err(error) => Refusal::from(error).into(),
        };
        Self {
            winner,
            device,
            rule,
            loaded: loaded.ok(),
            refused,
            tracker: None,
        }
    }

    #[inline]
    pub fn is_refused(&self) -> bool {
        self.refused.get().is_some()
    }

    /// Whether it was tuned on this very model of device.
    pub(super) fn is_own(&self) -> bool {
        self.device == DeviceMatch::Same
    }

    fn resources(&self) -> Vec<Resources> {
        let functions = self
            .loaded
            .iter()
            .flat_map(|loaded| loaded.iter().flatten());
        functions.map(|it| it.resources).collect()
    }
}

/// Applies the selection rule to a list of candidates.
pub(super) struct Index<K: Spec> {
    winners: Winners,
    rules: Vec<IndexedRule<K>>,
}

struct IndexedRule<K: Spec> {
    rule: &'static Rule<K::Shape>,
    /// The index of its first candidate.
    first: usize,
    /// For each number that it may pick, the index of that candidate.
    candidates: Vec<Option<usize>>,
}

/// The selection rule gains nothing from telling more variants apart.
const MAX_VARIANTS: usize = 64;

impl<K: Spec> Index<K> {
    pub fn new<B: Backend>(candidates: &[Candidate<K, B>]) -> Self {
        let mut rules = Vec::<IndexedRule<K>>::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let Some((rule, number)) = candidate.rule else {
                continue;
            };
            let known = rules.iter().position(|it| it.rule.device == rule.device);
            let known = known.unwrap_or_else(|| {
                rules.push(IndexedRule {
                    rule,
                    first: index,
                    candidates: Vec::new(),
                });
                rules.len() - 1
            });
            let picks = &mut rules[known].candidates;
            picks.resize(picks.len().max(number + 1), None);
            picks[number] = Some(index);
        }
        let mut variants = Vec::new();
        let entry = |candidate: &Candidate<K, B>| {
            let (winner, record) = (candidate.winner, &candidate.winner.__record);
            let own = (winner.config, candidate.resources());
            let variant = variants.iter().position(|other| *other == own);
            let variant = variant.unwrap_or(variants.len());
            if variant == variants.len() && variant < MAX_VARIANTS {
                variants.push(own);
            }
            // A winner that was re-tuned for one shape counts with its device's rule.
            let is_its_rule = |it: &IndexedRule<K>| match candidate.rule {
                Some((rule, _)) => rule.device == it.rule.device,
                None => candidate.is_own() && candidates[it.first].is_own(),
            };
            Entry {
                device: candidate.device,
                rule: rules.iter().position(is_its_rule),
                shape: K::fields(winner.shape).as_ref().to_vec(),
                reusable: K::BORROW && record.reusable,
                bounds: record.bounds.to_vec(),
                variant,
            }
        };
        let winners = Winners::new(candidates.iter().map(entry).collect(), K::SAME_ACROSS);
        Self { winners, rules }
    }

    /// See [`Winners::choose`].
    #[inline]
    pub fn choose(
        &self,
        shape: K::Shape,
        blocks_if_valid: impl FnMut(usize) -> Option<u64>,
    ) -> Chosen {
        let pick = |rule: usize| {
            let indexed = &self.rules[rule];
            let pick = (indexed.rule.pick)(shape)?;
            let candidate = |number| indexed.candidates.get(number).copied().flatten();
            let winner = pick.winner.map(|it: usize| candidate(it).unwrap_or(LOST));
            Some(Pick { winner, ..pick })
        };
        (self.winners).choose(K::fields(shape).as_ref(), pick, blocks_if_valid)
    }

    /// The index of a candidate that belongs to the rule with this number.
    pub fn first_of_rule(&self, rule: usize) -> usize {
        self.rules[rule].first
    }
}
