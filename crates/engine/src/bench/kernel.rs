//! The bench for compiled kernels, on any machine.

mod repeat;

use std::collections::VecDeque;
use std::time::Instant;

use tuner_core::device::Device;
use tuner_core::plan::{Instance, Plan, Shape, Stage};
use tuner_core::score::Score;

use super::buffers::{Buffers, Draw};
use super::machine::{Call, Machine, Timing};
use super::operation::Operation;
use super::peers::common_time;
use super::routines::{BufferOps, Reduction};
use super::{Bench, Candidate, DataSet, Findings, Parent, Poison, Repeats, Setup, Work};
use crate::error::{Error, Result};

/// On a CPU, enough for the finalists and the default to stay loaded while they take turns. On a GPU,
/// enough for the configs that are timed at many shapes.
const LOADED_AT_ONCE: [usize; 2] = [12, 64];

/// A candidate has leaked once the process has grown by this many pages: 256 MiB on most machines.
const LEAKED_PAGES: u64 = 1 << 16;

/// Up to so many elements a probe always runs the reference twice. Such probes are cheap, and they
/// decide at which alignment the larger ones are made.
const SMALL_PROBE: u64 = 1 << 16;

/// The seeds of the further inputs from which the size of a long sum is learnt.
const FURTHER_SEEDS: [u64; 3] = [8, 9, 10];

/// Runs kernels on `M`.
pub struct KernelBench<M: Machine> {
    ops: BufferOps<M>,
    prepared: Option<(Shape, Device, Buffers)>,
    loaded: VecDeque<Loaded<M::Function>>,
    /// The kernel for whose next shape they may stay loaded. That is on a GPU, and only once the reference
    /// has passed: one that failed may have left its variables in a bad state.
    kept_for: Option<String>,
    why_check_is_empty: Option<String>,
    /// The reference, while its second run at this shape is put off. That run can only excuse a
    /// candidate, so a probe makes it only for one that is wrong.
    unconfirmed: Option<Candidate>,
    /// Whether a second run has ever differed from the first by enough to widen a tolerance.
    is_reference_noisy: bool,
    /// The machine's footprint when this shape had been prepared.
    footprint: Option<(u64, u64)>,
    /// The machine's room before the first shape.
    room: Option<u64>,
}

struct Loaded<F> {
    candidate: Candidate,
    operation: Operation<F>,
    /// Its last time at this shape.
    rough_us: Option<f64>,
    /// The poison and the outputs' checksums of its last repeated run on the present data.
    last_run: Option<(Poison, Vec<Reduction>)>,
    /// Whether two such runs with one poison have differed.
    varies: bool,
}

impl<M: Machine> KernelBench<M> {
    /// A bench with no buffers yet.
    pub fn new(machine: M) -> Self {
        Self {
            room: machine.room(),
            ops: BufferOps::new(machine),
            prepared: None,
            loaded: VecDeque::new(),
            kept_for: None,
            why_check_is_empty: None,
            unconfirmed: None,
            is_reference_noisy: false,
            footprint: None,
        }
    }

    /// Loads `candidate` if need be, and moves it to the front.
    fn load(&mut self, Work { plan, image, .. }: Work, candidate: &Candidate) -> Result<()> {
        let known = self
            .loaded
            .iter()
            .position(|loaded| loaded.candidate == *candidate);
        let loaded = match known.and_then(|index| self.loaded.remove(index)) {
            Some(loaded) => loaded,
            None => Loaded {
                candidate: candidate.clone(),
                operation: Operation::load(&mut self.ops.machine, plan, candidate, image)?,
                rough_us: None,
                last_run: None,
                varies: false,
            },
        };
        self.loaded.push_front(loaded);
        self.loaded
            .truncate(LOADED_AT_ONCE[usize::from(plan.kernel().is_cuda)]);
        Ok(())
    }

    /// Gives `work` the prepared buffers.
    fn with_buffers<T>(
        &mut self,
        plan: &Plan,
        work: impl FnOnce(&mut Buffers, &mut BufferOps<M>, Instance) -> Result<T>,
    ) -> Result<T> {
        let (shape, device, buffers) = self.prepared.as_mut().ok_or_else(not_prepared)?;
        work(buffers, &mut self.ops, plan.at(device, shape))
    }

    /// Fills the buffers, and has the reference, which is at the front, prepare them.
    fn fill(&mut self, work: Work, draw: Draw) -> Result<()> {
        let plan = work.plan;
        let prepares = plan.kernel().has(Stage::Prepare);
        self.with_buffers(plan, |buffers, ops, instance| {
            // What was prepared already must not be prepared again.
            if prepares && draw.keeps_first_half {
                buffers.fill(ops, instance, Draw::USUAL)?;
            }
            buffers.fill(ops, instance, draw)
        })?;
        if prepares {
            self.run_untimed(work, Stage::Prepare)?;
            self.with_buffers(plan, |buffers, ops, _| buffers.verify_guards(ops))
                .map_err(|error| error.prefixed("in `prepare`"))?;
        }
        self.with_buffers(plan, |buffers, ops, _| buffers.seal(ops))
    }

    /// Gives `work` the steps of `stage` of the candidate at the front, with all that they need.
    fn call<T>(
        &mut self,
        plan: &Plan,
        stage: Stage,
        work: impl FnOnce(&mut BufferOps<M>, &mut Buffers, &mut Call<M::Function>) -> Result<T>,
    ) -> Result<T> {
        let (shape, device, buffers) = self.prepared.as_mut().ok_or_else(not_prepared)?;
        let (config, operation) = (&self.loaded[0].candidate.config, &self.loaded[0].operation);
        let (instance, ops) = (plan.at(device, shape), &mut self.ops);
        if buffers.fit_workspaces(ops, instance, config)? {
            // A larger workspace is no leak.
            self.footprint = self.footprint.and(ops.machine.footprint());
        }
        operation.set_globals(ops, plan, buffers)?;
        let mut call = operation.call(stage, instance, config, buffers)?;
        work(ops, buffers, &mut call)
    }

    /// Runs the steps of `stage`, which only tuning has.
    fn run_untimed(&mut self, work: Work, stage: Stage) -> Result<()> {
        let run = |ops: &mut BufferOps<M>, _: &mut Buffers, call: &mut Call<M::Function>| {
            // SAFETY: a bench lives in a worker.
            work.parent.watch(1, || unsafe { ops.machine.run(call) })
        };
        let result = self.call(work.plan, stage, run).map(drop);
        result.map_err(|error| error.prefixed(&format!("in `{}`", stage.key())))
    }

    /// Puts the outputs of the run just made into the form in which they are compared.
    fn normalize(&mut self, work: Work) -> Result<()> {
        if work.plan.kernel().has(Stage::Normalize) {
            self.run_untimed(work, Stage::Normalize)?;
        }
        self.with_buffers(work.plan, |buffers, ops, _| buffers.read_fields(ops))
    }

    /// Runs the candidate at the front once, on outputs that hold `poison`.
    fn run(&mut self, work: Work, poison: Poison) -> Result<f64> {
        let Work { plan, parent, .. } = work;
        let stage = self.loaded[0].operation.stage;
        let rough_us = self.call(plan, stage, |ops, buffers, call| {
            buffers.reset(ops, poison)?;
            // SAFETY: a bench lives in a worker.
            in_step(plan, ops, buffers, parent, 1, |machine| unsafe {
                machine.run(call)
            })
        })?;
        self.loaded[0].rough_us = Some(rough_us);
        self.normalize(work)?;
        Ok(rough_us)
    }

    /// Runs the reference, which is at the front, a second time. It fails if that gives another answer.
    fn confirm_reference(&mut self, work: Work) -> Result<f64> {
        let kept_for = self.kept_for.take();
        let rough_us = self.run(work, Poison::Nan)?;
        self.is_reference_noisy |= self.with_buffers(work.plan, |buffers, ops, instance| {
            let is_noisy = buffers.allow_for_noise(ops)?;
            buffers.confirm_answers(ops, instance).map(|()| is_noisy)
        })?;
        (self.unconfirmed, self.kept_for) = (None, kept_for);
        Ok(rough_us)
    }

    fn is_loaded(&self, candidate: &Candidate) -> bool {
        self.loaded.iter().any(|it| it.candidate == *candidate)
    }

    fn verify(&mut self) -> Result<()> {
        let (.., buffers) = self.prepared.as_ref().ok_or_else(not_prepared)?;
        buffers.verify(&mut self.ops)
    }
}

fn not_prepared() -> Error {
    Error::unavailable("no shape is prepared")
}

/// Has `launch` run a candidate `runs` times. In a group, no rank starts before all have reset
/// their buffers, and none looks at its own before all have finished.
fn in_step<M: Machine, T>(
    plan: &Plan,
    ops: &mut BufferOps<M>,
    buffers: &Buffers,
    parent: Parent,
    runs: usize,
    launch: impl FnOnce(&mut M) -> Result<T>,
) -> Result<T> {
    if plan.is_group() {
        buffers.peers.settle(ops, parent)?;
    }
    let result = parent.watch(runs, || launch(&mut ops.machine))?;
    if plan.is_group() {
        parent.meet(Vec::new());
    }
    Ok(result)
}

impl<M: Machine> Bench for KernelBench<M> {
    fn load_support(&mut self, image: &[u8]) -> Result<()> {
        self.ops.machine.load_support(image)
    }

    fn prepare(&mut self, work: Work, setup: &Setup) -> Result<Score> {
        let Work { plan, parent, .. } = work;
        if let Some((.., buffers)) = self.prepared.as_mut().filter(|_| plan.is_group()) {
            buffers.peers.disconnect();
            parent.meet(Vec::new());
        }
        self.prepared = None;
        self.ops.machine.begin(plan);
        let may_keep = self.kept_for.take() == Some(plan.id());
        self.loaded.retain_mut(|loaded| {
            (loaded.rough_us, loaded.last_run, loaded.varies) = (None, None, false);
            // The inputs of all shapes start alike, so values left from the last one could pass for right.
            may_keep && !loaded.operation.has_arrays
        });
        // SAFETY: the only spans were in `prepared`.
        unsafe { self.ops.release_all() };
        let mut device = self.ops.machine.device().clone();
        (device.ranks.own, device.ranks.world) = setup.rank;
        let instance = plan.at(&device, &setup.shape);
        let buffers = Buffers::new(&mut self.ops, instance, parent)?;
        self.prepared = Some((setup.shape.clone(), device.clone(), buffers));
        // The time of a first run may be mostly that of setting up, and probes go by that time.
        let is_warm = self.is_loaded(&setup.reference) && !plan.kernel().has_calls();
        let is_large = instance.longest_buffer()? > SMALL_PROBE;
        let may_wait =
            setup.is_probe && is_large && is_warm && !self.is_reference_noisy && !plan.is_group();
        self.unconfirmed = may_wait.then(|| setup.reference.clone());
        self.load(work, &setup.reference)?;
        self.loaded[0].operation.require_globals(plan)?;
        self.fill(work, Draw::USUAL)?;
        let mut rough_us = self.run(work, Poison::Nan)?;
        self.verify()?;
        let mut needs_more_draws = self.with_buffers(plan, |buffers, ops, _| {
            buffers.adopt_answers(ops, instance, setup)?;
            Ok(buffers.needs_more_draws(instance))
        })?;
        if plan.is_group() {
            needs_more_draws = parent
                .meet(vec![needs_more_draws.into()])
                .contains(&vec![1]);
        }
        if needs_more_draws {
            for seed in FURTHER_SEEDS {
                self.fill(work, Draw::floats(seed))?;
                self.run(work, Poison::Nan)?;
                self.with_buffers(plan, |buffers, ops, _| buffers.learn_scales(ops))?;
            }
            self.fill(work, Draw::USUAL)?;
        }
        self.why_check_is_empty = None;
        if !may_wait {
            rough_us = self.confirm_reference(work)?;
            self.why_check_is_empty =
                self.with_buffers(plan, |buffers, ops, _| buffers.why_check_is_empty(ops))?;
        }
        self.kept_for = plan.kernel().is_cuda.then(|| plan.id());
        self.footprint = self.ops.machine.footprint();
        Ok(Score::microseconds(rough_us))
    }

    fn refill(&mut self, work: Work, reference: &Candidate, data: DataSet) -> Result<Score> {
        let plan = work.plan;
        self.load(work, reference)?;
        let (.., buffers) = self.prepared.as_mut().ok_or_else(not_prepared)?;
        buffers.forget_answers();
        // Large inputs can make a kernel ill-conditioned, as they do a softmax.
        let is_perturbed = matches!(data, DataSet::Large(_) | DataSet::LargeNegative(_));
        if is_perturbed {
            self.fill(work, Draw::of(data).perturbed())?;
            self.run(work, Poison::Nan)?;
            self.verify()?;
            self.with_buffers(plan, |buffers, ops, _| buffers.keep_outputs(ops))?;
        }
        self.fill(work, Draw::of(data))?;
        let rough_us = self.run(work, Poison::Nan)?;
        self.verify()?;
        self.with_buffers(plan, |buffers, ops, instance| {
            buffers.adopt_other(ops, instance, data, is_perturbed)
        })?;
        for loaded in &mut self.loaded {
            loaded.last_run = None;
        }
        Ok(Score::microseconds(rough_us))
    }

    fn repeat(&mut self, work: Work, candidate: &Candidate, repeats: Repeats) -> Result<Score> {
        self.load(work, candidate)?;
        let start = Instant::now();
        self.run_checked(work, repeats)?;
        // A change to a guard or an input lasts, so one look finds it.
        self.verify()?;
        Ok(Score::microseconds(start.elapsed().as_secs_f64() * 1e6))
    }

    fn findings(&self) -> Findings {
        let footprints = self.footprint.zip(self.ops.machine.footprint());
        Findings {
            room: self.room,
            why_check_is_empty: self.why_check_is_empty.clone(),
            varies: self.loaded.front().is_some_and(|loaded| loaded.varies),
            has_leaked: footprints
                .is_some_and(|(then, now)| now.0 > then.0 || now.1 > then.1 + LEAKED_PAGES),
            ..Findings::default()
        }
    }

    fn check(&mut self, work: Work, candidate: &Candidate) -> Result<Score> {
        self.load(work, candidate)?;
        let rough_us = self.run(work, Poison::Nan)?;
        let result = self.verify();
        if let (Err(Error::Candidate(_)), Some(reference)) = (&result, self.unconfirmed.clone()) {
            if !self.is_loaded(&reference) {
                return Err(Error::unavailable("the reference is no longer loaded"));
            }
            let may_be_noise =
                self.with_buffers(work.plan, |buffers, ops, _| buffers.may_be_noise(ops))?;
            self.load(work, &reference)?;
            self.confirm_reference(work)?;
            if may_be_noise && self.is_reference_noisy {
                return self.check(work, candidate);
            }
        }
        result.map(|()| Score::microseconds(rough_us))
    }

    fn time(&mut self, work: Work, candidate: &Candidate, count: usize) -> Result<Vec<Score>> {
        let Work { plan, parent, .. } = work;
        self.load(work, candidate)?;
        let rough_us = match common_time(self.loaded[0].rough_us, work) {
            Some(rough_us) => rough_us,
            None => {
                let own = self.check(work, candidate)?.value;
                common_time(Some(own), work).unwrap_or(own)
            }
        };
        // In a group, the first sample mostly times the wait for the rank that starts last.
        let discarded = usize::from(plan.is_group());
        let count = count + discarded;
        let mut times = self.call(plan, Stage::Launch, |ops, buffers, call| {
            // Otherwise runs that do nothing would pass on the last run's outputs.
            buffers.reset(ops, Poison::Nan)?;
            let timing = Timing {
                count,
                rough_us,
                restores: &buffers.restores(),
                warm_cache: plan.kernel().warm_cache,
                in_step: plan.is_group(),
            };
            // A machine may take its samples twice, if it was throttled.
            // SAFETY: a bench lives in a worker, and the restores are between its own buffers.
            in_step(plan, ops, buffers, parent, 2 * count, |machine| unsafe {
                machine.time(call, &timing)
            })
        })?;
        times.drain(..discarded);
        self.loaded[0].rough_us = times.iter().copied().reduce(f64::min);
        // Every run is a chance to catch a race, and the next candidate must not get the blame.
        self.normalize(work)?;
        self.verify()?;
        Ok(times.into_iter().map(Score::microseconds).collect())
    }

    fn contention(&mut self) -> Result<f64> {
        self.ops.machine.contention()
    }
}
