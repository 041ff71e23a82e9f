//! One buffer's memory, and its guards.

use tuner_core::error::{Place, SpecError};
use tuner_core::plan::{Buffer, Element, Fill, Instance};
use tuner_core::trial::Outcome;

use super::answers::Answer;
use super::fill;
use crate::bench::machine::Machine;
use crate::bench::routines::{BufferOps, Pattern, Span, Strided};
use crate::error::{Error, Result};

/// On each side of a buffer. A multiple of 256, which keeps the buffer's start aligned.
const GUARD_BYTES: u64 = 256 * 1024;

/// How many bytes each guard has.
pub fn guard_bytes() -> u64 {
    // A sanitizer would take the guards for part of the buffer, and miss a read of them.
    match std::env::var_os(crate::bench::SANITIZED_VARIABLE) {
        Some(_) => 0,
        None => GUARD_BYTES,
    }
}

/// How many elements a buffer of `len` takes, with its guards.
pub fn guarded_len(element: Element, len: u64) -> u64 {
    len + 2 * guard_bytes() / element.size() as u64
}

/// What a slot is for.
#[derive(Clone, Copy)]
pub enum Role {
    /// No run may change it.
    Input,
    /// It is restored before each run, if it has a fill.
    Output,
    /// It is restored before a checked run. Between timed runs, peers may be using it.
    Scratch,
    /// It lies at the start of this memory, and its length follows the config.
    Workspace(Span),
    /// A copy of one field of each struct in a buffer, where that is filled and compared.
    Field(Strided),
}

/// One argument's memory, or one field of it.
pub struct Slot {
    pub arg: usize,
    pub name: String,
    pub role: Role,
    pub guards: [Span; 2],
    pub data: Span,
    pub fill: Option<Fill>,
    /// What an in-place or scratch buffer is restored from.
    pub pristine: Option<Span>,
    /// An output's right answer, and how near to it is near enough.
    pub answer: Option<Answer>,
}

impl Slot {
    /// The slot of argument `arg` in `memory`, which holds `len` elements between two guards.
    pub fn new(
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        (arg, buffer): (usize, &Buffer),
        memory: Span,
        len: u64,
    ) -> Result<Self> {
        let element = buffer.element;
        let guard_len = guard_bytes() / element.size() as u64;
        let (before, rest) = memory.split(guard_len);
        let (data, rest) = rest.split(len);
        let (after, _) = rest.split(guard_len);
        for (side, guard) in [(1, before), (2, after)] {
            let seed = fill::seed(instance, arg, side);
            // Ordinary numbers, unlike any other guard's: `x[n] += 1` leaves a NaN as it is,
            // and `out[n] = in[n]` leaves an equal guard as it is.
            let pattern = match element.is_float() {
                true => Pattern::Floats {
                    low: 2.0,
                    high: 8.0,
                    seed,
                },
                false if element.size() == 1 => Pattern::Constant(0x81 + 2 * (arg as u64 % 32)),
                false => Pattern::Integers {
                    low: 0,
                    count: 0,
                    seed,
                },
            };
            ops.fill(guard, pattern)?;
        }
        Ok(Self {
            arg,
            name: instance.plan.kernel().args[arg].name.clone(),
            role: match buffer.output {
                None => Role::Input,
                Some(_) if buffer.workspace => Role::Workspace(memory),
                Some(_) if buffer.scratch => Role::Scratch,
                Some(_) => Role::Output,
            },
            guards: [before, after],
            data,
            fill: buffer.fill.clone(),
            pristine: None,
            answer: None,
        })
    }

    /// This slot of `buffer`, and one for each of its fields, with the copies that outputs need.
    pub fn with_fields(
        self,
        ops: &mut BufferOps<impl Machine>,
        buffer: &Buffer,
        longest: u64,
    ) -> Result<Vec<Self>> {
        let (whole, stride) = (self.data, buffer.item_size() as u64);
        let mut slots = vec![self];
        for field in buffer.fields() {
            let (run, offset) = (field.count as u64, field.offset as u64);
            let data = ops.allocate(field.element, whole.bytes() / stride * run)?;
            let place = Strided {
                whole,
                offset,
                stride,
                run,
            };
            slots.push(Self {
                arg: slots[0].arg,
                name: format!("{}.{}", slots[0].name, field.name),
                role: Role::Field(place),
                guards: [data.split(0).0; 2],
                data,
                fill: field.fill.clone(),
                pristine: None,
                answer: None,
            });
        }
        let Some(output) = &buffer.output else {
            return Ok(slots);
        };
        let first_compared = usize::from(!buffer.fields().is_empty());
        for (at, slot) in slots.iter_mut().enumerate() {
            let mut copy = || ops.allocate(slot.data.element(), slot.data.count());
            if !buffer.scratch && at >= first_compared {
                slot.answer = Some(Answer::new(copy()?, output, longest));
            }
            if slot.fill.is_some() {
                slot.pristine = Some(copy()?);
            }
        }
        Ok(slots)
    }

    /// A spec error that points at this argument.
    pub fn error(&self, message: String, help: &str) -> Error {
        SpecError::new(Place::Arg(self.arg), message, help).into()
    }

    /// The spans that no run may change, each with the outcome and the message if one does.
    pub fn read_only(&self) -> impl Iterator<Item = (Span, Outcome, &'static str)> {
        let [before, after] = self.guards;
        let all = [
            (before, Outcome::OutOfBounds, "wrote before the start of"),
            (after, Outcome::OutOfBounds, "wrote past the end of"),
            (self.data, Outcome::Wrong, "changed the input"),
        ];
        all.into_iter().take(match self.role {
            Role::Input => 3,
            Role::Field(_) => 0,
            _ => 2,
        })
    }

    /// If it is a field, copies it into its structs.
    pub fn write_field(&self, ops: &mut BufferOps<impl Machine>) -> Result {
        match self.role {
            Role::Field(place) => ops.fill(self.data, Pattern::Into(place)),
            _ => Ok(()),
        }
    }

    /// If it is a field of an output, copies it out of its structs.
    pub fn read_field(&self, ops: &mut BufferOps<impl Machine>) -> Result {
        match self.role {
            Role::Field(place) if self.answer.is_some() => {
                ops.fill(self.data, Pattern::From(place))
            }
            _ => Ok(()),
        }
    }
}
