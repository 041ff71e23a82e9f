//! The one path that every launch takes.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

use tuner_core::device::Device;
use tuner_core::dims::LaunchDims;

use super::LaunchTracker;
use super::arguments::{self, Argument};
use super::embedded::Spec;
use super::load::{self, Backend, Variants};
use super::table::{Table, Variant};
use crate::choice::Choice;
use crate::error::Error;
use crate::recording;

type Selected<C, F> = (Choice<C>, LaunchDims, F);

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

    /// The same, with the size of the launch and the function.
    #[inline(always)]
    pub fn select(&self, shape: K::Shape) -> Result<Selected<K::Config, B::Function>, Error> {
        let table = self.table();
        let decision = table.decide(shape)?;
        let (config, function) = table.variant(shape, decision.variant)?;
        let launch = K::launch(shape, &config, &table.device)
            .map_err(|violation| violation.in_kernel(K::NAME))?;
        if self.is_recorded && !launch.is_empty() {
            Self::record(shape);
        }
        Ok((table.choice(shape, decision)?, launch.dims(), function))
    }

    /// Checks `arguments` and gives the variant for `shape` to `run`; if the driver refuses a
    /// winner, it runs the default instead, unless the kernel belongs to a group.
    #[inline]
    pub fn launch<const N: usize>(
        &self,
        shape: K::Shape,
        arguments: &[Argument; N],
        mut run: impl FnMut(
            B::Function,
            &LaunchDims,
            &mut [*mut c_void],
            Option<&'static LaunchTracker>,
        ) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let table = self.table();
        let variant = table.decide(shape)?.variant;
        arguments::check(
            K::NAME,
            K::buffers(shape, &table.device).as_ref(),
            arguments,
        )?;
        let mut attempt = |variant| {
            let (config, function) = table.variant(shape, variant)?;
            let launch = K::launch(shape, &config, &table.device)
                .map_err(|violation| violation.in_kernel(K::NAME))?;
            if launch.is_empty() {
                return Ok(());
            }
            run(
                function,
                &launch.dims(),
                &mut arguments::pointers(arguments, launch.scalars.as_ref()),
                table.tracker(shape, variant),
            )?;
            if self.is_recorded {
                Self::record(shape);
            }
            Ok(())
        };
        match (attempt(variant), variant) {
            (Err(error @ Error::Driver { fatal: false, .. }), Variant::Winner(winner))
                if table.device.ranks.is_one() =>
            {
                let Ok(default) = table.fallback(shape) else {
                    return Err(error);
                };
                // If the default fails too, the call itself is wrong, so the winner is kept.
                attempt(default)?;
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
