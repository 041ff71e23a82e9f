//! The first visible GPU, found without starting CUDA.
//!
//! The driver reads its variables once, as it starts, and does not survive a `fork`. So a check of
//! the environment asks NVML, which comes with the driver.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;

use tuner_core::device::Device;
use tuner_core::limits;
use tuner_sys::env::Variable;
use tuner_sys::library::Library;

/// The first visible GPU. Only its name and `sm` are exact.
pub fn gpu() -> Option<Device> {
    // Here an empty value has a meaning: no GPU.
    let visible = std::env::var(Variable::VisibleDevices.name()).unwrap_or("0".into());
    let first = visible.split(',').next()?.trim();
    if first.is_empty() {
        return None;
    }
    // SAFETY: the signatures are those in nvml.h, and each call gets a place for its result.
    unsafe {
        let library = ManuallyDrop::new(Library::open("libnvidia-ml.so.1").ok()?);
        macro_rules! call {
            ($name:literal($($argument:expr => $ty:ty),*)) => {{
                type Function = unsafe extern "C" fn($($ty),*) -> c_int;
                (library.function::<Function>($name).ok()?($($argument),*) == 0).then_some(())
            }};
        }
        type Handle = *mut c_void;
        call!("nvmlInit_v2"())?;
        let identify = || {
            let (mut gpu, mut name, mut major, mut minor) = (std::ptr::null_mut(), [0; 256], 0, 0);
            match first.parse() {
                Ok(index) => {
                    call!("nvmlDeviceGetHandleByIndex_v2"(index => c_uint, &mut gpu => *mut Handle))?
                }
                Err(_) => {
                    let uuid = CString::new(first).ok()?;
                    call!("nvmlDeviceGetHandleByUUID"(uuid.as_ptr() => *const c_char, &mut gpu => *mut Handle))?;
                }
            }
            call!("nvmlDeviceGetName"(gpu => Handle, name.as_mut_ptr() => *mut u8, 255 => c_uint))?;
            call!("nvmlDeviceGetCudaComputeCapability"(gpu => Handle, &mut major => *mut c_int, &mut minor => *mut c_int))?;
            let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy();
            Some(Device {
                name: name.into_owned().into(),
                ..limits::typical_device((major * 10 + minor) as u32)
            })
        };
        let device = identify();
        call!("nvmlShutdown"());
        device
    }
}
