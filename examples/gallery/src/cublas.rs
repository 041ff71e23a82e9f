//! cuBLAS, loaded at run time so that the gallery builds without it.

use std::ffi::{c_int, c_void};

use half::f16;
use libloading::Library;
use tuner_runtime::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};

use crate::Result;
use crate::buffer::Buffer;

type Handle = *mut c_void;

#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    &f32, u64, c_int, c_int, u64, c_int, c_int,
    &f32, u64, c_int, c_int, c_int, c_int,
) -> c_int;

const OP_N: c_int = 0;
const OP_T: c_int = 1;
const R_16F: c_int = 2;
const COMPUTE_32F: c_int = 68;
const GEMM_DEFAULT: c_int = -1;

/// A handle on one stream. It lasts until the program ends.
pub struct Cublas<'a> {
    stream: &'a CudaStream,
    handle: Handle,
    gemm: GemmEx,
}

fn check(status: c_int) -> Result {
    match status {
        0 => Ok(()),
        _ => Err(format!("cuBLAS failed with status {status}").into()),
    }
}

impl<'a> Cublas<'a> {
    /// `None` if the loader cannot find the library.
    pub fn load(stream: &'a CudaStream) -> Result<Option<Self>> {
        let names = ["libcublas.so", "libcublas.so.13", "libcublas.so.12"];
        // SAFETY: its initialisers have no preconditions, and the signatures are cublas_api.h's.
        unsafe {
            let Some(library) = names.into_iter().find_map(|name| Library::new(name).ok()) else {
                return Ok(None);
            };
            let library = Box::leak(Box::new(library));
            let create =
                library.get::<unsafe extern "C" fn(&mut Handle) -> c_int>("cublasCreate_v2")?;
            let set_stream = library
                .get::<unsafe extern "C" fn(Handle, Handle) -> c_int>("cublasSetStream_v2")?;
            let mut handle = std::ptr::null_mut();
            check(create(&mut handle))?;
            check(set_stream(handle, stream.cu_stream().cast()))?;
            let gemm = *library.get("cublasGemmEx")?;
            Ok(Some(Self {
                stream,
                handle,
                gemm,
            }))
        }
    }

    /// C = A·Bᵀ for row-major matrices, which cuBLAS sees as Cᵀ = B·Aᵀ.
    ///
    /// # Safety
    ///
    /// The buffers hold m × n, m × k and n × k elements.
    pub unsafe fn gemm(
        &self,
        sizes: [usize; 3],
        c: &mut Buffer<f16>,
        a: &Buffer<f16>,
        b: &Buffer<f16>,
    ) -> Result {
        let [m, n, k] = sizes.map(|size| size as c_int);
        let c = c.view_mut().device_ptr_mut(self.stream).0;
        let [a, b] = [a, b].map(|input| input.view().device_ptr(self.stream).0);
        // SAFETY: the caller guarantees the sizes.
        #[rustfmt::skip]
        let status = unsafe {
            (self.gemm)(
                self.handle, OP_T, OP_N, n, m, k,
                &1.0, b, R_16F, k, a, R_16F, k,
                &0.0, c, R_16F, n, COMPUTE_32F, GEMM_DEFAULT,
            )
        };
        check(status)
    }
}
