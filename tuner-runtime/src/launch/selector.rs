//! The one path that every launch takes.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

use tuner_core::device::Device;
use tuner_core::dims::LaunchDims;

use super::LaunchTracker;
use super::arguments::{self, Argument};
use super::embedded::Spec;
use super::load::{self, Backend, Variants};
use super::steps::{Run, Size};
use super::table::{Table, Variant};
use crate::choice::Choice;
use crate::error::Error;
use crate::recording;

type Selected<C, F> = (Choice<C>, LaunchDims, Option<F>);

/// Picks and launches the variants of one kernel on one device.
pub struct Selector<K: Spec, B: Backend> {
    /// A leaked box. Each call reads it once and takes no lock, so a table that is replaced must
    /// live as long as the selector.
    table: AtomicPtr<Table<K, B>>,
    owns: PhantomData<Box<Table<K, B>>>,
    is_recorded: bool,
    #[cfg(feature = "tune")]
    replaced: std::sync::Mutex<Vec<Self>>,
}

impl<K: Spec, B: Backend<Code = K::Code>> Selector<K, B> {
    /// Loads `variants` for `device`, or the defaults alone under `TUNER_MODE=off`.
    pub fn load(backend: &mut B, device: Device, variants: Variants) -> Result<Self, Error> {
        load::table(backend, device, variants).map(Self::new)
    }
}

impl<K: Spec, B: Backend> Selector<K, B> {
    pub(crate) fn new(table: Table<K, B>) -> Self {
        Self {
            table: AtomicPtr::new(Box::into_raw(Box::new(table))),
            owns: PhantomData,
            is_recorded: recording::is_on(),
            #[cfg(feature = "tune")]
            replaced: std::sync::Mutex::default(),
        }
    }

    /// Makes later calls pick from `table`.
    #[cfg(feature = "tune")]
    pub(crate) fn replace(&self, table: Table<K, B>) {
        let mut holder = Self::new(table);
        let held = holder.table.get_mut();
        *held = self.table.swap(*held, Ordering::AcqRel);
        tuner_sys::sync::lock(&self.replaced).push(holder);
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> &Table<K, B> {
        // SAFETY: a table is freed only when the selector is dropped.
        unsafe { &*self.table.load(Ordering::Acquire) }
    }

    #[cold]
    #[inline(never)]
    fn record(shape: K::Shape) {
        let (id, key, fields) = (K::NAME, K::KEY, K::SHAPE_FIELDS);
        recording::count(
            recording::Kernel { id, key, fields },
            K::fields(shape).as_ref(),
        );
    }

    /// The config that a launch at `shape` runs.
    #[inline(always)]
    pub fn choice(&self, shape: K::Shape) -> Result<Choice<K::Config>, Error> {
        let table = self.table();
        table.choice(shape, table.decide(shape)?)
    }

    /// The same, with the size and the function of the first kernel that it launches.
    #[inline(always)]
    pub fn select(&self, shape: K::Shape) -> Result<Selected<K::Config, B::Function>, Error> {
        let table = self.table();
        let decision = table.decide(shape)?;
        let (config, functions) = table.variant(shape, decision.variant)?;
        let launch = K::launch(shape, &config, &table.device)
            .map_err(|violation| violation.in_kernel(K::NAME))?;
        if self.is_recorded && !launch.is_empty() {
            Self::record(shape);
        }
        let first = launch.first_kernel(K::STEPS);
        let function = first.and_then(|(step, _)| functions[step].as_ref());
        let dims = (first.map_or(&Size::CALL, |(_, size)| size)).dims_for(function);
        let function = function.map(|it| it.function);
        Ok((table.choice(shape, decision)?, dims, function))
    }

    /// The steps that run at `shape`, each with its index, its size and its function, if it has one.
    pub fn steps<T>(
        &self,
        shape: K::Shape,
        each: impl Fn(usize, LaunchDims, Option<B::Function>) -> T,
    ) -> Result<Vec<T>, Error> {
        let table = self.table();
        let (config, functions) = table.variant(shape, table.decide(shape)?.variant)?;
        let launch = K::launch(shape, &config, &table.device)
            .map_err(|violation| violation.in_kernel(K::NAME))?;
        if self.is_recorded && !launch.is_empty() {
            Self::record(shape);
        }
        let step = |(index, size): (usize, &Size)| {
            let function = functions[index].as_ref();
            each(
                index,
                size.dims_for(function),
                function.map(|it| it.function),
            )
        };
        Ok(launch.running().map(step).collect())
    }

    /// The length that the workspace with this index needs at `shape`.
    #[inline]
    pub fn workspace(&self, shape: K::Shape, index: usize) -> Result<usize, Error> {
        self.table().workspace(shape, index)
    }

    /// Checks `arguments` and gives the variant for `shape` to `run`. If a winner is refused, it runs
    /// the default instead, unless the kernel belongs to a group, or the winner has begun to update
    /// a buffer in place.
    ///
    /// # Safety
    /// `arguments` must be the kernel's.
    #[inline]
    pub unsafe fn launch<const N: usize>(
        &self,
        shape: K::Shape,
        arguments: &[Argument; N],
        mut run: impl FnMut(&mut Run<B::Function>, Option<&'static LaunchTracker>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let table = self.table();
        let variant = table.decide(shape)?.variant;
        arguments::check(
            K::NAME,
            K::buffers(shape, &table.device).as_ref(),
            arguments,
            |index| table.workspace(shape, index),
        )?;
        let mut attempt = |variant, has_begun: &mut bool| {
            let (config, functions) = table.variant(shape, variant)?;
            let launch = K::launch(shape, &config, &table.device)
                .map_err(|violation| violation.in_kernel(K::NAME))?;
            if launch.is_empty() {
                return Ok(());
            }
            let mut steps = Run {
                steps: K::STEPS,
                sizes: launch.steps.as_ref(),
                functions,
                // SAFETY: the caller's promise.
                arguments: &mut unsafe { arguments::pointers(arguments, launch.scalars.as_ref()) },
                has_begun: false,
            };
            run(&mut steps, table.tracker(shape, variant))
                .inspect_err(|_| *has_begun = steps.has_begun)?;
            if self.is_recorded {
                Self::record(shape);
            }
            Ok(())
        };
        let mut has_begun = false;
        match (attempt(variant, &mut has_begun), variant) {
            (
                Err(error @ (Error::Driver { fatal: false, .. } | Error::Call { .. })),
                Variant::Winner(winner),
            ) if table.device.ranks.is_one() => {
                let Ok(default) = table.fallback(shape) else {
                    return Err(error);
                };
                if has_begun && !K::CAN_REPEAT {
                    table.refuse(winner, (&error).into());
                    return Err(error);
                }
                // If the default fails too, the call itself is wrong, so the winner is kept.
                attempt(default, &mut has_begun)?;
                table.refuse(winner, (&error).into());
                Ok(())
            }
            (result, _) => result,
        }
    }
}

impl<K: Spec, B: Backend> Drop for Selector<K, B> {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::into_raw`, and no call is running.
        drop(unsafe { Box::from_raw(*self.table.get_mut()) });
    }
}

impl<K: Spec, B: Backend> fmt::Debug for Selector<K, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", K::NAME, self.table().device.name)
    }
}
