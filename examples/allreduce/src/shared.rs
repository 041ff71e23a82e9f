//! A buffer on each rank that all ranks can reach, by CUDA IPC.

use std::error::Error;
use std::sync::Arc;

use tuner_runtime::Group;
use tuner_runtime::cudarc::driver::{CudaSlice, CudaStream, DeviceRepr, result, sys};

/// The driver shares whole blocks of this size, and packs smaller allocations into one.
const BLOCK_BYTES: usize = 2 << 20;

/// Every rank's pointer to its own copy of `content`, as the kernel takes them. The buffers last
/// as long as their processes.
pub fn share<T: DeviceRepr>(
    stream: &Arc<CudaStream>,
    group: &impl Group,
    content: &[T],
) -> Result<CudaSlice<u64>, Box<dyn Error>> {
    stream.context().bind_to_thread()?;
    let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
    // SAFETY: the copy fits the allocation. cudarc's own buffers come from a pool, which has no
    // IPC handles.
    let own = unsafe {
        let own = result::malloc_sync(size_of_val(content).next_multiple_of(BLOCK_BYTES))?;
        result::memcpy_htod_sync(own, content)?;
        sys::cuIpcGetMemHandle(&mut handle, own).result()?;
        own
    };
    stream.context().synchronize()?;
    let handles = group.all_gather(&handle.reserved.map(|byte| byte as u8))?;
    let mut pointers = vec![own; group.size()];
    for rank in (0..group.size()).filter(|&rank| rank != group.rank()) {
        handle.reserved = <[u8; 64]>::try_from(&handles[rank][..])?.map(|byte| byte as _);
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the output pointer is valid, and the handle is another process's.
        unsafe { sys::cuIpcOpenMemHandle_v2(&mut pointers[rank], handle, flags) }.result()?;
    }
    Ok(stream.clone_htod(&pointers)?)
}
