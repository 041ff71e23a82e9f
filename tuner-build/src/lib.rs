#![doc = include_str!("manual.md")]
#![allow(
    clippy::needless_doctest_main,
    reason = "the example is a whole build.rs"
)]

mod bundle;
#[cfg(feature = "cli")]
pub mod cli;
mod codegen;
mod cut_short;
mod error;
mod header;
mod known_results;
mod no_effect;
mod package;
mod script;
mod spec;
mod unused_steps;
mod warnings;

pub use error::Error;
pub use script::Tuner;
pub use spec::Mode;

/// Tunes the kernels in `tuner.toml` and generates their code. Make it the first line of `build.rs`.
///
/// On an error it prints the diagnostic and exits. [`Tuner`] has the options.
pub fn build() {
    Tuner::new().build();
}

/// Call this first in a `build.rs` that has other work to do before [`build`].
///
/// The tuner starts the build script again for each worker process. In a worker, this call does
/// not return.
pub fn init() {
    tuner_engine::worker::serve_if_worker();
}
