//! What one device can run, and the rules that pick from it.

mod group;
#[cfg(feature = "recovery")]
mod revision;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::limits;
use tuner_core::select::{self, DeviceMatch, Entry};

use super::LaunchTracker;
use super::checked::Checked;
use super::embedded::{Launch, Spec};
use super::load::{Backend, Loaded, Outcome};
use super::memo::{Memo, Words};
use crate::choice::{Choice, Origin, Reason, Why, Winner};
use crate::error::{Broken, Error, Refusal, Violation};

/// The loaded variants of one kernel on one device.
pub(crate) struct Table<K: Spec, B: Backend> {
    pub device: Device,
    /// In a group, every rank's device. A winner is picked only where it is valid on all.
    members: Vec<Device>,
    candidates: Vec<Candidate<K, B>>,
    fallbacks: Vec<Fallback<K, B>>,
    default_tracker: Option<&'static LaunchTracker>,
    /// The reason to give for a shape that no winner may be used at.
    no_winner: &'static str,
    /// One for each [`Grounds`], made when it is first reached: copying is faster than building.
    choices: Box<[OnceLock<Choice<K::Config>>]>,
    /// How many winners were refused at launch. Each refusal makes the memo's entries stale.
    refusals: AtomicUsize,
    memo: Memo,
}

/// A winner that the device may run.
pub(crate) struct Candidate<K: Spec, B: Backend> {
    winner: &'static Winner<K::Shape, K::Config>,
    device: DeviceMatch,
    /// `None` only if it is refused.
    loaded: Option<Loaded<B::Function>>,
    /// Once set, it is never run again.
    refused: OnceLock<Refusal>,
    tracker: Option<&'static LaunchTracker>,
}

/// A program that the default config can need.
pub(super) struct Fallback<K: Spec, B: Backend> {
    pub config: K::Config,
    pub loaded: Outcome<B>,
}

/// What runs at one shape.
#[derive(Clone, Copy)]
pub(super) struct Decision {
    pub variant: Variant,
    /// An index in the table's choices.
    choice: usize,
}

/// An index in the table's candidates, or in its fallbacks.
#[derive(Clone, Copy)]
pub(super) enum Variant {
    Winner(usize),
    Default(usize),
}

/// Why the nearest candidate runs or does not. The first number is its index.
#[derive(Clone, Copy)]
enum Grounds {
    NoWinner,
    Exact(usize),
    Reused(usize),
    Refused(usize),
    /// With the index of the constraint that it breaks, or one past the last for a limit.
    Invalid(usize, usize),
}

impl Grounds {
    /// Its place among all grounds. Those of a candidate start with `Exact`.
    fn index<K: Spec>(self) -> usize {
        let (candidate, offset) = match self {
            Self::NoWinner => return 0,
            Self::Exact(candidate) => (candidate, 0),
            Self::Reused(candidate) => (candidate, 1),
            Self::Refused(candidate) => (candidate, 2),
            Self::Invalid(candidate, constraint) => (candidate, 3 + constraint),
        };
        1 + candidate * (4 + K::CONSTRAINTS.len()) + offset
    }
}

impl<K: Spec, B: Backend> Candidate<K, B> {
    pub fn new(
        winner: &'static Winner<K::Shape, K::Config>,
        device: DeviceMatch,
        loaded: Outcome<B>,
    ) -> Self {
        let refused = match &loaded {
            Ok(_) => OnceLock::new(),
            Err(error) => Refusal::from(error).into(),
        };
        Self {
            winner,
            device,
            loaded: loaded.ok(),
            refused,
            tracker: None,
        }
    }

    pub fn is_refused(&self) -> bool {
        self.refused.get().is_some()
    }

    /// Whether it was tuned on this very model of device.
    fn is_own(&self) -> bool {
        self.device == DeviceMatch::Same
    }
}

impl<K: Spec, B: Backend> Table<K, B> {
    pub(super) fn new(
        device: Device,
        candidates: Vec<Candidate<K, B>>,
        fallbacks: Vec<Fallback<K, B>>,
        no_winner: &'static str,
    ) -> Self {
        let count = Grounds::Exact(candidates.len()).index::<K>();
        Self {
            device,
            members: Vec::new(),
            candidates,
            fallbacks,
            default_tracker: None,
            no_winner,
            choices: (0..count).map(|_| OnceLock::new()).collect(),
            refusals: AtomicUsize::new(0),
            memo: Memo::new(K::fields(K::FIRST_SHAPE).as_ref().len()),
        }
    }

    /// A table for the same device and defaults, with other winners.
    fn with_candidates(&self, candidates: Vec<Candidate<K, B>>, no_winner: &'static str) -> Self {
        let fallbacks = self.fallbacks.iter().map(|fallback| Fallback {
            config: fallback.config,
            loaded: fallback.loaded.clone(),
        });
        let device = self.device.clone();
        Self::new(device, candidates, fallbacks.collect(), no_winner)
    }

    /// What runs at `shape`.
    #[inline(always)]
    pub(super) fn decide(&self, shape: K::Shape) -> Result<Decision, Error> {
        let refusals = self.refusals.load(Ordering::Acquire);
        let [_, variant, choice] = match self.memo.get(K::fields(shape).as_ref()) {
            Some(words) if words[0] == refusals => words,
            _ => self.decide_anew(shape, refusals)?,
        };
        let variant = match variant.checked_sub(self.candidates.len()) {
            Some(fallback) => Variant::Default(fallback),
            None => Variant::Winner(variant),
        };
        Ok(Decision { variant, choice })
    }

    #[cold]
    #[inline(never)]
    fn decide_anew(&self, shape: K::Shape, refusals: usize) -> Result<Words, Error> {
        let (variant, grounds) = self.apply_rule(shape)?;
        let (config, _) = self.variant(shape, variant)?;
        let choice = grounds.index::<K>();
        self.choices[choice].get_or_init(|| self.explain(config, grounds));
        let variant = match variant {
            Variant::Winner(candidate) => candidate,
            Variant::Default(fallback) => self.candidates.len() + fallback,
        };
        let words = [refusals, variant, choice];
        self.memo.insert(K::fields(shape).as_ref(), words);
        Ok(words)
    }

    /// Applies the selection rule, and runs the default in place of a winner that was refused.
    fn apply_rule(&self, shape: K::Shape) -> Result<(Variant, Grounds), Error> {
        let valid = |candidate: &Candidate<K, B>| self.check_winner(candidate, shape).is_ok();
        let Some(mut index) = self.nearest(shape, valid) else {
            return Ok((self.fallback(shape)?, self.why_none_is_valid(shape)));
        };
        if self.candidates[index].is_refused() {
            let error = match self.fallback(shape) {
                Ok(default) => return Ok((default, Grounds::Refused(index))),
                Err(error) => error,
            };
            let next = self.nearest(shape, |candidate| {
                !candidate.is_refused() && valid(candidate)
            });
            index = next.ok_or(error)?;
        }
        let chosen = &self.candidates[index];
        let exact = chosen.is_own() && chosen.winner.shape == shape;
        let grounds = if exact {
            Grounds::Exact(index)
        } else {
            Grounds::Reused(index)
        };
        Ok((Variant::Winner(index), grounds))
    }

    /// The candidate that the selection rule chooses among those that are `wanted`.
    fn nearest(&self, shape: K::Shape, wanted: impl Fn(&Candidate<K, B>) -> bool) -> Option<usize> {
        let entries = self.candidates.iter().map(|candidate| Entry {
            device: candidate.device,
            shape: K::fields(candidate.winner.shape),
            reusable: K::BORROW && candidate.winner.__record.reusable,
        });
        select::choose(K::fields(shape).as_ref(), entries.enumerate(), |&index| {
            wanted(&self.candidates[index])
        })
    }

    fn why_none_is_valid(&self, shape: K::Shape) -> Grounds {
        let Some(index) = self.nearest(shape, |_| true) else {
            return Grounds::NoWinner;
        };
        let violation = self.check_winner(&self.candidates[index], shape).err();
        let broken = violation.and_then(|violation| violation.constraint());
        let position = K::CONSTRAINTS.iter().position(|&text| Some(text) == broken);
        Grounds::Invalid(index, position.unwrap_or(K::CONSTRAINTS.len()))
    }

    fn check_winner(&self, candidate: &Candidate<K, B>, shape: K::Shape) -> Checked<()> {
        let mut devices = self.members.iter().chain([&self.device]);
        devices.try_for_each(|device| Self::check_winner_on(device, candidate, shape))
    }

    fn check_winner_on(
        device: &Device,
        candidate: &Candidate<K, B>,
        shape: K::Shape,
    ) -> Checked<()> {
        let launch = K::launch(shape, &candidate.winner.config, device)?;
        // A tile that is larger than the problem can round the grid down to nothing, so only the
        // default may find that there is no work.
        if launch.is_empty() {
            return Err(Violation(Broken::NoThreads));
        }
        let resources = candidate.loaded.map(|loaded| loaded.resources);
        Self::check_limits(device, &launch, &resources.unwrap_or_default())
    }

    fn check_limits<S>(device: &Device, launch: &Launch<S>, resources: &Resources) -> Checked<()> {
        if launch.is_empty() {
            Ok(())
        } else if launch.block.contains(&0) || launch.cluster.contains(&0) {
            Err(Violation(Broken::NoThreads))
        } else if B::IS_GPU {
            let within = limits::check(device, resources, &launch.dims());
            within.map_err(|excess| Violation(Broken::Limit(excess)))
        } else {
            Ok(())
        }
    }

    /// The default, if it is valid at `shape`.
    pub(super) fn fallback(&self, shape: K::Shape) -> Result<Variant, Error> {
        let invalid = |violation: Violation| violation.in_kernel(K::NAME);
        let config = self.default_config(shape)?;
        let launch = K::launch(shape, &config, &self.device).map_err(invalid)?;
        let index = self
            .fallbacks
            .iter()
            .position(|fallback| K::same_program(&fallback.config, &config));
        let index = index.ok_or(invalid(Violation(Broken::NotCompiled)))?;
        let loaded = self.fallbacks[index].loaded.clone()?;
        Self::check_limits(&self.device, &launch, &loaded.resources).map_err(invalid)?;
        Ok(Variant::Default(index))
    }

    #[inline(always)]
    fn default_config(&self, shape: K::Shape) -> Result<K::Config, Error> {
        K::default_config(shape, &self.device).map_err(|violation| violation.in_kernel(K::NAME))
    }

    /// Keeps a candidate from being picked again.
    pub fn refuse(&self, candidate: usize, refusal: Refusal) {
        // Of two threads' refusals, either will do.
        _ = self.candidates[candidate].refused.set(refusal);
        self.refusals.fetch_add(1, Ordering::Release);
    }

    /// The config and the function of `variant`.
    #[inline(always)]
    pub(super) fn variant(
        &self,
        shape: K::Shape,
        variant: Variant,
    ) -> Result<(K::Config, B::Function), Error> {
        match variant {
            Variant::Winner(index) => {
                let candidate = &self.candidates[index];
                let loaded = candidate
                    .loaded
                    .expect("a winner that did not load is never picked");
                Ok((candidate.winner.config, loaded.function))
            }
            Variant::Default(index) => {
                let loaded = self.fallbacks[index]
                    .loaded
                    .as_ref()
                    .map_err(Error::clone)?;
                Ok((self.default_config(shape)?, loaded.function))
            }
        }
    }

    /// The crash tracker of `variant`. A winner that is the default has the default's.
    #[inline(always)]
    pub(super) fn tracker(
        &self,
        shape: K::Shape,
        variant: Variant,
    ) -> Option<&'static LaunchTracker> {
        match variant {
            Variant::Winner(index) if !self.is_default(shape, &self.candidates[index]) => {
                self.candidates[index].tracker
            }
            _ => self.default_tracker,
        }
    }

    #[inline(always)]
    fn is_default(&self, shape: K::Shape, candidate: &Candidate<K, B>) -> bool {
        K::default_config(shape, &self.device).is_ok_and(|it| it == candidate.winner.config)
    }

    /// `decision`, as users see it.
    #[inline(always)]
    pub(super) fn choice(
        &self,
        shape: K::Shape,
        decision: Decision,
    ) -> Result<Choice<K::Config>, Error> {
        let choice = self.choices[decision.choice].get();
        let choice = choice.expect("a choice is made before its decision is remembered");
        match decision.variant {
            Variant::Winner(_) => Ok(*choice),
            // Shapes with the same grounds can have different defaults.
            Variant::Default(_) => Ok(Choice {
                config: self.default_config(shape)?,
                ..*choice
            }),
        }
    }

    fn explain(&self, config: K::Config, grounds: Grounds) -> Choice<K::Config> {
        let record = |index: usize| &self.candidates[index].winner.__record;
        let default = |why| (Origin::Default, why);
        let (origin, why) = match grounds {
            Grounds::Exact(index) => record(index).exact_origin(),
            Grounds::Reused(index) => (Origin::Borrowed, Some(Why::Borrowed(record(index)))),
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
