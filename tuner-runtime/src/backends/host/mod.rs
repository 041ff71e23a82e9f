//! C and C++ kernels, which run on the CPU.

pub mod cpu;
pub mod launcher;
