//! Tunes kernels during `cargo build`.

mod codegen;
mod spec;
