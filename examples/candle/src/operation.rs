//! The tuned kernel as a candle operation.

use candle_core::cuda::cudarc::driver::CudaView;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp2, Device, Error, Layout, Result, Shape, Tensor, bail,
};

use crate::rms_norm;

/// RMS normalisation over the last dimension of an `f32` tensor.
pub struct RmsNorm {
    kernel: rms_norm::Kernel,
    eps: f32,
}

impl RmsNorm {
    /// Loads the winners into the context of candle's device.
    pub fn new(device: &Device, eps: f32) -> Result<Self> {
        let stream = device.as_cuda_device()?.cuda_stream();
        let kernel = rms_norm::Kernel::load(stream.context()).map_err(Error::msg)?;
        Ok(Self { kernel, eps })
    }

    /// Queues the operation on candle's stream.
    pub fn forward(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        x.contiguous()?
            .apply_op2_no_bwd(&weight.contiguous()?, self)
    }

    /// The config that runs at a shape, and where it comes from.
    pub fn choice(&self, rows: usize, cols: usize) -> Result<String> {
        let choice = self.kernel.choice(rms_norm::Shape { rows, cols });
        Ok(choice.map_err(Error::msg)?.to_string())
    }
}

impl CustomOp2 for RmsNorm {
    fn name(&self) -> &'static str {
        "tuned-rms-norm"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        bail!("{} runs only on a CUDA device", self.name())
    }

    fn cuda_fwd(
        &self,
        x: &CudaStorage,
        x_layout: &Layout,
        weight: &CudaStorage,
        weight_layout: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let cols = weight_layout.shape().dims1()?;
        let Some((_, outer)) = x_layout.dims().split_last().filter(|it| *it.0 == cols) else {
            bail!("{cols} weights do not fit {:?}", x_layout.shape())
        };
        let rows = outer.iter().product();
        let device = &x.device;
        let (x, weight) = (view(x, x_layout)?, view(weight, weight_layout)?);
        // SAFETY: the kernel writes every element.
        let mut y = unsafe { device.alloc::<f32>(rows * cols) }?;
        let (stream, shape) = (device.cuda_stream(), rms_norm::Shape { rows, cols });
        // SAFETY: tuner.toml describes the kernel, and the launcher checks the lengths.
        let launched =
            unsafe { (self.kernel).launch(&stream, shape, &mut y, &x, &weight, self.eps) };
        launched.map_err(Error::msg)?;
        let y = CudaStorage::wrap_cuda_slice(y, device.clone());
        Ok((y, x_layout.shape().clone()))
    }
}

/// The part of its storage that a tensor covers.
fn view<'a>(storage: &'a CudaStorage, layout: &Layout) -> Result<CudaView<'a, f32>> {
    let Some((start, end)) = layout.contiguous_offsets() else {
        bail!("the tensor is not contiguous")
    };
    Ok(storage.as_cuda_slice::<f32>()?.slice(start..end))
}
