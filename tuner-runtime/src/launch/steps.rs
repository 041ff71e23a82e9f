//! The steps of one launch: what they are, and running them in order.

use std::ffi::c_void;
use std::ptr::null_mut;

use tuner_core::dims::{LaunchDims, launch_dims};

use super::load::Function;
use crate::error::Error;

/// The most arguments that tuner.toml allows in a step.
const MAX_OPERANDS: usize = 128;

/// What stands for the stream among a step's operands.
pub const STREAM: usize = usize::MAX;

/// What a step does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// It launches a CUDA kernel, or calls a host kernel.
    Entry,
    /// It calls a host function that queues the work itself.
    Call,
    /// It clears a buffer. Its operands are that buffer and its size in bytes.
    Zero,
}

/// One step of a kernel.
pub struct Step {
    /// What it does.
    pub action: Action,
    /// The indices of the arguments that it passes, or [`STREAM`]. `None` is all arguments.
    pub operands: Option<&'static [usize]>,
    /// The indices of the kernel's globals that its source has.
    pub globals: &'static [usize],
}

impl Step {
    /// The step of a kernel that is one function.
    pub const ONLY: Self = Self {
        action: Action::Entry,
        operands: None,
        globals: &[],
    };
}

/// The size of one step.
#[derive(Clone, Copy)]
pub struct Size {
    /// Blocks.
    pub grid: [u32; 3],
    /// Threads of a block.
    pub block: [u32; 3],
    /// Blocks of a cluster.
    pub cluster: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// Whether all blocks must run at once.
    pub cooperative: bool,
}

impl Size {
    /// That of a step which has no grid.
    pub const CALL: Self = Self {
        grid: [1; 3],
        block: [1; 3],
        cluster: [1; 3],
        shared_bytes: 0,
        cooperative: false,
    };

    #[inline]
    pub(crate) fn dims(&self) -> LaunchDims {
        let mut dims = launch_dims(self.grid, self.block, self.cluster, self.shared_bytes);
        dims.cooperative = self.cooperative;
        dims
    }

    /// The size with which `function` is launched.
    #[inline]
    pub(crate) fn dims_for<F>(&self, function: Option<&Function<F>>) -> LaunchDims {
        function.map_or(self.dims(), |it| it.resources.applied_to(self.dims()))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.grid.contains(&0)
    }
}

/// The steps and the computed arguments of a launch, for one config and shape.
pub struct Launch<D, S> {
    /// For each step its size, if it runs.
    pub steps: D,
    /// The computed arguments, in order.
    pub scalars: S,
}

impl<D: AsRef<[Option<Size>]>, S> Launch<D, S> {
    /// The steps that run, each with its index.
    #[inline]
    pub(crate) fn running(&self) -> impl Iterator<Item = (usize, &Size)> {
        let steps = self.steps.as_ref().iter().enumerate();
        steps.filter_map(|(index, size)| Some((index, size.as_ref()?)))
    }

    /// Whether there is nothing to do.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.running().all(|(_, size)| size.is_empty())
    }

    /// The first of `steps` that runs and launches a kernel, with its size.
    #[inline]
    pub(crate) fn first_kernel(&self, steps: &[Step]) -> Option<(usize, &Size)> {
        (self.running()).find(|&(index, _)| steps[index].action == Action::Entry)
    }
}

/// A launch whose arguments are checked, and whose config is chosen.
pub struct Run<'a, F> {
    pub(super) steps: &'static [Step],
    pub(super) sizes: &'a [Option<Size>],
    pub(super) functions: &'a [Option<Function<F>>],
    /// A pointer to each argument's value.
    pub(super) arguments: &'a mut [*mut c_void],
    /// Whether some step may have done, or queued, any work.
    pub(super) has_begun: bool,
}

impl<F: Copy> Run<'_, F> {
    /// Gives `run` each step that has work to do: its function, unless it clears a buffer, its size, and
    /// a pointer to each of its arguments. The one for the stream points to `stream`.
    #[inline(always)]
    pub fn each_step(
        &mut self,
        mut stream: *mut c_void,
        mut run: impl FnMut(&Step, Option<F>, &LaunchDims, &mut [*mut c_void]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for (index, step) in self.steps.iter().enumerate() {
            let Some(size) = self.sizes[index].as_ref().filter(|size| !size.is_empty()) else {
                continue;
            };
            let loaded = self.functions[index].as_ref();
            let function = loaded.map(|loaded| loaded.function);
            self.has_begun |= step.action == Action::Call;
            let mut own;
            let arguments = match step.operands {
                None => &mut *self.arguments,
                Some(operands) => {
                    own = [null_mut(); MAX_OPERANDS];
                    for (pointer, &operand) in own.iter_mut().zip(operands) {
                        *pointer = match operand {
                            STREAM => (&raw mut stream).cast(),
                            index => self.arguments[index],
                        };
                    }
                    &mut own[..operands.len()]
                }
            };
            run(step, function, &size.dims_for(loaded), arguments)?;
            self.has_begun = true;
        }
        Ok(())
    }
}

/// The buffer and its size in bytes, from the arguments of a step that clears it.
///
/// # Safety
/// `arguments` must be what [`Run::each_step`] gave for such a step.
#[inline]
pub(crate) unsafe fn buffer_to_clear(arguments: &[*mut c_void]) -> (*mut c_void, usize) {
    // SAFETY: the caller's promise.
    unsafe { (*arguments[0].cast(), *arguments[1].cast()) }
}
