//! Why a variant runs, and how a `Choice` says so.

use tuner_core::select::Chosen;

use super::Table;
use crate::choice::{Choice, Origin, Reason, Why};
use crate::launch::embedded::Spec;
use crate::launch::load::Backend;

/// Why a candidate runs, or the default in its place. The first number is its index.
#[derive(Clone, Copy)]
pub(super) enum Grounds {
    NoWinner,
    Lost,
    Exact(usize),
    Reused(usize),
    Refused(usize),
    PastBounds(usize),
    /// Its rule picks the default, and was or was not tuned for this device and shape.
    Rule(usize, bool),
    /// With the index of the constraint that it breaks, or one past the last for a limit.
    Invalid(usize, usize),
}

impl Grounds {
    /// Its place among all grounds. Those of a candidate start with `Exact`.
    #[inline]
    pub fn index<K: Spec>(self) -> usize {
        let (candidate, offset) = match self {
            Self::NoWinner => return 0,
            Self::Lost => return 1,
            Self::Exact(candidate) => (candidate, 0),
            Self::Reused(candidate) => (candidate, 1),
            Self::Refused(candidate) => (candidate, 2),
            Self::PastBounds(candidate) => (candidate, 3),
            Self::Rule(candidate, is_tuned) => (candidate, 4 + usize::from(is_tuned)),
            Self::Invalid(candidate, constraint) => (candidate, 6 + constraint),
        };
        2 + candidate * (7 + K::CONSTRAINTS.len()) + offset
    }
}

impl<K: Spec, B: Backend> Table<K, B> {
    /// Why the default runs, where `chosen` is the default or a winner that was refused.
    #[inline]
    pub(super) fn why_default(&self, shape: K::Shape, chosen: Chosen) -> Grounds {
        match chosen {
            Chosen::Tuned(index) | Chosen::Reused(index) => Grounds::Refused(index),
            Chosen::DefaultByRule { rule, is_tuned } => {
                Grounds::Rule(self.index.first_of_rule(rule), is_tuned)
            }
            Chosen::PastBounds(index) => Grounds::PastBounds(index),
            Chosen::Lost => Grounds::Lost,
            Chosen::NoWinner => Grounds::NoWinner,
            Chosen::Invalid(index) => {
                let candidate = &self.candidates[index];
                let shape = K::with_same_across(shape, candidate.winner.shape);
                let violation = self.check_winner(candidate, shape).err();
                let broken = violation.and_then(|violation| violation.constraint());
                let position = K::CONSTRAINTS.iter().position(|&text| Some(text) == broken);
                Grounds::Invalid(index, position.unwrap_or(K::CONSTRAINTS.len()))
            }
        }
    }

    pub(super) fn explain(&self, config: K::Config, grounds: Grounds) -> Choice<K::Config> {
        let record = |index: usize| &self.candidates[index].winner.__record;
        let default = |why| (Origin::Default, why);
        let (origin, why) = match grounds {
            Grounds::Exact(index) => record(index).exact_origin(),
            Grounds::Reused(index) => (Origin::Borrowed, Some(Why::Borrowed(record(index)))),
            Grounds::Rule(index, true) => {
                let (origin, why) = record(index).exact_origin();
                (origin, why.map(|_| Why::Rule(record(index))))
            }
            Grounds::Rule(index, false) => (Origin::Borrowed, Some(Why::Rule(record(index)))),
            Grounds::PastBounds(index) => default(Some(Why::PastBounds(record(index)))),
            Grounds::Lost => default(Some(Why::NoWinner(
                "the config that its rule picks here may no longer run",
            ))),
            Grounds::NoWinner => default(Some(Why::NoWinner(self.no_winner))),
            Grounds::Invalid(index, constraint) => {
                let constraint = K::CONSTRAINTS.get(constraint).copied();
                default(Some(Why::Invalid(record(index), constraint)))
            }
            Grounds::Refused(index) => {
                let refusal = self.candidates[index].refused.get();
                default(refusal.map(|&refusal| Why::Refused(record(index), refusal)))
            }
        };
        Choice {
            config,
            origin,
            reason: why.map(Reason),
        }
    }
}
