//! What a config runs at one shape: its steps, their sizes and their arguments.

use super::{Action, Arg, ArgKind, Config, Instance, Plan, Stage, Step};
use crate::dims::{LaunchDims, Resources, linear};
use crate::error::{Place, SpecError};
use crate::expr::Expr;
use crate::limits;
use crate::trial::{Failure, Outcome};

/// What a config runs, apart from its binary. Configs that agree on both are the same candidate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Launch {
    /// The steps of a kernel that run.
    Kernel(Vec<StepLaunch>),
    /// The config itself, for a command or a copy.
    Config(Config),
}

/// One step that runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StepLaunch {
    /// Its index among the kernel's steps.
    pub step: usize,
    /// Its size.
    pub dims: LaunchDims,
    /// The bytes of each of its arguments that is no buffer.
    pub scalars: Vec<Option<Vec<u8>>>,
}

impl Plan {
    /// Whether `step` runs under `config` at some shape, as far as its parameters tell.
    pub fn may_run(&self, step: &Step, config: &[i64]) -> bool {
        let value = |when: &Expr| when.value_under(&self.space.lets, config);
        step.when.as_ref().and_then(value) != Some(0)
    }
}

impl<'a> Instance<'a> {
    /// The steps of `stage` that run under `config`, each with its index.
    pub fn running(
        &self,
        stage: Stage,
        config: &[i64],
    ) -> Result<Vec<(usize, &'a Step)>, SpecError> {
        let mut running = Vec::new();
        let mut first = None;
        for (index, step) in self.plan.kernel().steps_of(stage) {
            let place = step.place.unwrap_or(Place::Kernel);
            first = first.or(Some(place));
            match &step.when {
                Some(when) if self.eval(when, config, place)? == 0 => {}
                _ => running.push((index, step)),
            }
        }
        match (first, stage) {
            (Some(place), Stage::Launch | Stage::Reference) if running.is_empty() => {
                let message = format!("no step runs{}", self.context(config));
                let help =
                    "change a `when` so that one does, or rule these values out with a constraint";
                Err(SpecError::new(place, message, help))
            }
            _ => Ok(running),
        }
    }

    /// The size of `step` under `config`.
    pub fn step_dims(&self, step: &Step, config: &[i64]) -> Result<LaunchDims, SpecError> {
        let size = |expr: &Expr, place, least: u32| {
            let place = step.place.unwrap_or(place);
            let value = self.eval(expr, config, place)?;
            let size = u32::try_from(value).ok().filter(|&size| size >= least);
            size.ok_or_else(|| {
                let message = format!("`{}` is {value}{}", expr.text, self.context(config));
                let help = format!("it must be from {least} to {}", u32::MAX);
                SpecError::new(place, message, help)
            })
        };
        let axes = |exprs: &[Expr], place: fn(usize) -> Place| {
            let mut axes = [1; 3];
            for (axis, expr) in exprs.iter().enumerate() {
                axes[axis] = size(expr, place(axis), 1)?;
            }
            Ok(axes)
        };
        Ok(LaunchDims {
            grid: axes(&step.grid, Place::Grid)?,
            block: axes(&step.block, Place::Block)?,
            cluster: axes(&step.cluster, Place::Cluster)?,
            shared_bytes: (step.shared.as_ref()).map_or(Ok(0), |it| size(it, Place::Shared, 0))?,
            cooperative: step.cooperative,
        })
    }

    /// The size of the first kernel that `config` launches, or one thread if it launches none. It
    /// fails if any step's size has no valid value.
    pub fn dims(&self, config: &[i64]) -> Result<LaunchDims, SpecError> {
        let kernel = self.plan.kernel();
        if !kernel.is_packed {
            return self.step_dims(&kernel.steps[0], config);
        }
        let mut first = None;
        for (_, step) in self.running(Stage::Launch, config)? {
            let dims = self.step_dims(step, config)?;
            first = first.or((step.action == Action::Entry).then_some(dims));
        }
        Ok(first.unwrap_or(linear(1, 1, 0)))
    }

    /// For each argument, its bytes under `config`; `None` for a buffer. In a struct that is built
    /// from other arguments, the pointers are null.
    pub fn scalars(&self, config: &[i64]) -> Result<Vec<Option<Vec<u8>>>, SpecError> {
        let scalar = |(index, arg): (usize, &Arg)| match &arg.kind {
            ArgKind::Buffer(_) | ArgKind::Built { .. } => Ok(None),
            ArgKind::Constant { bytes, .. } | ArgKind::Given { sample: bytes, .. } => {
                Ok(Some(bytes.clone()))
            }
            ArgKind::Computed { element, value } => {
                let place = Place::Arg(arg.part_of.unwrap_or(index));
                let value = self.eval(value, config, place)?;
                element.encode(value).map(Some).ok_or_else(|| {
                    let (name, ty, context) = (&arg.name, element.name(), self.context(config));
                    let message =
                        format!("`{name}` is {value}{context}, which does not fit in `{ty}`");
                    SpecError::new(place, message, "use a wider type, or a smaller shape")
                })
            }
        };
        let args = &self.plan.kernel().args;
        let mut scalars = (args.iter().enumerate().map(scalar)).collect::<Result<Vec<_>, _>>()?;
        for (index, arg) in args.iter().enumerate() {
            if let ArgKind::Built { ty, fields } = &arg.kind {
                let mut bytes = vec![0; ty.size()];
                for &(offset, from) in fields {
                    let value = scalars[from].as_deref().unwrap_or_default();
                    bytes[offset..][..value.len()].copy_from_slice(value);
                }
                scalars[index] = Some(bytes);
            }
        }
        Ok(scalars)
    }

    /// What `config` runs, apart from its binary, or the limit that it breaks. `resources` are those
    /// of each step's function. Before compiling, pass none to check the device's own limits alone.
    pub fn launch(&self, config: &[i64], resources: &[Resources]) -> Result<Launch, Failure> {
        let Some(kernel) = self.plan.as_kernel() else {
            return Ok(Launch::Config(config.to_vec()));
        };
        let impossible = |error: SpecError| Failure::new(Outcome::OverLimit, error.message);
        let mut steps = Vec::new();
        for (index, step) in self.running(Stage::Launch, config).map_err(impossible)? {
            let resources = resources.get(index).copied().unwrap_or_default();
            let dims = resources.applied_to(self.step_dims(step, config).map_err(impossible)?);
            if kernel.is_cuda {
                limits::check(self.device, &resources, &dims).map_err(|excess| {
                    Failure::new(Outcome::OverLimit, kernel.in_step(index, excess))
                })?;
            }
            steps.push((index, step, dims));
        }
        let scalars = self.scalars(config).map_err(impossible)?;
        let launch = |(index, step, dims): (usize, &Step, LaunchDims)| StepLaunch {
            step: index,
            dims,
            scalars: step.args().map(|arg| scalars[arg].clone()).collect(),
        };
        Ok(Launch::Kernel(steps.into_iter().map(launch).collect()))
    }

    /// Whether `config` meets the constraints, and functions with `resources` can launch it.
    pub fn is_valid(&self, config: &[i64], resources: &[Resources]) -> bool {
        self.allows(config) && self.launch(config, resources).is_ok()
    }
}
