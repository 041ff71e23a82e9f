//! Tunes kernels during `cargo build`.

mod spec;
