//! End-to-end tests: one module for each topic, in one binary because linking is slow.
//!
//! A test that needs the toolkit, MPI, a GPU, Chromium or other systems' compilers is `#[ignore]`d and
//! its name starts with `cuda_`, `mpi_`, `gpu_`, `browser_` or `cross_`; `cargo xtask test --cuda` and
//! the like run those.

pub mod harness;

mod adopting;
mod advice;
mod c_header;
mod cache;
mod candidates;
mod chained_comparisons;
mod commands;
mod compiler_choice;
mod compiling;
mod concurrency;
mod devices;
mod examples;
mod existing_files;
mod failing_kernels;
mod groups;
mod host_toolchains;
mod kills;
mod languages;
mod launch_cuda;
mod launch_host;
mod manual;
mod mistakes;
mod operations;
mod outside_headers;
mod packaging;
mod ranges;
mod ranks;
mod rebuilds;
mod recovery;
mod release;
mod replay;
mod report;
mod saved_files;
mod scheduling;
mod searching;
mod shipping;
mod structure;
mod surroundings;
mod systems;
mod timing;
mod transfers;
mod trust;
mod unusual_kernels;
mod without_cuda;
mod workers;
