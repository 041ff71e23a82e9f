//! The CUDA driver, loaded at run time.
//!
//! These bindings never panic, cost a build script no compile time, and name only symbols that
//! every CUDA 12 driver has.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use tuner_core::device::Device;
use tuner_core::dims::{LaunchDims, Resources};
use tuner_core::limits::SHARED_WITHOUT_OPT_IN;
use tuner_sys::library::{CANNOT_LOAD, Library};

/// A context, module, function, stream, event or graph.
pub type Handle = *mut c_void;

/// An address in the device's memory.
pub type DevicePtr = u64;

/// Why a call into CUDA failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A `CUresult` other than success.
    Driver(u32),
    /// The driver, NVRTC or one of their functions is missing. The text says what to install.
    Unavailable(&'static str),
    /// NVRTC refused a source, with this log.
    Compile(String),
}

/// The result of a call into CUDA.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// `CUDA_ERROR_OUT_OF_MEMORY`
    pub const OUT_OF_MEMORY: Self = Self::Driver(2);
    /// `CUDA_ERROR_NOT_READY`
    pub const NOT_READY: Self = Self::Driver(600);

    /// Whether the error is sticky, so that the context cannot be used again.
    pub fn is_fatal(&self) -> bool {
        // An MPS server ended its client (810), or a device outside CUDA failed (911).
        self.is_kernel_fault() || matches!(self, Self::Driver(810 | 911))
    }

    /// Whether the error is sticky, and a kernel may have caused it.
    pub fn is_kernel_fault(&self) -> bool {
        matches!(self, Self::Driver(226 | 700 | 702 | 710 | 714..=719 | 721))
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Driver(code) => match Driver::get() {
                Ok(driver) => f.write_str(&driver.describe(*code)),
                Err(_) => write!(f, "CUDA error {code}"),
            },
            Self::Unavailable(text) => f.write_str(text),
            Self::Compile(log) => f.write_str(log),
        }
    }
}

/// `CUlaunchAttribute`, as far as clusters and cooperative launches need it.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

/// Declares a table of driver functions. Each becomes a method that returns a `Result`.
#[macro_export]
macro_rules! driver_functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident($($arg:ident: $ty:ty),*);)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $table {
            $($name: unsafe extern "C" fn($($ty),*) -> u32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $table {
            /// The table, or why there is none. It is loaded once, and never unloaded.
            pub fn load() -> $crate::Result<&'static Self> {
                static TABLE: ::std::sync::LazyLock<$crate::Result<$table>> = ::std::sync::LazyLock::new(|| {
                    let library = $crate::driver::library()?;
                    Ok($table {$(
                        // SAFETY: the signature is the one in cuda.h.
                        $name: unsafe { library.function(stringify!($name)) }.or(Err($crate::Error::Unavailable(
                            concat!("the CUDA driver has no `", stringify!($name), "`: update it")
                        )))?,
                    )*})
                });
                TABLE.as_ref().map_err(Clone::clone)
            }

            $(
                #[doc = concat!("Calls `", stringify!($name), "`.")]
                ///
                /// # Safety
                /// The arguments must be valid as the CUDA driver's manual says.
                #[inline]
                pub unsafe fn $name(&self, $($arg: $ty),*) -> $crate::Result {
                    // SAFETY: the caller's promise.
                    match unsafe { (self.$name)($($arg),*) } {
                        0 => Ok(()),
                        code => Err($crate::driver::Error::Driver(code)),
                    }
                }
            )*
        }
    };
}

driver_functions! {
    /// The driver functions that launching needs.
    Driver {
        cuInit(flags: c_uint);
        cuGetErrorName(error: u32, name: *mut *const c_char);
        cuGetErrorString(error: u32, text: *mut *const c_char);
        cuDeviceGetCount(count: *mut c_int);
        cuDeviceGet(device: *mut c_int, ordinal: c_int);
        cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
        cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
        cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
        cuCtxGetCurrent(context: *mut Handle);
        cuCtxSetCurrent(context: Handle);
        cuCtxPushCurrent_v2(context: Handle);
        cuCtxPopCurrent_v2(context: *mut Handle);
        cuCtxGetDevice(device: *mut c_int);
        cuCtxSynchronize();
        cuModuleLoadData(module: *mut Handle, image: *const c_void);
        cuModuleUnload(module: Handle);
        cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
        cuFuncGetAttribute(value: *mut c_int, attribute: c_int, function: Handle);
        cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int);
        cuLaunchKernel(
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
            block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Handle,
            arguments: *mut *mut c_void, extra: *mut *mut c_void
        );
        cuLaunchKernelEx(config: *const LaunchConfig, function: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void);
        cuStreamIsCapturing(stream: Handle, status: *mut c_int);
        cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
        cuEventCreate(event: *mut Handle, flags: c_uint);
        cuEventRecord(event: Handle, stream: Handle);
        cuEventQuery(event: Handle);
        cuEventDestroy_v2(event: Handle);
    }
}

/// libcuda.
pub fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        let (name, missing) = match std::env::consts::OS {
            "windows" => ("nvcuda.dll", "no CUDA driver was found (nvcuda.dll)"),
            "macos" => return Err(Error::Unavailable("macOS has no CUDA driver")),
            _ => ("libcuda.so.1", "no CUDA driver was found (libcuda.so.1)"),
        };
        // SAFETY: libcuda's initialisers have no preconditions.
        unsafe { Library::open(name) }.or(Err(Error::Unavailable(CANNOT_LOAD.unwrap_or(missing))))
    });
    LIBRARY.as_ref().map_err(Clone::clone)
}

driver_functions! {
    /// The driver function that tells one GPU from another.
    Identity {
        cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int);
    }
}

/// Calls `call` with a place for its result, as most driver functions want.
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// A function of a loaded module. Whoever loaded it unloads `module`.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// Its module.
    pub module: Handle,
    /// The function.
    pub handle: Handle,
    /// What it uses, as the driver reports it.
    pub resources: Resources,
}

impl Driver {
    /// The driver, started; or why there is none.
    #[inline]
    pub fn get() -> Result<&'static Self> {
        static STARTED: LazyLock<Result<&Driver>> = LazyLock::new(|| {
            let driver = Driver::load()?;
            // SAFETY: zero is the only valid flag.
            Err(Error::Unavailable(match unsafe { driver.cuInit(0) } {
                Err(Error::Driver(34)) => "libcuda.so.1 is the toolkit's stub, not a CUDA driver",
                Err(Error::Driver(code)) => {
                    format!("the CUDA driver did not start: {}", driver.describe(code)).leak()
                }
                started => return started.map(|()| driver),
            }))
        });
        STARTED.clone()
    }

    /// An ID of `device`, a `CUdevice`, that is the same in every process of the machine.
    pub fn device_id(&self, device: c_int) -> Result<String> {
        let identity = Identity::load()?;
        // SAFETY: the call only writes its result.
        let uuid = output(|uuid| unsafe { identity.cuDeviceGetUuid_v2(uuid, device) })?;
        Ok(format!("gpu-{:032x}", u128::from_be_bytes(uuid)))
    }

    fn describe(&self, code: u32) -> String {
        let (mut name, mut text) = (null(), null());
        // SAFETY: on success both point to static C strings.
        unsafe {
            let named = self.cuGetErrorName(code, &mut name);
            if named.and(self.cuGetErrorString(code, &mut text)).is_err() {
                return format!("CUDA error {code}");
            }
            let [text, name] = [text, name].map(|it| CStr::from_ptr(it).to_string_lossy());
            format!("{text} ({name})")
        }
    }

    /// One `CUdevice_attribute` of `device`.
    pub fn attribute(&self, device: c_int, attribute: c_int) -> Result<u32> {
        // SAFETY: the driver checks both numbers.
        output(|value| unsafe { self.cuDeviceGetAttribute(value, attribute, device) })
            .map(|value| value as u32)
    }

    /// Whether two processes cannot safely both have a context on `device`. In exclusive-process mode
    /// the second is refused, and under MPS a fault in one ends the other's too.
    pub fn is_exclusive(&self, device: c_int) -> bool {
        const COMPUTE_MODE: c_int = 20;
        const EXCLUSIVE_PROCESS: u32 = 3;
        // Drivers before CUDA 12.3 do not know it.
        const MPS_ENABLED: c_int = 133;
        self.attribute(device, COMPUTE_MODE) == Ok(EXCLUSIVE_PROCESS)
            || self.attribute(device, MPS_ENABLED) == Ok(1)
    }

    /// The model of `device`, a `CUdevice`.
    pub fn identify(&self, device: c_int) -> Result<Device> {
        const MULTIPROCESSOR_COUNT: c_int = 16;
        const CAPABILITY_MAJOR: c_int = 75;
        const CAPABILITY_MINOR: c_int = 76;
        const MAX_SHARED_OPT_IN: c_int = 97;
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most 255 bytes, so the last stays zero.
        unsafe { self.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)? };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let sm = self.attribute(device, CAPABILITY_MAJOR)? * 10
            + self.attribute(device, CAPABILITY_MINOR)?;
        Ok(Device::gpu(
            name.to_string_lossy().into_owned(),
            sm,
            self.attribute(device, MULTIPROCESSOR_COUNT)?,
            self.attribute(device, MAX_SHARED_OPT_IN)?,
        ))
    }

    /// Loads a cubin or PTX into the current context, and lets `symbol` use all of `device`'s
    /// shared memory.
    ///
    /// # Safety
    /// `image` must be a compiler's whole output: the driver trusts the sizes in it.
    pub unsafe fn load_function(
        &self,
        device: &Device,
        image: &[u8],
        symbol: &str,
    ) -> Result<Function> {
        const MAX_THREADS: c_int = 0;
        const STATIC_SHARED: c_int = 1;
        const REGISTERS: c_int = 4;
        const MAX_DYNAMIC_SHARED: c_int = 8;
        // The copy aligns a cubin's headers, and ends PTX with a zero.
        let mut aligned = vec![0u64; image.len() / 8 + 1];
        let symbol = format!("{symbol}\0");
        // SAFETY: `aligned` is longer than `image`, and each handle comes from the call before.
        unsafe {
            std::ptr::copy_nonoverlapping(image.as_ptr(), aligned.as_mut_ptr().cast(), image.len());
            let module = output(|module| self.cuModuleLoadData(module, aligned.as_ptr().cast()))?;
            let find = || {
                let handle = output(|handle| {
                    self.cuModuleGetFunction(handle, module, symbol.as_ptr().cast())
                })?;
                let get =
                    |attribute| output(|value| self.cuFuncGetAttribute(value, attribute, handle));
                let resources = Resources {
                    registers: get(REGISTERS)? as u32,
                    static_shared: get(STATIC_SHARED)? as u32,
                    max_threads: get(MAX_THREADS)? as u32,
                    dynamic_shared: None,
                };
                if device.max_shared > SHARED_WITHOUT_OPT_IN {
                    let dynamic = device.max_shared.saturating_sub(resources.static_shared);
                    self.cuFuncSetAttribute(handle, MAX_DYNAMIC_SHARED, dynamic as c_int)?;
                }
                Ok(Function {
                    module,
                    handle,
                    resources,
                })
            };
            find().inspect_err(|_| _ = self.cuModuleUnload(module))
        }
    }

    /// Queues `function` on `stream`.
    ///
    /// # Safety
    /// The handles must be live, and `arguments` must point to a valid value for each parameter.
    #[inline]
    pub unsafe fn launch(
        &self,
        function: Handle,
        dims: &LaunchDims,
        stream: Handle,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        const COOPERATIVE: c_uint = 2;
        const CLUSTER_DIMENSION: c_uint = 4;
        let LaunchDims {
            grid,
            block,
            cluster,
            shared_bytes,
            cooperative,
            ..
        } = *dims;
        let arguments = arguments.as_mut_ptr();
        if cluster == [1; 3] && !cooperative {
            let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
            // SAFETY: the caller's promise.
            return unsafe {
                self.cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    arguments,
                    null_mut(),
                )
            };
        }
        let attribute = |id, first: [c_uint; 3]| LaunchAttribute {
            id,
            padding: 0,
            value: std::array::from_fn(|at| first.get(at).copied().unwrap_or(0)),
        };
        let both = [
            attribute(CLUSTER_DIMENSION, cluster),
            attribute(COOPERATIVE, [1, 0, 0]),
        ];
        let attributes = &both[usize::from(cluster == [1; 3])..1 + usize::from(cooperative)];
        let config = LaunchConfig {
            grid,
            block,
            shared_bytes,
            stream,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as c_uint,
        };
        // SAFETY: the caller's promise; `config` and `attributes` outlive the call.
        unsafe { self.cuLaunchKernelEx(&config, function, arguments, null_mut()) }
    }
}

#[cfg(test)]
mod tests {
    use super::Error;

    #[test]
    fn errors_from_outside_end_the_context_but_blame_no_kernel() {
        let kind = |code| Error::Driver(code);
        let kinds =
            [700, 810, 911, 701].map(|it| (kind(it).is_fatal(), kind(it).is_kernel_fault()));
        assert_eq!(
            kinds,
            [(true, true), (true, false), (true, false), (false, false)]
        );
    }
}
