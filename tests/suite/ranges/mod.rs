//! Kernels that are tuned over ranges of shapes.

mod commands;
mod gpu;
mod listed;
mod recording;
mod report;
mod tuning;
