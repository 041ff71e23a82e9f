//! This process's file of marks.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{SystemTime, UNIX_EPOCH};

use tuner_sys::{fs, lock, process};

use crate::marks;

/// It is locked for as long as the process lives. Writing to it is safe in a signal handler.
pub(crate) struct MarkFile {
    file: File,
    path: PathBuf,
    /// A child of `fork` shares the file, but its exit is not the owner's.
    owner: u32,
    has_trials: AtomicBool,
    has_faults: AtomicBool,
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
        let (folder, owner) = (marks::folder()?, std::process::id());
        fs::create_private(&folder).ok()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        // Readers would take it for a dead process's until it is locked, so it is named last.
        let draft = folder.join(format!("{owner}-{}.new", now.as_nanos()));
        let path = draft.with_extension(marks::EXTENSION);
        let mut options = fs::private_options();
        options.read(true).append(true).create_new(true);
        let mut file = options.open(&draft).ok()?;
        lock::hold_exclusive(&file)
            .and_then(|()| writeln!(file, "{}", marks::HEADER))
            .and_then(|()| std::fs::rename(&draft, &path))
            .inspect_err(|_| _ = std::fs::remove_file(&draft))
            .ok()?;
        process::at_exit(close);
        Some(Self {
            file,
            path,
            owner,
            has_trials: AtomicBool::new(false),
            has_faults: AtomicBool::new(false),
        })
    }

    /// Adds a line in one write, so that threads do not mix theirs. A full disk loses it.
    pub fn write(&self, word: &str, subject: &str, shape: &[u8], note: &[u8]) {
        let (start, subject) = (word.as_bytes(), subject.as_bytes());
        let parts = [start, b"\t", subject, b"\t", shape, b"\t", note, b"\n"];
        _ = (&self.file).write_vectored(&parts.map(IoSlice::new));
        match word {
            "trial" => self.has_trials.store(true, SeqCst),
            "fault" => self.has_faults.store(true, SeqCst),
            _ => {}
        }
    }

    /// Notes that the process ends for a known reason, so that its open trials mean nothing.
    pub fn note_end() {
        if let Some(own) = Self::get().filter(|file| file.is_own())
            && own.has_trials.swap(false, SeqCst)
        {
            _ = (&own.file).write(b"ended\n");
        }
    }

    fn is_own(&self) -> bool {
        self.owner == std::process::id()
    }
}

extern "C" fn close() {
    if let Some(mark_file) = MarkFile::get().filter(|mark_file| mark_file.is_own()) {
        MarkFile::note_end();
        if !mark_file.has_faults.load(SeqCst) {
            _ = std::fs::remove_file(&mark_file.path);
        }
    }
}
