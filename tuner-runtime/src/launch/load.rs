//! Loads all that one device may run, so that a launch has nothing left to load.

use std::collections::BTreeMap;
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::select::DeviceMatch;
use tuner_core::target;
use tuner_sys::env::Variable;

use super::embedded::{Image, Part, Spec, Unit};
use super::table::{Candidate, Fallback, Table};
use crate::Winner;
use crate::error::Error;

/// A way to turn embedded code into something that can be launched.
pub trait Backend {
    /// What a [`Part`] holds.
    type Code: 'static;
    /// What is launched.
    type Function: Copy + Send + Sync;

    /// Whether launches are checked against a GPU's limits.
    const IS_GPU: bool;

    /// Loads a part of an image for `target`, which suits the device.
    fn load<K: Spec>(
        &mut self,
        device: &Device,
        target: &'static str,
        part: &Part<Self::Code>,
    ) -> Outcome<Self>;

    /// Compiles and loads a unit, where no image suits the device.
    fn compile<K: Spec>(&mut self, device: &Device, unit: &Unit) -> Outcome<Self>;
}

/// A function that backend `B` loaded, or why it could not.
pub type Outcome<B> = Result<Function<<B as Backend>::Function>, Error>;

/// A program that backend `B` loaded: for each step its function, if it may run and has one.
pub type Loaded<B> = Arc<[Option<Function<<B as Backend>::Function>>]>;

/// A function that is ready to launch.
#[derive(Clone, Copy)]
pub struct Function<F> {
    /// The function.
    pub function: F,
    /// What it uses.
    pub resources: Resources,
}

impl<F> Function<F> {
    /// One that uses nothing that a GPU limits.
    pub fn plain(function: F) -> Self {
        let resources = Resources::default();
        Self {
            function,
            resources,
        }
    }
}

/// The program whose steps have these functions, each with the step's index.
pub(crate) fn program<K: Spec, B: Backend>(
    functions: impl Iterator<Item = (usize, Outcome<B>)>,
) -> Result<Loaded<B>, Error> {
    let mut steps = vec![None; K::STEPS.len()];
    for (step, function) in functions {
        steps[step] = Some(function?);
    }
    Ok(steps.into())
}

impl Error {
    pub(crate) fn no_binary(
        kernel: &'static str,
        device: &Device,
        remedy: impl Into<String>,
    ) -> Self {
        Self::NoBinary {
            kernel,
            device: device.name.to_string(),
            remedy: remedy.into(),
        }
    }

    pub(crate) fn in_group<K: Spec>(reason: impl ToString) -> Self {
        Self::Group {
            kernel: K::NAME,
            reason: reason.to_string(),
        }
    }
}

/// Which variants to load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variants {
    /// The defaults, and every winner that the device may run.
    All,
    /// The defaults alone.
    Defaults,
}

/// Loads `variants` for `device`.
pub(crate) fn table<K: Spec, B: Backend<Code = K::Code>>(
    backend: &mut B,
    device: Device,
    variants: Variants,
) -> Result<Table<K, B>, Error> {
    if device.sm < K::MIN_SM {
        let remedy = format!("it needs a GPU of sm_{} or later (`min_sm`)", K::MIN_SM);
        return Err(Error::no_binary(K::NAME, &device, remedy));
    }
    let mut loader = Loader {
        backend,
        device: &device,
        tried: BTreeMap::new(),
    };
    let fallbacks = loader.fallbacks::<K>()?;
    let (candidates, no_winner) = if variants == Variants::Defaults {
        (Vec::new(), "only the default was loaded")
    } else if is_off() {
        (Vec::new(), "`TUNER_MODE` is `off`")
    } else {
        let candidates = loader.candidates::<K>();
        let no_winner = why_no_winner::<K>(!candidates.is_empty());
        (candidates, no_winner)
    };
    Ok(Table::new(device, candidates, fallbacks, no_winner))
}

pub(crate) fn is_off() -> bool {
    Variable::Mode.is("off")
}

/// Why the default runs at a shape that has no usable winner.
pub(super) fn why_no_winner<K: Spec>(has_winners: bool) -> &'static str {
    if !has_winners {
        K::UNTUNED_BECAUSE.unwrap_or("it was not tuned for this device")
    } else if K::BORROW {
        "it was not tuned for this shape, and no winner passed the checks at other shapes"
    } else {
        "it was not tuned for this shape, and `borrow` is false"
    }
}

/// A program's index, and its image's or `None` for its source.
type Place = (usize, Option<usize>);

struct Loader<'a, B: Backend> {
    backend: &'a mut B,
    device: &'a Device,
    tried: BTreeMap<Place, Result<Loaded<B>, Error>>,
}

impl<B: Backend> Loader<'_, B> {
    fn fallbacks<K: Spec<Code = B::Code>>(&mut self) -> Result<Vec<Fallback<K, B>>, Error> {
        let programs = K::PROGRAMS
            .iter()
            .enumerate()
            .filter(|(_, program)| program.serves_default);
        let fallbacks: Vec<Fallback<K, B>> = programs
            .map(|(index, program)| Fallback {
                config: program.config,
                loaded: self.any_image::<K>(index),
            })
            .collect();
        // The others may be meant for other devices, and fail only the launches that need them.
        let first = K::default_config(K::FIRST_SHAPE, self.device).ok();
        let needed = fallbacks
            .iter()
            .find(|fallback| first.is_some_and(|first| K::same_program(&first, &fallback.config)))
            .or(fallbacks.first())
            .ok_or_else(|| {
                Error::no_binary(
                    K::NAME,
                    self.device,
                    "build it again, with a compiler installed",
                )
            })?;
        needed.loaded.clone()?;
        Ok(fallbacks)
    }

    fn candidates<K: Spec<Code = B::Code>>(&mut self) -> Vec<Candidate<K, B>> {
        let mut best_images = BTreeMap::new();
        let candidate = |(index, winner): (usize, &'static Winner<K::Shape, K::Config>)| {
            let record = &winner.__record;
            let program = record.program?;
            let target = record
                .image
                .map(|image| K::PROGRAMS[program].images[image].target);
            // A winner with no binary serves the same GPUs as its cubin would.
            let sm = record.device.sm;
            let cubin = (sm > 0).then(|| format!("sm_{sm}"));
            let target = target.or(cubin.as_deref());
            let device = DeviceMatch::of(self.device, record.device, target, K::BORROW)?;
            let best_image = || self.suitable_images::<K>(program).first().copied();
            let best_image = || *best_images.entry(program).or_insert_with(best_image);
            let image = record.image.or_else(best_image);
            let loaded = self.once::<K>((program, image));
            let rule = K::RULES.iter().find(|rule| rule.device == record.device);
            Some(Candidate::new(
                winner,
                device,
                rule.map(|it| (it, index)),
                loaded,
            ))
        };
        K::WINNERS
            .iter()
            .enumerate()
            .filter_map(candidate)
            .collect()
    }

    /// The program's images that run on the device, best first.
    fn suitable_images<K: Spec<Code = B::Code>>(&self, program: usize) -> Vec<usize> {
        // One that was measured on a more capable device may use instructions that this one lacks.
        let doubtful = |image| {
            let mut records = K::WINNERS.iter().map(|winner| &winner.__record);
            records.any(|record| {
                (record.program, record.image) == (Some(program), Some(image))
                    && !self.device.runs_code_for(record.device)
            })
        };
        let rank = |(index, image): (usize, &Image<B::Code>)| {
            let distance = target::distance(self.device, image.target)?;
            Some((distance, doubtful(index), index))
        };
        let images = K::PROGRAMS[program].images.iter().enumerate();
        let mut ranked: Vec<_> = images.filter_map(rank).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., index)| index).collect()
    }

    /// The program from its first image that loads, or else from its source.
    fn any_image<K: Spec<Code = B::Code>>(&mut self, program: usize) -> Result<Loaded<B>, Error> {
        let mut first_error = None;
        for image in self.suitable_images::<K>(program) {
            match self.once::<K>((program, Some(image))) {
                Ok(loaded) => return Ok(loaded),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        self.once::<K>((program, None))
            .map_err(|error| first_error.unwrap_or(error))
    }

    /// Loads or compiles what is at `place`, unless that was tried before.
    fn once<K: Spec<Code = B::Code>>(&mut self, place: Place) -> Result<Loaded<B>, Error> {
        let (backend, device, own) = (&mut *self.backend, self.device, &K::PROGRAMS[place.0]);
        let load = || match place.1.map(|image| &own.images[image]) {
            Some(&Image { target, parts }) => program::<K, B>(
                (parts.iter()).map(|part| (part.step, backend.load::<K>(device, target, part))),
            ),
            None => program::<K, B>(
                (own.units.iter()).map(|unit| (unit.step, backend.compile::<K>(device, unit))),
            ),
        };
        self.tried.entry(place).or_insert_with(load).clone()
    }
}

/// A backend that runs what it loads.
pub trait Executor: Backend + Send + 'static {
    /// What one fault takes down: a CUDA context's address, or 0 for the process.
    #[cfg(feature = "recovery")]
    fn scope(&self) -> usize;

    /// Loads one step's binary that a re-tune made, on any thread.
    #[cfg(feature = "tune")]
    fn load_retuned<K: Spec>(
        &mut self,
        device: &Device,
        part: &tuner_core::packed::Part,
    ) -> Outcome<Self>;
}

/// The crash marks that earlier processes left for the kernel on `device`.
#[cfg(feature = "recovery")]
pub(crate) fn crash_history<K: Spec>(
    device: &Device,
    scope: usize,
) -> tuner_recovery::history::CrashHistory {
    tuner_recovery::history::CrashHistory::read(K::KEY, K::SHAPE_FIELDS, device, scope)
}
