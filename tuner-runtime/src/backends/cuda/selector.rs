//! Selection for a GPU that is only described. It needs no driver.

use super::limits;
use crate::device::Device;
use crate::dims::{LaunchDims, Resources};
use crate::error::{Broken, Error, Violation};
use crate::launch::checked::Checked;
use crate::launch::embedded::{Image, Spec};
use crate::launch::load::{Backend, Loaded, Recipe, Variants};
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
        let has_binaries = images.any(|image| misfit(device, image.target).is_some());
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

/// Ranks cubins before PTX, and newer before older.
pub(crate) fn misfit(device: &Device, target: &str) -> Option<u32> {
    const PTX: u32 = 1 << 16;
    let (kind, version) = target.split_once('_')?;
    let sm: u32 = version.trim_end_matches(['a', 'f']).parse().ok()?;
    let age = device.sm.checked_sub(sm)?;
    let is_ptx = kind == "compute";
    let runs = match version.chars().last()? {
        'a' => age == 0,
        '0'..='9' if is_ptx => true,
        _ => sm / 10 == device.sm / 10,
    };
    runs.then_some(age.saturating_add(if is_ptx { PTX } else { 0 }))
}

pub(crate) fn check(device: &Device, resources: &Resources, dims: &LaunchDims) -> Checked<()> {
    limits::check(device, resources, dims).map_err(|excess| Violation(Broken::Limit(excess)))
}

struct Described {
    /// Whether the default has a binary. If so, a winner with none gives way to it; if not, the
    /// caller compiles the source itself and needs only configs.
    has_binaries: bool,
}

impl Backend for Described {
    type Code = CudaCode;
    type Function = Option<Binary>;

    fn misfit(device: &Device, target: &str) -> Option<u32> {
        misfit(device, target)
    }

    fn check(device: &Device, resources: &Resources, dims: &LaunchDims) -> Checked<()> {
        check(device, resources, dims)
    }

    fn load(
        &mut self,
        _: &Device,
        image: &Image<CudaCode>,
    ) -> Result<Loaded<Option<Binary>>, Error> {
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

    fn compile(
        &mut self,
        device: &Device,
        recipe: &Recipe,
    ) -> Result<Loaded<Option<Binary>>, Error> {
        if self.has_binaries {
            return Err(Error::no_binary(recipe.kernel, device, rebuild_for(device)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_fit_by_the_drivers_rules() {
        let targets = [
            "compute_75",
            "compute_90",
            "compute_90a",
            "sm_80",
            "sm_86",
            "sm_90a",
            "sm_100a",
            "sm_100f",
            "x86_64-linux",
        ];
        let fitting = |sm| {
            let misfit = |target: &&str| misfit(&limits::typical_device(sm), target);
            let mut fitting: Vec<_> = targets
                .into_iter()
                .filter(|target| misfit(target).is_some())
                .collect();
            fitting.sort_by_key(misfit);
            fitting
        };
        assert_eq!(fitting(70), [""; 0]);
        assert_eq!(fitting(80), ["sm_80", "compute_75"]);
        assert_eq!(fitting(89), ["sm_86", "sm_80", "compute_75"]);
        assert_eq!(
            fitting(90),
            ["sm_90a", "compute_90", "compute_90a", "compute_75"]
        );
        assert_eq!(fitting(103), ["sm_100f", "compute_90", "compute_75"]);
    }
}
