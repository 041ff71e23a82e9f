//! Many runs of one candidate, each of which is checked.

use std::time::{Duration, Instant};

use tuner_core::plan::{Plan, Stage};

use super::KernelBench;
use crate::bench::machine::Machine;
use crate::bench::routines::Reduction;
use crate::bench::{Poison, Repeats, Work};
use crate::error::Result;

/// The most runs that are queued with no wait in between, and the most time that they should take. The
/// watchdog gives them the timeout of one run, so that queueing does not make a hang last longer.
const QUEUED_AT_ONCE: (usize, Duration) = (64, Duration::from_millis(5));

/// Whether nothing but work on buffers comes between two runs.
fn can_queue_runs(plan: &Plan) -> bool {
    let kernel = plan.kernel();
    !plan.is_group() && !kernel.has(Stage::Normalize) && kernel.globals().next().is_none()
}

impl<M: Machine> KernelBench<M> {
    /// Runs the candidate at the front several times, and fails if an output is ever wrong.
    pub(super) fn run_checked(&mut self, work: Work, repeats: Repeats) -> Result {
        let (poison, mut left, mut runs) = (repeats.poison, repeats.count, 1);
        while left > 0 {
            let start = Instant::now();
            let last = self.loaded[0].last_run.take();
            let mut before = last.filter(|it| it.0 == poison).map(|it| it.1);
            let results = match runs {
                1 => self.run_one(work, poison, before.as_deref())?,
                _ => self.run_queued(work, poison, before.as_deref(), runs)?,
            };
            let each = results.len() / runs;
            for run in 0..runs {
                let checksums = self.with_buffers(work.plan, |buffers, ops, _| {
                    buffers.checksums_if_right(ops, &results[run * each..][..each])
                })?;
                self.loaded[0].varies |= before.is_some_and(|before| before != checksums);
                before = Some(checksums);
            }
            self.loaded[0].last_run = before.map(|checksums| (poison, checksums));
            left -= runs;
            if repeats.may_queue && can_queue_runs(work.plan) {
                let fitting = QUEUED_AT_ONCE.1.div_duration_f64(start.elapsed()) * runs as f64;
                runs = (fitting as usize).clamp(1, QUEUED_AT_ONCE.0).min(left);
            }
        }
        Ok(())
    }

    /// The comparisons of one run. `right` are the checksums of outputs that were right.
    fn run_one(
        &mut self,
        work: Work,
        poison: Poison,
        right: Option<&[Reduction]>,
    ) -> Result<Vec<Reduction>> {
        self.run(work, poison)?;
        self.with_buffers(work.plan, |buffers, ops, _| {
            let mut batch = ops.batch(buffers.results_per_run())?;
            buffers.queue_comparisons(ops, &mut batch, right)?;
            ops.read(batch)
        })
    }

    /// The same for several runs, with one wait for the device.
    fn run_queued(
        &mut self,
        Work { plan, parent, .. }: Work,
        poison: Poison,
        right: Option<&[Reduction]>,
        runs: usize,
    ) -> Result<Vec<Reduction>> {
        let stage = self.loaded[0].operation.stage;
        self.call(plan, stage, |ops, buffers, call| {
            let mut batch = ops.batch(runs * buffers.results_per_run())?;
            parent.watch(1, || {
                for _ in 0..runs {
                    buffers.reset(ops, poison)?;
                    // SAFETY: a bench lives in a worker.
                    unsafe { ops.machine.start(call)? };
                    buffers.read_fields(ops)?;
                    buffers.queue_comparisons(ops, &mut batch, right)?;
                }
                ops.read(batch)
            })
        })
    }
}
