//! Tunes a kernel that the ranks of a group run together.

pub(super) mod compare;
mod locks;
pub(super) mod mirror;

use tuner_core::plan::ArgKind;
use tuner_sys::group;
use tuner_sys::lock::Lock;

use self::mirror::Mirror;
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
    /// Makes `survey` that of the group, in which this rank works on `card`.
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
        resolved.open_journal(&self.store);
        Ok(())
    }

    /// Carries out rank 0's `order` with all ranks, each on its `card`. They end with the same
    /// results in their journals, or with the same error.
    pub fn tune_in_group(
        &mut self,
        collective: &Collective,
        resolved: &mut ResolvedPlan,
        local: Result<LocalDevice>,
        order: &TuneRequest,
    ) -> Result<()> {
        let local = collective.agree(local)?;
        self.join(collective, resolved, &local)?;
        let (subject, _) = resolved.measurable()?;
        let (plan, device) = (&subject.plan, &subject.device);
        compare::compare(collective, resolved, &order.shapes, Some(device))?;
        let machines = collective.gather(&group::machine())?;
        let has_peers = plan
            .kernel()
            .args
            .iter()
            .any(|arg| matches!(&arg.kind, ArgKind::Buffer(buffer) if buffer.peers));
        if has_peers && machines.iter().any(|machine| *machine != machines[0]) {
            return Err(Error::Unavailable(
                "its ranks share memory, so they must be on one machine".into(),
            ));
        }

        let journal = resolved.journal.as_mut().expect("it has joined");
        let lock_path = self.store.lock_path(journal.path());
        let is_writer = locks::is_first_at(collective, &lock_path)?;
        let results = format!("the results of `{}`", plan.id());
        let _key_lock = self.hold_together(collective, &results, || {
            is_writer.then(|| Lock::private(&lock_path))
        })?;
        journal.catch_up();
        let mut mirror = Mirror {
            journal,
            is_writer,
            subject: &subject,
        };
        for shape in &order.shapes {
            mirror.reconcile(collective, &self.compiler, &plan.name_shape(shape))?;
        }
        mirror.settle(collective)?;

        let order = TuneRequest {
            barred: collective.gather(&order.barred)?.concat(),
            ..order.clone()
        };

        let session = Session {
            plan,
            device,
            order: &order,
        };
        if !collective.broadcast(Some(session.has_work(mirror.journal)))? {
            return Ok(());
        }
        let holds_device = collective.is_first_with(&(group::machine() + &local.id))?;
        let _device_lock = self.hold_together(collective, &local.model.name, || {
            holds_device.then(|| Lock::machine_wide(&local.id))
        })?;
        let mut workers = WorkerPool::new(plan.kind(), local, self.site.clone(), None);
        let runner = Runner::new(subject.clone(), &self.compiler, &mut workers, collective)?;
        let result = if collective.rank() == 0 {
            let mut measurer = DeviceMeasurer::new(runner, Some(mirror.journal.tap()));
            let result = session.run(
                mirror.journal,
                &mut measurer,
                &self.observer,
                &mut self.measured,
            );
            measurer.end(result)
        } else {
            let copy = |record| mirror.copy(record, &self.compiler);
            measure::follow(runner, copy, &mut self.measured)
        };
        result.and(mirror.settle(collective))
    }
}
