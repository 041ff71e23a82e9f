//! A plan's expressions, evaluated for one device and shape.

use super::{Buffer, Config, Kind, MAX_BUFFER_BYTES, Plan, Stage};
use crate::device::{Device, Ranks};
use crate::error::{Place, SpecError};
use crate::expr::{Expr, Scope};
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
        let help = match self.plan.as_kernel() {
            Some(it) if it.has(Stage::Reference) => {
                help.replace("`entry`", "`entry` or `reference`")
            }
            _ => help,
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

    /// How many values of its `element` type argument `index` holds in tuning; `None` if it is null.
    pub fn buffer_len(&self, index: usize, buffer: &Buffer) -> Result<Option<u64>, SpecError> {
        self.buffer_len_under(index, buffer, &[])
    }

    /// The same for a workspace, whose length depends on the `config`.
    pub fn buffer_len_under(
        &self,
        index: usize,
        buffer: &Buffer,
        config: &[i64],
    ) -> Result<Option<u64>, SpecError> {
        let Some(expr) = &buffer.len else {
            return Ok(None);
        };
        let value = self.eval(expr, config, Place::Arg(index))?;
        let most = MAX_BUFFER_BYTES / buffer.item_size() as u64;
        u64::try_from(value)
            .ok()
            .filter(|&len| len <= most)
            .map(|len| Some(len * (buffer.item_size() / buffer.element.size()) as u64))
            .ok_or_else(|| {
                let (name, context) = (&self.plan.kernel().args[index].name, self.context(config));
                let message = format!("the length of `{name}` is {value}{context}");
                let help = format!(
                    "a buffer holds from 0 bytes to the limit of {} GiB",
                    MAX_BUFFER_BYTES >> 30
                );
                SpecError::new(Place::Arg(index), message, help)
            })
    }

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
