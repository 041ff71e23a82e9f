//! A re-tune by all ranks of a group.

use std::time::Duration;

use tuner_engine::collective::Collective;
use tuner_engine::retune::Job;
use tuner_sys::group::{self, Group};

use crate::error::Error;
use crate::kernel::LoadedKernel;
use crate::kernel::group::agree;
use crate::launch::embedded::Spec;
use crate::launch::load::Executor;
use crate::retuned::{self, cannot};

impl<K: Spec, B: Executor> LoadedKernel<K, B> {
    /// Tunes for `shapes` on every rank of `group`, and switches all of them to the winners.
    /// `id` names this rank's device.
    pub fn retune_in_group(
        &self,
        group: &dyn Group,
        id: &str,
        shapes: &[K::Shape],
        budget: Duration,
    ) -> Result<(), Error> {
        let ranks = self.table().device.ranks;
        let jobs = match (ranks.own as usize, ranks.world as usize) == (group.rank(), group.size())
        {
            true => self.jobs(shapes, shapes.is_empty(), Some(budget)),
            false => Err(cannot::<K>("it was loaded with another group")),
        };
        let jobs = agree::<K, _>(group, jobs)?;
        let counts = group::gather(group, &[jobs.len() as u8]).map_err(Error::in_group::<K>)?;
        if let Some(rank) = counts.iter().position(|count| *count != counts[0]) {
            return Err(cannot::<K>(format!(
                "rank {rank} has other shapes than rank 0"
            )));
        }
        let run = |job| self.run_in_group(group, id, job);
        Vec::from_iter(jobs.into_iter().map(run))
            .into_iter()
            .collect()
    }

    fn run_in_group(&self, group: &dyn Group, id: &str, job: Job) -> Result<(), Error> {
        let (plan, device) = (retuned::plan::<K>()?, job.device.clone());
        let retuned = job.run_in_group(&Collective::new(group), id);
        let retuned = agree::<K, _>(group, retuned.map_err(cannot::<K>))?;
        let found = retuned::keep::<K>(&plan, &device, &retuned);
        if let Some(backend) = &mut *self.0.backend() {
            self.replace(self.0.revised(backend, &plan, &found).agreed(group)?);
        }
        // No rank launches before all have switched.
        group::gather(group, &[]).map_err(Error::in_group::<K>)?;
        retuned
            .error
            .map_or(Ok(()), |reason| Err(cannot::<K>(reason)))
    }
}
