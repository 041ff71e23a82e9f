//! The tuner, which a build, the commands and a re-tune at run time share.

pub mod assemble;
pub mod assembly;
pub mod backend;
pub mod bench;
pub mod compiler;
pub mod digest;
pub mod expr;
pub mod fault;
pub mod findings;
pub mod group;
mod inquiry;
pub mod key;
pub mod lab;
pub mod observer;
pub mod plan;
pub mod sanitize;
pub mod search;
pub mod session;
pub mod spread;
pub mod statistics;
pub mod store;
pub mod toolchain;
pub mod trial;
pub mod uncompiled;
pub mod worker;
pub mod workshop;
