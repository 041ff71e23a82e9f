//! Device memory that the workers of one machine share, by CUDA IPC.

use std::ffi::c_uint;

use tuner_cuda::driver::{DevicePtr, output};
use tuner_cuda::{Error as CudaError, driver_functions};

use crate::bench::PeerMemory;
use crate::bench::machine::Address;
use crate::error::{Error, Result};

/// `CUipcMemHandle`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle([u8; 64]);

driver_functions! {
    /// The driver functions that share memory.
    Ipc {
        cuMemAlloc_v2(address: *mut DevicePtr, bytes: usize);
        cuMemFree_v2(address: DevicePtr);
        cuIpcGetMemHandle(handle: *mut IpcHandle, address: DevicePtr);
        cuIpcOpenMemHandle_v2(address: *mut DevicePtr, handle: IpcHandle, flags: c_uint);
        cuIpcCloseMemHandle(address: DevicePtr);
    }
}

/// Shared memory in the current context.
pub struct IpcMemory {
    driver: &'static Ipc,
    own: Vec<DevicePtr>,
    mapped: Vec<DevicePtr>,
}

impl IpcMemory {
    /// None yet.
    pub fn new() -> Result<Self> {
        let driver = Ipc::load()?;
        Ok(Self {
            driver,
            own: Vec::new(),
            mapped: Vec::new(),
        })
    }
}

fn unavailable(error: CudaError) -> Error {
    Error::Unavailable(format!("cannot share device memory between ranks: {error}"))
}

impl PeerMemory for IpcMemory {
    fn allocate(&mut self, bytes: u64) -> Result<(Address, Vec<u8>)> {
        /// The driver shares whole blocks of this size, and packs smaller allocations into one.
        const BLOCK_BYTES: u64 = 2 << 20;
        let bytes = bytes.next_multiple_of(BLOCK_BYTES) as usize;
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: each call gets a place for its result, and the address is an allocation's start.
        unsafe {
            let address =
                output(|address| self.driver.cuMemAlloc_v2(address, bytes)).map_err(unavailable)?;
            self.own.push(address);
            self.driver
                .cuIpcGetMemHandle(&mut handle, address)
                .map_err(unavailable)?;
            Ok((address, handle.0.into()))
        }
    }

    fn map(&mut self, handle: &[u8]) -> Result<Address> {
        const ENABLE_PEER_ACCESS: c_uint = 1;
        let malformed = |_| Error::Unavailable("a rank sent no CUDA IPC handle".into());
        let handle = IpcHandle(handle.try_into().map_err(malformed)?);
        // SAFETY: it gets a place for its result, and the driver checks the handle.
        let address = output(|address| unsafe {
            self.driver
                .cuIpcOpenMemHandle_v2(address, handle, ENABLE_PEER_ACCESS)
        });
        self.mapped.extend(address.clone());
        address.map_err(unavailable)
    }

    fn unmap_all(&mut self) {
        for address in self.mapped.drain(..) {
            // SAFETY: `map` gave this address.
            _ = unsafe { self.driver.cuIpcCloseMemHandle(address) };
        }
    }
}

impl Drop for IpcMemory {
    fn drop(&mut self) {
        self.unmap_all();
        for &address in &self.own {
            // SAFETY: `allocate` gave this address.
            _ = unsafe { self.driver.cuMemFree_v2(address) };
        }
    }
}
