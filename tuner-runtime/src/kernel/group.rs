//! Loads a group kernel on all ranks at once, so that none runs another config than the rest.

use std::sync::Arc;

use tuner_core::device::Device;
use tuner_sys::group::{self, Group};

use super::LoadedKernel;
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::{Executor, Variants};
use crate::launch::selector::Selector;

/// This rank's value if every rank has one; else its own error, or that of the first rank that
/// failed.
pub(crate) fn agree<K: Spec, T>(group: &dyn Group, result: Result<T, Error>) -> Result<T, Error> {
    let own = result.as_ref().err().map(Error::to_string);
    let own = own.unwrap_or_default();
    let errors = group::gather_text(group, &own).map_err(Error::in_group::<K>)?;
    let value = result?;
    match errors.iter().position(|error| !error.is_empty()) {
        Some(rank) => Err(Error::in_group::<K>(format!(
            "on rank {rank}: {}",
            errors[rank]
        ))),
        None => Ok(value),
    }
}

impl<K: Spec, B: Executor<Code = K::Code>> LoadedKernel<K, B> {
    /// As [`Self::load`], on every rank of `group`. `id` tells this rank's device from the
    /// machine's others.
    pub fn load_in_group(
        backend: B,
        device: &Device,
        id: &str,
        variants: Variants,
        group: &dyn Group,
    ) -> Result<Self, Error> {
        let name = group::name_devices(group, &device.name, id).map_err(Error::in_group::<K>)?;
        let device = device.in_group(name, group.rank(), group.size());
        let mut kernel = agree::<K, _>(group, Self::load(backend, device, variants))?;
        if group.size() > 1 {
            let table = kernel.table().agreed(group)?;
            let core = Arc::get_mut(&mut kernel.0).expect("no rank re-tunes by itself");
            core.selector = Selector::new(table);
        }
        Ok(kernel)
    }
}
