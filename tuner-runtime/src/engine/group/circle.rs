//! Typed all-gathers: all that the ranks of a group say to each other.

use std::cell::OnceCell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::lab::Halt;
use crate::group::{self, Group};

/// A group. All ranks must make the same calls on it, in the same order.
pub struct Circle<'a> {
    pub(crate) group: &'a dyn Group,
    /// Why the transport failed. After that, another call might never return.
    broken: OnceCell<String>,
}

impl<'a> Circle<'a> {
    /// The circle of `group`.
    pub fn new(group: &'a dyn Group) -> Self {
        Self {
            group,
            broken: OnceCell::new(),
        }
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.group.rank()
    }

    /// Every rank's `value`.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>, Halt> {
        let gather = || {
            self.broken.get().cloned().map_or(Ok(()), Err)?;
            let own = serde_json::to_vec(value).expect("messages hold only text and numbers");
            let parse = |bytes: &Vec<u8>| {
                serde_json::from_slice(bytes).map_err(|_| {
                    "the ranks are out of step: all must make the same calls, with one version of the tuner".to_owned()
                })
            };
            group::gather(self.group, &own)?
                .iter()
                .map(parse)
                .collect::<Result<Vec<T>, _>>()
        };
        gather().map_err(|why: String| Halt::Unavailable(self.broken.get_or_init(|| why).clone()))
    }

    /// The `value` of the first rank that has one.
    pub fn announce<T: Serialize + DeserializeOwned>(&self, value: Option<T>) -> Result<T, Halt> {
        let first = self.gather(&value)?.into_iter().flatten().next();
        first.ok_or_else(|| Halt::Unavailable("the ranks are out of step".into()))
    }

    /// This rank's value if every rank has one, or else the first rank's complaint.
    pub fn agree<T>(&self, result: Result<T, String>) -> Result<T, Halt> {
        let complaints = self.gather(&result.as_ref().err().cloned())?;
        match complaints
            .into_iter()
            .enumerate()
            .find_map(|(rank, why)| Some((rank, why?)))
        {
            Some((rank, why)) => Err(Halt::Unavailable(format!("on rank {rank}: {why}"))),
            None => result.map_err(Halt::Unavailable),
        }
    }

    /// The lowest rank with the same `value` as this one.
    pub fn first_alike<T: PartialEq + Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> Result<usize, Halt> {
        let all = self.gather(value)?;
        Ok(all.iter().take_while(|other| *other != value).count())
    }
}
