//! What is known of a kernel, from every journal of its portable key.

use std::collections::BTreeMap;

use super::assembly::Provenance;
use super::plan::{Config, Plan, Shape};
use super::session::agenda;
use super::store::history::{History, ShapeHistory};
use super::store::record::{Extent, Header, Verdict};
use crate::device::Device;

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
pub struct Finding<'a> {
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
    lendable: bool,
}

impl<'a> Finding<'a> {
    /// The device that it was measured on.
    pub fn device(&self) -> &'a Device {
        &self.study.header.environment.device
    }

    /// Whether the winner may serve other shapes.
    pub fn is_lendable(&self) -> bool {
        self.lendable
    }
}

/// Whether the winner of `verdict` passed probes that still cover every shape that it is allowed,
/// and failed at no shape in its `own` study, or on such a device here.
fn may_lend(plan: &Plan, verdict: &Verdict, own: &Study, studies: &[&Study]) -> bool {
    let device = &own.header.environment.device;
    let local = studies.iter().filter(|study| {
        study.provenance == Provenance::Tuned && study.header.environment.device == *device
    });
    let mut shapes = local
        .chain([&own])
        .flat_map(|study| study.history.shapes.values());
    verdict.winner.lendable
        && verdict
            .space
            .constraints
            .is_subset(&Extent::of(plan).constraints)
        && !shapes.any(|known| known.has_failed(&verdict.winner.config))
}

/// The best-founded winner for each device and each of the plan's shapes, in that order.
pub fn findings<'a>(plan: &'a Plan, studies: &'a [Study], barred: &[Config]) -> Vec<Finding<'a>> {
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
        for (index, shape) in plan.shapes.iter().enumerate() {
            if let Some(known) = study.history.shapes.get(&plan.name_shape(shape))
                && let Some((verdict, config)) =
                    agenda::winner(plan.at(device, shape), known, barred)
            {
                found.entry((device, index)).or_insert_with(|| Finding {
                    study,
                    shape,
                    known,
                    verdict,
                    config,
                    lendable: may_lend(plan, verdict, study, &studies),
                });
            }
        }
    }
    found.into_values().collect()
}
