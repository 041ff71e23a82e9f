//! How long a program does without a suspect that may be innocent.
//!
//! A CUDA fault does not name its kernel, so all that are in flight become suspects. Each is paused
//! for a few starts, and they come back at different starts. If the fault recurs, the one that came
//! back last is the likely cause, and only its pause grows.

use std::collections::BTreeSet;

/// The first pause of a suspect that was alone in flight.
const ALONE: u32 = 8;

/// The first pauses of several suspects, which take these in turn.
const AMONG_SEVERAL: [u32; 3] = [2, 3, 4];

/// How many times longer the next pause is, and the longest.
const GROWTH: u32 = 4;
const LONGEST: u32 = 1000;

/// A pause shows nothing if its fault recurred without the suspect in one of so many starts.
const RECURS_OFTEN: usize = 8;

/// So many starts after a pause, the crash is forgotten.
const FORGET_AFTER: u32 = 100;

/// The starts of a program that go without a suspect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// How many there are.
    pub(super) length: u32,
    /// The starts since the crash whose process has ended.
    pub(super) starts: u32,
    /// The names of the files of all processes that have started since.
    pub(crate) processes: BTreeSet<String>,
    /// Those of them that met the same fault without the suspect.
    pub(super) recurrences: BTreeSet<String>,
}

/// What a process knew of a variant whose pause was over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Return {
    /// The length of that pause.
    pub pause: u32,
    /// The starts since its end.
    pub starts: u32,
    /// How many starts since the crash met the same fault without it.
    pub recurrences: usize,
}

impl Return {
    /// Reads what [`Self::note`] wrote.
    pub fn parse(note: &str) -> Option<Self> {
        let mut numbers = note.split(' ');
        Some(Self {
            pause: numbers.next()?.parse().ok()?,
            starts: numbers.next()?.parse().ok()?,
            recurrences: numbers.next().map_or(Ok(0), str::parse).ok()?,
        })
    }

    /// The note of a `returned` line.
    pub fn note(self) -> String {
        format!("{} {} {}", self.pause, self.starts, self.recurrences)
    }

    /// Whether the program ran well for long without the variant.
    fn follows_good_starts(self) -> bool {
        self.pause >= ALONE && self.recurrences.saturating_mul(RECURS_OFTEN) < self.pause as usize
    }
}

impl Pause {
    /// The pause of the variant at `index`, of those that were in flight at one crash. Each has its
    /// return if it was paused before. `None` if that variant is confirmed as the cause.
    pub(super) fn after_crash(in_flight: &[Option<Return>], index: usize) -> Option<Self> {
        let first = match in_flight.len() {
            1 => ALONE,
            _ => AMONG_SEVERAL[index % AMONG_SEVERAL.len()],
        };
        let returns = || in_flight.iter().flatten();
        let latest = returns().map(|it| it.starts).min();
        let length = match in_flight[index].filter(|own| Some(own.starts) == latest) {
            None => first,
            Some(own) => {
                // The program ran well for long without it, and crashed as soon as it had it again.
                let is_only = returns().filter(|it| it.starts == 0).count() == 1;
                if own.starts == 0 && own.follows_good_starts() && is_only {
                    return None;
                }
                own.pause.saturating_mul(GROWTH).clamp(first, LONGEST) + index as u32
            }
        };
        Some(Self {
            length,
            ..Self::default()
        })
    }

    /// How many more starts go without the suspect.
    pub fn left(&self) -> u32 {
        self.length.saturating_sub(self.starts)
    }

    /// `None` until it is over.
    pub(crate) fn returned(&self) -> Option<Return> {
        Some(Return {
            pause: self.length,
            starts: self.starts.checked_sub(self.length)?,
            recurrences: self.recurrences.len(),
        })
    }

    pub(super) fn is_long_over(&self) -> bool {
        self.returned().is_some_and(|it| it.starts >= FORGET_AFTER)
    }
}
