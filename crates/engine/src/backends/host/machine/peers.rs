//! Memory that the workers of one machine share.

use tuner_sys::memory::Mapping;

use crate::bench::PeerMemory;
use crate::bench::machine::Address;
use crate::error::{Error, Result};

/// Shared memory in this process.
#[derive(Default)]
pub struct SharedMemory {
    own: Vec<Mapping>,
    mapped: Vec<Mapping>,
}

fn unavailable(error: std::io::Error) -> Error {
    Error::Unavailable(format!("cannot share memory between ranks: {error}"))
}

impl PeerMemory for SharedMemory {
    fn allocate(&mut self, bytes: u64) -> Result<(Address, Vec<u8>)> {
        let (mapping, handle) = Mapping::shared(bytes as usize).map_err(unavailable)?;
        let address = mapping.address();
        self.own.push(mapping);
        Ok((address, handle))
    }

    fn map(&mut self, handle: &[u8]) -> Result<Address> {
        let mapping = Mapping::open(handle).map_err(unavailable)?;
        let address = mapping.address();
        self.mapped.push(mapping);
        Ok(address)
    }

    fn unmap_all(&mut self) {
        self.mapped.clear();
    }
}
