//! Reads the marks that processes left. docs/recovery.md describes them; released ones must stay
//! readable.

mod parse;
mod pause;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tuner_core::device::Device;
use tuner_sys::cache;

pub(crate) use self::parse::ParsedFile;
pub use self::pause::Pause;

/// The first line of a file of marks.
pub(crate) const HEADER: &str = "tuner-marks\t1";

/// The extension of such a file.
pub(crate) const EXTENSION: &str = "marks";

/// The note of a fault that the program reported.
pub(crate) const REPORTED: &str = "the program reported it";

/// What follows a signal's name in a note, if the thread that got it was not running the variant.
pub(crate) const ELSEWHERE: &str = " on another thread";

/// What follows a signal's name in a note, if a handler of the program may have jumped out of the
/// variant and let the program go on.
pub(crate) const PASSED_ON: &str = ", which the program may have handled";

/// So many processes in a row must vanish during a variant's first launch to make it a suspect.
/// One or two may well have been killed from outside.
pub(crate) const ATTEMPTS: u32 = 3;

/// How long a fault stays on file once it excludes no config, for whoever restarts the program.
const KEEP_FAULTS: Duration = Duration::from_secs(3600);

/// Where the marks of all kernels lie.
pub(crate) fn folder() -> Option<PathBuf> {
    Some(cache::folder()?.join("marks"))
}

/// `text` as a field of a line.
pub fn field(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// `device` as a field of a line.
pub fn device_field(device: &Device) -> String {
    // A MIG slice can have the same name as the whole GPU.
    match device.sm_count {
        ..=1 => field(&device.name),
        count => field(&format!("{} with {count} SMs", device.name)),
    }
}

/// One config of one kernel on one model of device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The digest of the kernel's portable key.
    pub key: String,
    /// The device's name, with its number of SMs if it is a GPU.
    pub device: String,
    /// `BM = 64, BN = 128`; empty for the default, which is never a suspect.
    pub config: String,
}

impl Subject {
    /// Whether both are the same config, however tuner.toml orders the parameters.
    pub fn is(&self, other: &Self) -> bool {
        let sorted = |config: &str| {
            let mut parts: Vec<_> = config.split(", ").map(String::from).collect();
            parts.sort();
            parts
        };
        (&self.key, &self.device) == (&other.key, &other.device)
            && sorted(&self.config) == sorted(&other.config)
    }

    /// Its three fields of a line.
    pub fn fields(&self) -> String {
        format!("{}\t{}\t{}", self.key, self.device, self.config)
    }
}

/// A crash mark: the evidence that a dead process left about one subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The process's file.
    pub file: PathBuf,
    /// The config that it is about.
    pub subject: Subject,
    /// `n = 512`
    pub shape: String,
    /// Why that config is marked.
    pub evidence: Evidence,
    /// Whether a re-tune has tried it at that shape.
    pub tried: bool,
    /// How long programs go without the config. `None` if it is confirmed as the cause, and for a
    /// launch that never ended.
    pub pause: Option<Pause>,
}

/// Why a config is marked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// It was in flight at this fault.
    Fault(String),
    /// Its first launch was never seen to end, in so many processes in a row.
    Unfinished(u32),
}

impl Mark {
    /// Whether the program's next start goes without the config.
    pub fn is_suspect(&self) -> bool {
        !matches!(self.evidence, Evidence::Unfinished(..ATTEMPTS))
            && self.pause.as_ref().is_none_or(|pause| pause.left() > 0)
    }

    /// Adds a line about its subject to its file.
    pub fn amend(&self, word: &str) -> std::io::Result<()> {
        self.amend_with(word, "")
    }

    pub(crate) fn amend_with(&self, word: &str, note: &str) -> std::io::Result<()> {
        // The first line end closes a line that was cut short.
        let line = format!("\n{word}\t{}\t\t{note}\n", self.subject.fields());
        let mut file = File::options().append(true).open(&self.file)?;
        file.write_all(line.as_bytes())
    }
}

/// The files of all processes, living and dead, in a fixed order.
pub(crate) fn files() -> Vec<PathBuf> {
    let entries = folder().and_then(|folder| folder.read_dir().ok());
    let mut files: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some(EXTENSION.as_ref()))
        .collect();
    files.sort();
    files
}

/// The file at `path`, which is deleted if it has no marks. It fails if its process lives.
fn read_if_dead(path: &Path) -> std::io::Result<Option<ParsedFile>> {
    let Ok(mut file) = File::open(path) else {
        return Ok(None);
    };
    // A process holds its file's lock for life. Readers take it shared, so as not to block each
    // other.
    tuner_sys::lock::hold_shared(&file)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
    Ok(ParsedFile::parse(path, &bytes).inspect(|parsed| {
        if parsed.marks.is_empty() && (!parsed.faulted || age() > Some(KEEP_FAULTS)) {
            _ = std::fs::remove_file(path);
        }
    }))
}

/// The marks that dead processes left for the kernel with this key.
pub fn against(key: &str) -> Vec<Mark> {
    let (mut living, mut dead) = (Vec::new(), BTreeMap::new());
    for path in files() {
        let name = path.file_name().unwrap_or_default().display().to_string();
        match read_if_dead(&path) {
            Ok(parsed) => dead.extend(parsed.map(|parsed| (name, parsed))),
            Err(_) => living.push(name),
        }
    }
    let update = |mut mark: Mark| {
        let Some(mut pause) = mark.pause.take() else {
            return Some(mark);
        };
        let ended = pause.processes.iter().filter(|it| !living.contains(it));
        pause.starts = ended.count() as u32;
        let later = pause.processes.iter().flat_map(|it| dead.get_key_value(it));
        let later = Vec::from_iter(later.filter(|(_, parsed)| parsed.repeats_without(&mark)));
        // The same fault with no winner in flight shows another cause.
        if pause.is_long_over() || later.iter().any(|(_, parsed)| parsed.has_only_defaults()) {
            _ = mark.amend("cleared");
            return None;
        }
        // With another winner in flight, both may be at fault. If each cleared the other, they would
        // take turns to crash the program for ever.
        for (name, _) in later {
            if pause.recurrences.insert(name.clone()) {
                _ = mark.amend_with("recurred", name);
            }
        }
        mark.pause = Some(pause);
        Some(mark)
    };
    // Other kernels' marks are updated too, since the files that clear them are not kept long.
    let marks = dead.values().flat_map(|parsed| parsed.marks.clone());
    let marks = marks.filter_map(update);
    marks.filter(|mark| mark.subject.key == key).collect()
}

#[cfg(test)]
mod tests;
