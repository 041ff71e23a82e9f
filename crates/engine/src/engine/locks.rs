//! The locks that keep other processes away from a journal or a device during a tune.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tuner_sys::lock::Lock;

use super::Engine;
use crate::backend::LocalDevice;
use crate::error::{Error, Result};
use crate::observer::Event;

/// The longest wait for a key or a device that another process holds.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// Takes a device's lock, or fails if another process holds it. `None` where locks do not work.
pub(super) fn try_hold(local: &LocalDevice) -> Result<Option<Lock>> {
    let lock = Lock::machine_wide(&local.id).ok();
    match lock.as_ref().map(Lock::try_take) {
        Some(Ok(false)) => Err(Error::Unavailable(
            "another process holds its device".into(),
        )),
        _ => Ok(lock),
    }
}

impl Engine {
    /// Waits for the lock of the journal at `path`, which holds the results of `kernel`.
    pub(super) fn lock_journal(&mut self, path: &Path, kernel: &str) -> Result<io::Result<Lock>> {
        let lock = Lock::private(&self.store.lock_path(path));
        self.hold(lock, &format!("the results of `{kernel}`"))
    }

    /// Waits for the lock of a device.
    pub(super) fn lock_device(&mut self, local: &LocalDevice) -> Result<io::Result<Lock>> {
        self.hold(Lock::machine_wide(&local.id), &local.model.name)
    }

    /// Waits for `lock`, which guards `what`. The outer error is a timeout. The inner one
    /// means that locks do not work here, and the caller goes on without.
    fn hold(&mut self, lock: io::Result<Lock>, what: &str) -> Result<io::Result<Lock>> {
        let start = Instant::now();
        let timeout = if self.given_up_on.contains(what) {
            Duration::ZERO
        } else {
            LOCK_TIMEOUT
        };
        let taken = lock.and_then(|lock| {
            Ok(lock
                .take(timeout, || (self.observer)(Event::Waiting(what)))?
                .then_some(lock))
        });
        self.waited += start.elapsed();
        taken.transpose().ok_or_else(|| {
            self.given_up_on.insert(what.into());
            Error::Unavailable(format!("another process held {what} for {LOCK_TIMEOUT:?}"))
        })
    }
}
