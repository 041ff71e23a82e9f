//! The tuner, which a build, the commands and a re-tune at run time share.
//!
//! [`engine::Engine`] is the entry point. docs/architecture.md has a map of the rest.

pub mod artifacts;
pub mod backend;
pub mod backends;
pub mod bench;
mod channel;
pub mod clock;
pub mod collective;
pub mod compile;
mod dependencies;
pub mod distribute;
pub mod engine;
pub mod entries;
pub mod error;
mod logs;
pub mod measure;
pub mod observer;
pub mod retune;
pub mod session;
pub mod store;
pub mod suspects;
mod variables;
pub mod winners;
pub mod worker;
