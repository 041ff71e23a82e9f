//! The forms in which an index is stored. Every released one must stay readable.
//!
//! Format 1 repeats the tools and the space at each shape. Format 2 states them once, and can hold a
//! rule. Only what needs format 2 is written in it, so that earlier releases read all else.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tuner_core::device::Device;
use tuner_core::digest::digest;
use tuner_core::key::PortableKey;
use tuner_core::record::{Estimate, NamedShape, RuleRecord, SpaceSummary, Verdict};

use super::index::{BinaryFile, Index, ShapeResult, Tools, TrialsFile};
use crate::error::{Error, invalid};

/// The newest format that this version reads.
const NEWEST: u64 = 2;

/// The size of the largest index of format 1, which is all that earlier releases read.
pub(super) const MAX_FIRST_MIB: usize = 16;

/// The size of the largest file of any kind.
pub(super) const MAX_FILE_MIB: usize = 512;

/// Format 1.
#[derive(Serialize, Deserialize)]
pub(super) struct First {
    pub kernel: String,
    pub device: Device,
    pub sources: PortableKey,
    pub shapes: Vec<FirstShape>,
    pub binaries: Vec<BinaryFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trials: Option<TrialsFile>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FirstShape {
    pub shape: NamedShape,
    #[serde(flatten)]
    pub tools: Tools,
    pub verdict: Option<Verdict>,
}

/// Format 2.
#[derive(Serialize, Deserialize)]
pub(super) struct Second {
    pub kernel: String,
    pub device: Device,
    pub sources: PortableKey,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range_search: Option<RuleRecord>,
    pub searches: Vec<SecondSearch>,
    pub binaries: Vec<BinaryFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<TrialsFile>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SecondSearch {
    #[serde(flatten)]
    pub tools: Tools,
    pub spaces: Vec<InSpace>,
    /// The shapes that have trials and no verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<NamedShape>,
}

/// The verdicts of searches of one space.
#[derive(Serialize, Deserialize)]
pub(super) struct InSpace {
    #[serde(flatten)]
    pub space: SpaceSummary,
    pub verdicts: Vec<SharedVerdict>,
}

/// A verdict that is the same at several shapes, but for its scores.
#[derive(Serialize, Deserialize)]
pub(super) struct SharedVerdict {
    /// The verdict, without its space and its winner's scores.
    pub verdict: Value,
    pub shapes: Vec<Scores>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Scores {
    pub shape: NamedShape,
    pub time: Estimate,
    pub default_time: Estimate,
}

/// Reads an index, or says why it cannot be trusted.
pub(super) fn parse(bytes: &[u8]) -> Result<Index, Error> {
    check_size(
        bytes.len(),
        if is_first(bytes) {
            MAX_FIRST_MIB
        } else {
            MAX_FILE_MIB
        },
    )?;
    let text = str::from_utf8(bytes).map_err(|error| invalid!("it is not UTF-8: {error}"))?;
    let text = text.trim_start_matches('\u{feff}');
    refuse_merge_markers(text)?;
    let value: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => invalid!("it is cut short at line {}", error.line()),
        false => invalid!("it was altered, and is not JSON: {error}"),
    })?;
    let index = match value["format"].as_u64().unwrap_or_default() {
        ..2 => First::deserialize(&value).map_err(no_index)?.into_index(),
        2 => Second::deserialize(&value)
            .map_err(no_index)?
            .into_index()?,
        format => {
            return Err(invalid!(
                "it has the newer format {format}, and tuner-build {} reads up to format {NEWEST}; upgrade tuner-build",
                env!("CARGO_PKG_VERSION")
            ));
        }
    };
    index.check()?;
    let stated = value["checksum"].as_str().unwrap_or_default();
    if checksum(&text.replacen(stated, "", 1)) != stated {
        return Err(invalid!(
            "it does not match its checksum, so it was altered"
        ));
    }
    Ok(index)
}

/// Whether an index starts otherwise than those of later formats, which state theirs first.
fn is_first(bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(100)]);
    let start: String = start.split_ascii_whitespace().collect();
    let number = start.split_once("{\"format\":").map(|(_, rest)| rest);
    number.is_none_or(|number| number.starts_with("1,"))
}

fn no_index(error: serde_json::Error) -> Error {
    invalid!("it was altered, or is no index: {error}")
}

pub(super) fn check_size(bytes: usize, most_mib: usize) -> Result<(), Error> {
    match bytes <= most_mib << 20 {
        true => Ok(()),
        false => Err(invalid!("it is larger than the limit of {most_mib} MiB")),
    }
}

impl First {
    fn into_index(self) -> Index {
        let mut index = Index {
            kernel: self.kernel,
            device: self.device,
            sources: self.sources,
            searches: Vec::new(),
            rule: None,
            binaries: self.binaries,
            trials: Vec::from_iter(self.trials),
        };
        for FirstShape {
            shape,
            tools,
            verdict,
        } in self.shapes
        {
            let at = index.search_with(tools);
            index.searches[at]
                .shapes
                .push(ShapeResult { shape, verdict });
        }
        index
    }
}

impl Second {
    fn into_index(self) -> Result<Index, Error> {
        let mut index = Index {
            kernel: self.kernel,
            device: self.device,
            sources: self.sources,
            searches: Vec::new(),
            rule: self.range_search,
            binaries: self.binaries,
            trials: self.trials,
        };
        // A small file must not stand for more than the memory holds.
        let mut bytes = 0;
        for search in self.searches {
            let at = index.search_with(search.tools);
            let results = &mut index.searches[at].shapes;
            for InSpace { space, verdicts } in search.spaces {
                for shared in verdicts {
                    bytes += shared.verdict.to_string().len() * shared.shapes.len();
                    check_size(bytes, MAX_FILE_MIB)?;
                    results.extend(shared.into_results(&space)?);
                }
            }
            let unfinished = search.unfinished.into_iter();
            results.extend(unfinished.map(|shape| ShapeResult {
                shape,
                verdict: None,
            }));
        }
        Ok(index)
    }
}

impl SharedVerdict {
    fn into_results(mut self, space: &SpaceSummary) -> Result<Vec<ShapeResult>, Error> {
        if let Some(Value::Object(winner)) = self.verdict.get_mut("winner") {
            for name in ["time", "default_time"] {
                winner.insert(name.into(), serde_json::json!({ "us": 0, "error_us": 0 }));
            }
            self.verdict["space"] = serde_json::json!(SpaceSummary::default());
        }
        let shared = Verdict::deserialize(&self.verdict).map_err(no_index)?;
        let result = |scores: Scores| {
            let mut verdict = shared.clone();
            verdict.space = space.clone();
            verdict.winner.score = scores.time;
            verdict.winner.default_score = scores.default_time;
            ShapeResult {
                shape: scores.shape,
                verdict: Some(verdict),
            }
        };
        Ok(self.shapes.into_iter().map(result).collect())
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
