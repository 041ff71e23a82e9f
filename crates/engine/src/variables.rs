//! The environment variables that a worker does not inherit.

use std::path::Path;
use std::process::Command;

/// Switches for debugging and profiling. They change times or turn a crash into a wait, and no key
/// covers them, so nothing is measured under them.
const DEBUGGING: [&str; 15] = [
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_FORCE_JIT",
    "CUDA_DEVICE_WAITS_ON_EXCEPTION",
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
    "CUDA_ENABLE_USER_TRIGGERED_COREDUMP",
    "CUDA_DEBUGGER_SOFTWARE_PREEMPTION",
    "CUDA_MEMCHECK",
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "MALLOC_CHECK_",
    "MALLOC_PERTURB_",
    "LD_BIND_NOT",
    "LD_DEBUG",
    "LD_PROFILE",
];

/// How a job sets the driver's queues up. A worker needs the driver's defaults, since it queues a
/// whole batch before any of it runs. A tuned command is that job, and gets them back.
const QUEUES: [&str; 3] = [
    "CUDA_SCALE_LAUNCH_QUEUES",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
];

/// Only the end of a crashed worker's log is kept, and a backtrace would push a panic's message out.
const BACKTRACE: &str = "RUST_BACKTRACE";

/// The folder for temporary files.
const TEMPORARY: &str = "TMPDIR";

/// The name under which a worker keeps a variable as it was.
fn hidden(name: &str) -> String {
    format!("__TUNER_HIDDEN_{name}")
}

/// Removes from a worker's `command` all that would distort its times, and the MPI rank.
pub fn clear_for_worker(command: &mut Command) {
    for name in DEBUGGING {
        command.env_remove(name);
    }
    for name in QUEUES.into_iter().chain([BACKTRACE]) {
        rename(command, name, &hidden(name));
    }
    forget_rank(command);
}

/// In a worker, gives the user's program in `command` the settings of its job back.
pub fn restore_for_program(command: &mut Command) {
    for name in QUEUES.into_iter().chain([BACKTRACE]) {
        rename(command, &hidden(name), name);
    }
}

/// Has a worker and its compilers keep their temporary files in `scratch`, which is removed even if
/// they are killed.
pub fn move_temporary_files(command: &mut Command, scratch: &Path) {
    command.env(hidden(TEMPORARY), std::env::temp_dir());
    command.env(TEMPORARY, scratch);
}

/// Undoes that for `command` if it is sccache. That may start a server, which outlives the folder.
pub fn restore_for_server(command: &mut Command) {
    let program = Path::new(command.get_program()).file_stem();
    if program.is_some_and(|name| name == "sccache" || name == "cachepot") {
        rename(command, &hidden(TEMPORARY), TEMPORARY);
    }
}

fn rename(command: &mut Command, old: &str, new: &str) {
    if let Some(value) = std::env::var_os(old) {
        command.env_remove(old).env(new, value);
    }
}

/// Removes the MPI rank's variables from `command`, or a child that starts MPI would claim that rank.
fn forget_rank(command: &mut Command) {
    let names = || std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_identity = |name: &String| {
        ["PMI_", "PMIX_", "OMPI_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            && !name.starts_with("OMPI_ALLOW_")
    };
    if names().any(|name| ["PMI_RANK", "PMIX_RANK"].contains(&&*name)) {
        names()
            .filter(is_identity)
            .for_each(|name| _ = command.env_remove(name));
    }
}
