//! A re-tune by all ranks of a group.

use std::time::Duration;

use super::{cannot, kept};
use crate::engine::group::Circle;
use crate::error::Error;
use crate::group::{self, Group};
use crate::launch::embedded::Spec;
use crate::launch::live::{Live, Runner};
use crate::launch::together::agree;

impl<K: Spec, B: Runner> Live<K, B> {
    /// Tunes for `shapes` on every rank of `group`, and switches all of them to the winners.
    /// `card` names this rank's device.
    pub fn retune_in_group(
        &self,
        group: &dyn Group,
        card: &str,
        shapes: &[K::Shape],
        budget: Duration,
    ) -> Result<(), Error> {
        let ranks = self.table().device.ranks;
        let job = match (ranks.own as usize, ranks.world as usize) == (group.rank(), group.size()) {
            true => self.job(shapes, Some(budget)),
            false => Err("it was loaded with another group".into()),
        };
        let job = agree::<K, _>(group, job.map_err(cannot::<K>))?;
        let plan = job.plan.clone();
        let harvest = job.run_in_group(&Circle::new(group), card);
        let harvest = agree::<K, _>(group, harvest.map_err(cannot::<K>))?;
        let entries = kept::keep::<K>(&plan, &harvest);
        if let Some(backend) = &mut *self.0.backend() {
            self.replace(self.0.revised(backend, &plan, &entries).agreed(group)?);
        }
        // No rank launches before all have switched.
        group::gather(group, &[]).map_err(Error::in_group::<K>)?;
        harvest
            .halt
            .map_or(Ok(()), |reason| Err(cannot::<K>(reason)))
    }
}
