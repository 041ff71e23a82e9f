//! The transfer backend.

use super::bench::CopyBench;
use crate::backends::Kind;
use crate::backends::cuda::limits;
use crate::device::Device;
use crate::engine::backend::Card;
use crate::engine::bench::Bench;
use crate::engine::uncompiled::Uncompiled;

/// The `[transfer]` table.
pub struct Transfer;

impl Uncompiled for Transfer {
    fn cards(&self) -> Result<Vec<Card>, String> {
        Kind::Cuda.backend().cards()
    }

    fn open(&self, card: &Card) -> Result<Box<dyn Bench>, String> {
        Ok(Box::new(CopyBench::open(card)?))
    }

    fn typical_device(&self) -> Device {
        limits::typical_device(90)
    }
}
