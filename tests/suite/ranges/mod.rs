//! Kernels that are tuned over ranges of shapes.

mod commands;
mod gpu;
mod recording;
mod report;
mod tuning;
