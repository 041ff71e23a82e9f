//! Loads a group kernel on all ranks at once, so that none runs another config than the rest.

use std::sync::Arc;

use super::embedded::Spec;
use super::live::{Live, Runner};
use super::load::Variants;
use super::selector::Selector;
use crate::device::Device;
use crate::error::Error;
use crate::group::{self, Group};

impl Error {
    pub(crate) fn in_group<K: Spec>(reason: String) -> Self {
        Self::Group {
            kernel: K::NAME,
            reason,
        }
    }
}

/// This rank's value if every rank has one; else its own error, or news of another's.
pub(crate) fn agree<K: Spec, T>(group: &dyn Group, result: Result<T, Error>) -> Result<T, Error> {
    let own = result
        .as_ref()
        .err()
        .map(Error::to_string)
        .unwrap_or_default();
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

impl<K: Spec, B: Runner<Code = K::Code>> Live<K, B> {
    /// As [`Self::load`], on every rank of `group`. `card` tells this rank's device from the
    /// machine's others.
    pub fn load_in_group(
        backend: B,
        device: &Device,
        card: &str,
        variants: Variants,
        group: &dyn Group,
    ) -> Result<Self, Error> {
        let device = group::identify(group, device, card).map_err(Error::in_group::<K>)?;
        let mut live = agree::<K, _>(group, Self::load(backend, device, variants))?;
        if group.size() > 1 {
            let table = live.table().agreed(group)?;
            let core = Arc::get_mut(&mut live.0).expect("no rank re-tunes by itself");
            core.selector = Selector::new(table);
        }
        Ok(live)
    }
}
