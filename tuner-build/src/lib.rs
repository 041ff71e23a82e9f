//! Tunes CUDA and CPU kernels during `cargo build`, and writes the winners into generated Rust.
//!
//! Describe the kernels in `tuner.toml`, beside `Cargo.toml`, and make this the whole of `build.rs`:
//!
//! ```no_run
//! tuner_build::build();
//! ```
//!
//! The program then gets one module for each kernel from `tuner_runtime::include_tuned!()`.
//! Launch code in C or C++ gets the winners from `tuned.h`, in `OUT_DIR`.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TUNER_MODE` | A [`Mode`]: `auto`, `cached`, `require` or `off` |
//! | `TUNER_BUDGET` | Overrides every `budget`, such as `10s` |
//! | `TUNER_ARCHS` | Architectures to compile for, such as `80,90a`; else `CUDA_COMPUTE_CAP` |
//! | `TUNER_CACHE_DIR` | The cache; by default in the user's cache folder |
//! | `TUNER_LOCK_DIR` | Device locks; by default `/tmp/tuner-locks` |
//! | `CUDA_HOME` | The CUDA toolkit; else `CUDA_PATH`, `CONDA_PREFIX`, `nvcc` and the usual folders |
//! | `CUDA_VISIBLE_DEVICES` | The first GPU that it lists is tuned on |
//! | `CC`, `CXX`, `CFLAGS`, `CXXFLAGS` | As the `cc` crate reads them, for host kernels |
//! | `NVCC`, `NVCC_CCBIN` | nvcc, if not the toolkit's; and its host compiler, if not `CXX` |
//! | `NVCC_PREPEND_FLAGS`, `NVCC_APPEND_FLAGS` | As nvcc reads them |
//! | `DOCS_RS` | Nothing is measured |

mod bundle;
#[cfg(feature = "cli")]
pub mod cli;
mod codegen;
mod error;
mod header;
mod idle;
mod knowledge;
mod package;
mod script;
mod spec;

pub use error::Error;
pub use script::Tuner;
pub use spec::Mode;

/// Tunes the kernels in `tuner.toml` and generates their code. Make it the first line of `build.rs`.
///
/// On an error it prints the diagnostic and exits. [`Tuner`] has the options.
pub fn build() {
    Tuner::new().build();
}

/// The first line of a `build.rs` that has other work to do before [`build`].
///
/// Workers are this executable started again. In one of those, this call does not return.
pub fn init() {
    tuner_engine::worker::serve_if_worker();
}
