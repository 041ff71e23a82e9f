//! All that a build embeds for one kernel.

use std::collections::BTreeSet;
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::dims::Resources;
use tuner_core::plan::{Config, Plan, Shape, Unit};
use tuner_core::rule::{Rule, StoredRule};
use tuner_core::score::Score;
use tuner_core::select::Bound;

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

/// One binary.
#[derive(Clone, Debug)]
pub struct Image {
    /// What it runs on: `sm_90` or `sm_90a` (a cubin), `compute_75` (PTX, with no closing zero
    /// byte), or a host device's family (an object file).
    pub target: String,
    /// The function's symbol. In an object file it is `void f(void **arguments)`, and unique to it.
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
