//! A group's locks. It takes all or none, so that two groups never wait for each other.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tuner_sys::fs;
use tuner_sys::lock::Lock;

use crate::collective::Collective;
use crate::engine::Engine;
use crate::engine::locks::LOCK_TIMEOUT;
use crate::error::{Error, Result};
use crate::observer::Event;

/// Whether this is the lowest of the ranks for which `path` is one and the same file. Paths cannot
/// tell, with network file systems and containers, so each rank leaves a mark beside it.
pub fn is_first_at(collective: &Collective, path: &Path) -> Result<bool> {
    let folder = path.parent().unwrap_or(path);
    let name = path.file_name().unwrap_or_default();
    let mark = fs::create_private(folder).and_then(|()| {
        tempfile::Builder::new()
            .prefix(name)
            .rand_bytes(16)
            .tempfile_in(folder)
    });
    let own = mark
        .as_ref()
        .ok()
        .and_then(|mark| Some(mark.path().file_name()?.to_str()?.to_owned()));
    let marks = collective.gather(&own)?;
    let is_here =
        |mark: &String| mark.starts_with(&*name.to_string_lossy()) && folder.join(mark).exists();
    let is_first = !marks[..collective.rank()].iter().flatten().any(is_here);
    // No mark may go before all have looked.
    collective.gather(&())?;
    Ok(is_first)
}

impl Engine {
    /// Waits until every rank that has a lock to `open`, which guards `what`, holds it.
    pub(super) fn hold_together(
        &mut self,
        collective: &Collective,
        what: &str,
        open: impl Fn() -> Option<io::Result<Lock>>,
    ) -> Result<Option<Lock>> {
        let start = Instant::now();
        let mut has_told = false;
        loop {
            let attempt =
                open().map(|lock| lock.and_then(|lock| Ok(lock.try_take()?.then_some(lock))));
            let is_busy = matches!(attempt, Some(Ok(None)));
            let all = collective.gather(&(is_busy, start.elapsed() > LOCK_TIMEOUT))?;
            if !all.iter().any(|&(is_busy, _)| is_busy) {
                self.waited += start.elapsed();
                if let Some(Err(error)) = &attempt {
                    let text = format!(
                        "cannot lock {what}: {error}; other processes may disturb this tune"
                    );
                    (self.observer)(Event::Warning(&text));
                }
                return Ok(attempt.and_then(|lock| lock.ok()?));
            }
            drop(attempt);
            if all.iter().any(|&(_, is_late)| is_late) {
                return Err(Error::Unavailable(format!(
                    "another process held {what} for {LOCK_TIMEOUT:?}"
                )));
            }
            if !std::mem::replace(&mut has_told, true) {
                (self.observer)(Event::Waiting(what));
            }
            // The pause varies, or two groups could keep taking half of the locks each.
            let pause_ms = 20 + start.elapsed().subsec_nanos() % 41;
            std::thread::sleep(Duration::from_millis(pause_ms.into()));
        }
    }
}
