//! Signal handlers that note why the process ends, and then do what would have happened anyway.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock};

use libc::{SIG_DFL, SIG_IGN, sigaction, sighandler_t, siginfo_t};

use super::ledger::Ledger;
use super::{EXAMINER, calls, lock};

const FAULTS: [(c_int, &str); 6] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGABRT, "SIGABRT"),
];

/// The usual ways to stop a program from outside.
const STOPS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// What each of [`FAULTS`] did before.
static FORMER: OnceLock<[sigaction; FAULTS.len()]> = OnceLock::new();

/// How many variants are on trial.
static TRIALS: Mutex<usize> = Mutex::new(0);

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

fn action(signal: c_int) -> sigaction {
    // SAFETY: zeros are a valid action, and the call only writes it.
    unsafe {
        let mut action = std::mem::zeroed();
        sigaction(signal, null(), &mut action);
        action
    }
}

/// Sets a handler, or with `None` the default action.
fn set(signal: c_int, handler: Option<Handler>) {
    // SAFETY: zeros are a valid action, and the handler has the signature of `SA_SIGINFO`.
    unsafe {
        let mut action: sigaction = std::mem::zeroed();
        if let Some(handler) = handler {
            action.sa_sigaction = handler as sighandler_t;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        }
        sigaction(signal, &action, null_mut());
    }
}

fn is_handled_by(signal: c_int, handler: Handler) -> bool {
    action(signal).sa_sigaction == handler as sighandler_t
}

/// Lets `signal` end the process as soon as its handler returns.
fn die_of(signal: c_int) {
    set(signal, None);
    // SAFETY: it takes only a number.
    unsafe { libc::raise(signal) };
}

/// Puts a handler in front of those for faults.
pub(super) fn catch_faults() {
    if FORMER.set(FAULTS.map(|(signal, _)| action(signal))).is_ok() {
        for (signal, _) in FAULTS {
            set(signal, Some(on_fault));
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let index = FAULTS.iter().position(|&(fault, _)| fault == signal);
    let Some((index, former)) = index.zip(FORMER.get()) else {
        return die_of(signal);
    };
    // SAFETY: a signal that a process sent, as a code below 1 says, comes with its sender.
    let sender = unsafe {
        info.as_ref()
            .filter(|it| it.si_code <= 0)
            .map(|it| it.si_pid())
    };
    if sender.is_none_or(|sender| sender as u32 == std::process::id()) {
        calls::blame_running(FAULTS[index].1);
    }
    // An abort may be the program's answer to an error that it saw.
    if let (libc::SIGABRT, Some(backend)) = (signal, EXAMINER.get()) {
        (backend.examine_from_handler)();
    }
    Ledger::get().inspect(|ledger| ledger.note_end());
    let former = &former[index];
    if former.sa_flags & libc::SA_RESETHAND != 0 {
        set(signal, None);
    }
    // SAFETY: the flag tells which signature the former handler has.
    unsafe {
        match former.sa_sigaction {
            SIG_IGN if sender.is_some() => {}
            SIG_DFL | SIG_IGN => die_of(signal),
            handler if former.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<sighandler_t, Handler>(handler)(signal, info, context);
            }
            handler => std::mem::transmute::<sighandler_t, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// While a variant is on trial, notes the stops that would otherwise leave no trace.
pub(super) fn enter_trial() {
    *lock(&TRIALS) += 1;
    for signal in STOPS {
        if action(signal).sa_sigaction == SIG_DFL {
            set(signal, Some(on_stop));
        }
    }
}

pub(super) fn leave_trial() {
    let mut trials = lock(&TRIALS);
    *trials -= 1;
    for signal in STOPS {
        if *trials == 0 && is_handled_by(signal, on_stop) {
            set(signal, None);
        }
    }
}

extern "C" fn on_stop(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
    Ledger::get().inspect(|ledger| ledger.note_end());
    // A handler that the program has set since may call this one, and means to live on.
    if is_handled_by(signal, on_stop) || action(signal).sa_sigaction == SIG_DFL {
        die_of(signal);
    }
}
