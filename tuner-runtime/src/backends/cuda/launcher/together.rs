//! A CUDA kernel that the ranks of a group run together.

use std::ffi::c_int;

use super::context::{Context, Shared};
use super::{CudaLauncher, Modules, driver};
use crate::backends::cuda::driver::{DriverError, Handle, driver_functions, output};
use crate::backends::cuda::selector::CudaCode;
use crate::device::Device;
use crate::error::Error;
use crate::group::Group;
use crate::launch::embedded::Spec;
use crate::launch::live::Live;
use crate::launch::load::Variants;
use crate::launch::together::agree;

driver_functions! {
    /// The driver function that tells one card from another.
    Identity {
        cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int);
    }
}

/// The model of the context's device, and the name under which the engine knows that card.
fn identify(context: Context) -> Result<(Device, String), Error> {
    let too_old = |_| Error::CudaUnavailable {
        reason: "the CUDA driver is too old",
    };
    let identity = Identity::load().map_err(too_old)?;
    let identify = || {
        let _current = context.enter()?;
        // SAFETY: the call only writes its result.
        let device = output(|device| unsafe { context.driver.cuCtxGetDevice(device) })?;
        // SAFETY: the call only writes its result.
        let uuid = output(|uuid| unsafe { identity.cuDeviceGetUuid_v2(uuid, device) })?;
        Ok((
            context.driver.identify(device)?,
            format!("gpu-{:032x}", u128::from_be_bytes(uuid)),
        ))
    };
    identify().map_err(DriverError::public)
}

impl<K: Spec<Code = CudaCode>> CudaLauncher<K> {
    /// As [`Self::load_raw`], on every rank of `group`.
    ///
    /// # Safety
    /// As for [`Self::load_raw`].
    pub unsafe fn load_raw_in_group(
        context: Handle,
        group: &dyn Group,
        variants: Variants,
    ) -> Result<Self, Error> {
        let open = || {
            let context = Context {
                driver: driver()?,
                handle: Shared(context),
            };
            Ok((
                context,
                context.enter().map_err(DriverError::public)?,
                identify(context)?,
            ))
        };
        let (context, _current, (device, card)) = agree::<K, _>(group, open())?;
        let modules = Modules {
            context,
            loaded: Vec::new(),
        };
        let selector = Live::load_in_group(modules, &device, &card, variants, group)?;
        agree::<K, _>(group, Self::new(selector, context))
    }

    /// Tunes for `shapes` on every rank of `group`.
    #[cfg(feature = "tune")]
    pub fn retune_in_group(
        &self,
        group: &dyn Group,
        shapes: &[K::Shape],
        budget: std::time::Duration,
    ) -> Result<(), Error> {
        let (_, card) = agree::<K, _>(group, identify(self.context))?;
        self.selector.retune_in_group(group, &card, shapes, budget)
    }
}
