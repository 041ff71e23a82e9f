//! The collective operations through which the ranks of a group stay in step.

use std::cell::OnceCell;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tuner_core::trial::Outcome;
use tuner_sys::group::{self, Group};

use crate::error::{Error, Result};

/// A value that ranks can send each other.
pub trait Message: Clone + Serialize + DeserializeOwned {}
impl<T: Clone + Serialize + DeserializeOwned> Message for T {}

/// The ranks that tune together. All must make the same calls on it, in the same order.
///
/// A process that tunes alone has one too, so that the same code serves both.
#[derive(Default)]
pub struct Collective<'a> {
    group: Option<&'a dyn Group>,
    /// Why the transport failed. After that, another call might never return.
    broken: OnceCell<String>,
}

impl<'a> Collective<'a> {
    /// The ranks of `group`.
    pub fn new(group: &'a dyn Group) -> Self {
        Self {
            group: Some(group),
            broken: OnceCell::new(),
        }
    }

    /// The group, unless this process is alone.
    pub fn group(&self) -> Option<&'a dyn Group> {
        self.group
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.group.map_or(0, Group::rank)
    }

    /// Every rank's `value`.
    pub fn gather<T: Message>(&self, value: &T) -> Result<Vec<T>> {
        let own = |_| serde_json::to_vec(value).expect("messages hold only text and numbers");
        let Some(own) = self.group.map(own) else {
            return Ok(vec![value.clone()]);
        };
        let parse = |bytes: &Vec<u8>| {
            serde_json::from_slice(bytes).map_err(|_| {
                self.break_off("the ranks are out of step: all must make the same calls, with one version of the tuner")
            })
        };
        self.gather_bytes(&own)?.iter().map(parse).collect()
    }

    fn gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        match (self.group, self.broken.get()) {
            (Some(group), None) => {
                group::gather(group, own).map_err(|why| self.break_off(&why.to_string()))
            }
            _ => Err(self.break_off("")),
        }
    }

    /// Marks the transport as failed. The error gives the first failure's reason.
    fn break_off(&self, why: &str) -> Error {
        Error::unavailable(self.broken.get_or_init(|| why.into()))
    }

    /// The `value` of the first rank that has one.
    pub fn broadcast<T: Message>(&self, value: Option<T>) -> Result<T> {
        let first = self.gather(&value)?.into_iter().flatten().next();
        first.ok_or_else(|| Error::unavailable("the ranks are out of step"))
    }

    /// This rank's value if every rank has one. Otherwise all ranks get the same error.
    pub fn agree<T>(&self, result: Result<T>) -> Result<T> {
        self.likeliest_cause(self.gather(&result.as_ref().err().cloned())?)?;
        result
    }

    /// Chooses which of the ranks' errors to report. A rank that fails leaves the others waiting in
    /// the kernel's barrier, so a timeout is reported only if there is no other error.
    pub fn likeliest_cause(&self, errors: Vec<Option<Error>>) -> Result {
        let doubt = |(_, error): &(usize, Error)| match error.failure() {
            Some(failure) if failure.outcome == Outcome::TimedOut => 2,
            Some(_) => 1,
            None if matches!(error, Error::Abandoned) => 2,
            None => 0,
        };
        let errors = errors.into_iter().enumerate();
        let errors = errors.filter_map(|(rank, error)| Some((rank, error?)));
        match errors.min_by_key(doubt) {
            Some((rank, error)) if self.group.is_some() => Err(error.on_rank(rank)),
            Some((_, error)) => Err(error),
            None => Ok(()),
        }
    }

    /// Whether no lower rank has the same `value` as this one.
    pub fn is_first_with<T: Message + PartialEq>(&self, value: &T) -> Result<bool> {
        Ok(!self.gather(value)?[..self.rank()].contains(value))
    }
}
