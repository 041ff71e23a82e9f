//! Runs a program, and tells whether it died of a kernel's fault.

use std::ffi::c_int;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use super::marks::{self, Account};

static CHILD: AtomicI32 = AtomicI32::new(0);
/// The signal that asked this process to stop, or 0.
static STOP: AtomicI32 = AtomicI32::new(0);

/// How a program ended.
pub struct Ending {
    /// Its exit status.
    pub status: ExitStatus,
    /// Whether that very process recorded a kernel's fault and failed, and nobody asked it to stop.
    pub deserves_restart: bool,
}

/// Runs `command` to its end, and passes on to it the signals that would stop this process.
pub fn run(command: &mut Command) -> io::Result<Ending> {
    let earlier = marks::files();
    CHILD.store(0, SeqCst);
    let stops = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
    // SAFETY: zeros are a valid action, and the handler has the signature of `SA_SIGINFO`.
    let former = stops.map(|signal| unsafe {
        let [mut action, mut former]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = forward as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, &mut former);
        // As under `nohup`, which the child must inherit.
        if former.sa_sigaction == libc::SIG_IGN {
            libc::sigaction(signal, &former, std::ptr::null_mut());
        }
        (signal, former)
    });
    let ended = command.spawn().and_then(|mut child| {
        CHILD.store(child.id() as i32, SeqCst);
        if let early @ 1.. = STOP.load(SeqCst) {
            // SAFETY: it takes only numbers.
            unsafe { libc::kill(child.id() as i32, early) };
        }
        Ok((child.wait()?, format!("{}-", child.id())))
    });
    for (signal, action) in former {
        // SAFETY: it is the action that was there.
        unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) };
    }
    let (status, prefix) = ended?;
    let shows_fault = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let account = || Account::parse(path, &std::fs::read(path).ok()?);
        name.starts_with(&prefix)
            && !earlier.contains(path)
            && account().is_some_and(|account| account.faulted)
    };
    Ok(Ending {
        status,
        deserves_restart: !status.success()
            && STOP.load(SeqCst) == 0
            && marks::files().iter().any(shows_fault),
    })
}

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut std::ffi::c_void) {
    STOP.store(signal, SeqCst);
    let child = CHILD.load(SeqCst);
    // SAFETY: the system passes a valid `info`, and `kill` takes only numbers.
    unsafe {
        // The terminal sends its keys' signals to the child too.
        if child != 0 && ((*info).si_code != libc::SI_KERNEL || signal == libc::SIGHUP) {
            libc::kill(child, signal);
        }
    }
}
