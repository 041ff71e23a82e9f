//! Reads one process's file of marks.

use std::path::Path;

use super::pause::{Pause, Return};
use super::{ELSEWHERE, Evidence, Mark, PASSED_ON, REPORTED, Subject};

/// The result of reading one process's file.
pub(crate) struct ParsedFile {
    pub marks: Vec<Mark>,
    /// Whether the process saw a kernel's fault, even one of the default.
    pub faulted: bool,
    /// One for each variant that was in flight at a fault, even a default or one that was cleared.
    faults: Vec<Mark>,
}

/// The lines of a file, sorted by what they say.
#[derive(Default)]
struct Lines<'a> {
    trials: Vec<Mark>,
    faults: Vec<Mark>,
    /// Each with its kind and its note.
    others: Vec<(&'a str, Subject, &'a str)>,
}

impl Mark {
    /// The note of its `fault` line, without [`PASSED_ON`].
    fn fault(&self) -> &str {
        match &self.evidence {
            Evidence::Fault(note) => note.trim_end_matches(PASSED_ON),
            Evidence::Unfinished(_) => "",
        }
    }

    /// Whether it is about a signal that the program may have survived.
    fn was_passed_on(&self) -> bool {
        matches!(&self.evidence, Evidence::Fault(note) if note.ends_with(PASSED_ON))
    }

    /// Whether the variant raised a signal that ended the program.
    fn is_fatal_signal(&self) -> bool {
        self.is_signal(false) && !self.was_passed_on()
    }

    /// Whether it is about a signal, on the thread that ran the variant or `elsewhere`.
    fn is_signal(&self, elsewhere: bool) -> bool {
        self.fault().starts_with("SIG") && self.fault().ends_with(ELSEWHERE) == elsewhere
    }
}

impl<'a> Lines<'a> {
    fn read(file: &Path, text: &'a str) -> Option<Self> {
        let mut read = Self::default();
        let lines = text.split_inclusive('\n');
        for line in lines.filter_map(|line| line.strip_suffix('\n')) {
            let fields: Vec<_> = line.split('\t').collect();
            let [word, key, device, config, shape, note] = fields[..] else {
                match fields[..] {
                    ["tuner-marks", version] if version.parse().is_ok_and(|n: u32| n > 1) => {
                        return None;
                    }
                    ["ended"] => read.trials.clear(),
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
                pause: None,
            };
            match word {
                "trial" => {
                    let attempt = note.parse().unwrap_or(1);
                    read.trials.push(mark(Evidence::Unfinished(attempt)));
                }
                "finished" => read.trials.retain(|mark| mark.subject != subject),
                "fault" => read.faults.push(mark(Evidence::Fault(note.into()))),
                "survived" => {
                    let is_it = |it: &Mark| it.subject == subject && it.is_signal(!note.is_empty());
                    if let Some(last) = read.faults.iter().rposition(is_it) {
                        read.faults.remove(last);
                    }
                }
                _ => read.others.push((word, subject, note)),
            }
        }
        Some(read)
    }

    /// The notes of the lines of this `kind` about `subject`.
    fn notes(&self, kind: &str, subject: &Subject) -> Vec<&'a str> {
        let lines = self.others.iter();
        let own = lines.filter(|(word, about, _)| *word == kind && about == subject);
        own.map(|&(.., note)| note).collect()
    }

    fn has(&self, kind: &str, subject: &Subject) -> bool {
        !self.notes(kind, subject).is_empty()
    }

    /// One mark for each variant that was in flight at a fault, with its pause.
    fn suspects_of_faults(&self) -> Vec<Mark> {
        let mut marks: Vec<Mark> = Vec::new();
        let certainty = |mark: &Mark| (mark.is_fatal_signal(), !mark.was_passed_on());
        for fault in &self.faults {
            match marks.iter_mut().find(|it| it.subject == fault.subject) {
                None => marks.push(fault.clone()),
                Some(known) if certainty(fault) > certainty(known) => {
                    *known = fault.clone();
                }
                Some(_) => {}
            }
        }
        let returned = |mark: &Mark| Return::parse(self.notes("returned", &mark.subject).last()?);
        let in_flight: Vec<_> = marks.iter().map(returned).collect();
        for (index, mark) in marks.iter_mut().enumerate() {
            let is_confirmed = mark.is_fatal_signal()
                || (mark.fault() == REPORTED && in_flight.len() == 1)
                || self.has("cause", &mark.subject);
            let names = |kind| {
                self.notes(kind, &mark.subject)
                    .into_iter()
                    .map(String::from)
            };
            let pause = Pause::after_crash(&in_flight, index).filter(|_| !is_confirmed);
            mark.pause = pause.map(|pause| Pause {
                processes: names("started").collect(),
                recurrences: names("recurred").collect(),
                ..pause
            });
        }
        marks
    }
}

impl ParsedFile {
    /// `None` if a later release wrote it. Damage costs only the lines that it touches.
    pub fn parse(file: &Path, bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let lines = Lines::read(file, &text)?;
        let faults = lines.suspects_of_faults();
        let has_no_fault = |trial: &&Mark| !faults.iter().any(|it| it.subject == trial.subject);
        let trials = lines.trials.iter().filter(has_no_fault);
        let mut marks: Vec<_> = trials.chain(&faults).cloned().collect();
        let has_cause = lines.others.iter().any(|(word, ..)| *word == "cause");
        marks.retain_mut(|mark| {
            let is_cause = lines.has("cause", &mark.subject);
            mark.tried = is_cause || lines.has("tried", &mark.subject);
            !mark.subject.config.is_empty()
                && !lines.has("cleared", &mark.subject)
                && (is_cause || !has_cause)
        });
        Some(Self {
            marks,
            faulted: !faults.is_empty(),
            faults,
        })
    }

    /// Whether the process met the fault of `mark` while that variant was not in flight.
    pub fn repeats_without(&self, mark: &Mark) -> bool {
        self.faults.iter().any(|it| it.fault() == mark.fault())
            && !self.faults.iter().any(|it| it.subject.is(&mark.subject))
    }

    /// Whether nothing but defaults was in flight at its faults.
    pub fn has_only_defaults(&self) -> bool {
        self.faults.iter().all(|it| it.subject.config.is_empty())
    }
}
