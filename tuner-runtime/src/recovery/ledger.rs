//! This process's file of marks.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use super::{marks, signals};
use crate::cache;

/// It is locked for as long as the process lives. All that writes to it suits a signal handler.
pub(super) struct Ledger {
    file: File,
    path: PathBuf,
    /// A child of `fork` shares the file, but its exit is not the owner's.
    owner: u32,
    has_trials: AtomicBool,
    has_faults: AtomicBool,
}

static LEDGER: OnceLock<Option<Ledger>> = OnceLock::new();

impl Ledger {
    /// The ledger, which the first call makes; `None` if the cache cannot be written or locked.
    pub fn open() -> Option<&'static Self> {
        let create = || Self::create().inspect(|_| signals::catch_faults());
        LEDGER.get_or_init(create).as_ref()
    }

    /// The ledger, if it is open.
    pub fn get() -> Option<&'static Self> {
        LEDGER.get()?.as_ref()
    }

    fn create() -> Option<Self> {
        let (folder, owner) = (marks::folder()?, std::process::id());
        cache::create_private(&folder).ok()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        // Readers would take it for a dead process's until it is locked, so it is named last.
        let draft = folder.join(format!("{owner}-{}.new", now.as_nanos()));
        let path = draft.with_extension(marks::EXTENSION);
        let mut options = File::options();
        options.read(true).append(true).create_new(true).mode(0o600);
        let mut file = options.open(&draft).ok()?;
        fs2::FileExt::try_lock_exclusive(&file)
            .and_then(|()| writeln!(file, "{}", marks::HEADER))
            .and_then(|()| std::fs::rename(&draft, &path))
            .inspect_err(|_| _ = std::fs::remove_file(&draft))
            .ok()?;
        // SAFETY: it only keeps the function's address.
        unsafe { libc::atexit(close) };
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
    pub fn note_end(&self) {
        if self.is_own() && self.has_trials.swap(false, SeqCst) {
            _ = (&self.file).write(b"ended\n");
        }
    }

    fn is_own(&self) -> bool {
        self.owner == std::process::id()
    }
}

extern "C" fn close() {
    if let Some(ledger) = Ledger::get().filter(|ledger| ledger.is_own()) {
        ledger.note_end();
        if !ledger.has_faults.load(SeqCst) {
            _ = std::fs::remove_file(&ledger.path);
        }
    }
}
