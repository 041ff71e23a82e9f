//! Selection for a GPU that is only described. It needs no driver.

use tuner_core::device::Device;
use tuner_core::dims::Resources;

use crate::error::Error;
use crate::launch::embedded::{Image, Spec};
use crate::launch::load::{Backend, Loaded, Outcome, Variants};
use crate::launch::selector::Selector;
use crate::selection::{Binary, Gpu, Selection};

/// A cubin, or PTX.
pub type CudaCode = &'static [u8];

/// One CUDA kernel on a described GPU.
#[derive(Debug)]
pub struct GpuSelector<K: Spec>(Selector<K, Described>);

impl<K: Spec<Code = CudaCode>> GpuSelector<K> {
    /// Finds the variants that `gpu` can run.
    pub fn new(Gpu(device): &Gpu) -> Result<Self, Error> {
        let defaults = K::PROGRAMS.iter().filter(|program| program.serves_default);
        let mut images = defaults.flat_map(|program| program.images);
        let has_binaries =
            images.any(|image| tuner_core::target::distance(device, image.target).is_some());
        Selector::load(
            &mut Described { has_binaries },
            device.clone(),
            Variants::All,
        )
        .map(Self)
    }

    /// What to launch at `shape`.
    #[inline(always)]
    pub fn select(&self, shape: K::Shape) -> Result<Selection<K::Config>, Error> {
        let (choice, dims, binary) = self.0.select(shape)?;
        Ok(Selection {
            choice,
            dims,
            binary,
        })
    }
}

/// The default config on `gpu`.
pub fn default_on_gpu<K: Spec>(shape: K::Shape, gpu: &Gpu) -> Result<K::Config, Error> {
    K::default_config(shape, &gpu.0).map_err(|violation| violation.in_kernel(K::NAME))
}

struct Described {
    /// Whether the default has a binary. If so, a winner with none gives way to it; if not, the
    /// caller compiles the source itself and needs only configs.
    has_binaries: bool,
}

impl Backend for Described {
    type Code = CudaCode;
    type Function = Option<Binary>;

    const IS_GPU: bool = true;

    fn load(&mut self, _: &Device, image: &Image<CudaCode>) -> Outcome<Self> {
        let Image {
            target,
            symbol,
            resources,
            code: bytes,
        } = *image;
        Ok(Loaded {
            function: Some(Binary {
                target,
                symbol,
                bytes,
            }),
            resources,
        })
    }

    fn compile<K: Spec>(&mut self, device: &Device, _: usize) -> Outcome<Self> {
        if self.has_binaries {
            return Err(Error::no_binary(K::NAME, device, rebuild_for(device)));
        }
        Ok(Loaded {
            function: None,
            resources: Resources::default(),
        })
    }
}

/// How to get a binary for `device` into the program.
pub(super) fn rebuild_for(device: &Device) -> String {
    format!(
        "install the CUDA toolkit and build again with TUNER_ARCHS={}",
        device.sm
    )
}
