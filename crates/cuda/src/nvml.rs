//! The first visible GPU, found without starting CUDA in this process.
//!
//! The driver reads its variables once, as it starts, and does not survive a `fork`. So a check of
//! the environment asks NVML, which comes with the driver.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;

use tuner_core::device::Device;
use tuner_core::limits;
use tuner_sys::env::Variable;
use tuner_sys::library::Library;
use tuner_sys::process;

use crate::driver::{Driver, output};

/// A GPU's name, and its `sm`.
type Model = (String, u32);

/// The first visible GPU. Only its name and `sm` are exact.
pub fn gpu() -> Option<Device> {
    // Here an empty value has a meaning: no GPU.
    let visible = std::env::var(Variable::VisibleDevices.name()).unwrap_or("0".into());
    let first = visible.split(',').next()?.trim();
    if first.is_empty() || first.starts_with('-') {
        return None;
    }
    let (named, all) = ask_nvml(first)?;
    // NVML numbers GPUs by their bus. CUDA puts the fastest first, by a rule that it does not
    // publish, and also takes the start of a UUID.
    let is_certain = match first.parse::<u32>() {
        Ok(_) => Variable::DeviceOrder.is("PCI_BUS_ID") || all.iter().all(|it| *it == all[0]),
        Err(_) => named.is_some(),
    };
    let (name, sm) = if is_certain {
        named
    } else {
        ask_cuda().or(named)
    }?;
    Some(Device {
        name: name.into(),
        ..limits::typical_device(sm)
    })
}

/// The GPU that NVML knows by this number or UUID, and all of the machine's.
fn ask_nvml(number_or_uuid: &str) -> Option<(Option<Model>, Vec<Model>)> {
    let name = if cfg!(windows) {
        "nvml.dll"
    } else {
        "libnvidia-ml.so.1"
    };
    // SAFETY: the signatures are those in nvml.h, and each call gets a place for its result.
    unsafe {
        let library = ManuallyDrop::new(Library::open(name).ok()?);
        macro_rules! call {
            ($name:literal($($argument:expr => $ty:ty),*)) => {{
                type Function = unsafe extern "C" fn($($ty),*) -> c_int;
                let function = library.function::<Function>($name).ok();
                function.filter(|function| function($($argument),*) == 0)
            }};
        }
        type Handle = *mut c_void;
        call!("nvmlInit_v2"())?;
        let identify = |key: &str| {
            let (mut gpu, mut name, mut major, mut minor) = (std::ptr::null_mut(), [0; 256], 0, 0);
            if let Ok(index) = key.parse() {
                call!("nvmlDeviceGetHandleByIndex_v2"(index => c_uint, &mut gpu => *mut Handle))?;
            } else {
                let uuid = CString::new(key).ok()?;
                call!("nvmlDeviceGetHandleByUUID"(uuid.as_ptr() => *const c_char, &mut gpu => *mut Handle))?;
            }
            call!("nvmlDeviceGetName"(gpu => Handle, name.as_mut_ptr() => *mut u8, 255 => c_uint))?;
            call!("nvmlDeviceGetCudaComputeCapability"(gpu => Handle, &mut major => *mut c_int, &mut minor => *mut c_int))?;
            let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy();
            Some((name.into_owned(), (major * 10 + minor) as u32))
        };
        let mut count = 0;
        call!("nvmlDeviceGetCount_v2"(&mut count => *mut c_uint));
        let all = (0..count).filter_map(|index| identify(&index.to_string()));
        let found = (identify(number_or_uuid), all.collect());
        call!("nvmlShutdown"());
        Some(found)
    }
}

/// CUDA's first GPU. Unless the program has started the driver, a copy of the process does that.
fn ask_cuda() -> Option<Model> {
    let driver = Driver::load().ok()?;
    let first = || {
        // SAFETY: the call only writes its result. It fails if the driver has not started.
        let device = output(|device| unsafe { driver.cuDeviceGet(device, 0) }).ok()?;
        let device = driver.identify(device).ok()?;
        Some(format!("{} {}", device.sm, device.name))
    };
    // SAFETY: zero is the only valid flag.
    let after_starting = || unsafe { driver.cuInit(0) }.ok().and_then(|()| first());
    let answer = first().or_else(|| process::ask_a_copy(after_starting))?;
    let (sm, name) = answer.split_once(' ')?;
    Some((name.into(), sm.parse().ok()?))
}
