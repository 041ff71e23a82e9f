//! The `transfer` module: each GPU's bands, and the copier that follows them.

use std::collections::BTreeSet;

use tuner_core::plan::Plan;
use tuner_core::transfer::{Direction, Domain, Protocol};
use tuner_engine::artifacts::{Artifacts, Winner};
use tuner_engine::backends::transfer::space::{copy_of, protocol_of};
use tuner_search::crossover::{self, Point};

use super::layout::Writer;
use super::text;

const COPIER: &str = "\
rt::if_cuda! {
    /// Copies by [`TABLES`], or with the plain copy on a GPU that has no table.
    #[derive(Debug)]
    pub struct Copier(::tuner_runtime::transfer::Copier);

    impl Copier {
        /// As `load`, on the driver's handle.
        ///
        /// # Safety
        /// `context` must be a `CUcontext` that outlives the copier.
        pub unsafe fn load_raw(context: *mut rt::c_void) -> rt::Result<Self> {
            // SAFETY: the caller guarantees that the context is valid.
            unsafe { rt::load_copier_raw(context, rt::Policy::Tables(TABLES)) }.map(Self)
        }
    }

    impl ::core::ops::Deref for Copier {
        type Target = ::tuner_runtime::transfer::Copier;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

rt::if_cudarc! {
    impl Copier {
        /// Pins the memory and starts the threads that the table of this context's GPU needs.
        pub fn load(context: &rt::Arc<rt::CudaContext>) -> rt::Result<Self> {
            rt::load_copier(context, rt::Policy::Tables(TABLES)).map(Self)
        }

        /// A copier that uses `protocol` wherever it can, for comparisons.
        pub fn load_with(context: &rt::Arc<rt::CudaContext>, protocol: Protocol) -> rt::Result<Self> {
            rt::load_copier(context, rt::Policy::Always(protocol)).map(Self)
        }
    }
}";

/// The content of the module.
pub(super) fn write(out: &mut Writer, plan: &Plan, artifacts: &Artifacts) {
    out.line("use ::tuner_runtime::__private::{self as rt, band, table};");
    out.line(
        "pub use ::tuner_runtime::transfer::{Band, Direction, Domain, Pipeline, Protocol, Table};",
    );
    out.paragraph("/// The crossovers of each GPU that was tuned, by domain and direction.");
    out.line("pub const TABLES: &[Table] = &[");
    let devices: BTreeSet<_> = artifacts.winners.iter().map(|it| &it.device).collect();
    for device in devices {
        out.line(format!("    table({}, [", text::string(&device.name)));
        for domain in [Domain::Pageable, Domain::Pinned] {
            out.line("        [");
            for direction in [Direction::ToDevice, Direction::ToHost] {
                let point = |shape: &Vec<i64>| {
                    let (at_domain, at_direction, bytes) = copy_of(shape);
                    let mut winners = artifacts.winners.iter();
                    let winner = winners.find(|it| it.device == *device && it.shape == *shape);
                    ((at_domain, at_direction) == (domain, direction)).then(|| Point {
                        bytes,
                        shares: winner.map(shares).unwrap_or_default(),
                    })
                };
                let points: Vec<_> = plan.space.shapes.iter().filter_map(point).collect();
                out.line(format!("            // {domain:?}, {direction:?}"));
                write_bands(out, &points);
            }
            out.line("        ],");
        }
        out.line("    ]),");
    }
    out.line("];");
    out.paragraph(COPIER);
}

fn write_bands(out: &mut Writer, points: &[Point]) {
    let bands = crossover::bands(points);
    if bands.is_empty() {
        return out.line("            &[],");
    }
    out.line("            &[");
    for band in bands {
        let (from, protocol) = (text::number(band.from as i64), band.protocol);
        let start = points.iter().filter(|point| point.bytes == band.from);
        let mut shares = start.flat_map(|point| &point.shares);
        if let Some((_, share)) = shares.find(|(measured, _)| *measured == protocol) {
            let gain = 1.0 / share;
            out.line(format!(
                "                // {gain:.2}× as fast as the plain copy at this size"
            ));
        }
        let protocol = match protocol {
            Protocol::Pipeline(it) => format!(
                "Pipeline(Pipeline::new({}, {}, {}, {}))",
                text::number(it.chunk as i64),
                it.depth,
                it.threads,
                it.streaming
            ),
            other => format!("{other:?}"),
        };
        out.line(format!(
            "                band({from}, Protocol::{protocol}),"
        ));
    }
    out.line("            ],");
}

/// Each protocol's time as a share of the plain copy's. Where the search and the final race
/// disagree, the less favourable share counts.
fn shares(winner: &Winner) -> Vec<(Protocol, f64)> {
    let searched = || (winner.rivals.iter()).map(|(config, us)| (protocol_of(config), *us));
    let plain = searched().filter(|(protocol, _)| *protocol == Protocol::Plain);
    let plain_us = plain.fold(winner.default_score.value, |least, (_, us)| us.min(least));
    let won = protocol_of(&winner.config);
    // Search times are minima and the race's are medians, so a ratio never mixes the two.
    let best = winner.score.value / winner.default_score.value;
    let others = searched().filter(|(protocol, _)| *protocol != won);
    others
        .map(|(protocol, us)| (protocol, (us / plain_us).max(best)))
        .chain([(won, best)])
        .collect()
}
