//! Copies between host and device memory.

mod bench;
pub mod space;

use self::bench::CopyBench;
use super::cuda::Cuda;
use crate::backend::{Backend, LocalDevice, Sharing};
use crate::bench::Bench;
use crate::error::Result;

/// The `[transfer]` table.
pub struct Transfer;

impl Backend for Transfer {
    fn local_devices(&self) -> Result<Vec<LocalDevice>> {
        Cuda.local_devices()
    }

    fn open(&self, local: &LocalDevice) -> Result<Box<dyn Bench>> {
        Ok(Box::new(CopyBench::open(local)?))
    }

    fn sharing(&self) -> Sharing {
        Sharing::Never
    }
}
