//! The index of one kernel on one device. Every released format must stay readable.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tuner_core::device::Device;
use tuner_core::digest::digest;
use tuner_core::headers::HeadersRead;
use tuner_core::key::{Environment, PortableKey};
use tuner_core::record::{self, Header, NamedConfig, NamedShape, Verdict};
use tuner_core::trial::BinaryInfo;

use crate::error::{Error, invalid};

/// The newest format that this version reads, and the one that it writes.
pub(super) const FORMAT: u64 = 1;

/// An index, without its format number and checksum.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Index {
    pub kernel: String,
    pub device: Device,
    pub sources: PortableKey,
    pub shapes: Vec<ShapeResult>,
    pub binaries: Vec<BinaryFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trials: Option<TrialsFile>,
}

/// The result at one shape, and the compiler and method that it was measured with.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShapeResult {
    pub shape: NamedShape,
    pub compiler: String,
    pub system_headers: String,
    pub method: u32,
    /// What was read from outside the package, but for the system's headers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeadersRead>,
    /// `None` if the search is unfinished, and only its trials are in the bundle.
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

/// The trials beside the index, as lines of a journal.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrialsFile {
    pub file: String,
    pub digest: String,
}

impl Index {
    /// Reads an index, or says why it cannot be trusted.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let text = str::from_utf8(bytes).map_err(|error| invalid!("it is not UTF-8: {error}"))?;
        let text = text.trim_start_matches('\u{feff}');
        refuse_merge_markers(text)?;
        let value: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
            true => invalid!("it is cut short at line {}", error.line()),
            false => invalid!("it was altered, and is not JSON: {error}"),
        })?;
        if let Some(format) = value["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(invalid!(
                "it has the newer format {format}, and tuner-build {} reads up to format {FORMAT}; upgrade tuner-build",
                env!("CARGO_PKG_VERSION")
            ));
        }
        let index = Self::deserialize(&value)
            .map_err(|error| invalid!("it was altered, or is no index: {error}"))?;
        index.check_names()?;
        let stated = value["checksum"].as_str().unwrap_or_default();
        if checksum(&text.replacen(stated, "", 1)) != stated {
            return Err(invalid!(
                "it does not match its checksum, so it was altered"
            ));
        }
        Ok(index)
    }

    /// Anyone can compute a checksum, so whatever becomes part of a path is checked by itself.
    fn check_names(&self) -> Result<(), Error> {
        let verdicts = self.shapes.iter().flat_map(|result| &result.verdict);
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

    /// The key that `result` was measured under.
    pub(super) fn header(&self, result: &ShapeResult) -> Header {
        Header {
            format: record::FORMAT,
            kernel: self.kernel.clone(),
            portable: self.sources.clone(),
            environment: Environment {
                compiler: result.compiler.clone(),
                system_headers: result.system_headers.clone(),
                device: self.device.clone(),
                method: result.method,
                revision: String::new(),
                headers: result.headers.clone(),
            },
        }
    }
}

/// The checksum of an index whose own checksum is empty. It ignores spacing, which editors,
/// formatters and git all change.
pub(super) fn checksum(text: &str) -> String {
    digest(text.split_ascii_whitespace().collect::<String>())
}

pub(super) fn refuse_merge_markers(text: &str) -> Result<(), Error> {
    let markers = ["<<<<<<<", "=======", ">>>>>>>"];
    let is_marker = |line: &str| markers.iter().any(|marker| line.starts_with(marker));
    match text.lines().position(is_marker) {
        Some(line) => Err(invalid!(
            "line {} is a merge conflict marker; take one side's whole folder",
            line + 1
        )),
        None => Ok(()),
    }
}
