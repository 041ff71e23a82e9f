//! Kernels that are tuned over ranges of shapes.

mod recording;
mod report;
