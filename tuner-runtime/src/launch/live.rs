//! A kernel that this process runs itself, and so can watch and tune again.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::embedded::Spec;
use super::load::{self, Backend, Variants};
use super::selector::Selector;
use crate::device::Device;
use crate::error::Error;
#[cfg(feature = "recovery")]
use crate::recovery::witness::Docket;

/// A backend that runs what it loads.
pub trait Runner: Backend + Send + 'static {
    /// What one fault takes down: a CUDA context's address, or 0 for the process.
    #[cfg(feature = "recovery")]
    fn scope(&self) -> usize;

    /// Loads a binary that a re-tune made, on any thread.
    #[cfg(feature = "tune")]
    fn adopt(
        &mut self,
        kernel: &'static str,
        device: &Device,
        binary: &[u8],
        symbol: &str,
    ) -> Result<load::Loaded<Self::Function>, Error>;
}

/// A selector, and the backend that holds its functions.
pub struct Live<K: Spec, B: Runner>(pub(crate) Arc<Core<K, B>>);

/// What a kernel shares with its re-tunes, which may outlive it.
pub(crate) struct Core<K: Spec, B: Runner> {
    pub selector: Selector<K, B>,
    /// Whether it may run anything but the default.
    #[cfg(feature = "tune")]
    pub runs_winners: bool,
    backend: Mutex<Option<B>>,
}

impl<K: Spec, B: Runner<Code = K::Code>> Live<K, B> {
    /// Loads `variants` for `device`, less the suspects and with what earlier re-tunes found.
    pub fn load(mut backend: B, device: Device, variants: Variants) -> Result<Self, Error> {
        let table = load::table::<K, B>(&mut backend, device, variants)?;
        #[cfg(feature = "recovery")]
        let runs_winners = variants == Variants::All && !load::is_off();
        #[cfg(feature = "recovery")]
        let table = if runs_winners {
            let docket = Docket::read::<K>(&table.device, backend.scope());
            #[cfg(feature = "tune")]
            let retuned = crate::retune::kept::recall(&mut backend, &table.device, &docket);
            #[cfg(not(feature = "tune"))]
            let retuned = Vec::new();
            table.revised(retuned, &docket)
        } else {
            table
        };
        let live = Self(Arc::new(Core {
            selector: Selector::new(table),
            #[cfg(feature = "tune")]
            runs_winners,
            backend: Mutex::new(Some(backend)),
        }));
        #[cfg(feature = "tune")]
        live.replace_suspects();
        Ok(live)
    }
}

impl<K: Spec, B: Runner> Core<K, B> {
    /// The backend, until the kernel is dropped.
    pub fn backend(&self) -> MutexGuard<'_, Option<B>> {
        self.backend.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Spec, B: Runner> Deref for Live<K, B> {
    type Target = Selector<K, B>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0.selector
    }
}

impl<K: Spec, B: Runner> Drop for Live<K, B> {
    fn drop(&mut self) {
        // Now, as the context need not outlive the kernel.
        *self.0.backend() = None;
    }
}

impl<K: Spec, B: Runner> fmt::Debug for Live<K, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.selector.fmt(f)
    }
}
