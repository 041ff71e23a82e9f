//! From a shape to a running kernel, for any backend.

pub mod arguments;
pub mod checked;
pub mod embedded;
pub mod load;
mod memo;
pub mod selector;
mod table;
#[cfg(test)]
mod tests;
