//! What a config changes in a compile.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Action, Instance, Operand, Piece, Plan, Stage, Step, Value};
use crate::error::{Place, SpecError};
use crate::expr::Var;

/// What a config changes in a compile. Configs with equal units share a binary.
///
/// Journals hold units, so a field that the first release lacked is left out where it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unit {
    /// `#define` lines, to go before the source.
    pub macros: String,
    /// The function's name or template expression.
    pub entry: String,
    /// The flags in place of the code's, if those name a parameter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flags: Option<Vec<String>>,
    /// The [values](super::CompileCommand::values) in the words of `compile`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// Set if it is one part of a packed unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// Set if it only stands for several others. Its other fields are then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<PackedUnit>,
}

/// What tells one step's compile from another's, beside its macros and its entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    /// See [`Step::source`].
    pub source: Option<String>,
    /// See [`Step::operands`].
    pub operands: Vec<Operand>,
    /// The names in the source of [`Step::globals`].
    pub globals: Vec<String>,
    /// Whether it is a host function of a CUDA source.
    pub is_call: bool,
    /// Whether it is a Rust function of `prepare`, which gets its inputs as mutable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub writes_inputs: bool,
}

/// The steps that one config may run. Each is compiled by itself, and the results are packed into
/// one binary: see [`crate::packed`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PackedUnit {
    /// The stage that writes the outputs: the launch, or the reference.
    pub stage: Stage,
    /// The units, each with its step's index.
    pub parts: Vec<(usize, Unit)>,
}

/// How a flag names the parameter `name`.
pub fn placeholder(name: &str) -> String {
    format!("${{{name}}}")
}

/// Whether `flag` is an option of nvcc that starts with `-l`, and yet names no library.
pub fn only_looks_like_library(flag: &str) -> bool {
    ["-lineinfo", "-lto", "-lib", "-link"].contains(&flag)
}

impl Unit {
    /// The compiles that it needs, each with its step's index: its parts, or else itself.
    pub fn parts(&self) -> Vec<(usize, &Self)> {
        match &self.packed {
            Some(packed) => packed.parts.iter().map(|(at, it)| (*at, it)).collect(),
            None => vec![(0, self)],
        }
    }

    /// Whether it is a host function of a CUDA source.
    pub fn is_call(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.is_call)
    }

    /// The names of the global variables that are set from outside.
    pub fn globals(&self) -> &[String] {
        self.part.as_ref().map_or(&[], |part| &part.globals)
    }
}

impl Plan {
    /// For each parameter, whether a change of it may need another binary.
    pub fn compiled_params(&self) -> Vec<bool> {
        let mut compiled: Vec<bool> = self.space.params.iter().map(|param| param.define).collect();
        let Some(kernel) = self.as_kernel() else {
            return compiled;
        };
        let mut exprs = Vec::from_iter(kernel.code.defines.iter().map(|(_, expr)| expr));
        let packed = [Stage::Launch, Stage::Normalize].map(|stage| kernel.steps_of(stage));
        let mut pieces = Vec::from_iter(kernel.code.command().iter().flat_map(|it| it.values()));
        for (_, step) in packed.into_iter().flatten() {
            exprs.extend(&step.when);
            pieces.extend(&step.entry);
        }
        for piece in pieces {
            match piece {
                Piece::Text(_) => {}
                Piece::Param(index) => compiled[*index] = true,
                Piece::Value(expr) => exprs.push(expr),
            }
        }
        for var in exprs.iter().flat_map(|expr| expr.vars(&self.space.lets)) {
            if let Var::Param(index) = var {
                compiled[index] = true;
            }
        }
        for index in self.params_in_flags() {
            compiled[index] = true;
        }
        compiled
    }

    /// The indices of the parameters that `flags` name.
    pub fn params_in_flags(&self) -> Vec<usize> {
        let flags = &self.kernel().code.flags;
        if !flags.iter().any(|flag| flag.contains('$')) {
            return Vec::new();
        }
        let is_named = |&index: &usize| {
            let placeholder = placeholder(&self.space.params[index].name);
            flags.iter().any(|flag| flag.contains(&placeholder))
        };
        (0..self.space.params.len()).filter(is_named).collect()
    }

    /// `flag`, and what it becomes with each value of each parameter that it names.
    pub fn flag_spellings(&self, flag: &str) -> Vec<String> {
        let mut all = vec![flag.to_owned()];
        for param in self.space.params.iter().filter(|_| flag.contains('$')) {
            let placeholder = placeholder(&param.name);
            if flag.contains(&placeholder) {
                let with = |code| flag.replace(&placeholder, &param.value(code).to_string());
                all.extend(param.codes().into_iter().map(with));
            }
        }
        all
    }

    /// The [spellings](Self::flag_spellings) of all flags: whatever some config may give the compiler.
    pub fn possible_flags(&self) -> Vec<String> {
        let flags = self.kernel().code.flags.iter();
        flags.flat_map(|flag| self.flag_spellings(flag)).collect()
    }

    /// The plan as the compile of `unit` sees it: with that unit's source, flags and arguments.
    pub fn narrowed_to(&self, unit: &Unit) -> Cow<'_, Self> {
        let mut plan = Cow::Borrowed(self);
        if let Some(flags) = &unit.flags {
            plan.to_mut().kernel_mut().code.flags = flags.clone();
        }
        if let Some(part) = &unit.part {
            let kernel = plan.to_mut().kernel_mut();
            if let Some(source) = &part.source {
                kernel.code.main = source.clone();
            }
            let arg = |operand: &Operand| match *operand {
                Operand::Arg(index) => kernel.args[index].clone(),
                Operand::Stream => super::Arg::stream(),
            };
            kernel.args = part.operands.iter().map(arg).collect();
        }
        plan
    }
}

impl Instance<'_> {
    /// What to compile for `config`. It is the same for every shape and device.
    pub fn unit(&self, config: &[i64]) -> Result<Unit, SpecError> {
        self.unit_of(&[Stage::Launch, Stage::Normalize], config)
    }

    /// What to compile to prepare the inputs, and to have `stage` give the right answer.
    pub fn baseline_unit(&self, stage: Stage, config: &[i64]) -> Result<Unit, SpecError> {
        self.unit_of(&[stage, Stage::Prepare, Stage::Normalize], config)
    }

    /// The unit with the steps of `stages`, of which the first writes the outputs.
    fn unit_of(&self, stages: &[Stage], config: &[i64]) -> Result<Unit, SpecError> {
        let kernel = self.plan.kernel();
        let steps = stages.iter().flat_map(|&stage| kernel.steps_of(stage));
        let mut parts = Vec::new();
        for (index, step) in steps.filter(|(_, step)| step.action != Action::Zero) {
            let unit = |config| self.step_unit(step, config);
            if !kernel.is_packed {
                return unit(config);
            }
            if self.plan.may_run(step, config) {
                parts.push((index, unit(config)?));
            }
        }
        let stage = stages[0];
        Ok(Unit {
            packed: Some(PackedUnit { stage, parts }),
            ..Unit::default()
        })
    }

    fn step_unit(&self, step: &Step, config: &[i64]) -> Result<Unit, SpecError> {
        let (kernel, params) = (self.plan.kernel(), &self.plan.space.params);
        let mut seen = config.to_vec();
        for &index in &step.unused_macros {
            seen[index] = params[index].default.as_constant().unwrap_or(seen[index]);
        }
        let mut macros = String::new();
        for (param, &code) in params.iter().zip(&seen).filter(|(param, _)| param.define) {
            // C has no `true` without a header, and `#if` reads an unknown word as 0.
            let value = match param.value(code) {
                Value::Bool(_) => Value::Int(code),
                other => other,
            };
            macros += &format!("#define {} {value}\n", param.macro_name());
        }
        for (index, (name, expr)) in kernel.code.defines.iter().enumerate() {
            let value = self.eval(expr, &seen, Place::Define(index))?;
            macros += &format!("#define {name} {value}\n");
        }
        let place = step.place.unwrap_or(match step.stage {
            Stage::Reference => Place::Reference,
            _ => Place::Entry,
        });
        let globals = step.globals.iter();
        let part = kernel.is_packed.then(|| Part {
            source: step.source.clone(),
            operands: step.operands.clone(),
            globals: (globals.filter_map(|&it| kernel.args[it].buffer()?.global.clone())).collect(),
            is_call: step.action == Action::Call,
            writes_inputs: kernel.code.is_rust() && step.stage == Stage::Prepare,
        });
        let values = kernel.code.command().into_iter().flat_map(|it| it.values());
        let values = values.map(|it| self.spell(std::slice::from_ref(it), Place::Compile, config));
        Ok(Unit {
            macros,
            entry: self.spell(&step.entry, place, config)?,
            flags: self.flags(config),
            values: values.collect::<Result<_, _>>()?,
            part,
            packed: None,
        })
    }

    /// The flags under `config`, if they name a parameter.
    fn flags(&self, config: &[i64]) -> Option<Vec<String>> {
        let named = Some(self.plan.params_in_flags()).filter(|it| !it.is_empty())?;
        let mut flags = Vec::new();
        for flag in &self.plan.kernel().code.flags {
            let (mut text, mut is_whole) = (flag.clone(), false);
            for &index in &named {
                let param = &self.plan.space.params[index];
                let placeholder = placeholder(&param.name);
                is_whole |= *flag == placeholder;
                text = text.replace(&placeholder, &param.value(config[index]).to_string());
            }
            // A value that stands alone may be several flags, or none.
            match is_whole {
                true => flags.extend(text.split_whitespace().map(String::from)),
                false => flags.push(text),
            }
        }
        Some(flags)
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
