//! This machine's device, found without starting CUDA.
//!
//! The driver reads its variables once, as it starts, and does not survive a `fork`. So a check of
//! the environment asks NVML, which comes with the driver.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use crate::backends::cuda::limits;
use crate::backends::host::cpu;
use crate::device::Device;
use crate::environment::Variable;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// The first visible GPU, or else the CPU. Of a GPU, only the name and `sm` are exact.
pub fn device() -> &'static Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| gpu().unwrap_or(cpu::device().clone()));
    &DEVICE
}

fn gpu() -> Option<Device> {
    const RTLD_LAZY: c_int = 1;
    // Here an empty value has a meaning: no GPU.
    let visible = std::env::var(Variable::VisibleDevices.name()).unwrap_or("0".into());
    let first = visible.split(',').next()?.trim();
    if first.is_empty() {
        return None;
    }
    // SAFETY: the signatures are those in nvml.h, and each call gets a place for its result.
    unsafe {
        let library = dlopen(c"libnvidia-ml.so.1".as_ptr(), RTLD_LAZY);
        if library.is_null() {
            return None;
        }
        macro_rules! call {
            ($name:literal($($argument:expr => $ty:ty),*)) => {{
                type Function = Option<unsafe extern "C" fn($($ty),*) -> c_int>;
                let address = dlsym(library, $name.as_ptr());
                (std::mem::transmute::<*mut c_void, Function>(address)?($($argument),*) == 0).then_some(())
            }};
        }
        type Handle = *mut c_void;
        call!(c"nvmlInit_v2"())?;
        let identify = || {
            let (mut gpu, mut name, mut major, mut minor) = (std::ptr::null_mut(), [0; 256], 0, 0);
            match first.parse() {
                Ok(index) => {
                    call!(c"nvmlDeviceGetHandleByIndex_v2"(index => c_uint, &mut gpu => *mut Handle))?
                }
                Err(_) => {
                    let uuid = CString::new(first).ok()?;
                    call!(c"nvmlDeviceGetHandleByUUID"(uuid.as_ptr() => *const c_char, &mut gpu => *mut Handle))?;
                }
            }
            call!(c"nvmlDeviceGetName"(gpu => Handle, name.as_mut_ptr() => *mut u8, 255 => c_uint))?;
            call!(c"nvmlDeviceGetCudaComputeCapability"(gpu => Handle, &mut major => *mut c_int, &mut minor => *mut c_int))?;
            let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy();
            Some(Device {
                name: name.into_owned().into(),
                ..limits::typical_device((major * 10 + minor) as u32)
            })
        };
        let device = identify();
        call!(c"nvmlShutdown"());
        device
    }
}
