//! What this process knows of each variant's launches.

use std::io::{Cursor, Write};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use tuner_sys::fs::{self, SystemPath};
use tuner_sys::sync::lock;
use tuner_sys::{cache, signal};

use crate::mark_file::MarkFile;
use crate::marks::{ATTEMPTS, Evidence, Mark, Subject};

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
    mark_file: &'static MarkFile,
    subject: String,
    shape_fields: &'static [&'static str],
    /// The file that tells Cargo to build the kernel again.
    stamp: SystemPath,
    /// The trials of earlier processes that were never seen to end.
    unfinished: Vec<Mark>,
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
        unfinished: Vec<Mark>,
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
            mark_file,
            subject: fields,
            shape_fields,
            stamp: SystemPath::new(&stamps.join(&subject.key)).ok()?,
            unfinished,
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
        self.write("trial", shape, &[b'0' + attempt as u8]);
        if attempt >= ATTEMPTS {
            self.stamp.touch();
        }
        true
    }

    /// Takes the mark back. Unless its launch was seen to finish, the next one is on trial again.
    #[cold]
    pub fn end_trial(&self, has_finished: bool) {
        self.write("finished", &[], &[]);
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
        self.blame_at(&self.shape.each_ref().map(|size| size.load(Relaxed)), fault);
    }

    pub(crate) fn blame_at(&self, shape: &[usize], fault: &str) {
        if !self.blamed.swap(true, SeqCst) {
            self.write("fault", shape, fault.as_bytes());
            self.stamp.touch();
        }
    }

    fn write(&self, word: &str, shape: &[usize], note: &[u8]) {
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
