//! A table after crashes and re-tunes.

use std::collections::HashSet;
use std::sync::OnceLock;

use tuner_recovery::history::CrashHistory;

use super::{Candidate, Table};
use crate::error::Refusal;
use crate::launch::embedded::Spec;
use crate::launch::load::{Backend, why_no_winner};

impl<K: Spec, B: Backend> Table<K, B> {
    /// This table with `retuned` in place of the device's rule or of its winners for the same shapes,
    /// with the crash suspects refused, and with a tracker for each variant.
    pub fn revised(&self, mut retuned: Vec<Candidate<K, B>>, crashes: &CrashHistory) -> Self {
        let places: HashSet<_> = retuned.iter().map(Candidate::place).collect();
        let stays = |old: &&Candidate<K, B>| !(old.is_own() && places.contains(&old.place()));
        retuned.extend(self.candidates.iter().filter(stays).map(|old| Candidate {
            refused: match old.refused.get() {
                Some(Refusal::Suspect) => OnceLock::new(),
                _ => old.refused.clone(),
            },
            loaded: old.loaded.clone(),
            ..*old
        }));
        // A winner that was tuned for one shape comes before what a rule runs there.
        retuned.sort_by_key(|candidate| candidate.rule.is_some());
        for candidate in &mut retuned {
            let config = candidate.winner.config.to_string();
            candidate.tracker = crashes.tracker(&config);
            if crashes.suspects(&config) {
                _ = candidate.refused.set(Refusal::Suspect);
            }
        }
        let no_winner = why_no_winner::<K>(!retuned.is_empty());
        Self {
            default_tracker: crashes.tracker(""),
            ..self.with_candidates(retuned, no_winner)
        }
    }

    /// The shapes whose winner is a suspect, and that this device has no other for; and whether the
    /// same is true of a rule.
    #[cfg(feature = "tune")]
    pub fn suspects_to_replace(&self) -> (Vec<K::Shape>, bool) {
        let is_suspect = |candidate: &&Candidate<K, B>| {
            candidate.refused.get() == Some(&Refusal::Suspect)
                && !self.is_default(candidate.winner.shape, candidate)
        };
        let own = self.candidates.iter().filter(|it| it.is_own());
        let served = own.filter(|it| !is_suspect(it)).map(Candidate::place);
        let served: HashSet<_> = served.collect();
        let suspects = || self.candidates.iter().filter(is_suspect);
        let alone = suspects().filter(|it| it.rule.is_none() && !served.contains(&it.place()));
        let mut in_rules = suspects().filter(|it| it.rule.is_some());
        (
            alone.map(|suspect| suspect.winner.shape).collect(),
            in_rules.any(|it| it.is_own() || !served.contains(&None)),
        )
    }
}

impl<K: Spec, B: Backend> Candidate<K, B> {
    /// What it has in common with the winners that replace it: its shape, but for the fields of
    /// `same_across`. All that belong to a rule have `None`.
    fn place(&self) -> Option<Vec<usize>> {
        let shape = K::with_same_across(self.winner.shape, K::FIRST_SHAPE);
        (self.rule.is_none()).then(|| K::fields(shape).as_ref().to_vec())
    }
}
