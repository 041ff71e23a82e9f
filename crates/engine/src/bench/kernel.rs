//! The bench for compiled kernels, on any machine.

use std::collections::VecDeque;
use std::ffi::c_void;

use tuner_core::device::Device;
use tuner_core::plan::{Plan, Shape};
use tuner_core::score::Score;

use super::buffers::Buffers;
use super::machine::{Call, Machine, Timing};
use super::peers::common_time;
use super::routines::BufferOps;
use super::{Bench, Candidate, Parent, Setup, Work};
use crate::error::{Error, Result};

/// Enough for the finalists and the default to stay loaded while they take turns.
const LOADED_AT_ONCE: usize = 12;

/// Runs kernels on `M`.
pub struct KernelBench<M: Machine> {
    ops: BufferOps<M>,
    prepared: Option<(Shape, Device, Buffers)>,
    loaded: VecDeque<Loaded<M::Function>>,
}

struct Loaded<F> {
    candidate: Candidate,
    function: F,
    /// Its last time at this shape, if it has run since a check last failed.
    rough_us: Option<f64>,
}

impl<M: Machine> KernelBench<M> {
    /// A bench with no buffers yet.
    pub fn new(machine: M) -> Self {
        Self {
            ops: BufferOps::new(machine),
            prepared: None,
            loaded: VecDeque::new(),
        }
    }

    /// Loads `candidate` if need be, and moves it to the front.
    fn load(&mut self, candidate: &Candidate, image: &[u8]) -> Result<()> {
        let known = self
            .loaded
            .iter()
            .position(|loaded| loaded.candidate == *candidate);
        let loaded = match known.and_then(|index| self.loaded.remove(index)) {
            Some(loaded) => loaded,
            None => Loaded {
                candidate: candidate.clone(),
                function: self.ops.machine.load(&candidate.built, image)?,
                rough_us: None,
            },
        };
        self.loaded.push_front(loaded);
        self.loaded.truncate(LOADED_AT_ONCE);
        Ok(())
    }

    /// Gives `work` the call of the candidate at the front.
    fn call<T>(
        &mut self,
        plan: &Plan,
        work: impl FnOnce(&mut BufferOps<M>, &Buffers, &mut Call<M::Function>) -> Result<T>,
    ) -> Result<T> {
        let (shape, device, buffers) = self
            .prepared
            .as_ref()
            .ok_or_else(|| Error::Unavailable("no shape is prepared".into()))?;
        let (config, function) = (&self.loaded[0].candidate.config, &self.loaded[0].function);
        let instance = plan.at(device, shape);
        let dims = instance.dims(config)?;
        // Whole words, so that every value is aligned.
        let words = |(index, bytes): (usize, Option<Vec<u8>>)| match bytes {
            None => vec![buffers.address(index)],
            Some(mut bytes) => {
                bytes.resize(bytes.len().next_multiple_of(8), 0);
                let (words, _) = bytes.as_chunks();
                words.iter().copied().map(u64::from_ne_bytes).collect()
            }
        };
        let scalars = instance.scalars(config)?.into_iter();
        let mut values: Vec<Vec<u64>> = scalars.enumerate().map(words).collect();
        let pointers = values.iter_mut().map(|value| value.as_mut_ptr().cast());
        let arguments = &mut pointers.collect::<Vec<*mut c_void>>();
        let mut call = Call {
            function,
            dims,
            arguments,
        };
        work(&mut self.ops, buffers, &mut call)
    }

    /// Runs the candidate at the front once, on fresh outputs.
    fn run(&mut self, plan: &Plan, parent: Parent) -> Result<f64> {
        let rough_us = self.call(plan, |ops, buffers, call| {
            buffers.reset(ops)?;
            // SAFETY: a bench lives in a worker.
            in_step(plan, ops, buffers, parent, 1, |machine| unsafe {
                machine.run(call)
            })
        })?;
        self.loaded[0].rough_us = Some(rough_us);
        Ok(rough_us)
    }

    fn verify(&mut self) -> Result<()> {
        let Some((.., buffers)) = &self.prepared else {
            return Ok(());
        };
        buffers.verify(&mut self.ops).inspect_err(|_| {
            // Timing resets no buffer, so the next candidate would be blamed for what a wrong one
            // left behind. A candidate with no time is checked first, which resets the buffers.
            for loaded in &mut self.loaded {
                loaded.rough_us = None;
            }
        })
    }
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
        let Work {
            plan,
            image,
            parent,
        } = work;
        if let Some((.., buffers)) = self.prepared.as_mut().filter(|_| plan.is_group()) {
            buffers.peers.disconnect();
            parent.meet(Vec::new());
        }
        self.prepared = None;
        self.loaded.clear();
        // SAFETY: the only spans were in `prepared`.
        unsafe { self.ops.release_all() };
        let mut device = self.ops.machine.device().clone();
        (device.ranks.own, device.ranks.world) = setup.rank;
        let instance = plan.at(&device, &setup.shape);
        let buffers = Buffers::new(&mut self.ops, instance, parent)?;
        self.prepared = Some((setup.shape.clone(), device.clone(), buffers));
        self.load(&setup.reference, image)?;
        self.run(plan, parent)?;
        self.verify()?;
        if let Some((.., buffers)) = &mut self.prepared {
            buffers.adopt_answers(&mut self.ops, instance)?;
        }
        let rough_us = self.run(plan, parent)?;
        self.call(plan, |ops, buffers, _| {
            buffers.confirm_answers(ops, instance)
        })?;
        Ok(Score::microseconds(rough_us))
    }

    fn check(&mut self, work: Work, candidate: &Candidate) -> Result<Score> {
        self.load(candidate, work.image)?;
        let rough_us = self.run(work.plan, work.parent)?;
        self.verify().map(|()| Score::microseconds(rough_us))
    }

    fn time(&mut self, work: Work, candidate: &Candidate, count: usize) -> Result<Vec<Score>> {
        let Work {
            plan,
            image,
            parent,
        } = work;
        self.load(candidate, image)?;
        let agreed = |rough_us| match plan.is_group() {
            true => common_time(rough_us, parent),
            false => rough_us,
        };
        let rough_us = match agreed(self.loaded[0].rough_us) {
            Some(rough_us) => rough_us,
            None => {
                let own = self.check(work, candidate)?.value;
                agreed(Some(own)).unwrap_or(own)
            }
        };
        // In a group, the first sample mostly times the wait for the rank that starts last.
        let discarded = usize::from(plan.is_group());
        let count = count + discarded;
        let mut times = self.call(plan, |ops, buffers, call| {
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
        self.verify()?;
        Ok(times.into_iter().map(Score::microseconds).collect())
    }

    fn contention(&mut self) -> Result<f64> {
        self.ops.machine.contention()
    }
}
