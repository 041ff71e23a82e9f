//! A kernel that this process runs itself, and so can watch and tune again.

pub mod group;
#[cfg(feature = "tune")]
pub mod retune;

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use tuner_core::device::Device;

use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::{self, Executor, Variants};
use crate::launch::selector::Selector;

/// A selector, and the backend that holds its functions.
pub struct LoadedKernel<K: Spec, B: Executor>(pub(crate) Arc<Core<K, B>>);

/// What a kernel shares with its re-tunes, which may outlive it.
pub(crate) struct Core<K: Spec, B: Executor> {
    pub selector: Selector<K, B>,
    /// Whether it may run anything but the default.
    #[cfg(feature = "tune")]
    pub runs_winners: bool,
    backend: Mutex<Option<B>>,
}

impl<K: Spec, B: Executor<Code = K::Code>> LoadedKernel<K, B> {
    /// Loads `variants` for `device`, without the crash suspects and with the winners of earlier
    /// re-tunes.
    pub fn load(mut backend: B, device: Device, variants: Variants) -> Result<Self, Error> {
        let table = load::table::<K, B>(&mut backend, device, variants)?;
        #[cfg(feature = "recovery")]
        let runs_winners = variants == Variants::All && !load::is_off();
        #[cfg(feature = "recovery")]
        let table = if runs_winners {
            let crashes = load::crash_history::<K>(&table.device, backend.scope());
            crashes.count_start();
            #[cfg(feature = "tune")]
            let retuned = crate::retuned::recall(&mut backend, &table.device, &crashes);
            #[cfg(not(feature = "tune"))]
            let retuned = Vec::new();
            table.revised(retuned, &crashes)
        } else {
            table
        };
        let kernel = Self(Arc::new(Core {
            selector: Selector::new(table),
            #[cfg(feature = "tune")]
            runs_winners,
            backend: Mutex::new(Some(backend)),
        }));
        #[cfg(feature = "tune")]
        kernel.replace_suspects();
        Ok(kernel)
    }
}

impl<K: Spec, B: Executor> LoadedKernel<K, B> {
    /// Gives `work` the backend.
    pub fn with_backend<T>(&self, work: impl FnOnce(&mut B) -> T) -> T {
        work((self.0.backend().as_mut()).expect("only dropping the kernel takes it"))
    }
}

impl<K: Spec, B: Executor> Core<K, B> {
    /// The backend, until the kernel is dropped.
    pub fn backend(&self) -> MutexGuard<'_, Option<B>> {
        tuner_sys::sync::lock(&self.backend)
    }
}

impl<K: Spec, B: Executor> Deref for LoadedKernel<K, B> {
    type Target = Selector<K, B>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0.selector
    }
}

impl<K: Spec, B: Executor> Drop for LoadedKernel<K, B> {
    fn drop(&mut self) {
        // A re-tune may keep the core alive past the context, so the modules are unloaded now.
        *self.0.backend() = None;
    }
}

impl<K: Spec, B: Executor> fmt::Debug for LoadedKernel<K, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.selector.fmt(f)
    }
}
