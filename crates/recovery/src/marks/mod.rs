//! Reads the marks that processes left. docs/recovery.md describes them; released ones must stay
//! readable.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tuner_sys::cache;

/// The first line of a file of marks.
pub(crate) const HEADER: &str = "tuner-marks\t1";

/// The extension of such a file.
pub(crate) const EXTENSION: &str = "marks";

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
    /// Whether the evidence is enough to exclude the config.
    pub fn is_suspect(&self) -> bool {
        !matches!(self.evidence, Evidence::Unfinished(..ATTEMPTS))
    }

    /// Adds a line about its subject to its file.
    pub fn amend(&self, word: &str) -> std::io::Result<()> {
        // The first line end closes a line that was cut short.
        let line = format!("\n{word}\t{}\t\t\n", self.subject.fields());
        let mut file = File::options().append(true).open(&self.file)?;
        file.write_all(line.as_bytes())
    }
}

/// The result of reading one process's file.
#[derive(Default)]
pub(crate) struct ParsedFile {
    pub marks: Vec<Mark>,
    /// Whether the process saw a kernel's fault, even one of the default.
    pub faulted: bool,
}

impl ParsedFile {
    /// `None` if a later release wrote it. Damage costs only the lines that it touches.
    pub fn parse(file: &Path, bytes: &[u8]) -> Option<Self> {
        let mut parsed = Self::default();
        let mut causes = Vec::new();
        let text = String::from_utf8_lossy(bytes);
        let lines = text.split_inclusive('\n');
        for line in lines.filter_map(|line| line.strip_suffix('\n')) {
            let marks = &mut parsed.marks;
            let is_fault = |mark: &Mark| matches!(mark.evidence, Evidence::Fault(_));
            let fields: Vec<_> = line.split('\t').collect();
            let [word, key, device, config, shape, note] = fields[..] else {
                match fields[..] {
                    ["tuner-marks", version] if version.parse().is_ok_and(|n: u32| n > 1) => {
                        return None;
                    }
                    ["ended"] => marks.retain(is_fault),
                    _ => {}
                }
                continue;
            };
            let subject = Subject {
                key: key.into(),
                device: device.into(),
                config: config.into(),
            };
            let mark = |evidence| Mark {
                file: file.into(),
                subject: subject.clone(),
                shape: shape.into(),
                evidence,
                tried: false,
            };
            match word {
                "trial" => marks.push(mark(Evidence::Unfinished(note.parse().unwrap_or(1)))),
                "finished" => marks.retain(|mark| is_fault(mark) || mark.subject != subject),
                "fault" => {
                    parsed.faulted = true;
                    marks.retain(|mark| mark.subject != subject);
                    marks.push(mark(Evidence::Fault(note.into())));
                }
                "tried" | "cause" => {
                    let own = marks.iter_mut().filter(|mark| mark.subject == subject);
                    own.for_each(|mark| mark.tried = true);
                    causes.extend((word == "cause").then_some(subject));
                }
                "cleared" => marks.retain(|mark| mark.subject != subject),
                _ => {}
            }
        }
        parsed.marks.retain(|mark| {
            !mark.subject.config.is_empty() && (causes.is_empty() || causes.contains(&mark.subject))
        });
        Some(parsed)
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

/// The marks that dead processes left for the kernel with this key. It deletes files with no marks.
pub fn against(key: &str) -> Vec<Mark> {
    let read = |path: PathBuf| {
        let mut file = File::open(&path).ok()?;
        // A process holds its file's lock for life. Readers take it shared, so as not to block each
        // other.
        tuner_sys::lock::hold_shared(&file).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let ParsedFile { marks, faulted } = ParsedFile::parse(&path, &bytes)?;
        let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
        if marks.is_empty() && (!faulted || age() > Some(KEEP_FAULTS)) {
            _ = std::fs::remove_file(&path);
        }
        Some(marks)
    };
    let marks = files().into_iter().filter_map(read).flatten();
    marks.filter(|mark| mark.subject.key == key).collect()
}

#[cfg(test)]
mod tests;
