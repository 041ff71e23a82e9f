//! What an operation needs beyond launching kernels: host functions, cleared buffers and globals.

use std::ffi::{c_char, c_uint, c_void};

use crate::driver::{DevicePtr, Handle, Result};

crate::driver_functions! {
    /// The driver functions for those, which a single kernel does not need.
    Operations {
        cuMemsetD8Async(to: DevicePtr, value: u8, bytes: usize, stream: Handle);
        cuMemcpyHtoDAsync_v2(to: DevicePtr, from: *const c_void, bytes: usize, stream: Handle);
        cuModuleGetGlobal_v2(address: *mut DevicePtr, bytes: *mut usize, module: Handle, name: *const c_char);
        cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
        cuStreamSynchronize(stream: Handle);
    }
}

/// The function around a step's `call`. It takes a pointer to each argument's value, and writes two
/// numbers: what the call returned, and the CUDA runtime's last error.
pub type CallFunction = unsafe extern "C" fn(arguments: *mut *mut c_void, results: *mut i64);

/// Why a `call` failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallFailure {
    /// It returned this, and not 0.
    Status(i64),
    /// It returned no failure, but left this `cudaError_t`, as a `<<<>>>` that cannot be launched does.
    Cuda(u32),
}

impl std::fmt::Display for CallFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(status) => write!(f, "the `call` returned the status {status}"),
            Self::Cuda(code) => {
                write!(
                    f,
                    "the `call` failed to launch its work, with cudaError_t {code}"
                )
            }
        }
    }
}

/// Runs a step's `call`.
///
/// # Safety
/// `arguments` must point to a valid value for each parameter, and the call must be sound for them.
pub unsafe fn call(
    function: CallFunction,
    arguments: &mut [*mut c_void],
) -> std::result::Result<(), CallFailure> {
    let mut results = [0; 2];
    // SAFETY: the caller's promise, and room for the two results.
    unsafe { function(arguments.as_mut_ptr(), results.as_mut_ptr()) };
    match results {
        [0, 0] => Ok(()),
        [0, code] => Err(CallFailure::Cuda(code as u32)),
        [status, _] => Err(CallFailure::Status(status)),
    }
}

/// Queues the clearing of a buffer. A null one is left out.
///
/// # Safety
/// The range must be the current context's memory, and `stream` one of its streams.
pub unsafe fn zero(address: DevicePtr, bytes: usize, stream: Handle) -> Result {
    if address == 0 || bytes == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { Operations::load()?.cuMemsetD8Async(address, 0, bytes, stream) }
}

/// The address and the bytes of the global variable `name` in `module`, if it has one. `image` is
/// what that was loaded from.
///
/// # Safety
/// `module` must be loaded in the current context.
pub unsafe fn global(module: Handle, image: &[u8], name: &str) -> Result<Option<(DevicePtr, u64)>> {
    let operations = Operations::load()?;
    let find = |symbol: &[u8]| {
        let (mut address, mut bytes, symbol) = (0, 0, [symbol, b"\0"].concat());
        // SAFETY: the caller's promise, places for the results, and a C string.
        let found = unsafe {
            operations.cuModuleGetGlobal_v2(
                &mut address,
                &mut bytes,
                module,
                symbol.as_ptr().cast(),
            )
        };
        found.ok().map(|()| (address, bytes as u64))
    };
    Ok(find(name.as_bytes()).or_else(|| mangled_symbols(image, name).find_map(find)))
}

/// The words in `image` that may be C++'s symbol for `name`, which is `static` or in a namespace.
fn mangled_symbols<'a>(image: &'a [u8], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let parts = Vec::from_iter(name.split("::").map(|part| format!("{}{part}", part.len())));
    let words = image.split(|&byte| !byte.is_ascii_alphanumeric() && !b"_$".contains(&byte));
    words.filter(move |word| {
        let word = String::from_utf8_lossy(word);
        let ends = |last: &String| word.ends_with(last) || word.ends_with(&format!("{last}E"));
        word.contains("_Z")
            && parts.iter().all(|it| word.contains(it))
            && parts.last().is_some_and(ends)
    })
}

#[cfg(test)]
mod tests {
    use super::mangled_symbols;

    #[test]
    fn a_global_is_found_under_its_cpp_symbol() {
        let image = b"\0_ZN1a4tapsE\0_ZN1b4tapsE\0_ZL4gain\0_ZL5gains\0_Z4tapsPf\0";
        let found = |name| Vec::from_iter(mangled_symbols(image, name));
        assert_eq!(found("b::taps"), [b"_ZN1b4tapsE"]);
        assert_eq!(found("gain"), [b"_ZL4gain"]);
        assert_eq!(found("taps").len(), 2);
    }
}
