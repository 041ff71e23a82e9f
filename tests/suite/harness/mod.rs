//! Scratch projects, and ways to run the product on them.
//!
//! ```ignore
//! let project = Project::new("a-unique-name").fixture("scale");
//! let report = project.retune();
//! assert_eq!(report.kernel("scale").winner("SPIN"), "1000");
//! ```
//!
//! From the quickest to the slowest:
//!
//! | Call | Runs |
//! |---|---|
//! | [`Project::cli`], [`Project::retune`], [`Project::status`] | A command |
//! | [`Project::build_script`] | `tuner_build::build()`, with Cargo's variables but no Cargo |
//! | [`Project::cargo`], [`Project::program`] | A real build, which takes seconds |
//!
//! The machine may be busy, so make the intended winner several times faster than the rest, with
//! `spin` from fixtures/base/spin.h. A project stays in `target/tmp/projects` until its test runs
//! again, so a failure can be looked at.
//!
//! Projects share their compiled dependencies. A new set of features, another profile or another
//! source for the tuner's crates compiles them again, which adds up to half a minute to every run.

mod environment;
mod logged;
mod prebuilt;
mod process;
mod project;
mod report;
mod threads;

pub use self::environment::{repository, shared_folder, toolkit};
pub use self::logged::eventually;
pub use self::process::{Outcome, Run};
pub use self::project::{Project, copy_folder, files_in};
pub use self::report::{Report, Trial, Tuning};
