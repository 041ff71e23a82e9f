//! A candidate's steps: loaded, and given their arguments.

use tuner_core::error::{Place, SpecError};
use tuner_core::plan::{ArgKind, Instance, Operand, Plan, Stage};
use tuner_core::trial::Outcome;

use super::Candidate;
use super::buffers::Buffers;
use super::machine::{Address, Call, Machine, StepCall};
use super::routines::{BufferOps, Span};
use crate::error::{Error, Result};

/// The functions of one binary.
pub struct Operation<F> {
    /// The stage that writes the outputs.
    pub stage: Stage,
    /// Whether they may keep values in arrays of their own.
    pub has_arrays: bool,
    /// By the index of their step.
    functions: Vec<Option<F>>,
    /// Each copy of a global argument: that argument, and the variable's address and bytes.
    globals: Vec<(usize, Address, u64)>,
}

impl<F> Operation<F> {
    pub fn load(
        machine: &mut impl Machine<Function = F>,
        plan: &Plan,
        candidate: &Candidate,
        image: &[u8],
    ) -> Result<Self> {
        let (kernel, damaged) = (plan.kernel(), || Error::unavailable("a binary is damaged"));
        let unpacked = candidate.built.unpack(image).ok_or_else(damaged)?;
        let mut this = Self {
            stage: unpacked.stage,
            has_arrays: unpacked.parts.iter().any(|it| machine.has_arrays(it)),
            functions: kernel.steps.iter().map(|_| None).collect(),
            globals: Vec::new(),
        };
        for part in &unpacked.parts {
            let step = kernel.steps.get(part.step).ok_or_else(damaged)?;
            let function = machine.load(plan, part)?;
            let own = kernel.globals().filter(|it| step.globals.contains(&it.0));
            let (args, names): (Vec<_>, Vec<_>) = own.unzip();
            if !names.is_empty() {
                let found = machine.globals(&function, part, &names)?.into_iter();
                let found = found
                    .zip(args)
                    .filter_map(|(it, arg)| Some((arg, it?.0, it?.1)));
                this.globals.extend(found);
            }
            this.functions[part.step] = Some(function);
        }
        Ok(this)
    }

    /// Fails if the source of its steps names a global argument, and none of them has the variable.
    pub fn require_globals(&self, plan: &Plan) -> Result {
        let kernel = plan.kernel();
        for (arg, name) in kernel.globals() {
            let mut steps = kernel.steps.iter().zip(&self.functions);
            if steps.any(|(step, it)| it.is_some() && step.globals.contains(&arg))
                && self.globals.iter().all(|it| it.0 != arg)
            {
                let message = format!("the compiled kernel has no global variable `{name}`");
                let help = "give `global` the name of a `__constant__` or `__device__` variable that the kernel reads";
                return Err(SpecError::new(Place::Arg(arg), message, help).into());
            }
        }
        Ok(())
    }

    /// Copies each global argument into the variables that it stands for.
    pub fn set_globals(
        &self,
        ops: &mut BufferOps<impl Machine>,
        plan: &Plan,
        buffers: &Buffers,
    ) -> Result {
        for &(arg, address, bytes) in &self.globals {
            let Some(data) = buffers.data(arg) else {
                continue;
            };
            if data.bytes() > bytes {
                let (name, given) = (&plan.kernel().args[arg].name, data.bytes());
                let detail =
                    format!("`{name}` has {given} bytes, and its global variable only {bytes}");
                return Err(Error::candidate(Outcome::OverLimit, detail));
            }
            // SAFETY: the variable is large enough, and lasts as long as its function is loaded.
            ops.copy(data, unsafe {
                Span::at(address, data.element(), data.count())
            })?;
        }
        Ok(())
    }

    /// The steps of `stage` that run under `config`, with their arguments.
    pub fn call<'a>(
        &'a self,
        stage: Stage,
        instance: Instance<'a>,
        config: &[i64],
        buffers: &Buffers,
    ) -> Result<Call<'a, F>> {
        let (kernel, scalars) = (instance.plan.kernel(), instance.scalars(config)?);
        let value = |operand: &Operand| match *operand {
            // A kernel with a `call` is tuned on the default stream.
            Operand::Stream => vec![0; 8],
            Operand::Arg(index) => {
                let address = |arg| buffers.address(arg).to_ne_bytes();
                let mut bytes = scalars[index]
                    .clone()
                    .unwrap_or_else(|| address(index).into());
                if let ArgKind::Built { fields, .. } = &kernel.args[index].kind {
                    for &(offset, from) in fields.iter().filter(|it| scalars[it.1].is_none()) {
                        bytes[offset..][..8].copy_from_slice(&address(from));
                    }
                }
                bytes
            }
        };
        let mut steps = Vec::new();
        for (index, step) in instance.running(stage, config)? {
            let (function, dims) = (&self.functions[index], instance.step_dims(step, config)?);
            let values = step.operands.iter().map(value);
            steps.push(StepCall::new(index, function.as_ref(), dims, values));
        }
        Ok(Call { kernel, steps })
    }
}
