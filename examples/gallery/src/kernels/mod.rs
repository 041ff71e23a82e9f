//! For each kernel: its shapes, its launch and its reference on the CPU.

pub mod adam;
pub mod attention;
pub mod gemm;
pub mod rmsnorm;
pub mod softmax;
pub mod sum_squares;
pub mod transpose;
