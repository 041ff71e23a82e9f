//! How many tests run at once.

use std::{env, thread};

/// Many tests wait for a timeout or for another test's build. With one test for each core, a small
/// machine would be idle for much of the run.
const EXTRA_THREADS: usize = 2;

/// The loader calls this before `main`, which belongs to the test runner.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = set_default_threads;

extern "C" fn set_default_threads() {
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = cores + EXTRA_THREADS.min(cores);
        // SAFETY: no other thread exists before `main`.
        unsafe { env::set_var("RUST_TEST_THREADS", threads.to_string()) };
    }
}
