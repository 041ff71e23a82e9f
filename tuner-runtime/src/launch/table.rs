//! What one device can run, and the rules that pick from it.

use std::sync::OnceLock;

use super::checked::Checked;
use super::embedded::{Launch, Provenance, Spec};
use super::load::{Backend, Loaded};
use super::memo::{Memo, Words};
use crate::choice::{Choice, Origin, Reason, Why, Winner};
use crate::device::Device;
use crate::dims::Resources;
use crate::error::{Broken, Error, Refusal, Violation};

/// The loaded variants of one kernel on one device.
pub(super) struct Table<K: Spec, B: Backend> {
    pub device: Device,
    candidates: Vec<Candidate<K, B>>,
    fallbacks: Vec<Fallback<K, B>>,
    /// The reason to give where no winner even comes into question.
    no_winner: &'static str,
    memo: Memo,
}

/// A winner that the device may run.
pub(super) struct Candidate<K: Spec, B: Backend> {
    winner: &'static Winner<K::Shape, K::Config>,
    own_device: bool,
    /// `None` only if it is refused.
    loaded: Option<Loaded<B::Function>>,
    /// Once set, it is never run again.
    refused: OnceLock<Refusal>,
}

/// A program that the default config can need.
pub(super) struct Fallback<K: Spec, B: Backend> {
    pub config: K::Config,
    pub loaded: Result<Loaded<B::Function>, Error>,
}

/// What runs at one shape. The numbers index the table's lists.
#[derive(Clone, Copy)]
pub(super) enum Decision {
    Winner(usize),
    Default(usize, Excuse),
}

/// Why no winner runs. The first number is the candidate that came nearest.
#[derive(Clone, Copy)]
pub(super) enum Excuse {
    NoWinner,
    Refused(usize),
    /// With the index of the constraint that it breaks, or one past the last for a limit.
    Invalid(usize, usize),
}

impl Decision {
    fn to_words(self) -> Words {
        match self {
            Self::Winner(candidate) => [0, candidate, 0],
            Self::Default(fallback, Excuse::NoWinner) => [1, 0, fallback],
            Self::Default(fallback, Excuse::Refused(candidate)) => [2, candidate, fallback],
            Self::Default(fallback, Excuse::Invalid(candidate, constraint)) => {
                [3 + constraint, candidate, fallback]
            }
        }
    }

    #[inline(always)]
    fn from_words([tag, candidate, fallback]: Words) -> Self {
        match tag {
            0 => Self::Winner(candidate),
            1 => Self::Default(fallback, Excuse::NoWinner),
            2 => Self::Default(fallback, Excuse::Refused(candidate)),
            _ => Self::Default(fallback, Excuse::Invalid(candidate, tag - 3)),
        }
    }
}

impl<K: Spec, B: Backend> Candidate<K, B> {
    pub fn new(
        winner: &'static Winner<K::Shape, K::Config>,
        own_device: bool,
        loaded: Result<Loaded<B::Function>, Error>,
    ) -> Self {
        let refused = match &loaded {
            Ok(_) => OnceLock::new(),
            Err(error) => Refusal::from(error).into(),
        };
        Self {
            winner,
            own_device,
            loaded: loaded.ok(),
            refused,
        }
    }

    #[inline(always)]
    fn is_refused(&self) -> bool {
        self.refused.get().is_some()
    }

    /// How far it is from serving `shape` exactly; `None` if it may not serve it.
    fn remoteness(&self, shape: K::Shape) -> Option<(bool, bool, f64)> {
        let other_shape = self.winner.shape != shape;
        if other_shape && !(K::BORROW && self.winner.__record.lendable) {
            return None;
        }
        let (own, wanted) = (K::fields(self.winner.shape), K::fields(shape));
        let log = |&size: &usize| (size.max(1) as f64).ln();
        let pairs = own.as_ref().iter().zip(wanted.as_ref());
        let distance = pairs.map(|(a, b)| (log(a) - log(b)).abs()).sum();
        Some((!self.own_device, other_shape, distance))
    }
}

impl<K: Spec, B: Backend> Table<K, B> {
    pub fn new(
        device: Device,
        candidates: Vec<Candidate<K, B>>,
        fallbacks: Vec<Fallback<K, B>>,
        no_winner: &'static str,
    ) -> Self {
        let memo = Memo::new(K::fields(K::FIRST_SHAPE).as_ref().len());
        Self {
            device,
            candidates,
            fallbacks,
            no_winner,
            memo,
        }
    }

    /// What runs at `shape`.
    #[inline(always)]
    pub fn decide(&self, shape: K::Shape) -> Result<Decision, Error> {
        match self
            .memo
            .get(K::fields(shape).as_ref())
            .map(Decision::from_words)
        {
            Some(Decision::Winner(index)) if self.candidates[index].is_refused() => {
                self.decide_anew(shape)
            }
            Some(decision) => Ok(decision),
            None => self.decide_anew(shape),
        }
    }

    #[cold]
    #[inline(never)]
    fn decide_anew(&self, shape: K::Shape) -> Result<Decision, Error> {
        let valid = |candidate: &Candidate<K, B>| self.check_winner(candidate, shape).is_ok();
        let decision = match self.nearest(shape, valid) {
            Some(index) if !self.candidates[index].is_refused() => Decision::Winner(index),
            Some(refused) => match self.fallback(shape) {
                Ok(fallback) => Decision::Default(fallback, Excuse::Refused(refused)),
                Err(error) => {
                    let next = self.nearest(shape, |candidate| {
                        !candidate.is_refused() && valid(candidate)
                    });
                    Decision::Winner(next.ok_or(error)?)
                }
            },
            None => Decision::Default(self.fallback(shape)?, self.excuse(shape)),
        };
        self.memo
            .insert(K::fields(shape).as_ref(), decision.to_words());
        Ok(decision)
    }

    /// The nearest candidate that may serve `shape` and is `wanted`; the first among equals.
    fn nearest(&self, shape: K::Shape, wanted: impl Fn(&Candidate<K, B>) -> bool) -> Option<usize> {
        let mut best = None;
        for (index, candidate) in self.candidates.iter().enumerate() {
            if let Some(remoteness) = candidate.remoteness(shape)
                && best.is_none_or(|(_, least)| remoteness < least)
                && wanted(candidate)
            {
                best = Some((index, remoteness));
            }
        }
        best.map(|(index, _)| index)
    }

    /// Why no candidate is valid at `shape`.
    fn excuse(&self, shape: K::Shape) -> Excuse {
        self.nearest(shape, |_| true)
            .map_or(Excuse::NoWinner, |index| {
                let violation = self.check_winner(&self.candidates[index], shape).err();
                let broken = violation.and_then(|violation| violation.constraint());
                Excuse::Invalid(
                    index,
                    K::CONSTRAINTS
                        .iter()
                        .take_while(|&&text| Some(text) != broken)
                        .count(),
                )
            })
    }

    fn check_winner(&self, candidate: &Candidate<K, B>, shape: K::Shape) -> Checked<()> {
        let launch = K::launch(shape, &candidate.winner.config, &self.device)?;
        // A tile that is larger than the problem can round the grid down to nothing, so only the
        // default may find that there is no work.
        if launch.is_empty() {
            return Err(Violation(Broken::NoThreads));
        }
        self.check_limits(
            &launch,
            &candidate
                .loaded
                .map(|loaded| loaded.resources)
                .unwrap_or_default(),
        )
    }

    fn check_limits<S>(&self, launch: &Launch<S>, resources: &Resources) -> Checked<()> {
        if launch.is_empty() {
            Ok(())
        } else if launch.block.contains(&0) || launch.cluster.contains(&0) {
            Err(Violation(Broken::NoThreads))
        } else {
            B::check(&self.device, resources, &launch.dims())
        }
    }

    /// The index of the default's program, if the default is valid at `shape`.
    pub fn fallback(&self, shape: K::Shape) -> Result<usize, Error> {
        let invalid = |violation: Violation| violation.in_kernel(K::NAME);
        let config = self.default_config(shape)?;
        let launch = K::launch(shape, &config, &self.device).map_err(invalid)?;
        let index = self
            .fallbacks
            .iter()
            .position(|fallback| K::same_program(&fallback.config, &config));
        let index = index.ok_or(invalid(Violation(Broken::NotCompiled)))?;
        let loaded = self.fallbacks[index].loaded.clone()?;
        self.check_limits(&launch, &loaded.resources)
            .map_err(invalid)?;
        Ok(index)
    }

    #[inline(always)]
    fn default_config(&self, shape: K::Shape) -> Result<K::Config, Error> {
        K::default_config(shape, &self.device).map_err(|violation| violation.in_kernel(K::NAME))
    }

    /// Keeps a candidate from being picked again.
    pub fn refuse(&self, candidate: usize, refusal: Refusal) {
        // Of two threads' refusals, either will do.
        _ = self.candidates[candidate].refused.set(refusal);
    }

    /// The config and the function that `decision` stands for.
    #[inline(always)]
    pub fn variant(
        &self,
        shape: K::Shape,
        decision: Decision,
    ) -> Result<(K::Config, B::Function), Error> {
        match decision {
            Decision::Winner(index) => {
                let candidate = &self.candidates[index];
                let loaded = candidate
                    .loaded
                    .expect("a winner that did not load is never picked");
                Ok((candidate.winner.config, loaded.function))
            }
            Decision::Default(index, _) => {
                let loaded = self.fallbacks[index]
                    .loaded
                    .as_ref()
                    .map_err(Error::clone)?;
                Ok((self.default_config(shape)?, loaded.function))
            }
        }
    }

    /// `decision`, as users see it.
    #[inline(always)]
    pub fn explain(&self, shape: K::Shape, decision: Decision) -> Result<Choice<K::Config>, Error> {
        let record = |index: usize| &self.candidates[index].winner.__record;
        let (config, origin, why) = match decision {
            Decision::Winner(index) => {
                let Candidate {
                    winner, own_device, ..
                } = self.candidates[index];
                let exact = own_device && winner.shape == shape;
                match winner.__record.provenance {
                    Provenance::Tuned if exact => (winner.config, Origin::Tuned, None),
                    Provenance::Shipped if exact => (winner.config, Origin::Shipped, None),
                    _ => (
                        winner.config,
                        Origin::Borrowed,
                        Some(Why::Borrowed(&winner.__record)),
                    ),
                }
            }
            Decision::Default(_, excuse) => {
                let why = match excuse {
                    Excuse::NoWinner => Some(Why::NoWinner(self.no_winner)),
                    Excuse::Invalid(index, constraint) => Some(Why::Invalid(
                        record(index),
                        K::CONSTRAINTS.get(constraint).copied(),
                    )),
                    Excuse::Refused(index) => {
                        let refusal = self.candidates[index].refused.get();
                        refusal.map(|&refusal| Why::Refused(record(index), refusal))
                    }
                };
                (self.default_config(shape)?, Origin::Default, why)
            }
        };
        Ok(Choice {
            config,
            origin,
            reason: why.map(Reason),
        })
    }
}
