//! Counts the shapes that are launched, and adds them to the shape files in `TUNER_RECORD`.
//!
//! The first launches are saved at once, so a short program loses none, however it ends. Later ones
//! are saved by a thread, and at exit.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use tuner_core::shape_file::{self, BY_KEY, Counts, LAUNCHES, MAX_BYTES, UNSAVED};
use tuner_sys::sync::lock;
use tuner_sys::{env, process};

/// How long launches may wait for saves, in all, before the thread takes over.
const SAVING_AT_ONCE: Duration = Duration::from_millis(100);
/// The least time between the thread's saves.
const PAUSE: Duration = Duration::from_millis(50);

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::path::absolute(std::env::var_os(env::RECORD)?).ok()?;
    process::at_exit(save_at_exit);
    process::in_forked_child(forget_parent);
    Some(folder)
});

/// This process's recorder, which is never freed. It is null until the first launch.
static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());

/// What tells a kernel's file, and its columns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kernel {
    /// `name`, or `name::variant`.
    pub id: &'static str,
    pub key: &'static str,
    pub fields: &'static [&'static str],
}

#[derive(Default)]
struct Recorder {
    unsaved: Mutex<BTreeMap<Kernel, Counts>>,
    /// It is locked throughout a save, so that an exit waits for that.
    saver: Mutex<Saver>,
    has_thread: AtomicBool,
}

#[derive(Default)]
struct Saver {
    spent: Duration,
    /// The files that have had their warning.
    warned: BTreeSet<PathBuf>,
    /// Whether the process is exiting, which would cut another save short.
    is_over: bool,
}

/// Whether launches are to be recorded.
pub(crate) fn is_on() -> bool {
    FOLDER.is_some()
}

/// Counts one launch.
pub(crate) fn count(kernel: Kernel, shape: &[usize]) {
    let sizes = shape.iter().map(|&size| i64::try_from(size).ok());
    let Some(shape) = sizes
        .collect::<Option<Vec<_>>>()
        .filter(|it| !it.is_empty())
    else {
        return;
    };
    let recorder = Recorder::current().unwrap_or_else(Recorder::start);
    *lock(&recorder.unsaved)
        .entry(kernel)
        .or_default()
        .entry(shape)
        .or_default() += 1;
    if !recorder.has_thread.load(Relaxed) {
        let mut saver = lock(&recorder.saver);
        recorder.save(&mut saver);
        if saver.spent > SAVING_AT_ONCE && !recorder.has_thread.load(Relaxed) {
            let thread = std::thread::Builder::new().name("tuner-record".into());
            let started = thread.spawn(|| recorder.keep_saving());
            recorder.has_thread.store(started.is_ok(), Relaxed);
        }
    }
}

extern "C" fn save_at_exit() {
    if let Some(recorder) = Recorder::current() {
        let mut saver = lock(&recorder.saver);
        recorder.save(&mut saver);
        saver.is_over = true;
    }
}

/// The parent saves its own counts, and its thread and locks are of no use in a fork.
extern "C" fn forget_parent() {
    RECORDER.store(std::ptr::null_mut(), Release);
}

impl Recorder {
    fn current() -> Option<&'static Self> {
        // SAFETY: it is null, or a box that is never freed.
        unsafe { RECORDER.load(Acquire).as_ref() }
    }

    fn start() -> &'static Self {
        let new = Box::into_raw(Box::default());
        // If another thread was first, its recorder is used and this empty one is leaked.
        _ = RECORDER.compare_exchange(std::ptr::null_mut(), new, AcqRel, Acquire);
        Self::current().expect("only a fork clears it")
    }

    fn keep_saving(&self) {
        loop {
            let took = self.save(&mut lock(&self.saver));
            // A large file is saved less often, to leave the processor to the program.
            std::thread::sleep(PAUSE.max(took * 4));
        }
    }

    /// Saves all counts, and returns how long that took.
    fn save(&self, saver: &mut Saver) -> Duration {
        let start = Instant::now();
        let unsaved = std::mem::take(&mut *lock(&self.unsaved));
        if let Some(folder) = FOLDER.as_ref().filter(|_| !saver.is_over) {
            for (kernel, counts) in &unsaved {
                saver.save(folder, kernel, counts);
            }
        }
        saver.spent += start.elapsed();
        start.elapsed()
    }
}

impl Saver {
    fn save(&mut self, folder: &Path, kernel: &Kernel, counts: &Counts) {
        let name = kernel.id.split("::").next().unwrap_or_default();
        let path = match folder.join(BY_KEY).exists() {
            true => folder.join(format!("{name}.{}.csv", kernel.key)),
            false => folder.join(format!("{name}.csv")),
        };
        let is_reserved = |field: &&str| field.eq_ignore_ascii_case(LAUNCHES);
        let trouble = if kernel.fields.iter().any(is_reserved) {
            format!("a shape file cannot hold a field named `{LAUNCHES}`; rename the field")
        } else {
            match add(&path, kernel, counts) {
                Ok(0) => return,
                Ok(_) => "it is full, so only the shapes that it has are counted".into(),
                Err(error) => {
                    let other = path.with_extension(UNSAVED);
                    match add(&other, kernel, counts) {
                        Ok(_) => format!("{error}. The counts go to {}", other.display()),
                        Err(_) => error.to_string(),
                    }
                }
            }
        };
        if self.warned.insert(path.clone()) {
            let path = path.display();
            crate::error::warn(format_args!("cannot record `{name}` in {path}: {trouble}"));
        }
    }
}

/// Adds `counts` to a file, and returns how many shapes it had no room for.
fn add(path: &Path, kernel: &Kernel, counts: &Counts) -> io::Result<usize> {
    let add = |old: &[u8]| shape_file::add(old, kernel.fields, counts).map_err(io::Error::other);
    tuner_sys::update::update(path, MAX_BYTES, add)
}
