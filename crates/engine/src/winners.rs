//! What is known of a kernel, from every journal of its portable key.

mod bounds;
mod selection;

use std::collections::{BTreeMap, HashMap, HashSet, btree_map};
use std::rc::Rc;
use std::sync::LazyLock;

use tuner_core::device::Device;
use tuner_core::history::{History, ShapeHistory};
use tuner_core::plan::{Config, Plan, Shape};
use tuner_core::record::{
    Confirmation, Header, NamedConfig, NamedShape, ProbeFailure, RuleRecord, SpaceSummary, Trial,
    Verdict, WinnerRecord,
};
use tuner_core::rule::Rule;
use tuner_core::select::DeviceMatch;
use tuner_core::trial::Outcome;

pub use self::bounds::bounds;
pub use self::selection::{Selection, select};
use crate::artifacts::Provenance;
use crate::session::progress;

/// One journal's content, and how far it applies here.
#[derive(Clone, Debug)]
pub struct Study {
    /// Its key.
    pub header: Header,
    /// Its content.
    pub history: History,
    /// Where it came from.
    pub provenance: Provenance,
}

/// The winner for one device and shape.
#[derive(Clone, Debug)]
pub struct KnownWinner<'a> {
    /// Where it is from.
    pub study: &'a Study,
    /// The shape.
    pub shape: Shape,
    /// The trials at that shape.
    pub known: &'a ShapeHistory,
    /// The verdict.
    pub verdict: &'a Verdict,
    /// The winner.
    pub config: Config,
    /// The rule that it belongs to, if the kernel has ranges.
    pub rule: Option<Rc<KnownRule<'a>>>,
    reusable: bool,
    not_reusable: Option<ProbeFailure>,
    confirmation: Option<Confirmation>,
}

/// The rule that one study has for a kernel's ranges.
#[derive(Debug)]
pub struct KnownRule<'a> {
    /// Its record.
    pub record: &'a RuleRecord,
    /// The rule, for the plan as it is now.
    pub rule: Rule,
}

impl<'a> KnownWinner<'a> {
    /// The device that it was measured on.
    pub fn device(&self) -> &'a Device {
        &self.study.header.environment.device
    }

    /// How `device` matches it, if it may run there at all.
    pub fn device_match(&self, plan: &Plan, device: &Device) -> Option<DeviceMatch> {
        let target = plan.as_kernel().map(|_| &*self.verdict.winner.built.target);
        DeviceMatch::of(device, self.device(), target, plan.borrows())
    }

    /// Whether the winner may serve other shapes.
    pub fn is_reusable(&self) -> bool {
        self.reusable
    }

    /// Why a kernel's winner serves no other shape, if it does not.
    pub fn why_not_reusable(&self) -> Option<&ProbeFailure> {
        self.not_reusable.as_ref()
    }

    /// How it was confirmed, by the machine that tuned it or by this one.
    pub fn confirmation(&self) -> Option<Confirmation> {
        self.confirmation
    }
}

/// The first failed trial of each config, with its shape.
type Failures<'a> = HashMap<&'a NamedConfig, (&'a NamedShape, &'a Trial)>;

fn failures<'a>(histories: impl Iterator<Item = &'a History>) -> Failures<'a> {
    let mut first = Failures::new();
    for (shape, known) in histories.flat_map(|history| &history.shapes) {
        let trials = known.trials().iter();
        for trial in trials.filter(|it| it.result.outcome != Outcome::Ok) {
            first.entry(&trial.config).or_insert((shape, trial));
        }
    }
    first
}

/// Why the `winner` of `verdict` may not be reused for other shapes. It must have passed its probes,
/// with no constraint removed since. It must also have none of the `failures`.
fn why_not_reusable(
    (plan, space): (&Plan, &SpaceSummary),
    verdict: &Verdict,
    winner: &WinnerRecord,
    failures: &Failures,
) -> Option<ProbeFailure> {
    let because = |reason: &str| {
        Some(ProbeFailure {
            shape: None,
            reason: reason.into(),
        })
    };
    if !plan.borrows() {
        return because("the spec has `borrow = false`");
    }
    if plan.ties_params_to_same_across() {
        return because("a constraint names both a parameter and a field of `same_across`");
    }
    if !winner.reusable {
        return winner
            .not_reusable
            .clone()
            .or(because("it has not passed the probes at other shapes"));
    }
    if !verdict.space.constraints.is_subset(&space.constraints) {
        return because("a constraint was removed after it was probed");
    }
    let (shape, failed) = failures.get(&winner.config)?;
    Some(ProbeFailure {
        shape: Some((*shape).clone()),
        reason: failed.result.detail.clone(),
    })
}

/// The histories of what this cache has measured on `device`.
fn local_histories<'a>(
    studies: &'a [Study],
    device: &'a Device,
) -> impl Iterator<Item = &'a History> {
    let is_local = move |study: &&Study| {
        study.provenance == Provenance::Tuned && study.header.environment.device == *device
    };
    studies.iter().filter(is_local).map(|study| &study.history)
}

/// The winners that `study` has at the plan's shapes, each with the index of its shape. One that this
/// machine has since found wrong there is left out.
pub fn listed_winners<'a>(
    plan: &'a Plan,
    study: &'a Study,
    studies: &'a [Study],
    barred: &[Config],
) -> Vec<(usize, KnownWinner<'a>)> {
    let device = &study.header.environment.device;
    let local = || local_histories(studies, device);
    let (space, failures) = (
        SpaceSummary::of(plan),
        failures(local().chain([&study.history])),
    );
    let winner = |(index, shape): (usize, &Shape)| {
        let named = plan.name_shape(shape);
        let known = study.history.shapes.get(&named)?;
        let (verdict, config) = progress::winner(plan.at(device, shape), known, barred)?;
        let mut winner = &verdict.winner;
        if study.provenance != Provenance::Tuned {
            let mut checked_here = local().filter_map(|history| history.shipped.get(&named));
            let checked_here =
                checked_here.find(|it| it.config == winner.config && it.built == winner.built);
            let mut tried_here = local().filter_map(|history| history.shapes.get(&named));
            if checked_here.is_some_and(WinnerRecord::awaits_confirmation)
                || tried_here.any(|it| it.has_failed(&winner.config))
            {
                return None;
            }
            winner = checked_here.unwrap_or(winner);
        }
        let not_reusable = why_not_reusable((plan, &space), verdict, winner, &failures);
        let known = KnownWinner {
            study,
            shape: shape.clone(),
            known,
            verdict,
            config,
            rule: None,
            reusable: not_reusable.is_none(),
            not_reusable: not_reusable.filter(|_| plan.as_kernel().is_some()),
            confirmation: winner.confirmed,
        };
        Some((index, known))
    };
    let shapes = plan.space.shapes.iter();
    shapes.enumerate().filter_map(winner).collect()
}

/// The winners at the measured shapes of the rule in `study`, if that suits the plan's ranges. Those
/// that may no longer run are left out.
pub fn winners_of_rule<'a>(
    plan: &'a Plan,
    study: &'a Study,
    studies: &'a [Study],
    barred: &[Config],
) -> Option<Vec<KnownWinner<'a>>> {
    static NO_TRIALS: LazyLock<ShapeHistory> = LazyLock::new(ShapeHistory::default);
    let (device, record) = (
        &study.header.environment.device,
        study.history.rule.as_ref()?,
    );
    let rule = record.rule.resolve(plan, device)?;
    let rule = Rc::new(KnownRule { record, rule });
    let histories = || local_histories(studies, device).chain([&study.history]);
    let wrong: HashSet<_> = histories()
        .flat_map(|it| it.wrong_configs(plan, device))
        .collect();
    let (space, no_failures) = (SpaceSummary::of(plan), Failures::new());
    let winner = |(named, verdict): &'a (NamedShape, Verdict)| {
        let (shape, config) = (
            plan.shape_from(named)?,
            plan.config_from(&verdict.winner.config)?,
        );
        let instance = plan.at(device, &shape);
        let is_default = instance.default_config().is_ok_and(|it| it == config);
        let may_run = progress::may_run(instance, &config, barred);
        if !may_run || (!is_default && wrong.contains(&verdict.winner.config)) {
            return None;
        }
        let not_reusable = why_not_reusable((plan, &space), verdict, &verdict.winner, &no_failures);
        Some(KnownWinner {
            study,
            known: study.history.shapes.get(named).unwrap_or(&NO_TRIALS),
            shape,
            verdict,
            config,
            rule: Some(rule.clone()),
            reusable: not_reusable.is_none(),
            not_reusable,
            confirmation: verdict.winner.confirmed,
        })
    };
    let mut winners: Vec<_> = record.verdicts.iter().filter_map(winner).collect();
    // Their order breaks ties, and a bundle does not keep it.
    winners.sort_by(|a, b| a.shape.cmp(&b.shape));
    let binaries = winners.iter().filter(|it| {
        let instance = plan.at(device, &it.shape);
        instance
            .default_config()
            .and_then(|it| instance.unit(&it))
            .ok()
            != instance.unit(&it.config).ok()
    });
    let binaries = HashSet::<_>::from_iter(binaries.map(|it| it.verdict.winner.built.function()));
    let most = plan.space.ranges.as_ref()?.max_binaries;
    (!winners.is_empty() && most.is_none_or(|most| binaries.len() <= most)).then_some(winners)
}

/// The winner for each device and each of the plan's shapes, in that order. For a kernel with ranges,
/// the shapes are those that the device's rule measured. A result from the cache
/// is preferred to a shipped one, and that to a stale one.
pub fn known_winners<'a>(
    plan: &'a Plan,
    studies: &'a [Study],
    barred: &[Config],
) -> Vec<KnownWinner<'a>> {
    let rank = |study: &Study| match study.provenance {
        Provenance::Tuned => 0,
        Provenance::Shipped => 1,
        Provenance::Stale(_) => 2,
    };
    let mut ranked: Vec<&Study> = studies.iter().collect();
    ranked.sort_by_key(|study| {
        (
            rank(study),
            std::cmp::Reverse(study.header.environment.compiler.clone()),
        )
    });
    if plan.space.ranges.is_some() {
        // A rule for the ranges as they are now comes before one for less, wherever each is from.
        ranked.sort_by_cached_key(|study| {
            !(study.history.rule.as_ref()).is_some_and(|it| it.rule.covers(plan))
        });
        let mut by_device = BTreeMap::new();
        for study in ranked {
            if let btree_map::Entry::Vacant(place) =
                by_device.entry(&study.header.environment.device)
                && let Some(winners) = winners_of_rule(plan, study, studies, barred)
            {
                place.insert(winners);
            }
        }
        return by_device.into_values().flatten().collect();
    }
    let mut found = BTreeMap::new();
    for study in ranked {
        let device = &study.header.environment.device;
        for (index, winner) in listed_winners(plan, study, studies, barred) {
            found.entry((device, index)).or_insert(winner);
        }
    }
    found.into_values().collect()
}
