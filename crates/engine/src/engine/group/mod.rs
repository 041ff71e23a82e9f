//! Tunes a kernel that the ranks of a group run together.

pub(super) mod compare;
pub(super) mod journals;
mod locks;

use tuner_sys::group;
use tuner_sys::lock::Lock;

use self::journals::RankJournal;
use super::{Engine, ResolvedPlan};
use crate::backend::LocalDevice;
use crate::collective::Collective;
use crate::error::{Error, Result};
use crate::measure::{self, DeviceMeasurer, Runner, WorkerPool};
use crate::session::{Session, TuneRequest};

/// Why a process alone has no device for such a kernel.
pub const NEEDS_A_GROUP: &str =
    "only its group can tune it: from the program, or by `mpirun cargo-tuner retune --mpi`";

impl Engine {
    /// Points `resolved` at the journal of the group, in which this rank works on `local`.
    pub fn join(
        &self,
        collective: &Collective,
        resolved: &mut ResolvedPlan,
        local: &LocalDevice,
    ) -> Result<()> {
        let ranks = collective
            .group()
            .expect("a group kernel is tuned by a group");
        let name = group::name_devices(ranks, &local.model.name, &local.id)?;
        let model = local.model.in_group(name, ranks.rank(), ranks.size());
        collective.agree(resolved.compiler.clone())?;
        resolved.device = Ok(LocalDevice {
            model,
            ..local.clone()
        });
        self.open_journal(resolved);
        Ok(())
    }

    /// Carries out rank 0's `request` with all ranks, each on its own device. They end with the same
    /// results in their journals, or with the same error.
    pub fn tune_in_group(
        &mut self,
        collective: &Collective,
        resolved: &mut ResolvedPlan,
        local: Result<LocalDevice>,
        request: &TuneRequest,
    ) -> Result<()> {
        let local = collective.agree(local)?;
        self.join(collective, resolved, &local)?;
        let (subject, _) = resolved.measurable()?;
        let (plan, device) = (&subject.plan, &subject.device);
        compare::compare(collective, resolved, &request.shapes, Some(device))?;
        compare::compare_headers(collective, self.default_headers(resolved))?;
        let machines = collective.gather(&group::machine())?;
        let has_peers = plan.kernel().buffers().any(|(_, buffer)| buffer.peers);
        if has_peers && machines.iter().any(|machine| *machine != machines[0]) {
            return Err(Error::Unavailable(
                "its ranks share memory, so they must be on one machine".into(),
            ));
        }

        let journal = resolved.journal.as_ref().expect("it has joined");
        let lock_path = self.store.lock_path(journal.path());
        let is_writer = locks::is_first_at(collective, &lock_path)?;
        let results = format!("the results of `{}`", plan.id());
        let _key_lock = self.hold_together(collective, &results, || {
            is_writer.then(|| Lock::private(&lock_path))
        })?;
        let taken = "a process with other headers has begun to tune it; try again";
        let applies = self.catch_up(resolved).then_some(());
        collective.agree(applies.ok_or(Error::unavailable(taken)))?;
        let mut own = RankJournal {
            journal: resolved.journal.as_mut().expect("it has joined"),
            is_writer,
            subject: &subject,
        };
        if plan.space.ranges.is_some() {
            own.reconcile_ranges(collective, &self.compiler)?;
        } else {
            for shape in &request.shapes {
                own.reconcile(collective, &self.compiler, &plan.name_shape(shape))?;
            }
        }
        own.settle(collective)?;

        let request = TuneRequest {
            barred: collective.gather(&request.barred)?.concat(),
            ..request.clone()
        };

        let session = Session {
            plan,
            device,
            request: &request,
        };
        if !collective.broadcast(Some(session.has_work(own.journal)))? {
            return Ok(());
        }
        let holds_device = collective.is_first_with(&(group::machine() + &local.id))?;
        let _device_lock = self.hold_together(collective, &local.model.name, || {
            holds_device.then(|| Lock::machine_wide(&local.id))
        })?;
        let mut workers = WorkerPool::new(plan.kind(), local, self.site.clone(), None);
        let runner = Runner::new(subject.clone(), &self.compiler, &mut workers, collective)?;
        let result = if collective.rank() == 0 {
            let mut measurer = DeviceMeasurer::new(runner, Some(own.journal.tap()));
            let measured = &mut self.measured;
            let result = session.run(own.journal, &mut measurer, &self.observer, measured);
            measurer.end(result)
        } else {
            let copy = |record| own.copy(record, &self.compiler);
            measure::follow(runner, copy, &mut self.measured)
        };
        result.and(own.settle(collective))
    }
}
