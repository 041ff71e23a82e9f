//! All that a build embeds for one kernel.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, OS};
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::digest::{digest, digest_of, short_digest};
use tuner_core::dims::Resources;
use tuner_core::packed;
use tuner_core::plan::{Config, PackedUnit, Plan, Shape, Unit};
use tuner_core::rule::{Rule, StoredRule};
use tuner_core::score::Score;
use tuner_core::select::Bound;
use tuner_core::trial::Binary;

/// One kernel's winners and binaries, in an order that depends on their content alone.
#[derive(Clone, Debug, Default)]
pub struct Artifacts {
    /// At most one for each device and shape. The default may be one.
    pub winners: Vec<Winner>,
    /// For a kernel with ranges, at most one for each device.
    pub rules: Vec<DeviceRule>,
    /// The winners' programs, and every one that the default config can need.
    pub programs: Vec<Program>,
    /// Whether the program carries the source, to compile and re-tune at run time.
    pub embed_source: bool,
    /// A digest of the headers from outside the package, but for the system's, if there are any.
    pub outside_headers: Option<String>,
    /// Why there is no winner, where there is none.
    pub untuned_because: Option<String>,
}

impl Artifacts {
    /// The index of the winner that a leaf of `rule` names, unless that may no longer run.
    pub fn leaf(&self, rule: &DeviceRule, shape: &[i64]) -> Option<usize> {
        (self.winners.iter()).position(|it| it.shape == shape && it.device == rule.device)
    }

    /// The rule for `device`, if there is one.
    pub fn rule(&self, device: &Device) -> Option<&DeviceRule> {
        self.rules.iter().find(|it| it.device == *device)
    }

    /// A digest of all that decides what `rule` picks.
    pub fn rule_digest(&self, plan: &Plan, rule: &DeviceRule) -> String {
        let winners = self.winners.iter().filter(|it| it.device == rule.device);
        let named = winners.map(|it| (plan.name_shape(&it.shape), plan.name_config(&it.config)));
        let named = BTreeSet::from_iter(named);
        digest_of(&(&rule.stored, plan.name_regions(), named))
    }
}

/// The rule that picks among one device's winners.
#[derive(Clone, Debug)]
pub struct DeviceRule {
    /// The device that it was tuned on.
    pub device: Device,
    /// The rule. A leaf names a shape of [`Artifacts::winners`], unless that winner may no longer run.
    pub rule: Rule,
    /// The form in which it is stored.
    pub stored: StoredRule,
    /// Where it came from.
    pub provenance: Provenance,
}

/// The best config for one device and shape.
#[derive(Clone, Debug)]
pub struct Winner {
    /// The device that it was measured on.
    pub device: Device,
    /// The shape that it was measured at.
    pub shape: Shape,
    /// The config.
    pub config: Config,
    /// Its score.
    pub score: Score,
    /// The default's score.
    pub default_score: Score,
    /// Every config that passed at this shape, with its time in the search.
    pub rivals: Vec<(Config, f64)>,
    /// Whether it passed at small, ragged shapes too, and so may serve other shapes.
    pub reusable: bool,
    /// Which shapes those are.
    pub bounds: Vec<Bound>,
    /// Where it came from.
    pub provenance: Provenance,
    /// Its index in [`Artifacts::programs`], if it is a kernel's.
    pub program: Option<usize>,
    /// The index in that program's images of the binary that was measured, if it is at hand.
    pub image: Option<usize>,
}

/// Where a winner came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// The cache.
    Tuned,
    /// A bundle.
    Shipped,
    /// It was measured with something else, such as another compiler, which the text names.
    Stale(String),
}

/// The source compiled with one set of compile-time parameters.
#[derive(Clone, Debug)]
pub struct Program {
    /// A config that gives it. It serves all that agree on `Plan::compiled_params`.
    pub config: Config,
    /// What to compile, where no image fits.
    pub unit: Unit,
    /// Its binaries: none if the build had no compiler.
    pub images: Vec<Image>,
}

/// One config's binary for one target.
#[derive(Clone, Debug)]
pub struct Image {
    /// It as caches and bundles hold it. Its target is `sm_90` or `sm_90a` (a cubin), `compute_75`
    /// (PTX, with no closing zero byte), or a host device's family (an object file).
    pub binary: Binary,
    /// What a program embeds of it: one for each step of the launch that may run and has a function.
    pub parts: Vec<Part>,
}

/// One step's binary.
#[derive(Clone, Debug)]
pub struct Part {
    /// The step's index.
    pub step: usize,
    /// Whether it is the object file of a `call`.
    pub is_call: bool,
    /// The function's symbol. In an object file it is unique to that file.
    pub symbol: String,
    /// The digest of `bytes`.
    pub digest: String,
    /// The binary.
    pub bytes: Arc<[u8]>,
    /// What the function uses.
    pub resources: Resources,
    /// The libraries that a program must link along with it.
    pub libraries: Vec<String>,
}

/// The binary of `unit` for `target`, from the `binaries` of its parts.
pub fn pack(plan: &Plan, unit: &PackedUnit, target: &str, binaries: &[Binary]) -> Binary {
    let parts = unit.parts.iter().zip(binaries);
    let parts = parts.map(|((step, unit), Binary { built, bytes })| packed::Part {
        step: *step,
        symbol: built.symbol.clone(),
        resources: built.resources,
        host: unit.is_call().then(|| format!("{ARCH}-{OS}")),
        bytes,
    });
    let (stage, parts) = (unit.stage, parts.collect());
    let mut packed = packed::Unpacked { stage, parts }.pack(target, plan.kernel().launched().len());
    if binaries.iter().any(|it| !it.built.machine_code.is_empty()) {
        let code = |Binary { built, .. }: &Binary| match built.machine_code.is_empty() {
            true => built.digest.clone(),
            false => built.machine_code.clone(),
        };
        packed.built.machine_code = short_digest(String::from_iter(binaries.iter().map(code)));
    }
    packed
}

impl Image {
    /// `binary`, which is of `plan`, for a program that runs on the CPUs of `family`. `None` if it
    /// has host code for others, or is damaged.
    pub fn new(plan: &Plan, binary: Binary, family: &str) -> Option<Self> {
        let mut parts = binary.built.unpack(&binary.bytes)?.parts;
        parts.retain(|part| part.step < plan.kernel().launched().len());
        let embedded = |part: packed::Part| {
            let (digest, bytes) = match part.bytes.len() == binary.bytes.len() {
                true => (binary.built.digest.clone(), binary.bytes.clone()),
                false => (digest(part.bytes), part.bytes.into()),
            };
            (part.host.as_deref().is_none_or(|host| host == family)).then_some(Part {
                step: part.step,
                is_call: part.host.is_some(),
                symbol: part.symbol,
                digest,
                bytes,
                resources: part.resources,
                libraries: Vec::new(),
            })
        };
        let parts = parts.into_iter().map(embedded).collect::<Option<_>>()?;
        Some(Self { binary, parts })
    }

    /// What it runs on.
    pub fn target(&self) -> &str {
        &self.binary.built.target
    }
}
