//! Host buffers, pageable or pinned.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tuner_runtime::cudarc::driver::{CudaStream, result};

use crate::Result;
use crate::transfer::Domain;

/// Bytes on the host. cudarc's own pinned buffers are write-combined, and too slow to read back.
pub enum Host {
    Pageable(Vec<u8>),
    Pinned(*mut u8, usize),
}

impl Host {
    /// `bytes` bytes of `value`.
    pub fn new(stream: &Arc<CudaStream>, domain: Domain, value: u8, bytes: usize) -> Result<Self> {
        if domain == Domain::Pageable {
            return Ok(Self::Pageable(vec![value; bytes]));
        }
        stream.context().bind_to_thread()?;
        // SAFETY: the memory is filled before anything reads it.
        unsafe {
            let start = result::malloc_host(bytes, 0)?.cast::<u8>();
            start.write_bytes(value, bytes);
            Ok(Self::Pinned(start, bytes))
        }
    }
}

impl Deref for Host {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Pageable(bytes) => bytes,
            // SAFETY: it owns these bytes.
            Self::Pinned(start, bytes) => unsafe { std::slice::from_raw_parts(*start, *bytes) },
        }
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pageable(bytes) => bytes,
            // SAFETY: it owns these bytes.
            Self::Pinned(start, bytes) => unsafe { std::slice::from_raw_parts_mut(*start, *bytes) },
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Self::Pinned(start, _) = *self {
            // SAFETY: the driver allocated it, and waits for copies that use it.
            _ = unsafe { result::free_host(start.cast()) };
        }
    }
}
