//! The crash marks that earlier processes left for one kernel.

use tuner_core::device::Device;

use crate::faults;
use crate::mark_file::MarkFile;
use crate::marks::{self, Mark, Subject};
use crate::tracker::LaunchTracker;

/// The crash marks of one kernel, as they apply to one device.
pub struct CrashHistory {
    default: Subject,
    marks: Vec<Mark>,
    shape_fields: &'static [&'static str],
    scope: usize,
}

impl CrashHistory {
    /// Reads the marks of the kernel with this `key`. See [`LaunchTracker::scope`] for `scope`.
    pub fn read(
        key: &str,
        shape_fields: &'static [&'static str],
        device: &Device,
        scope: usize,
    ) -> Self {
        Self {
            default: Subject {
                key: key.into(),
                device: marks::device_field(device),
                config: String::new(),
            },
            marks: marks::against(key),
            shape_fields,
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
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        let marks = self.marks.iter();
        marks.filter(|mark| mark.subject.device == self.default.device)
    }

    /// Whether `config` is a suspect on this device.
    pub fn suspects(&self, config: &str) -> bool {
        self.against(config).any(Mark::is_suspect)
    }

    /// Counts this process as a start towards the end of each pause, once it has ended.
    pub fn count_start(&self) {
        for mark in self.marks() {
            if let Some(pause) = &mark.pause
                && let Some(name) = MarkFile::open().and_then(MarkFile::name)
                && !pause.processes.contains(&name)
            {
                _ = mark.amend_with("started", &name);
            }
        }
    }

    /// The tracker of `config`, or of the default if that is empty; `None` with no usable cache.
    pub fn tracker(&self, config: &str) -> Option<&'static LaunchTracker> {
        let mark_file = MarkFile::open()?;
        faults::watch_process();
        let earlier = self.against(config).cloned().collect();
        LaunchTracker::of(
            &self.subject(config),
            self.scope,
            self.shape_fields,
            earlier,
            mark_file,
        )
    }
}
