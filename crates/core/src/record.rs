//! The records of a journal. docs/cache.md describes them; released ones must stay readable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::digest::{digest_of, short_digest};
use crate::key::{Environment, PortableKey, canonical};
pub use crate::plan::{NamedBound, NamedConfig, NamedShape};
use crate::plan::{Param, Plan, Value};
use crate::rule::StoredRule;
use crate::score::Score;
use crate::trial::{BinaryInfo, Measurement};

/// The version of these records.
pub const FORMAT: u32 = 1;

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// What the journal is about.
    Header(Header),
    /// A candidate starts to run. If no trial follows, the tuner was killed, and it is tried again.
    Started(NamedShape, NamedConfig),
    /// A trial has ended.
    Trial(NamedShape, Trial),
    /// A search has ended.
    Verdict(NamedShape, Verdict),
    /// Something else used the device, so this shape's times are not final.
    Disturbed(NamedShape),
    /// This shape's times so far no longer count; its failures do.
    Retime(NamedShape),
    /// All earlier records of this shape are void.
    Forget(NamedShape),
    /// A bundle's winner that had not been confirmed, after this machine has checked it.
    Shipped(NamedShape, WinnerRecord),
    /// Time ran out before the search turned to these shapes.
    Unreached(Vec<NamedShape>),
    /// The search of a kernel's ranges has ended. `None` voids the last such record.
    Rule(Option<Box<RuleRecord>>),
}

/// The key of a journal, spelt out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// See [`FORMAT`].
    pub format: u32,
    /// The kernel's name.
    pub kernel: String,
    /// The package's part of the key.
    pub portable: PortableKey,
    /// The machine's part of the key.
    pub environment: Environment,
}

/// One candidate's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The candidate.
    pub config: NamedConfig,
    /// What came of it.
    pub result: Measurement,
    /// All time spent on this shape when it ended.
    pub spent_ms: u64,
    /// The spec's `timeout`, if it set one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

/// The end of a search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// What won.
    pub winner: WinnerRecord,
    /// Why the search ended.
    pub stop: Stop,
    /// The kernel's budget then.
    pub budget_ms: u64,
    /// The kernel's `trials` then.
    pub trials: Option<usize>,
    /// The space then.
    pub space: SpaceSummary,
    /// All time spent on this shape.
    pub spent_ms: u64,
    /// How far it got, if time ended it. The verdicts of earlier releases do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
}

/// How far a search had come when time ended it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// How many configs had been tried.
    pub configs_tried: usize,
    /// Whether no config but the default had run.
    pub only_default: bool,
    /// Whether time ran out in the final race or the confirmation, so that a faster config may be
    /// among those tried.
    pub undecided: bool,
}

/// The end of the search of a kernel's ranges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleRecord {
    /// What runs where.
    pub rule: StoredRule,
    /// The shapes that were measured, each with what the rule runs there. There is at least one, and
    /// they differ only in their winners.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<(NamedShape, Verdict)>,
    /// How many configs were tried, at one shape or more.
    pub configs_tried: usize,
    /// A digest of the kernel's ranges, listed shapes, weights and `max_binaries` then.
    pub ranges: String,
}

impl RuleRecord {
    /// How the search ended. Its winner is that of the first shape.
    pub fn ending(&self) -> Option<&Verdict> {
        self.verdicts.first().map(|(_, verdict)| verdict)
    }

    /// What [`Self::ranges`] is for `plan`.
    pub fn digest_ranges(plan: &Plan) -> String {
        let ranges = plan.space.ranges.clone().unwrap_or_default();
        let listed = BTreeSet::from_iter(ranges.listed.iter().map(|it| plan.name_shape(it)));
        let launches = ranges.launches.iter();
        let launches =
            BTreeSet::from_iter(launches.map(|(it, count)| (plan.name_shape(it), count)));
        digest_of(&(plan.name_regions(), listed, launches, ranges.max_binaries))
    }
}

/// The winner of a search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WinnerRecord {
    /// Its config, which may be the default.
    pub config: NamedConfig,
    /// The binary that was timed.
    pub built: BinaryInfo,
    /// Its score in the final race.
    #[serde(rename = "time")]
    pub score: Estimate,
    /// The default's.
    #[serde(rename = "default_time")]
    pub default_score: Estimate,
    /// Whether it passed its probes at other shapes.
    #[serde(rename = "lendable")]
    pub reusable: bool,
    /// Why it did not. Records of the first release do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_reusable: Option<ProbeFailure>,
    /// How it was confirmed. A command, a transfer and a record of the first release have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmed: Option<Confirmation>,
    /// A doubt about the check or the default, as a whole message for the user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Where it is reused. An export works them out, since a bundle may lack the trials that they
    /// come from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Vec<NamedBound>>,
}

impl Trial {
    /// A trial of `config` under the present effort of `plan`.
    pub fn new(plan: &Plan, config: NamedConfig, result: Measurement, spent_ms: u64) -> Self {
        Self {
            config,
            result,
            spent_ms,
            timeout_ms: plan.effort.timeout.map(|it| it.as_millis() as u64),
        }
    }
}

impl WinnerRecord {
    /// A winner that has been neither confirmed nor probed, with its own score and the default's.
    pub fn unchecked(
        config: NamedConfig,
        built: BinaryInfo,
        [score, default_score]: [Estimate; 2],
    ) -> Self {
        Self {
            config,
            built,
            score,
            default_score,
            reusable: false,
            not_reusable: None,
            confirmed: None,
            warning: None,
            bounds: None,
        }
    }

    /// Whether a kernel's winner was recorded by a release that did not confirm winners.
    pub fn awaits_confirmation(&self) -> bool {
        self.confirmed.is_none() && self.warning.is_none()
    }
}

/// Why a winner serves only the shape that it was tuned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeFailure {
    /// The shape at which it failed, or could not be checked. `None` if no one shape is the cause.
    pub shape: Option<NamedShape>,
    /// What happened, such as "`y[9]` is unwritten and should be 3; 1 of 10 elements differ".
    pub reason: String,
}

/// What the checks after the final race showed of a winner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    /// How many checked runs it made.
    pub runs: usize,
    /// Whether those include the long run, which a binary makes at one shape only.
    pub long_run: bool,
    /// Whether its outputs were the same bit for bit from run to run.
    pub deterministic: bool,
}

/// A score and its standard error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The median of the samples.
    #[serde(rename = "us")]
    pub value: f64,
    /// Its standard error.
    #[serde(rename = "error_us")]
    pub error: f64,
    /// See [`Score::unitless`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unitless: bool,
}

impl Estimate {
    /// The median.
    pub fn score(self) -> Score {
        Score {
            value: self.value,
            unitless: self.unitless,
        }
    }
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Every valid config was tried.
    Exhausted,
    /// More trials were unlikely to pay.
    Converged,
    /// It reached `trials`.
    Trials,
    /// It spent its budget.
    Budget,
    /// It was cut short, and goes on next time.
    Interrupted,
}

/// A space, as far as is needed to tell whether it has grown. Every verdict has one, so clones share
/// their content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpaceSummary {
    /// Each parameter's values.
    #[serde(serialize_with = "write_shared", deserialize_with = "read_shared")]
    pub values: Arc<BTreeMap<String, BTreeSet<Value>>>,
    /// The constraints.
    #[serde(serialize_with = "write_shared", deserialize_with = "read_shared")]
    pub constraints: Arc<BTreeSet<String>>,
}

fn write_shared<T: Serialize, S: Serializer>(value: &Arc<T>, to: S) -> Result<S::Ok, S::Error> {
    T::serialize(value, to)
}

fn read_shared<'a, T: Deserialize<'a>, D: Deserializer<'a>>(from: D) -> Result<Arc<T>, D::Error> {
    T::deserialize(from).map(Arc::new)
}

impl SpaceSummary {
    /// The space of `plan`.
    pub fn of(plan: &Plan) -> Self {
        let values = |param: &Param| {
            let values = param.codes().into_iter().map(|code| param.value(code));
            (param.name.clone(), values.collect())
        };
        let constraints = plan.space.constraints.iter();
        Self {
            values: Arc::new(plan.space.params.iter().map(values).collect()),
            constraints: Arc::new(constraints.map(|expr| canonical(plan, expr)).collect()),
        }
    }

    /// Whether this may hold a config that `earlier` did not.
    pub fn exceeds(&self, earlier: &Self) -> bool {
        let grew = |(name, values): (_, &BTreeSet<Value>)| {
            earlier
                .values
                .get(name)
                .is_none_or(|before| !values.is_subset(before))
        };
        self.values.iter().any(grew) || !earlier.constraints.is_subset(&self.constraints)
    }
}

const CHECKSUM_LEN: usize = 16;

/// A line: a checksum, a space, JSON and a line feed.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(value).expect("records hold only text and numbers");
    format!("{} {json}\n", short_digest(&json)).into_bytes()
}

/// The value of a line, if the line is whole and of a known kind.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (checksum, json) = line.trim_ascii_end().split_at_checked(CHECKSUM_LEN)?;
    let json = json.strip_prefix(b" ")?;
    (short_digest(json).as_bytes() == checksum).then(|| serde_json::from_slice(json).ok())?
}
