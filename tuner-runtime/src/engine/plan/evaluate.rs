//! A plan's expressions, evaluated for one device and shape.

use super::{ArgKind, Buffer, Config, MAX_BUFFER_BYTES, Piece, Plan, Unit, Value};
use crate::device::{Device, Ranks};
use crate::dims::LaunchDims;
use crate::engine::expr::{Expr, Scope, Seat, Var};
use crate::engine::fault::{Fault, Place};

/// A plan on one device, at one shape.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// The kernel.
    pub plan: &'a Plan,
    /// The device.
    pub device: &'a Device,
    /// The shape.
    pub shape: &'a [i64],
    /// This process's place in its group.
    pub seat: Seat,
}

impl Plan {
    /// This plan on `device` at `shape`.
    pub fn at<'a>(&'a self, device: &'a Device, shape: &'a [i64]) -> Setting<'a> {
        Setting {
            plan: self,
            device,
            shape,
            seat: Seat {
                rank: device.ranks.own,
                world: device.ranks.world,
            },
        }
    }

    /// What to check a spec against where no group is at hand: for a group kernel, `device` in the
    /// smallest group that the default suits.
    pub fn in_some_group(&self, device: Device) -> Device {
        const LARGEST: u32 = 1024;
        if !self.group || !device.ranks.is_one() {
            return device;
        }
        let mut groups = (2..=LARGEST).map(|world| Device {
            ranks: Ranks::of(world),
            ..device.clone()
        });
        let suits = |group: &Device| {
            self.shapes
                .iter()
                .all(|shape| self.at(group, shape).default_config().is_ok())
        };
        groups.find(suits).unwrap_or(device)
    }

    /// For each parameter, whether a change of it needs a recompile.
    pub fn compiled_params(&self) -> Vec<bool> {
        let mut compiled: Vec<bool> = self.params.iter().map(|param| param.define).collect();
        let pieces = self.code.entry.iter().flat_map(|piece| match piece {
            Piece::Text(_) => Vec::new(),
            Piece::Param(index) => vec![Var::Param(*index)],
            Piece::Value(expr) => expr.vars(&self.lets),
        });
        let defines = self
            .code
            .defines
            .iter()
            .flat_map(|(_, expr)| expr.vars(&self.lets));
        for var in pieces.chain(defines) {
            if let Var::Param(index) = var {
                compiled[index] = true;
            }
        }
        compiled
    }
}

impl<'a> Setting<'a> {
    /// The values of names under `config`.
    pub fn scope(&self, config: &'a [i64]) -> Scope<'a> {
        let Self {
            plan,
            device,
            shape,
            seat,
        } = *self;
        Scope {
            lets: &plan.lets,
            config,
            shape,
            device,
            seat,
            index: 0,
        }
    }

    /// The value of `expr`, which stands at `place`.
    pub fn eval(&self, expr: &Expr, config: &[i64], place: Place) -> Result<i64, Fault> {
        expr.eval(&self.scope(config)).map_err(|error| {
            let message = format!("{error} in `{}`{}", expr.text, self.context(config));
            Fault::new(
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
    pub fn default_values(&self) -> Result<Config, Fault> {
        let compiled = self.plan.compiled_params();
        let mut config = Config::new();
        for (index, param) in self.plan.params.iter().enumerate() {
            let place = Place::Default(index);
            let code = self.eval(&param.default, &[], place)?;
            if compiled[index] && !param.codes().contains(&code) {
                let (name, context) = (&param.name, self.context(&[]));
                let message = format!(
                    "the default of `{name}` is {code}{context}, which is not in its `values`"
                );
                return Err(Fault::new(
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
    pub fn default_config(&self) -> Result<Config, Fault> {
        let config = self.default_values()?;
        for (index, constraint) in self.plan.constraints.iter().enumerate() {
            let place = Place::Constraint(index);
            if self.eval(constraint, &config, place)? == 0 {
                let (text, context) = (&constraint.text, self.context(&config));
                let message = format!("the default config breaks the constraint `{text}`{context}");
                let help = "the default must be valid for every shape: change it, the shape or the constraint";
                return Err(Fault::new(place, message, help));
            }
        }
        Ok(config)
    }

    /// Whether `config` meets the constraints. One that has no value is not met.
    pub fn allows(&self, config: &[i64]) -> bool {
        let scope = self.scope(config);
        self.plan
            .constraints
            .iter()
            .all(|constraint| constraint.eval(&scope).is_ok_and(|value| value != 0))
    }

    /// The size of the launch under `config`.
    pub fn dims(&self, config: &[i64]) -> Result<LaunchDims, Fault> {
        let size = |expr: &Expr, place, least: u32| {
            let value = self.eval(expr, config, place)?;
            u32::try_from(value)
                .ok()
                .filter(|&size| size >= least)
                .ok_or_else(|| {
                    let message = format!("`{}` is {value}{}", expr.text, self.context(config));
                    Fault::new(
                        place,
                        message,
                        format!("it must be from {least} to {}", u32::MAX),
                    )
                })
        };
        let axes = |exprs: &[Expr], place: fn(usize) -> Place| {
            let mut axes = [1; 3];
            for (axis, expr) in exprs.iter().enumerate() {
                axes[axis] = size(expr, place(axis), 1)?;
            }
            Ok(axes)
        };
        let geometry = &self.plan.geometry;
        Ok(LaunchDims {
            grid: axes(&geometry.grid, Place::Grid)?,
            block: axes(&geometry.block, Place::Block)?,
            cluster: axes(&geometry.cluster, Place::Cluster)?,
            shared_bytes: geometry
                .shared
                .as_ref()
                .map_or(Ok(0), |expr| size(expr, Place::Shared, 0))?,
        })
    }

    /// For each argument, its bytes under `config`; `None` for a buffer.
    pub fn scalars(&self, config: &[i64]) -> Result<Vec<Option<Vec<u8>>>, Fault> {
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
                    Fault::new(
                        Place::Arg(index),
                        message,
                        "use a wider type, or a smaller shape",
                    )
                })
            }
        };
        self.plan.args.iter().enumerate().map(scalar).collect()
    }

    /// How many elements argument `index` holds in tuning; `None` if it is null.
    pub fn buffer_len(&self, index: usize, buffer: &Buffer) -> Result<Option<u64>, Fault> {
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
                let (name, context) = (&self.plan.args[index].name, self.context(&[]));
                let message = format!("the length of `{name}` is {value}{context}");
                let help = format!(
                    "a buffer holds from 0 bytes to the limit of {} GiB",
                    MAX_BUFFER_BYTES >> 30
                );
                Fault::new(Place::Arg(index), message, help)
            })
    }

    /// What to compile for `config`.
    pub fn unit(&self, config: &[i64]) -> Result<Unit, Fault> {
        self.unit_of(&self.plan.code.entry, Place::Entry, config)
    }

    /// What to compile for the `reference`, if there is one.
    pub fn reference_unit(&self, config: &[i64]) -> Result<Option<Unit>, Fault> {
        let reference = self.plan.code.reference.as_ref();
        reference
            .map(|entry| self.unit_of(entry, Place::Reference, config))
            .transpose()
    }

    fn unit_of(&self, pieces: &[Piece], place: Place, config: &[i64]) -> Result<Unit, Fault> {
        let mut macros = String::new();
        for (param, &code) in self
            .plan
            .params
            .iter()
            .zip(config)
            .filter(|(param, _)| param.define)
        {
            // C has no `true` without a header, and `#if` reads an unknown word as 0.
            let value = match param.value(code) {
                Value::Bool(_) => Value::Int(code),
                other => other,
            };
            macros += &format!("#define {} {value}\n", param.name);
        }
        for (index, (name, expr)) in self.plan.code.defines.iter().enumerate() {
            macros += &format!(
                "#define {name} {}\n",
                self.eval(expr, config, Place::Define(index))?
            );
        }
        let entry = self.spell(pieces, place, config)?;
        Ok(Unit { macros, entry })
    }

    /// The text of `pieces`, which stand at `place`, under `config`.
    pub fn spell(&self, pieces: &[Piece], place: Place, config: &[i64]) -> Result<String, Fault> {
        let mut text = String::new();
        for piece in pieces {
            text += &match piece {
                Piece::Text(text) => text.clone(),
                Piece::Param(index) => self.plan.params[*index].value(config[*index]).to_string(),
                Piece::Value(expr) => self.eval(expr, config, place)?.to_string(),
            };
        }
        Ok(text)
    }
}
