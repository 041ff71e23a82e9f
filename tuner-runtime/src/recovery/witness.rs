//! What this process knows of each variant's launches.

use std::ffi::CString;
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use super::ledger::Ledger;
use super::marks::{self, ATTEMPTS, Evidence, Mark, Subject};
use super::{lock, signals};
use crate::cache;
use crate::device::Device;
use crate::launch::embedded::Spec;

/// The most fields of a shape that a mark holds.
pub(super) const MAX_FIELDS: usize = 16;

const UNTRIED: u8 = 0;
const ON_TRIAL: u8 = 1;
const PROVED: u8 = 2;

/// One variant in one scope. It is never freed, so a signal handler can read it with no lock.
pub struct Witness {
    /// Not zero while a launch may be running. The backend gives the number its meaning.
    pub(crate) flight: AtomicUsize,
    /// About how many launches there have been.
    #[cfg(feature = "cuda")]
    pub(crate) launches: AtomicUsize,
    state: AtomicU8,
    shape: [AtomicUsize; MAX_FIELDS],
    /// What one fault takes down: a CUDA context's address, or 0 for the process.
    pub(crate) scope: usize,
    blamed: AtomicBool,
    ledger: &'static Ledger,
    subject: String,
    shape_fields: &'static [&'static str],
    /// The file that tells Cargo to build the kernel again.
    stamp: CString,
    /// The trials of earlier processes that were never seen to end.
    unfinished: Vec<Mark>,
    next: OnceLock<&'static Self>,
}

static FIRST: OnceLock<&'static Witness> = OnceLock::new();

/// Every witness of this process.
pub(crate) fn all() -> impl Iterator<Item = &'static Witness> {
    std::iter::successors(FIRST.get().copied(), |witness| witness.next.get().copied())
}

/// What dead processes hold against one kernel on one device.
pub(crate) struct Docket {
    default: Subject,
    marks: Vec<Mark>,
    shape_fields: &'static [&'static str],
    scope: usize,
}

impl Docket {
    pub fn read<K: Spec>(device: &Device, scope: usize) -> Self {
        // A slice of a GPU can bear the name of the whole.
        let device = match device.sm_count {
            ..=1 => device.name.to_string(),
            count => format!("{} with {count} SMs", device.name),
        };
        Self {
            default: Subject {
                key: K::KEY.into(),
                device: marks::field(&device),
                config: String::new(),
            },
            marks: marks::against(K::KEY),
            shape_fields: K::SHAPE_FIELDS,
            scope,
        }
    }

    fn subject(&self, config: &str) -> Subject {
        Subject {
            config: marks::field(config),
            ..self.default.clone()
        }
    }

    fn against(&self, config: &str) -> impl Iterator<Item = &Mark> {
        let subject = self.subject(config);
        let marks = self.marks.iter();
        marks.filter(move |mark| mark.subject.is(&subject))
    }

    /// The marks on this device.
    #[cfg(feature = "tune")]
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        let marks = self.marks.iter();
        marks.filter(|mark| mark.subject.device == self.default.device)
    }

    pub fn suspects(&self, config: &str) -> bool {
        self.against(config).any(Mark::is_suspect)
    }

    /// The witness of `config`, or of the default if that is empty; `None` with no usable cache.
    pub fn witness(&self, config: &str) -> Option<&'static Witness> {
        static ADDING: Mutex<()> = Mutex::new(());
        let (ledger, subject) = (Ledger::open()?, self.subject(config).fields());
        let _adding = lock(&ADDING);
        if let Some(known) = all().find(|it| it.scope == self.scope && it.subject == subject) {
            return Some(known);
        }
        let stamps = cache::folder()?.join("stamps");
        _ = cache::create_private(&stamps);
        let witness = Box::leak(Box::new(Witness {
            flight: AtomicUsize::new(0),
            #[cfg(feature = "cuda")]
            launches: AtomicUsize::new(0),
            // Nothing could take the default's place, so it needs no trial.
            state: AtomicU8::new(if config.is_empty() { PROVED } else { UNTRIED }),
            shape: Default::default(),
            scope: self.scope,
            blamed: AtomicBool::new(false),
            ledger,
            subject,
            shape_fields: self.shape_fields,
            stamp: CString::new(stamps.join(&self.default.key).into_os_string().into_vec()).ok()?,
            unfinished: self.against(config).cloned().collect(),
            next: OnceLock::new(),
        }));
        let end = all().last().map_or(&FIRST, |last| &last.next);
        Some(end.get_or_init(|| witness))
    }
}

impl Witness {
    #[inline]
    pub(crate) fn is_untried(&self) -> bool {
        self.state.load(Relaxed) == UNTRIED
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.flight.load(Relaxed) != 0
    }

    pub(crate) fn is_blamed(&self) -> bool {
        self.blamed.load(SeqCst)
    }

    /// Remembers the shape of the last launch.
    #[inline]
    pub(crate) fn note_shape(&self, shape: &[usize]) {
        for (word, &size) in self.shape.iter().zip(shape) {
            // Threads that only read share the cache line.
            if word.load(Relaxed) != size {
                word.store(size, Relaxed);
            }
        }
    }

    /// Marks the variant as on trial, unless another thread was first.
    #[cold]
    pub(crate) fn begin_trial(&self, shape: &[usize]) -> bool {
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
        signals::enter_trial();
        self.write("trial", shape, &[b'0' + attempt as u8]);
        if attempt >= ATTEMPTS {
            self.touch_stamp();
        }
        true
    }

    /// Takes the mark back. Unless its launch was seen to finish, the next one is on trial again.
    #[cold]
    pub(crate) fn end_trial(&self, has_finished: bool) {
        self.write("finished", &[], &[]);
        signals::leave_trial();
        if has_finished {
            for mark in &self.unfinished {
                _ = mark.amend("finished");
            }
        }
        let state = if has_finished { PROVED } else { UNTRIED };
        self.state.store(state, SeqCst);
    }

    /// Records that its last launch was in flight at `fault`. It suits a signal handler.
    pub(crate) fn blame(&self, fault: &str) {
        self.blame_at(&self.shape.each_ref().map(|size| size.load(Relaxed)), fault);
    }

    pub(super) fn blame_at(&self, shape: &[usize], fault: &str) {
        if !self.blamed.swap(true, SeqCst) {
            self.write("fault", shape, fault.as_bytes());
            self.touch_stamp();
        }
    }

    fn write(&self, word: &str, shape: &[usize], note: &[u8]) {
        let mut text = Cursor::new([0; 256]);
        let mut fields = self.shape_fields.iter().zip(shape).enumerate();
        let written = fields.try_for_each(|(index, (name, size))| {
            write!(text, "{}{name} = {size}", if index > 0 { ", " } else { "" })
        });
        // Half a shape would be another shape.
        let len = written.map_or(0, |()| text.position() as usize);
        self.ledger
            .write(word, &self.subject, &text.get_ref()[..len], note);
    }

    fn touch_stamp(&self) {
        let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_CLOEXEC;
        // SAFETY: a C string, and a descriptor that is this function's own.
        unsafe {
            let file = libc::open(self.stamp.as_ptr(), flags, 0o600);
            if file >= 0 {
                libc::futimens(file, std::ptr::null());
                libc::close(file);
            }
        }
    }
}
