//! Progress during a build. Cargo shows nothing of a script until it ends, so a long one writes to
//! the terminal itself, and every one keeps a log.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tuner_core::score::Score;
use tuner_engine::observer::{Event, Observer};

use super::cargo;

/// The least time between two lines on the terminal, and before the first.
const QUIET: Duration = Duration::from_secs(5);

struct Progress {
    log: Option<File>,
    terminal: Option<File>,
    last_line: Instant,
    subject: String,
    trials: usize,
    best: Option<Score>,
}

/// Reports to the terminal, to Cargo's warnings and to `tuner.log` in `out_dir`.
pub fn observer(out_dir: &Path) -> Observer {
    let progress = Mutex::new(Progress {
        log: File::create(out_dir.join("tuner.log")).ok(),
        terminal: tuner_sys::fs::terminal().ok(),
        last_line: Instant::now(),
        subject: String::new(),
        trials: 0,
        best: None,
    });
    Arc::new(move |event| {
        let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.report(event)
    })
}

impl Progress {
    fn report(&mut self, event: Event) {
        let line = match event {
            Event::Warning(text) => {
                cargo::warn(text);
                format!("warning: {text}")
            }
            Event::Note(text) => format!("note: {text}"),
            Event::Waiting(what) => {
                let line = format!("waiting for {what}, which another process holds");
                self.show(&line);
                eprintln!("{line}");
                line
            }
            Event::Searching {
                plan,
                shape,
                allowance,
            } => {
                self.subject = format!("{} ({})", plan.id(), plan.describe_shape(shape));
                (self.trials, self.best) = (0, None);
                format!("tuning {} for at most {allowance:.1?}", self.subject)
            }
            Event::Tried {
                plan,
                config,
                measurement,
            } => {
                self.trials += 1;
                let score = measurement.score();
                self.best = self.best.into_iter().chain(score).reduce(Score::min);
                if let Some(best) = self.best.filter(|_| self.last_line.elapsed() > QUIET) {
                    let (subject, trials) = (&self.subject, self.trials);
                    self.show(&format!("{subject}: {trials} trials, best {best}"));
                }
                let result = score.map_or(measurement.detail.clone(), |it| it.to_string());
                let config = plan.describe_config(config);
                format!("  {config}: {} {result}", measurement.outcome)
            }
            Event::Searched => format!("tuned {} in {} trials", self.subject, self.trials),
        };
        if let Some(log) = &mut self.log {
            _ = log.write_all(format!("{line}\n").as_bytes());
        }
    }

    fn show(&mut self, line: &str) {
        self.last_line = Instant::now();
        if let Some(terminal) = &mut self.terminal {
            // Over Cargo's progress bar, which it draws again.
            _ = terminal.write_all(format!("\r\x1b[K{:>12} {line}\n", "Tuning").as_bytes());
        }
    }
}
