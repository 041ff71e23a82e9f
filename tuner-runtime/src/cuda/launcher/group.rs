//! A CUDA kernel that the ranks of a group run together.

use tuner_core::device::Device;
use tuner_cuda::context::Context;
use tuner_cuda::driver::Handle;
use tuner_sys::group::Group;

use super::CudaLauncher;
use crate::cuda::modules::Modules;
use crate::cuda::selector::CudaCode;
use crate::error::Error;
use crate::kernel::LoadedKernel;
use crate::kernel::group::agree;
use crate::launch::embedded::Spec;
use crate::launch::load::Variants;

/// The model of the context's device, and an ID that tells it from the machine's other devices.
fn identify(context: Context) -> Result<(Device, String), Error> {
    let model = context.model().map_err(Error::from_cuda)?;
    let id = context.device().and_then(|it| context.driver.device_id(it));
    Ok((model, id.map_err(Error::from_cuda)?))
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
            // SAFETY: the caller's promise.
            let context = unsafe { Context::from_raw(context) }.map_err(Error::from_cuda)?;
            let current = context.enter().map_err(Error::from_cuda)?;
            Ok((context, current, identify(context)?))
        };
        let (context, _current, (device, id)) = agree::<K, _>(group, open())?;
        let selector =
            LoadedKernel::load_in_group(Modules::new(context), &device, &id, variants, group)?;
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
        let (_, id) = agree::<K, _>(group, identify(self.context))?;
        self.selector.retune_in_group(group, &id, shapes, budget)
    }
}
