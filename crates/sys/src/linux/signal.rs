//! Signal handlers that report a signal, and then do what would have happened without them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::transmute;
use std::process::{Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use libc::{SIG_DFL, SIG_IGN, sigaction, sighandler_t, siginfo_t};

use crate::sync::lock;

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

/// A signal that ends a process which has gone wrong, unless the program handles it.
pub struct Fault {
    /// Its name, such as `SIGSEGV`.
    pub name: &'static str,
    /// False if another process sent it.
    pub is_own: bool,
    /// Whether it is an abort, which may be the program's answer to an error.
    pub is_abort: bool,
    /// Whether the program has a handler for it, or ignores it.
    pub is_handled: bool,
}

/// What hears of a fault. It must call its second argument once, which does what would have happened
/// without it. If that returns true, the program has handled the signal and goes on. False means
/// that it is probably about to end. It does not return if the program's handler exits or jumps.
pub type FaultListener = fn(Fault, &dyn Fn() -> bool);

/// The listener, and the earlier action of each of [`FAULTS`].
static FAULT_LISTENER: OnceLock<(FaultListener, [sigaction; FAULTS.len()])> = OnceLock::new();
static STOP_LISTENER: OnceLock<fn()> = OnceLock::new();

/// How many calls of [`watch_stops`] are in force.
static STOP_WATCHES: Mutex<usize> = Mutex::new(0);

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

/// Calls `listener` on each fault. Only the first call counts.
pub fn catch_faults(listener: FaultListener) {
    let former = FAULTS.map(|(signal, _)| action(signal));
    if FAULT_LISTENER.set((listener, former)).is_err() {
        return;
    }
    for ((signal, _), mut action) in FAULTS.into_iter().zip(former) {
        if matches!(action.sa_sigaction, SIG_DFL | SIG_IGN) {
            set(signal, Some(on_fault));
        } else {
            // The program's handler runs inside this one, so this one takes its mask and flags.
            action.sa_sigaction = on_fault as Handler as sighandler_t;
            action.sa_flags |= libc::SA_SIGINFO;
            // SAFETY: the handler has the signature of `SA_SIGINFO`.
            unsafe { sigaction(signal, &action, null_mut()) };
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let index = FAULTS.iter().position(|&(fault, _)| fault == signal);
    let Some((index, (listener, former))) = index.zip(FAULT_LISTENER.get()) else {
        return die_of(signal);
    };
    // SAFETY: a code below 1 means that a process sent the signal, and then `si_pid` is set.
    let sender = unsafe {
        info.as_ref()
            .filter(|it| it.si_code <= 0)
            .map(|it| it.si_pid())
    };
    let former = &former[index];
    let is_handled = match former.sa_sigaction {
        SIG_DFL => false,
        SIG_IGN => sender.is_some(),
        _ => true,
    };
    let fault = Fault {
        name: FAULTS[index].1,
        is_own: sender.is_none_or(|sender| sender as u32 == std::process::id()),
        is_abort: signal == libc::SIGABRT,
        is_handled,
    };
    // SAFETY: it is this thread's own `errno`, which the program must not see the listener change.
    let errno = unsafe { &*libc::__errno_location().cast::<Cell<c_int>>() };
    let kept = Cell::new(errno.get());
    listener(fault, &|| {
        let before = action(signal).sa_sigaction;
        errno.set(kept.get());
        // SAFETY: the flag tells which signature the former handler has.
        unsafe {
            match former.sa_sigaction {
                _ if !is_handled => die_of(signal),
                SIG_IGN => {}
                handler if former.sa_flags & libc::SA_SIGINFO != 0 => {
                    transmute::<sighandler_t, Handler>(handler)(signal, info, context);
                }
                handler => transmute::<sighandler_t, extern "C" fn(c_int)>(handler)(signal),
            }
        }
        kept.set(errno.get());
        // A handler that gives up, as Rust's own does, sets another action and lets the fault recur.
        // `abort` ends the process whatever the handler does.
        let after = action(signal).sa_sigaction;
        after == before && after != SIG_DFL && signal != libc::SIGABRT
    });
    errno.set(kept.get());
}

/// Until [`unwatch_stops`], calls `listener` before a stop signal with no handler ends the process.
pub fn watch_stops(listener: fn()) {
    _ = STOP_LISTENER.set(listener);
    *lock(&STOP_WATCHES) += 1;
    for signal in STOPS {
        if action(signal).sa_sigaction == SIG_DFL {
            set(signal, Some(on_stop));
        }
    }
}

/// Undoes one [`watch_stops`].
pub fn unwatch_stops() {
    let mut watches = lock(&STOP_WATCHES);
    *watches -= 1;
    for signal in STOPS {
        if *watches == 0 && is_handled_by(signal, on_stop) {
            set(signal, None);
        }
    }
}

extern "C" fn on_stop(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
    STOP_LISTENER.get().inspect(|listener| listener());
    // A handler that the program has set since may call this one, and does not want the process to
    // end.
    if is_handled_by(signal, on_stop) || action(signal).sa_sigaction == SIG_DFL {
        die_of(signal);
    }
}

static CHILD: AtomicI32 = AtomicI32::new(0);
/// The signal that asked this process to stop, or 0.
static STOP: AtomicI32 = AtomicI32::new(0);

/// Runs `command` to its end, and passes on to it the signals that would stop this process. Returns
/// its status, its process ID, and whether there was such a signal.
pub fn run_forwarding_stops(command: &mut Command) -> io::Result<(ExitStatus, u32, bool)> {
    CHILD.store(0, SeqCst);
    let former = STOPS.map(|signal| (signal, action(signal)));
    // A signal that is ignored, as under `nohup`, must stay so for the child to inherit that.
    for (signal, _) in former
        .iter()
        .filter(|(_, action)| action.sa_sigaction != SIG_IGN)
    {
        set(*signal, Some(forward));
    }
    let ended = command.spawn().and_then(|mut child| {
        CHILD.store(child.id() as i32, SeqCst);
        if let early @ 1.. = STOP.load(SeqCst) {
            // SAFETY: it takes only numbers.
            unsafe { libc::kill(child.id() as i32, early) };
        }
        Ok((child.wait()?, child.id(), STOP.load(SeqCst) != 0))
    });
    for (signal, action) in former {
        // SAFETY: it is the action that was there.
        unsafe { sigaction(signal, &action, null_mut()) };
    }
    ended
}

extern "C" fn forward(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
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
