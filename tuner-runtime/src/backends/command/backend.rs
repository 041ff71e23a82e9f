//! The command backend.

use super::bench::CommandBench;
use crate::backends::Kind;
use crate::backends::cuda::limits;
use crate::device::Device;
use crate::engine::backend::Card;
use crate::engine::bench::Bench;
use crate::engine::uncompiled::Uncompiled;

/// `[command.NAME]` tables.
pub struct Command;

impl Uncompiled for Command {
    const RUNS_PROGRAMS: bool = true;

    fn cards(&self) -> Result<Vec<Card>, String> {
        let gpus = Kind::Cuda.backend().cards().ok();
        gpus.filter(|gpus| !gpus.is_empty())
            .map_or_else(|| Kind::Host.backend().cards(), Ok)
    }

    fn open(&self, card: &Card) -> Result<Box<dyn Bench>, String> {
        Ok(Box::new(CommandBench::new(card.device.clone())))
    }

    fn typical_device(&self) -> Device {
        limits::typical_device(90)
    }
}
