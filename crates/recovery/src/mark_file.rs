//! This process's file of marks.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tuner_sys::own_file::OwnFile;
use tuner_sys::process;

use crate::marks;

/// It is locked for as long as the process lives. Writing to it is safe in a signal handler.
pub(crate) struct MarkFile {
    file: OwnFile,
    has_trials: AtomicBool,
    /// The faults that were written and not taken back.
    faults: AtomicUsize,
}

static MARK_FILE: OnceLock<Option<MarkFile>> = OnceLock::new();

impl MarkFile {
    /// This process's file, which the first call makes; `None` if the cache cannot be written or
    /// locked.
    pub fn open() -> Option<&'static Self> {
        MARK_FILE.get_or_init(Self::create).as_ref()
    }

    /// The file, if it is open.
    fn get() -> Option<&'static Self> {
        MARK_FILE.get()?.as_ref()
    }

    fn create() -> Option<Self> {
        let file = OwnFile::create(&marks::folder()?, marks::EXTENSION, marks::HEADER)?;
        process::at_exit(close);
        Some(Self {
            file,
            has_trials: AtomicBool::new(false),
            faults: AtomicUsize::new(0),
        })
    }

    /// Its name. A child of `fork` gets a file for it.
    pub fn name(&self) -> Option<String> {
        self.file.append([]);
        self.file.name()
    }

    /// Adds a line, whose note is in two parts.
    pub fn write(&self, word: &str, subject: &str, shape: &[u8], note: [&[u8]; 2]) {
        let (start, subject, [note, rest]) = (word.as_bytes(), subject.as_bytes(), note);
        let tab = b"\t";
        (self.file).append([start, tab, subject, tab, shape, tab, note, rest, b"\n"]);
        match word {
            "trial" => self.has_trials.store(true, SeqCst),
            "fault" => _ = self.faults.fetch_add(1, SeqCst),
            "survived" => _ = self.faults.fetch_sub(1, SeqCst),
            _ => {}
        }
    }

    /// Notes that the process ends for a known reason, so that its open trials mean nothing.
    pub fn note_end() {
        if let Some(own) = Self::get()
            && own.has_trials.swap(false, SeqCst)
        {
            own.file.append([b"ended\n"]);
        }
    }

    /// In a child of `fork`, makes its own file now rather than at its first line.
    pub fn make_in_child() {
        if let Some(own) = Self::get() {
            own.file.append([]);
        }
    }

    /// In a child of `fork`, leaves the parent's file. The child's first line starts its own.
    pub fn leave_parents() {
        if let Some(own) = Self::get() {
            own.file.close_inherited();
            own.has_trials.store(false, SeqCst);
            own.faults.store(0, SeqCst);
        }
    }
}

extern "C" fn close() {
    MarkFile::note_end();
    if let Some(own) = MarkFile::get().filter(|own| own.faults.load(SeqCst) == 0) {
        own.file.remove();
    }
}
