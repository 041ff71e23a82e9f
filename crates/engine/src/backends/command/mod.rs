//! Whole programs, tuned over their arguments and their environment.

mod bench;
pub mod metric;
pub mod mpirun;
pub(crate) mod reaper;

use self::bench::CommandBench;
use super::cuda::Cuda;
use super::host::Host;
use crate::backend::{Backend, LocalDevice, Sharing};
use crate::bench::Bench;
use crate::error::Result;

/// `[command.NAME]` tables. Their device is the machine's GPU if it has one, and else its CPU.
pub struct Command;

impl Backend for Command {
    fn local_devices(&self) -> Result<Vec<LocalDevice>> {
        let gpus = Cuda.local_devices().ok().filter(|gpus| !gpus.is_empty());
        gpus.map_or_else(|| Host.local_devices(), Ok)
    }

    fn open(&self, local: &LocalDevice) -> Result<Box<dyn Bench>> {
        Ok(Box::new(CommandBench::new(local.model.clone())))
    }

    fn sharing(&self) -> Sharing {
        Sharing::Never
    }
}
