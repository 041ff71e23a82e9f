//! The tuner, which a build, the commands and a re-tune at run time share.

pub mod assembly;
pub mod digest;
pub mod expr;
pub mod fault;
pub mod plan;
