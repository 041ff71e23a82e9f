//! The commands' progress bar. It shows only where standard error is a terminal.

use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use tuner_core::score::Score;
use tuner_engine::observer::{Event, Observer};

use super::output;

/// The search that is under way.
struct Search {
    bar: ProgressBar,
    trials: usize,
    failures: usize,
    best: Option<Score>,
}

/// Reports to standard error.
pub fn observer() -> Observer {
    let current = Mutex::new(None::<Search>);
    Arc::new(move |event| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let say = |text: String| match &*current {
            Some(search) => search.bar.suspend(|| output::say(text)),
            None => output::say(text),
        };
        match event {
            Event::Warning(text) => say(format!("warning: {text}")),
            Event::Note(text) => say(format!("note: {text}")),
            Event::Waiting(what) => say(format!("waiting for {what}, which another process holds")),
            Event::Searching {
                plan,
                shape,
                allowance,
            } => {
                let subject = format!("{} {}", plan.id(), plan.describe_shape(shape));
                *current = Some(Search::start(subject, allowance));
            }
            Event::Tried { measurement, .. } => {
                if let Some(search) = &mut *current {
                    search.count(measurement.score());
                }
            }
            Event::Searched => *current = None,
        }
    })
}

impl Search {
    fn start(subject: String, allowance: Duration) -> Self {
        let left = move |state: &ProgressState, text: &mut dyn Write| {
            let left = allowance.saturating_sub(state.elapsed());
            _ = write!(text, "{:.0} s", left.as_secs_f64());
        };
        let style = ProgressStyle::with_template("{prefix:.bold} [{bar:16}] {msg}, ≤ {left} left")
            .expect("the template is fixed")
            .with_key("left", left)
            .progress_chars("=> ");
        let bar = ProgressBar::new(allowance.as_millis() as u64)
            .with_style(style)
            .with_prefix(subject)
            .with_message("0 trials");
        bar.enable_steady_tick(Duration::from_millis(250));
        Self {
            bar,
            trials: 0,
            failures: 0,
            best: None,
        }
    }

    fn count(&mut self, score: Option<Score>) {
        self.trials += 1;
        self.failures += usize::from(score.is_none());
        self.best = self.best.into_iter().chain(score).reduce(Score::min);
        let best = self.best.map_or("none".into(), |best| best.to_string());
        let (trials, failures) = (self.trials, self.failures);
        let bar = &self.bar;
        bar.set_position(bar.elapsed().as_millis() as u64);
        bar.set_message(format!("{trials} trials, {failures} failed, best {best}"));
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
