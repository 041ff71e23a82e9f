//! A plan's expressions, evaluated for one device and shape.

use super::{ArgKind, Buffer, Config, Kind, MAX_BUFFER_BYTES, Piece, Plan, Unit, Value};
use crate::device::{Device, Ranks};
use crate::dims::{LaunchDims, Resources};
use crate::error::{Place, SpecError};
use crate::expr::{Expr, Scope, Var};
use crate::limits;
use crate::trial::{Failure, Outcome};

/// A plan on one device, at one shape.
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    /// The plan.
    pub plan: &'a Plan,
    /// The device.
    pub device: &'a Device,
    /// The shape.
    pub shape: &'a [i64],
}

/// What a config runs, apart from its binary. Configs that agree on both are the same candidate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Launch {
    /// A kernel's size, and the bytes of each argument that is no buffer.
    Kernel(LaunchDims, Vec<Option<Vec<u8>>>),
    /// The config itself, for a command or a copy.
    Config(Config),
}

impl Plan {
    /// This plan on `device` at `shape`.
    pub fn at<'a>(&'a self, device: &'a Device, shape: &'a [i64]) -> Instance<'a> {
        Instance {
            plan: self,
            device,
            shape,
        }
    }

    /// The device to check a spec against where no group is running. For a group kernel, that is
    /// `device` in the smallest group at which the default is valid.
    pub fn in_some_group(&self, device: Device) -> Device {
        const LARGEST: u32 = 1024;
        if !self.is_group() || !device.ranks.is_one() {
            return device;
        }
        let mut groups = (2..=LARGEST).map(|world| Device {
            ranks: Ranks::of(world),
            ..device.clone()
        });
        let suits = |group: &Device| {
            self.space
                .shapes
                .iter()
                .all(|shape| self.at(group, shape).default_config().is_ok())
        };
        groups.find(suits).unwrap_or(device)
    }

    /// For each parameter, whether a change of it needs a recompile.
    pub fn compiled_params(&self) -> Vec<bool> {
        let mut compiled: Vec<bool> = self.space.params.iter().map(|param| param.define).collect();
        let Some(kernel) = self.as_kernel() else {
            return compiled;
        };
        let pieces = kernel.step.entry.iter().flat_map(|piece| match piece {
            Piece::Text(_) => Vec::new(),
            Piece::Param(index) => vec![Var::Param(*index)],
            Piece::Value(expr) => expr.vars(&self.space.lets),
        });
        let defines = kernel
            .code
            .defines
            .iter()
            .flat_map(|(_, expr)| expr.vars(&self.space.lets));
        for var in pieces.chain(defines) {
            if let Var::Param(index) = var {
                compiled[index] = true;
            }
        }
        compiled
    }
}

impl<'a> Instance<'a> {
    /// The values of names under `config`.
    pub fn scope(&self, config: &'a [i64]) -> Scope<'a> {
        Scope {
            lets: &self.plan.space.lets,
            config,
            shape: self.shape,
            device: self.device,
            index: 0,
        }
    }

    /// The value of `expr`, which stands at `place`.
    pub fn eval(&self, expr: &Expr, config: &[i64], place: Place) -> Result<i64, SpecError> {
        expr.eval(&self.scope(config)).map_err(|error| {
            let message = format!("{error} in `{}`{}", expr.text, self.context(config));
            SpecError::new(
                place,
                message,
                "change the expression, or rule these values out with a constraint",
            )
        })
    }

    /// ` with BM = 64, n = 512`, to end a message.
    pub fn context(&self, config: &[i64]) -> String {
        let parts = [
            self.plan.describe_config(config),
            self.plan.describe_shape(self.shape),
        ];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        if parts.is_empty() {
            String::new()
        } else {
            format!(" with {}", parts.join(", "))
        }
    }

    /// The default config, whether or not it meets the constraints.
    pub fn default_values(&self) -> Result<Config, SpecError> {
        let compiled = self.plan.compiled_params();
        let mut config = Config::new();
        for (index, param) in self.plan.space.params.iter().enumerate() {
            let place = Place::Default(index);
            let code = self.eval(&param.default, &[], place)?;
            if compiled[index] && !param.codes().contains(&code) {
                let (name, context) = (&param.name, self.context(&[]));
                let message = format!(
                    "the default of `{name}` is {code}{context}, which is not in its `values`"
                );
                return Err(SpecError::new(
                    place,
                    message,
                    format!("add {code} to `values`"),
                ));
            }
            config.push(code);
        }
        Ok(config)
    }

    /// The default config, which must meet the constraints.
    pub fn default_config(&self) -> Result<Config, SpecError> {
        let config = self.default_values()?;
        for (index, constraint) in self.plan.space.constraints.iter().enumerate() {
            let place = Place::Constraint(index);
            if self.eval(constraint, &config, place)? == 0 {
                let (text, context) = (&constraint.text, self.context(&config));
                let message = format!("the default config breaks the constraint `{text}`{context}");
                let help = "the default must be valid for every shape: change it, the shape or the constraint";
                return Err(SpecError::new(place, message, help));
            }
        }
        Ok(config)
    }

    /// Whether `config` meets the constraints. One that cannot be evaluated is not met.
    pub fn allows(&self, config: &[i64]) -> bool {
        let scope = self.scope(config);
        let holds = |expr: &Expr| expr.eval(&scope).is_ok_and(|value| value != 0);
        self.plan.space.constraints.iter().all(holds)
    }

    /// The size of the launch under `config`.
    pub fn dims(&self, config: &[i64]) -> Result<LaunchDims, SpecError> {
        let size = |expr: &Expr, place, least: u32| {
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
        let step = &self.plan.kernel().step;
        Ok(LaunchDims {
            grid: axes(&step.grid, Place::Grid)?,
            block: axes(&step.block, Place::Block)?,
            cluster: axes(&step.cluster, Place::Cluster)?,
            shared_bytes: step
                .shared
                .as_ref()
                .map_or(Ok(0), |expr| size(expr, Place::Shared, 0))?,
        })
    }

    /// For each argument, its bytes under `config`; `None` for a buffer.
    pub fn scalars(&self, config: &[i64]) -> Result<Vec<Option<Vec<u8>>>, SpecError> {
        let scalar = |(index, arg): (usize, &super::Arg)| match &arg.kind {
            ArgKind::Buffer(_) => Ok(None),
            ArgKind::Constant { bytes, .. } | ArgKind::Given { sample: bytes, .. } => {
                Ok(Some(bytes.clone()))
            }
            ArgKind::Computed { element, value } => {
                let value = self.eval(value, config, Place::Arg(index))?;
                element.encode(value).map(Some).ok_or_else(|| {
                    let (name, ty, context) = (&arg.name, element.name(), self.context(config));
                    let message =
                        format!("`{name}` is {value}{context}, which does not fit in `{ty}`");
                    SpecError::new(
                        Place::Arg(index),
                        message,
                        "use a wider type, or a smaller shape",
                    )
                })
            }
        };
        let args = &self.plan.kernel().args;
        args.iter().enumerate().map(scalar).collect()
    }

    /// What `config` runs, apart from its binary, or the limit that it breaks. Before compiling,
    /// pass `Resources::default()` to check the device's own limits alone.
    pub fn launch(&self, config: &[i64], resources: &Resources) -> Result<Launch, Failure> {
        let Some(kernel) = self.plan.as_kernel() else {
            return Ok(Launch::Config(config.to_vec()));
        };
        let impossible = |error: SpecError| Failure::new(Outcome::OverLimit, error.message);
        let dims = self.dims(config).map_err(impossible)?;
        if kernel.is_cuda {
            limits::check(self.device, resources, &dims)
                .map_err(|excess| Failure::new(Outcome::OverLimit, excess.to_string()))?;
        }
        Ok(Launch::Kernel(
            dims,
            self.scalars(config).map_err(impossible)?,
        ))
    }

    /// Whether `config` meets the constraints, and a binary with `resources` can launch it.
    pub fn is_valid(&self, config: &[i64], resources: &Resources) -> bool {
        self.allows(config) && self.launch(config, resources).is_ok()
    }

    /// The error for a default config that does not compile or run.
    pub fn default_fails(&self, failure: &Failure) -> SpecError {
        let (place, problem, help) = match failure.outcome {
            Outcome::CompileError => (
                Place::Source,
                "does not compile",
                "fix the source, or check `entry`, `args`, `include` and `flags`",
            ),
            Outcome::OverLimit => (
                Place::Kernel,
                "cannot be launched",
                "choose a default whose `grid`, `block`, `cluster` and `shared` suit the kernel and the device",
            ),
            Outcome::OutOfBounds => (
                Place::Args,
                "writes out of bounds",
                "check each buffer's `len`, and the kernel's own bounds",
            ),
            Outcome::Crashed => (
                Place::Source,
                "crashes",
                "check each buffer's `len` and `fill`, and the order of `args`",
            ),
            Outcome::TimedOut => (
                Place::Source,
                "does not finish",
                "fix the hang, or raise `timeout`",
            ),
            Outcome::Wrong | Outcome::Ok => (
                Place::Source,
                "is wrong",
                "fix the kernel, or raise `rtol` and `atol` if rounding explains the difference",
            ),
        };
        let help = match (self.plan.kind(), failure.outcome) {
            (Kind::Transfer, outcome) if outcome != Outcome::TimedOut => {
                "none of your code runs in a transfer: check the GPU, its driver and the free memory"
            }
            _ => help,
        };
        let (place, help) = self.advice(failure).unwrap_or((place, help.into()));
        // A failure of the reference comes here too.
        let help = match self.plan.as_kernel().and_then(|it| it.reference.as_ref()) {
            Some(_) => help.replace("`entry`", "`entry` or `reference`"),
            None => help,
        };
        let context = self.context(&self.default_config().unwrap_or_default());
        SpecError::new(
            place,
            format!(
                "the default config {problem}{context}\n{}",
                failure.detail.trim()
            ),
            help,
        )
    }

    /// How many elements argument `index` holds in tuning; `None` if it is null.
    pub fn buffer_len(&self, index: usize, buffer: &Buffer) -> Result<Option<u64>, SpecError> {
        let Some(expr) = &buffer.len else {
            return Ok(None);
        };
        let value = self.eval(expr, &[], Place::Arg(index))?;
        let most = MAX_BUFFER_BYTES / buffer.element.size() as u64;
        u64::try_from(value)
            .ok()
            .filter(|&len| len <= most)
            .map(Some)
            .ok_or_else(|| {
                let (name, context) = (&self.plan.kernel().args[index].name, self.context(&[]));
                let message = format!("the length of `{name}` is {value}{context}");
                let help = format!(
                    "a buffer holds from 0 bytes to the limit of {} GiB",
                    MAX_BUFFER_BYTES >> 30
                );
                SpecError::new(Place::Arg(index), message, help)
            })
    }

    /// What to compile for `config`.
    pub fn unit(&self, config: &[i64]) -> Result<Unit, SpecError> {
        self.unit_of(&self.plan.kernel().step.entry, Place::Entry, config)
    }

    /// What to compile for the `reference`, if there is one.
    pub fn reference_unit(&self, config: &[i64]) -> Result<Option<Unit>, SpecError> {
        let reference = self.plan.kernel().reference.as_ref();
        reference
            .map(|entry| self.unit_of(entry, Place::Reference, config))
            .transpose()
    }

    fn unit_of(&self, pieces: &[Piece], place: Place, config: &[i64]) -> Result<Unit, SpecError> {
        let mut macros = String::new();
        let params = self.plan.space.params.iter().zip(config);
        for (param, &code) in params.filter(|(param, _)| param.define) {
            // C has no `true` without a header, and `#if` reads an unknown word as 0.
            let value = match param.value(code) {
                Value::Bool(_) => Value::Int(code),
                other => other,
            };
            macros += &format!("#define {} {value}\n", param.name);
        }
        for (index, (name, expr)) in self.plan.kernel().code.defines.iter().enumerate() {
            macros += &format!(
                "#define {name} {}\n",
                self.eval(expr, config, Place::Define(index))?
            );
        }
        let entry = self.spell(pieces, place, config)?;
        Ok(Unit { macros, entry })
    }

    /// The text of `pieces`, which stand at `place`, under `config`.
    pub fn spell(
        &self,
        pieces: &[Piece],
        place: Place,
        config: &[i64],
    ) -> Result<String, SpecError> {
        let mut text = String::new();
        for piece in pieces {
            text += &match piece {
                Piece::Text(text) => text.clone(),
                Piece::Param(index) => self.plan.space.params[*index]
                    .value(config[*index])
                    .to_string(),
                Piece::Value(expr) => self.eval(expr, config, place)?.to_string(),
            };
        }
        Ok(text)
    }
}

impl Instance<'_> {
    /// How many elements the kernel's longest buffer has.
    pub fn longest_buffer(&self) -> Result<u64, SpecError> {
        self.plan
            .kernel()
            .buffers()
            .try_fold(0, |longest, (index, buffer)| {
                Ok(self.buffer_len(index, buffer)?.unwrap_or(0).max(longest))
            })
    }
}
