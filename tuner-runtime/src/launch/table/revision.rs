//! A table after crashes and re-tunes.

use std::sync::OnceLock;

use tuner_recovery::history::CrashHistory;

use super::{Candidate, Table};
use crate::error::Refusal;
use crate::launch::embedded::Spec;
use crate::launch::load::{Backend, why_no_winner};

impl<K: Spec, B: Backend> Table<K, B> {
    /// This table with `retuned` in place of the device's winners for the same shapes, with the
    /// crash suspects refused, and with a tracker for each variant.
    pub fn revised(&self, mut retuned: Vec<Candidate<K, B>>, crashes: &CrashHistory) -> Self {
        let shapes: Vec<_> = retuned.iter().map(|new| new.winner.shape).collect();
        let stays = |old: &&Candidate<K, B>| !(old.is_own() && shapes.contains(&old.winner.shape));
        retuned.extend(self.candidates.iter().filter(stays).map(|old| Candidate {
            refused: match old.refused.get() {
                Some(Refusal::Suspect) => OnceLock::new(),
                _ => old.refused.clone(),
            },
            ..*old
        }));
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

    /// The shapes whose winner is a suspect, and that this device has no other for.
    #[cfg(feature = "tune")]
    pub fn shapes_to_retune(&self) -> Vec<K::Shape> {
        let is_suspect = |candidate: &Candidate<K, B>| {
            candidate.refused.get() == Some(&Refusal::Suspect)
                && !self.is_default(candidate.winner.shape, candidate)
        };
        let has_no_other = |&shape: &K::Shape| {
            let mut own = self.candidates.iter().filter(|it| it.is_own());
            !own.any(|other| other.winner.shape == shape && !is_suspect(other))
        };
        let suspects = self.candidates.iter().filter(|it| is_suspect(it));
        let shapes = suspects.map(|suspect| suspect.winner.shape);
        shapes.filter(has_no_other).collect()
    }
}
