//! What is known of a kernel, from every journal of its portable key.

use std::collections::BTreeMap;

use tuner_core::device::Device;
use tuner_core::history::{History, ShapeHistory};
use tuner_core::plan::{Config, Instance, Plan, Shape};
use tuner_core::record::{Header, SpaceSummary, Verdict};
use tuner_core::select::{self, DeviceMatch, Entry};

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
    pub shape: &'a Shape,
    /// The trials at that shape.
    pub known: &'a ShapeHistory,
    /// The verdict.
    pub verdict: &'a Verdict,
    /// The winner.
    pub config: Config,
    reusable: bool,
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
}

/// Whether the winner of `verdict` may be reused for other shapes. It must have passed its probes,
/// with no constraint removed since. It must also have failed at no shape, in its `own` study or
/// in this cache's studies of the same device.
fn may_reuse(plan: &Plan, verdict: &Verdict, own: &Study, studies: &[&Study]) -> bool {
    let device = &own.header.environment.device;
    let local = studies.iter().filter(|study| {
        study.provenance == Provenance::Tuned && study.header.environment.device == *device
    });
    let mut shapes = local
        .chain([&own])
        .flat_map(|study| study.history.shapes.values());
    verdict.winner.reusable
        && verdict
            .space
            .constraints
            .is_subset(&SpaceSummary::of(plan).constraints)
        && !shapes.any(|known| known.has_failed(&verdict.winner.config))
}

/// The winner for each device and each of the plan's shapes, in that order. A result from the cache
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
    let mut studies: Vec<&Study> = studies.iter().collect();
    studies.sort_by_key(|study| {
        (
            rank(study),
            std::cmp::Reverse(study.header.environment.compiler.clone()),
        )
    });
    let mut found = BTreeMap::new();
    for &study in &studies {
        let device = &study.header.environment.device;
        for (index, shape) in plan.space.shapes.iter().enumerate() {
            if let Some(known) = study.history.shapes.get(&plan.name_shape(shape))
                && let Some((verdict, config)) =
                    progress::winner(plan.at(device, shape), known, barred)
            {
                found.entry((device, index)).or_insert_with(|| KnownWinner {
                    study,
                    shape,
                    known,
                    verdict,
                    config,
                    reusable: may_reuse(plan, verdict, study, &studies),
                });
            }
        }
    }
    found.into_values().collect()
}

/// The winner that a program would run for `instance`, by the selection rule, or `None` for the
/// default. `winners` are those that the program would carry.
pub fn select<'w, 'a>(
    instance: Instance,
    winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
) -> Option<&'w KnownWinner<'a>> {
    let sizes = |shape: &[i64]| shape.iter().map(|&size| size as usize).collect::<Vec<_>>();
    let entry = |winner: &'w KnownWinner<'a>| {
        let entry = Entry {
            device: winner.device_match(instance.plan, instance.device)?,
            shape: sizes(winner.shape),
            reusable: instance.plan.borrows() && winner.is_reusable(),
        };
        Some((winner, entry))
    };
    select::choose(
        &sizes(instance.shape),
        winners.into_iter().filter_map(entry),
        |winner| instance.is_valid(&winner.config, &winner.verdict.winner.built.resources),
    )
}
