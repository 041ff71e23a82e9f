//! The global variables that a program sets. Each variant has its own copy of each.

use std::ffi::c_void;

use super::embedded::Spec;
use crate::error::Error;

/// A function that writes, for each global of its step, the address and then the bytes.
pub type FindGlobals = unsafe extern "C" fn(table: *mut *mut c_void);

/// One variant's copy of a global.
#[derive(Clone, Copy)]
pub(crate) struct Variable {
    /// The global's index in [`Spec::GLOBALS`].
    pub global: usize,
    pub address: u64,
    pub bytes: usize,
}

/// The copies of one kernel's globals, and what each global was last set to.
#[derive(Default)]
pub(crate) struct Globals {
    variables: Vec<Variable>,
    values: Vec<Vec<u8>>,
}

impl Variable {
    /// Those of `step`, which `find` belongs to.
    ///
    /// # Safety
    /// `find` must be the function that was compiled with that step.
    pub unsafe fn found_by<K: Spec>(find: FindGlobals, step: usize) -> Vec<Self> {
        let globals = K::STEPS[step].globals;
        let mut table = vec![[std::ptr::null_mut::<c_void>(); 2]; globals.len()];
        // SAFETY: the caller's promise, and two words for each global.
        unsafe { find(table.as_mut_ptr().cast()) };
        let found = globals.iter().zip(table).filter(|(_, it)| !it[0].is_null());
        let variable = |(&global, [address, bytes]): (_, [*mut c_void; 2])| Self {
            global,
            address: address.expose_provenance() as u64,
            bytes: bytes.addr(),
        };
        found.map(variable).collect()
    }
}

impl Globals {
    /// Adds the `variables` of a variant. `write` gives each the value that its global was set to.
    pub fn add(
        &mut self,
        variables: Vec<Variable>,
        mut write: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for variable in variables {
            if let Some(value) = self.values.get(variable.global).filter(|it| !it.is_empty()) {
                write(variable.address, &value[..value.len().min(variable.bytes)])?;
            }
            self.variables.push(variable);
        }
        Ok(())
    }

    /// Has `write` put `values` at the start of each copy of a global.
    ///
    /// # Safety
    /// `T` must be a number, or a struct of numbers.
    pub unsafe fn set<K: Spec, T: Copy>(
        &mut self,
        global: usize,
        values: &[T],
        mut write: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let own = || self.variables.iter().filter(|it| it.global == global);
        let (bytes, room) = (size_of_val(values), own().map(|it| it.bytes).min());
        if let Some(room) = room.filter(|&room| room < bytes) {
            return Err(Error::BufferTooLong {
                kernel: K::NAME,
                argument: K::GLOBALS[global].0,
                len: values.len(),
                most: room / size_of::<T>(),
            });
        }
        self.values.resize(K::GLOBALS.len(), Vec::new());
        let value = &mut self.values[global];
        // A captured graph reads the copy again when it runs, so the copy must never move.
        value.reserve_exact(room.unwrap_or(bytes).saturating_sub(value.len()));
        value.resize(value.len().max(bytes), 0);
        // SAFETY: `value` has at least `bytes` bytes. Padding is copied, and only ever copied on.
        unsafe { std::ptr::copy_nonoverlapping(values.as_ptr().cast(), value.as_mut_ptr(), bytes) };
        own().try_for_each(|variable| write(variable.address, &value[..bytes]))
    }
}
