//! The bench for compiled kernels, on any machine.

use std::collections::VecDeque;
use std::ffi::c_void;

use tuner_core::device::Device;
use tuner_core::plan::{Plan, Shape};
use tuner_core::score::Score;

use super::buffers::Buffers;
use super::machine::{Call, Machine, Timing};
use super::peers::common_time;
use super::routines::Toolbox;
use super::{Bench, Candidate, Setup, Watch};
use crate::error::{Error, Result};

/// Enough for the finalists and the default to stay loaded while they take turns.
const LOADED_AT_ONCE: usize = 12;

/// Runs kernels on `M`.
pub struct KernelBench<M: Machine> {
    tools: Toolbox<M>,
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
            tools: Toolbox::new(machine),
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
                function: self.tools.machine.load(&candidate.built, image)?,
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
        work: impl FnOnce(&mut Toolbox<M>, &Buffers, &mut Call<M::Function>) -> Result<T>,
    ) -> Result<T> {
        let (shape, device, buffers) = self
            .prepared
            .as_ref()
            .ok_or_else(|| Error::Unavailable("no shape is prepared".into()))?;
        let Loaded {
            candidate,
            function,
            ..
        } = &self.loaded[0];
        let instance = plan.at(device, shape);
        let dims = instance.dims(&candidate.config)?;
        // Whole words, so that every value is aligned.
        let words = |(index, bytes): (usize, Option<Vec<u8>>)| match bytes {
            None => vec![buffers.address(index)],
            Some(mut bytes) => {
                bytes.resize(bytes.len().next_multiple_of(8), 0);
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|word| u64::from_ne_bytes(*word))
                    .collect()
            }
        };
        let mut values: Vec<Vec<u64>> = instance
            .scalars(&candidate.config)?
            .into_iter()
            .enumerate()
            .map(words)
            .collect();
        let mut arguments: Vec<*mut c_void> = values
            .iter_mut()
            .map(|value| value.as_mut_ptr().cast())
            .collect();
        work(
            &mut self.tools,
            buffers,
            &mut Call {
                function,
                dims,
                arguments: &mut arguments,
            },
        )
    }

    /// Runs the candidate at the front once, on fresh outputs.
    fn run(&mut self, plan: &Plan, watch: Watch) -> Result<f64> {
        let rough_us = self.call(plan, |tools, buffers, call| {
            buffers.reset(tools)?;
            // SAFETY: a bench lives in a worker.
            in_step(plan, tools, buffers, watch, 1, |machine| unsafe {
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
        buffers.verify(&mut self.tools).inspect_err(|_| {
            // Timing resets no output, so what a wrong candidate left in scratch, or where the right
            // ones write nothing, would be laid to the next. Having no time, that is checked first.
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
    tools: &mut Toolbox<M>,
    buffers: &Buffers,
    watch: Watch,
    runs: usize,
    launch: impl FnOnce(&mut M) -> Result<T>,
) -> Result<T> {
    if plan.is_group() {
        buffers.peers.settle(tools, watch)?;
    }
    let result = watch.over(runs, || launch(&mut tools.machine))?;
    if plan.is_group() {
        watch.meet(Vec::new());
    }
    Ok(result)
}

impl<M: Machine> Bench for KernelBench<M> {
    fn load_support(&mut self, image: &[u8]) -> Result<()> {
        self.tools.machine.load_support(image)
    }

    fn prepare(&mut self, plan: &Plan, setup: &Setup, image: &[u8], watch: Watch) -> Result<Score> {
        if let Some((.., buffers)) = self.prepared.as_mut().filter(|_| plan.is_group()) {
            buffers.peers.disconnect();
            watch.meet(Vec::new());
        }
        self.prepared = None;
        self.loaded.clear();
        // SAFETY: the only spans were in `prepared`.
        unsafe { self.tools.release_all() };
        let mut device = self.tools.machine.device().clone();
        (device.ranks.own, device.ranks.world) = setup.rank;
        let instance = plan.at(&device, &setup.shape);
        self.prepared = Some((
            setup.shape.clone(),
            device.clone(),
            Buffers::new(&mut self.tools, instance, watch)?,
        ));
        self.load(&setup.reference, image)?;
        self.run(plan, watch)?;
        self.verify()?;
        if let Some((.., buffers)) = &mut self.prepared {
            buffers.adopt_answers(&mut self.tools, instance)?;
        }
        let rough_us = self.run(plan, watch)?;
        self.call(plan, |tools, buffers, _| {
            buffers.confirm_answers(tools, instance)
        })?;
        Ok(Score::microseconds(rough_us))
    }

    fn check(
        &mut self,
        plan: &Plan,
        candidate: &Candidate,
        image: &[u8],
        watch: Watch,
    ) -> Result<Score> {
        self.load(candidate, image)?;
        let rough_us = self.run(plan, watch)?;
        self.verify().map(|()| Score::microseconds(rough_us))
    }

    fn time(
        &mut self,
        plan: &Plan,
        candidate: &Candidate,
        image: &[u8],
        count: usize,
        watch: Watch,
    ) -> Result<Vec<Score>> {
        self.load(candidate, image)?;
        let agreed = |rough_us| {
            if plan.is_group() {
                common_time(rough_us, watch)
            } else {
                rough_us
            }
        };
        let rough_us = match agreed(self.loaded[0].rough_us) {
            Some(rough_us) => rough_us,
            None => {
                let own = self.check(plan, candidate, image, watch)?.value;
                agreed(Some(own)).unwrap_or(own)
            }
        };
        // In a group, the first sample mostly times the wait for the rank that starts last.
        let discarded = usize::from(plan.is_group());
        let count = count + discarded;
        let mut times = self.call(plan, |tools, buffers, call| {
            let timing = Timing {
                count,
                rough_us,
                restores: &buffers.restores(),
                warm_cache: plan.kernel().warm_cache,
                in_step: plan.is_group(),
            };
            // A machine may take its samples twice, if it was throttled.
            // SAFETY: a bench lives in a worker, and the restores are between its own buffers.
            in_step(plan, tools, buffers, watch, 2 * count, |machine| unsafe {
                machine.time(call, &timing)
            })
        })?;
        times.drain(..discarded);
        self.loaded[0].rough_us = times.iter().copied().reduce(f64::min);
        // Every run is a chance to catch a race, and damage must not be laid to the next candidate.
        self.verify()?;
        Ok(times.into_iter().map(Score::microseconds).collect())
    }

    fn contention(&mut self) -> Result<f64> {
        self.tools.machine.contention()
    }
}
