//! Tunes kernels during `cargo build`.
