//! The index of one kernel on one device, whatever format it is stored in.

use std::collections::HashSet;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use tuner_core::device::Device;
use tuner_core::headers::HeadersRead;
use tuner_core::key::{Environment, PortableKey};
use tuner_core::record::{self, Header, NamedConfig, NamedShape, RuleRecord, Verdict};
use tuner_core::trial::BinaryInfo;

use super::rule;
use crate::error::{Error, invalid};

/// An index, without its format number and checksum.
#[derive(Clone)]
pub(crate) struct Index {
    pub kernel: String,
    pub device: Device,
    pub sources: PortableKey,
    /// No two have the same tools.
    pub searches: Vec<Search>,
    /// The rule of a kernel with ranges. Its verdicts are in the one search, and not here.
    pub rule: Option<RuleRecord>,
    pub binaries: Vec<BinaryFile>,
    pub trials: Vec<TrialsFile>,
}

/// The results that were measured with the same tools.
#[derive(Clone)]
pub(crate) struct Search {
    pub tools: Tools,
    pub shapes: Vec<ShapeResult>,
}

/// The compiler, the headers and the method that results were measured with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tools {
    pub compiler: String,
    pub system_headers: String,
    pub method: u32,
    /// What was read from outside the package, but for the system's headers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeadersRead>,
}

/// The result at one shape.
#[derive(Clone)]
pub(crate) struct ShapeResult {
    pub shape: NamedShape,
    /// `None` if only its trials are in the bundle.
    pub verdict: Option<Verdict>,
}

/// A binary beside the index.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BinaryFile {
    pub file: String,
    /// A config that compiles to it.
    pub config: NamedConfig,
    pub built: BinaryInfo,
}

/// Trials beside the index, as lines of a journal.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrialsFile {
    pub file: String,
    pub digest: String,
}

impl Index {
    /// The position of the search with `tools`, which is added if it is new.
    pub(super) fn search_with(&mut self, tools: Tools) -> usize {
        let known = self.searches.iter().position(|it| it.tools == tools);
        known.unwrap_or_else(|| {
            let shapes = Vec::new();
            self.searches.push(Search { tools, shapes });
            self.searches.len() - 1
        })
    }

    /// The results of all its searches.
    pub fn shapes(&self) -> impl Iterator<Item = &ShapeResult> {
        self.searches.iter().flat_map(|search| &search.shapes)
    }

    /// Anyone can compute a checksum, so what a build relies on is checked by itself.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.check_names()?;
        let mut seen = HashSet::new();
        if let Some(twice) = self.shapes().find(|it| !seen.insert(&it.shape)) {
            return Err(invalid!("it has the shape {:?} twice", twice.shape));
        }
        let Some(record) = &self.rule else {
            return Ok(());
        };
        let measured = self.shapes().filter(|it| it.verdict.is_some());
        let measured: Vec<_> = measured.map(|it| &it.shape).collect();
        match self.searches.len() {
            1 => rule::check(&record.rule, &measured),
            _ => Err(invalid!("its rule is not from one search")),
        }
    }

    /// Checks whatever becomes part of a path.
    fn check_names(&self) -> Result<(), Error> {
        let verdicts = self.shapes().flat_map(|result| &result.verdict);
        let built = verdicts
            .map(|verdict| &verdict.winner.built)
            .chain(self.binaries.iter().map(|binary| &binary.built));
        let labels = built
            .flat_map(|built| [&built.digest, &built.symbol, &built.target])
            .map(String::as_str)
            .filter(|label| !label.is_empty());
        let is_plain = |name: &&str| {
            Path::new(name).components().next() == Some(Component::Normal(name.as_ref()))
                && !name.contains(char::is_control)
        };
        let mut names = self.files().map(|(name, _)| name).chain(labels);
        match names.find(|name| !is_plain(name)) {
            Some(name) => Err(invalid!("it names {name:?}, a path outside its folder")),
            None => Ok(()),
        }
    }

    /// The name and digest of each file that it lists.
    pub(super) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let binaries = self.binaries.iter();
        let trials = self.trials.iter();
        binaries
            .map(|binary| (binary.file.as_str(), binary.built.digest.as_str()))
            .chain(trials.map(|trials| (trials.file.as_str(), trials.digest.as_str())))
    }

    /// The key of what was measured with `tools`.
    pub(super) fn header(&self, tools: &Tools) -> Header {
        Header {
            format: record::FORMAT,
            kernel: self.kernel.clone(),
            portable: self.sources.clone(),
            environment: Environment {
                compiler: tools.compiler.clone(),
                system_headers: tools.system_headers.clone(),
                device: self.device.clone(),
                method: tools.method,
                revision: String::new(),
                headers: tools.headers.clone(),
            },
        }
    }
}
