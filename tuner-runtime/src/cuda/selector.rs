//! Selection for a GPU that is only described. It needs no driver.

use tuner_core::device::Device;
use tuner_cuda::operation::CallFunction;

use crate::error::Error;
use crate::launch::embedded::{Part, Spec, Unit};
use crate::launch::globals::FindGlobals;
use crate::launch::load::{Backend, Function, Outcome, Variants};
use crate::launch::selector::Selector;
use crate::selection::{Binary, Gpu, SelectedStep, Selection};

/// The code of one step.
#[derive(Clone, Copy)]
pub enum CudaCode {
    /// A cubin, or PTX.
    Module(&'static [u8]),
    /// A host function that is linked into the program.
    Call(CallFunction, Option<FindGlobals>),
}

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
            binary: binary.flatten(),
        })
    }

    /// The steps that run at `shape`.
    pub fn steps(&self, shape: K::Shape) -> Result<Vec<SelectedStep>, Error> {
        self.0.steps(shape, |index, dims, binary| SelectedStep {
            index,
            dims,
            binary: binary.flatten(),
        })
    }

    /// The length that the workspace with this index needs at `shape`.
    #[inline]
    pub fn workspace(&self, shape: K::Shape, index: usize) -> Result<usize, Error> {
        self.0.workspace(shape, index)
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

    fn load<K: Spec>(
        &mut self,
        _: &Device,
        target: &'static str,
        part: &Part<CudaCode>,
    ) -> Outcome<Self> {
        let (symbol, resources) = (part.symbol, part.resources);
        let function = match part.code {
            CudaCode::Module(bytes) => Some(Binary {
                target,
                symbol,
                bytes,
            }),
            CudaCode::Call(..) => None,
        };
        Ok(Function {
            function,
            resources,
        })
    }

    fn compile<K: Spec>(&mut self, device: &Device, _: &Unit) -> Outcome<Self> {
        if self.has_binaries {
            return Err(Error::no_binary(K::NAME, device, rebuild_for::<K>(device)));
        }
        Ok(Function::plain(None))
    }
}

/// How to get a binary for `device` into the program.
pub(super) fn rebuild_for<K: Spec>(device: &Device) -> String {
    let remedy = K::REMEDY.unwrap_or("install the CUDA toolkit and build again");
    format!("{remedy} with TUNER_ARCHS={}", device.sm)
}
