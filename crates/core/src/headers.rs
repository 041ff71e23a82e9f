//! The headers that compiles read from outside a plan's own files.
//!
//! Only a compile can tell which those are, and they may differ from config to config. So a journal
//! lists enough compiles to cover them all, and it applies wherever these read the same again.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::plan::Unit;

/// What one compile read. It holds no path, so that it compares across machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeadersRead {
    /// What was compiled.
    pub unit: Unit,
    /// What it was compiled for.
    pub target: String,
    /// One digest for the headers of the system and the toolkit; `None` if it is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The digest of each other header and response file, by its name below its include folder; and
    /// the answer to each `__has_include`.
    pub files: BTreeMap<String, String>,
}

impl HeadersRead {
    /// Adds it to `list`, unless the compiles there have read all that it did.
    pub fn add_to(&self, list: &mut Vec<Self>) {
        let has_system = |other: &Self| self.system.is_none() || other.system == self.system;
        let has_file = |(name, digest)| list.iter().any(|it| it.files.get(name) == Some(digest));
        if !(list.iter().any(has_system) && self.files.iter().all(has_file)) {
            list.push(self.clone());
        }
    }

    /// The names in `files` that differ in `now`, or that only one of the two has.
    pub fn changed_files<'a>(&'a self, now: &'a Self) -> BTreeSet<&'a String> {
        let names = self.files.keys().chain(now.files.keys());
        names
            .filter(|&name| self.files.get(name) != now.files.get(name))
            .collect()
    }

    /// Whether the two read different headers of one name.
    pub fn contradicts(&self, other: &Self) -> bool {
        let differs = |(name, digest)| other.files.get(name).is_some_and(|it| it != digest);
        self.files.iter().any(differs)
    }

    /// `list` as a bundle holds it. There the versions in the key stand for the system's headers,
    /// in which machines differ with every update.
    pub fn portable(list: &[Self]) -> Vec<Self> {
        let mut portable = Vec::new();
        for read in list.iter().filter(|read| !read.files.is_empty()) {
            let mut read = read.clone();
            read.system = None;
            read.add_to(&mut portable);
        }
        portable
    }
}
