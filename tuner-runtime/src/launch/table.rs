//! What one device can run, and the rules that pick from it.

mod candidate;
mod grounds;
mod group;
#[cfg(feature = "recovery")]
mod revision;
mod workspace;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tuner_core::device::Device;
use tuner_core::limits;
use tuner_core::select::Chosen;

pub(crate) use self::candidate::Candidate;
use self::candidate::Index;
use self::grounds::Grounds;
use super::LaunchTracker;
use super::checked::Checked;
use super::embedded::Spec;
use super::load::{Backend, Function, Loaded};
use super::memo::{Memo, Words};
use super::steps::{Action, Launch, Size};
use crate::choice::Choice;
use crate::error::{Broken, Error, Refusal, Violation};

/// The loaded variants of one kernel on one device.
pub(crate) struct Table<K: Spec, B: Backend> {
    pub device: Device,
    /// In a group, every rank's device. A winner is picked only where it is valid on all.
    members: Vec<Device>,
    candidates: Vec<Candidate<K, B>>,
    index: Index<K>,
    fallbacks: Vec<Fallback<K, B>>,
    default_tracker: Option<&'static LaunchTracker>,
    /// The reason to give for a shape that no winner may be used at.
    no_winner: &'static str,
    /// One for each [`Grounds`], made when it is first reached: copying is faster than building.
    choices: Box<[OnceLock<Choice<K::Config>>]>,
    /// How many winners were refused at launch. Each refusal makes the memo's entries stale.
    refusals: AtomicUsize,
    memo: Memo,
    /// For each workspace, the lengths that it needs at recent shapes.
    workspaces: Box<[Memo]>,
}

/// A program that the default config can need.
pub(super) struct Fallback<K: Spec, B: Backend> {
    pub config: K::Config,
    pub loaded: Result<Loaded<B>, Error>,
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

impl<K: Spec, B: Backend> Table<K, B> {
    pub(super) fn new(
        device: Device,
        candidates: Vec<Candidate<K, B>>,
        fallbacks: Vec<Fallback<K, B>>,
        no_winner: &'static str,
    ) -> Self {
        let count = Grounds::Exact(candidates.len()).index::<K>();
        let memo = || Memo::new(K::fields(K::FIRST_SHAPE).as_ref().len());
        Self {
            device,
            members: Vec::new(),
            index: Index::new(&candidates),
            candidates,
            fallbacks,
            default_tracker: None,
            no_winner,
            choices: (0..count).map(|_| OnceLock::new()).collect(),
            refusals: AtomicUsize::new(0),
            memo: memo(),
            workspaces: (0..K::WORKSPACES).map(|_| memo()).collect(),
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
    #[inline]
    fn apply_rule(&self, shape: K::Shape) -> Result<(Variant, Grounds), Error> {
        let (index, grounds) = match self.choose(shape, |_| true) {
            Chosen::Tuned(index) if !self.candidates[index].is_refused() => {
                (index, Grounds::Exact(index))
            }
            Chosen::Reused(index) if !self.candidates[index].is_refused() => {
                (index, Grounds::Reused(index))
            }
            chosen => {
                return match self.fallback(shape) {
                    Ok(default) => Ok((default, self.why_default(shape, chosen))),
                    Err(error) => self.in_place_of_default(shape).ok_or(error),
                };
            }
        };
        if !K::SAME_ACROSS.is_empty() {
            self.check_same_across(&self.candidates[index], shape)?;
        }
        Ok((Variant::Winner(index), grounds))
    }

    /// What the selection rule chooses among the candidates that are `wanted`.
    #[inline]
    fn choose(&self, shape: K::Shape, wanted: impl Fn(&Candidate<K, B>) -> bool) -> Chosen {
        self.index.choose(shape, |index| {
            let candidate = &self.candidates[index];
            let shape = K::with_same_across(shape, candidate.winner.shape);
            wanted(candidate).then(|| self.check_winner(candidate, shape).ok())?
        })
    }

    /// A winner for a shape at which the default should run, but is not valid.
    #[cold]
    fn in_place_of_default(&self, shape: K::Shape) -> Option<(Variant, Grounds)> {
        let (index, grounds) = match self.choose(shape, |it| !it.is_refused()) {
            _ if !K::SAME_ACROSS.is_empty() => return None,
            Chosen::Tuned(index) => (index, Grounds::Exact(index)),
            Chosen::Reused(index) | Chosen::PastBounds(index) => (index, Grounds::Reused(index)),
            _ => return None,
        };
        Some((Variant::Winner(index), grounds))
    }

    /// Fails unless the candidate can run at `shape`, since `same_across` lets no other config run.
    fn check_same_across(&self, candidate: &Candidate<K, B>, shape: K::Shape) -> Result<(), Error> {
        let Err(violation) = self.check_winner(candidate, shape) else {
            return Ok(());
        };
        self.fallback(shape)?;
        let is_empty =
            |config| K::launch(shape, config, &self.device).is_ok_and(|it| it.is_empty());
        if is_empty(&candidate.winner.config) && is_empty(&self.default_config(shape)?) {
            return Ok(());
        }
        Err(Violation(Broken::SameAcross(violation.constraint())).in_kernel(K::NAME))
    }

    /// The blocks that a candidate launches, if it is valid. In a group they are those of rank 0.
    #[inline]
    fn check_winner(&self, candidate: &Candidate<K, B>, shape: K::Shape) -> Checked<u64> {
        let mut blocks = Self::check_winner_on(&self.device, candidate, shape)?;
        for member in self.members.iter().rev() {
            blocks = Self::check_winner_on(member, candidate, shape)?;
        }
        Ok(blocks)
    }

    #[inline]
    fn check_winner_on(
        device: &Device,
        candidate: &Candidate<K, B>,
        shape: K::Shape,
    ) -> Checked<u64> {
        let launch = K::launch(shape, &candidate.winner.config, device)?;
        // A tile that is larger than the problem can round the grid down to nothing, so only the
        // default may find that there is no work.
        if launch.running().any(|(_, size)| size.is_empty()) {
            return Err(Violation(Broken::NoThreads));
        }
        Self::check_limits(device, &launch, candidate.loaded.as_deref())?;
        let [x, y, z] = launch.first_kernel(K::STEPS).map_or([1; 3], |it| it.1.grid);
        Ok((x as u64 * y as u64).saturating_mul(z as u64))
    }

    /// `functions` are those of a loaded program.
    #[inline]
    fn check_limits<S>(
        device: &Device,
        launch: &Launch<impl AsRef<[Option<Size>]>, S>,
        functions: Option<&[Option<Function<B::Function>>]>,
    ) -> Checked<()> {
        if launch.running().next().is_none() {
            return Err(Violation(Broken::NoStep));
        }
        for (step, size) in launch.running().filter(|(_, size)| !size.is_empty()) {
            let function = functions.map(|functions| functions[step]);
            if size.block.contains(&0) || size.cluster.contains(&0) {
                return Err(Violation(Broken::NoThreads));
            } else if matches!(function, Some(None)) && K::STEPS[step].action != Action::Zero {
                return Err(Violation(Broken::NotCompiled));
            } else if B::IS_GPU {
                let resources = function
                    .flatten()
                    .map(|it| it.resources)
                    .unwrap_or_default();
                let within = limits::check(device, &resources, &size.dims());
                within.map_err(|excess| Violation(Broken::Limit(excess)))?;
            }
        }
        Ok(())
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
        let loaded = self.fallbacks[index]
            .loaded
            .as_ref()
            .map_err(Error::clone)?;
        Self::check_limits(&self.device, &launch, Some(loaded)).map_err(invalid)?;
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

    /// The config and the functions of `variant`.
    #[inline(always)]
    pub(super) fn variant(
        &self,
        shape: K::Shape,
        variant: Variant,
    ) -> Result<(K::Config, &Loaded<B>), Error> {
        match variant {
            Variant::Winner(index) => {
                let candidate = &self.candidates[index];
                let loaded = candidate
                    .loaded
                    .as_ref()
                    .expect("a winner that did not load is never picked");
                Ok((candidate.winner.config, loaded))
            }
            Variant::Default(index) => {
                let loaded = self.fallbacks[index]
                    .loaded
                    .as_ref()
                    .map_err(Error::clone)?;
                Ok((self.default_config(shape)?, loaded))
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
}
