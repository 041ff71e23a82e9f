//! This process: how it started, and how it ends.

use std::ffi::c_int;

pub use crate::os::{ask_a_copy, exit_code, replace_with};
#[cfg(feature = "tune")]
pub use crate::system::{discard_start, watch_stderr};
pub use crate::system::{in_forked_child, own_command, variables_at_start};

// It is declared here so that a build with no outside crate has it.
unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
}

/// Has `handler` run when the process exits. Handlers run in reverse order of registration.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it only keeps the function's address.
    unsafe { atexit(handler) };
}
