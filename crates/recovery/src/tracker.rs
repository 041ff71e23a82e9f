//! What this process knows of each variant's launches.

use std::io::{Cursor, Write};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use tuner_sys::fs::{self, SystemPath};
use tuner_sys::sync::lock;
use tuner_sys::{cache, signal};

use crate::mark_file::MarkFile;
use crate::marks::{ATTEMPTS, ELSEWHERE, Evidence, Mark, PASSED_ON, Subject};

/// The most fields of a shape that a mark holds.
pub(crate) const MAX_FIELDS: usize = 16;

const UNTRIED: u8 = 0;
const ON_TRIAL: u8 = 1;
const PROVED: u8 = 2;

/// One variant in one scope. It is never freed, so a signal handler can read it with no lock.
pub struct LaunchTracker {
    /// Not zero while a launch may be running. The backend gives the number its meaning.
    pub flight: AtomicUsize,
    /// About how many launches there have been.
    pub launches: AtomicUsize,
    state: AtomicU8,
    shape: [AtomicUsize; MAX_FIELDS],
    /// What one fault takes down: a CUDA context's address, or 0 for the process.
    pub scope: usize,
    blamed: AtomicBool,
    /// The signals on other threads that were recorded against it and not taken back.
    signals_elsewhere: AtomicUsize,
    mark_file: &'static MarkFile,
    subject: String,
    shape_fields: &'static [&'static str],
    /// The file that tells Cargo to build the kernel again.
    stamp: SystemPath,
    /// The trials of earlier processes that were never seen to end.
    unfinished: Vec<Mark>,
    /// The note of its `returned` line, if it was paused after an earlier crash.
    returned: Option<String>,
    next: OnceLock<&'static Self>,
}

static FIRST: OnceLock<&'static LaunchTracker> = OnceLock::new();

/// Every tracker of this process.
pub fn all() -> impl Iterator<Item = &'static LaunchTracker> {
    std::iter::successors(FIRST.get().copied(), |tracker| tracker.next.get().copied())
}

impl LaunchTracker {
    /// The tracker of `subject` in `scope`, which is made on first use.
    pub(crate) fn of(
        subject: &Subject,
        scope: usize,
        shape_fields: &'static [&'static str],
        mut earlier: Vec<Mark>,
        mark_file: &'static MarkFile,
    ) -> Option<&'static Self> {
        static ADDING: Mutex<()> = Mutex::new(());
        let fields = subject.fields();
        let _adding = lock(&ADDING);
        if let Some(known) = all().find(|it| it.scope == scope && it.subject == fields) {
            return Some(known);
        }
        let stamps = cache::folder()?.join("stamps");
        _ = fs::create_private(&stamps);
        let returns = earlier
            .iter()
            .filter_map(|it| it.pause.as_ref()?.returned());
        let returned = returns.min_by_key(|it| it.starts).map(|it| it.note());
        earlier.retain(|mark| matches!(mark.evidence, Evidence::Unfinished(_)));
        let tracker = Box::leak(Box::new(LaunchTracker {
            flight: AtomicUsize::new(0),
            launches: AtomicUsize::new(0),
            // Nothing could take the default's place, so it needs no trial.
            state: AtomicU8::new(if subject.config.is_empty() {
                PROVED
            } else {
                UNTRIED
            }),
            shape: Default::default(),
            scope,
            blamed: AtomicBool::new(false),
            signals_elsewhere: AtomicUsize::new(0),
            mark_file,
            subject: fields,
            shape_fields,
            stamp: SystemPath::new(&stamps.join(&subject.key)).ok()?,
            unfinished: earlier,
            returned,
            next: OnceLock::new(),
        }));
        let end = all().last().map_or(&FIRST, |last| &last.next);
        Some(end.get_or_init(|| tracker))
    }

    /// Whether no launch of it has been seen to finish, and none is being watched.
    #[inline]
    pub fn is_untried(&self) -> bool {
        self.state.load(Relaxed) == UNTRIED
    }

    /// Whether a launch of it may be running.
    pub fn is_in_flight(&self) -> bool {
        self.flight.load(Relaxed) != 0
    }

    /// Whether a fault has been recorded against it.
    pub fn is_blamed(&self) -> bool {
        self.blamed.load(SeqCst)
    }

    /// Remembers the shape of the last launch.
    #[inline]
    pub fn note_shape(&self, shape: &[usize]) {
        for (word, &size) in self.shape.iter().zip(shape) {
            // Threads that only read share the cache line.
            if word.load(Relaxed) != size {
                word.store(size, Relaxed);
            }
        }
    }

    /// Writes a crash mark for the first launch, which stays if the process dies during it. Returns
    /// false if another thread was first.
    #[cold]
    pub fn begin_trial(&self, shape: &[usize]) -> bool {
        let claim = self
            .state
            .compare_exchange(UNTRIED, ON_TRIAL, SeqCst, SeqCst);
        if claim.is_err() {
            return false;
        }
        let earlier = self.unfinished.iter().map(|mark| match mark.evidence {
            Evidence::Unfinished(attempt) => attempt,
            Evidence::Fault(_) => 0,
        });
        let attempt = earlier.max().unwrap_or(0).min(ATTEMPTS) + 1;
        signal::watch_stops(MarkFile::note_end);
        self.write("trial", shape, [&[b'0' + attempt as u8], b""]);
        if attempt >= ATTEMPTS {
            self.stamp.touch();
        }
        true
    }

    /// Takes the mark back. Unless its launch was seen to finish, the next one is on trial again.
    #[cold]
    pub fn end_trial(&self, has_finished: bool) {
        self.write("finished", &[], [b""; 2]);
        signal::unwatch_stops();
        if has_finished {
            for mark in &self.unfinished {
                _ = mark.amend("finished");
            }
        }
        let state = if has_finished { PROVED } else { UNTRIED };
        self.state.store(state, SeqCst);
    }

    /// Records that its last launch was in flight at `fault`. It is safe in a signal handler.
    pub fn blame(&self, fault: &str) {
        self.blame_at(&self.last_shape(), fault);
    }

    pub(crate) fn blame_at(&self, shape: &[usize], fault: &str) {
        if !self.blamed.swap(true, SeqCst) {
            self.write_fault(shape, fault, "");
        }
    }

    /// Records a signal on the thread that runs it. Unless it `is_fatal`, the program may survive it.
    pub(crate) fn blame_signal(&self, shape: &[usize], signal: &str, is_fatal: bool) {
        self.write_fault(shape, signal, if is_fatal { "" } else { PASSED_ON });
    }

    /// Takes one [`Self::blame_signal`] back.
    #[cold]
    pub(crate) fn withdraw_signal(&self) {
        self.write("survived", &[], [b""; 2]);
    }

    /// Records a signal on a thread that it may have started.
    pub(crate) fn blame_signal_elsewhere(&self, signal: &str) {
        self.write_fault(&self.last_shape(), signal, ELSEWHERE);
        self.signals_elsewhere.fetch_add(1, SeqCst);
    }

    /// Takes one [`Self::blame_signal_elsewhere`] back. Returns false if none is left.
    #[inline]
    pub(crate) fn withdraw_signal_elsewhere(&self) -> bool {
        let signals = &self.signals_elsewhere;
        let before = signals.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        let note = [ELSEWHERE.trim_start().as_bytes(), b""];
        before.map(|_| self.write("survived", &[], note)).is_ok()
    }

    /// In a child of `fork`, forgets the parent's launches and faults.
    pub(crate) fn forget_parent(&self) {
        self.flight.store(0, SeqCst);
        self.blamed.store(false, SeqCst);
        self.signals_elsewhere.store(0, SeqCst);
        _ = (self.state).compare_exchange(ON_TRIAL, UNTRIED, SeqCst, SeqCst);
    }

    fn last_shape(&self) -> [usize; MAX_FIELDS] {
        self.shape.each_ref().map(|size| size.load(Relaxed))
    }

    fn write_fault(&self, shape: &[usize], fault: &str, suffix: &str) {
        if let Some(note) = &self.returned {
            self.write("returned", &[], [note.as_bytes(), b""]);
        }
        self.write("fault", shape, [fault, suffix].map(str::as_bytes));
        self.stamp.touch();
    }

    #[cold]
    fn write(&self, word: &str, shape: &[usize], note: [&[u8]; 2]) {
        let mut text = Cursor::new([0; 256]);
        let mut fields = self.shape_fields.iter().zip(shape).enumerate();
        let written = fields.try_for_each(|(index, (name, size))| {
            write!(text, "{}{name} = {size}", if index > 0 { ", " } else { "" })
        });
        // A shape that was cut short could be read as another, so it is left out.
        let len = written.map_or(0, |()| text.position() as usize);
        self.mark_file
            .write(word, &self.subject, &text.get_ref()[..len], note);
    }
}
