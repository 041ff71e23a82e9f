//! Tunes one plan on many devices at once: a machine's own, or those of a job's ranks.

mod ranks;

use tuner_sys::group::PointToPoint;

use super::locks::try_hold;
use super::{Engine, ResolvedPlan};
use crate::backend::{LocalDevice, Sharing};
use crate::backends;
use crate::collective::Collective;
use crate::compile::Urgency;
use crate::distribute::connections::{self, Connections};
use crate::distribute::server::{self, Endpoint, Server};
use crate::distribute::{Command, Scheduler};
use crate::engine::Compiler;
use crate::error::Result;
use crate::measure::{DeviceMeasurer, Runner, Subject, WorkerPool};
use crate::session::TuneRequest;

/// Measures on the device of `workers` what the scheduler at `endpoint` asks for.
fn serve(
    server: Server,
    subject: &Subject,
    compiler: &Compiler,
    workers: &mut WorkerPool,
    endpoint: &dyn Endpoint,
) {
    let alone = Collective::default();
    match Runner::new(subject.clone(), compiler, workers, &alone) {
        Ok(runner) => server.serve(&mut DeviceMeasurer::new(runner, None), endpoint),
        Err(error) => server::decline(error, endpoint),
    }
}

impl Engine {
    /// As [`Self::tune`], but on all of this machine's free devices of the plan's model.
    pub fn tune_on_all_devices(
        &mut self,
        resolved: &mut ResolvedPlan,
        request: &TuneRequest,
    ) -> Result<()> {
        let kind = resolved.plan.kind();
        let mut others = Vec::new();
        if let Ok(own) = &resolved.device
            && backends::of(kind).sharing() != Sharing::Never
        {
            others = self.local_devices(kind).unwrap_or_default();
            others.retain(|local| local.model == own.model && local.id != own.id);
        }
        if others.is_empty() {
            return self.tune(resolved, request);
        }
        self.tune_spread(resolved, request, &others, None)
    }

    /// Tunes with the help of this machine's `others` and of `ranks`, which are told when to stop.
    fn tune_spread(
        &mut self,
        resolved: &mut ResolvedPlan,
        request: &TuneRequest,
        others: &[LocalDevice],
        ranks: Option<(&dyn PointToPoint, &[usize])>,
    ) -> Result<()> {
        let (subject, local) = resolved.measurable()?;
        let (site, observer) = (self.site.clone(), self.observer.clone());
        let helpers = ranks.map_or(&[][..], |(_, ranks)| ranks);
        let mut has_searched = false;
        let result = self.tune_through(resolved, request, |first, compiler, search| {
            has_searched = true;
            let (free, _locks): (Vec<&LocalDevice>, Vec<_>) = others
                .iter()
                .filter_map(|local| Some((local, try_hold(local).ok()?)))
                .unzip();
            let local_devices = [&local].into_iter().chain(free.iter().copied());
            let names = local_devices
                .map(|local| format!("device {}", local.ordinal))
                .chain(helpers.iter().map(|rank| format!("rank {rank}")));
            let open = |&local: &&LocalDevice| {
                WorkerPool::new(subject.plan.kind(), local.clone(), site.clone(), None)
            };
            let mut pools: Vec<_> = free.iter().map(open).collect();
            let subject = &subject;
            let pools = [first].into_iter().chain(&mut pools);
            let measurers = pools.map(|workers| {
                move |server: Server, endpoint: &dyn Endpoint| {
                    serve(server, subject, compiler, workers, endpoint)
                }
            });
            let prefetch = |shape: &[i64], config: &[i64]| {
                subject.compile_ahead(compiler, shape, config, Urgency::Needed, drop)
            };
            std::thread::scope(|scope| {
                let mut connections = Connections::new(scope, measurers.collect(), ranks);
                let names = names.collect();
                let mut scheduler = Scheduler::new(&mut connections, names, &observer, &prefetch);
                search(&mut scheduler)
            })
        });
        if let Some((post, ranks)) = ranks.filter(|_| !has_searched) {
            ranks
                .iter()
                .for_each(|&rank| connections::send(post, rank, &Command::Stop));
        }
        result
    }
}
