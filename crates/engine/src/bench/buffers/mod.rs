//! A kernel's buffers at one shape: filled, guarded, and checked after each run.

mod answers;
mod fill;
mod tolerance;

use tuner_core::error::{Place, SpecError};
use tuner_core::plan::{ArgKind, Instance};
use tuner_core::trial::{Failure, Outcome};

use self::answers::Answer;
pub use self::fill::Draw;
use super::Parent;
use super::data::Poison;
use super::machine::{Address, Machine, Transfer};
use super::peers::Peers;
use super::routines::{BufferOps, Pattern, Query, Reduction, Span, show};
use crate::error::{Error, Result};

/// On each side of a buffer. A multiple of 256, which keeps the buffer's start aligned.
const GUARD_BYTES: u64 = 256 * 1024;

/// One argument's memory.
struct Slot {
    arg: usize,
    name: String,
    guards: [Span; 2],
    data: Span,
    /// What an in-place or scratch buffer is restored from.
    pristine: Option<Span>,
    /// An output's right answer, and how near to it is near enough.
    answer: Option<Answer>,
}

impl Slot {
    /// A spec error that points at this argument.
    fn error(&self, message: String, help: &str) -> Error {
        SpecError::new(Place::Arg(self.arg), message, help).into()
    }

    /// The spans that no run may change, each with the outcome and the message if one does.
    fn read_only(&self) -> impl Iterator<Item = (Span, Outcome, &'static str)> {
        let is_input = self.answer.is_none() && self.pristine.is_none();
        let input = is_input.then_some((self.data, Outcome::Wrong, "changed the input"));
        let [before, after] = self.guards;
        [
            (before, Outcome::OutOfBounds, "wrote before the start of"),
            (after, Outcome::OutOfBounds, "wrote past the end of"),
        ]
        .into_iter()
        .chain(input)
    }
}

/// All of a kernel's buffers.
pub struct Buffers {
    slots: Vec<Slot>,
    /// Checksums of what no run may change.
    checksums: Vec<Reduction>,
    /// Checksums of the bench's own copies, once the answers are known.
    copies: Option<Vec<Reduction>>,
    /// What the outputs held before the last run.
    poison: Poison,
    pub peers: Peers,
}

impl Buffers {
    /// Allocates and fills the buffers.
    pub fn new(
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        parent: Parent,
    ) -> Result<Self> {
        let (mut slots, mut peers) = (Vec::new(), Peers::default());
        // A sanitizer would take the guards for part of the buffer, and miss a read of them.
        let guard_bytes = if std::env::var_os(super::SANITIZED_VARIABLE).is_some() {
            0
        } else {
            GUARD_BYTES
        };
        let (kernel, longest) = (instance.plan.kernel(), instance.longest_buffer()?);
        for (index, buffer) in kernel.buffers() {
            let Some(len) = instance.buffer_len(index, buffer)? else {
                continue;
            };
            let element = buffer.element;
            let guard_len = guard_bytes / element.size() as u64;
            let whole = match buffer.peers {
                true => peers.allocate(ops, index, element, len + 2 * guard_len)?,
                false => ops.allocate(element, len + 2 * guard_len)?,
            };
            let (before, rest) = whole.split(guard_len);
            let (data, after) = rest.split(len);
            let seed = |part| fill::seed(instance, index, part);
            for (side, guard) in [(1, before), (2, after)] {
                // Ordinary numbers, unlike any other guard's: `x[n] += 1` leaves a NaN as it is,
                // and `out[n] = in[n]` leaves an equal guard as it is.
                let pattern = match element.is_float() {
                    true => Pattern::Floats {
                        low: 2.0,
                        high: 8.0,
                        seed: seed(side),
                    },
                    false if element.size() == 1 => {
                        Pattern::Constant(0x81 + 2 * (index as u64 % 32))
                    }
                    false => Pattern::Integers {
                        low: 0,
                        count: 0,
                        seed: seed(side),
                    },
                };
                ops.fill(guard, pattern)?;
            }
            let mut slot = Slot {
                arg: index,
                name: kernel.args[index].name.clone(),
                guards: [before, after],
                data,
                pristine: None,
                answer: None,
            };

            if let Some(output) = &buffer.output {
                if !buffer.scratch {
                    slot.answer = Some(Answer::new(ops.allocate(element, len)?, output, longest));
                }
                if buffer.fill.is_some() {
                    slot.pristine = Some(ops.allocate(element, len)?);
                }
            }
            slots.push(slot);
        }
        let rank = instance.device.ranks.own as usize;
        peers.connect(ops, rank, guard_bytes, parent)?;
        let mut buffers = Self {
            slots,
            checksums: Vec::new(),
            copies: None,
            poison: Poison::Nan,
            peers,
        };
        buffers.fill(ops, instance, Draw::USUAL)?;
        Ok(buffers)
    }

    /// Fills every buffer that has a `fill`.
    pub fn fill(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        draw: Draw,
    ) -> Result<()> {
        for slot in &self.slots {
            if let ArgKind::Buffer(buffer) = &instance.plan.kernel().args[slot.arg].kind
                && let Some(fill) = &buffer.fill
            {
                fill::fill_slot(ops, instance, slot, fill, draw)?;
                if let Some(pristine) = slot.pristine {
                    ops.copy(slot.data, pristine)?;
                }
            }
        }
        self.checksums = ops.ask(&self.checksum_queries())?;
        Ok(())
    }

    /// Forgets the right answers, so that no output is compared until others are adopted.
    pub fn forget_answers(&mut self) {
        self.copies = None;
    }

    fn outputs(&self) -> impl Iterator<Item = (&Slot, &Answer)> {
        let slots = self.slots.iter();
        slots.filter_map(|slot| Some((slot, slot.answer.as_ref()?)))
    }

    /// Where argument `arg` starts: null if it has no memory.
    pub fn address(&self, arg: usize) -> Address {
        let own = || Some(self.slots.iter().find(|slot| slot.arg == arg)?.data);
        self.peers.table(arg).or_else(own).map_or(0, Span::address)
    }

    /// The copies that restore in-place buffers. Scratch stays as it is: peers may be using it.
    pub fn restores(&self) -> Vec<Transfer> {
        self.slots
            .iter()
            .filter(|slot| slot.answer.is_some())
            .filter_map(|slot| Some(slot.pristine?.copy_to(slot.data)))
            .collect()
    }

    /// Restores in-place and scratch buffers, and fills the other outputs with `poison`.
    pub fn reset(&mut self, ops: &mut BufferOps<impl Machine>, poison: Poison) -> Result<()> {
        for slot in &self.slots {
            if let Some(pristine) = slot.pristine {
                ops.copy(pristine, slot.data)?;
            }
        }

        self.poison = poison;
        let can_avoid_answer = self.copies.is_some() && poison == Poison::Nan;
        for (slot, answer) in self.outputs().filter(|(slot, _)| slot.pristine.is_none()) {
            let pattern = match can_avoid_answer && !answer.output.partial {
                true => Pattern::PoisonUnlike(answer.span),
                false => Pattern::Constant(poison.bits(slot.data.element())),
            };
            ops.fill(slot.data, pattern)?;
        }
        Ok(())
    }

    /// The checksums of the outputs, if all are right. It is quicker than [`Self::verify`].
    pub fn checksum_outputs(
        &self,
        ops: &mut BufferOps<impl Machine>,
    ) -> Result<Option<Vec<Reduction>>> {
        let mut queries = self.difference_queries();
        let outputs = queries.len();
        queries.extend(self.outputs().map(|(slot, _)| Query::Checksum(slot.data)));
        let mut differences = ops.ask(&queries)?;
        let checksums = differences.split_off(outputs);
        Ok(differences
            .iter()
            .all(|found| found.sum == 0)
            .then_some(checksums))
    }

    /// Checks the guards, the inputs and, once they are known, the outputs.
    pub fn verify(&self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        let Some((slot, found)) = self.inspect(ops)? else {
            return Ok(());
        };
        if self.copies.as_ref() != Some(&ops.ask(&self.copy_queries())?) {
            return Err(Error::crashed(
                "a wild write reached the tuner's own buffers",
            ));
        }
        let difference = describe(ops, slot, found)?;
        Err(Error::candidate(Outcome::Wrong, difference))
    }

    /// Fails if a guard or an input has changed. Otherwise finds the first output that differs.
    fn inspect(&self, ops: &mut BufferOps<impl Machine>) -> Result<Option<(&Slot, Reduction)>> {
        let results = ops.ask(&[self.checksum_queries(), self.difference_queries()].concat())?;
        let (checksums, differences) = results.split_at(self.checksums.len());
        let read_only = self.slots.iter().flat_map(|slot| {
            slot.read_only()
                .map(move |(_, outcome, damage)| (outcome, damage, slot))
        });
        let broken = read_only
            .zip(checksums.iter().zip(&self.checksums))
            .filter(|(_, (now, before))| now != before);
        if let Some(((outcome, damage, slot), _)) =
            broken.max_by_key(|((outcome, ..), _)| *outcome == Outcome::OutOfBounds)
        {
            let detail = format!("it {damage} `{}`", slot.name);
            return Err(Error::Corrupted(Failure::new(outcome, detail)));
        }
        Ok(self
            .outputs()
            .zip(differences)
            .find(|(_, found)| found.sum > 0)
            .map(|((slot, _), found)| (slot, *found)))
    }

    /// One for each output, once the answers are known.
    fn difference_queries(&self) -> Vec<Query> {
        let query = |(slot, answer): (&Slot, &Answer)| {
            Query::Differences(slot.data, answer.span, answer.tolerance, self.poison)
        };
        let known = self.outputs().filter(|_| self.copies.is_some());
        known.map(query).collect()
    }

    fn checksum_queries(&self) -> Vec<Query> {
        let spans = self.slots.iter().flat_map(Slot::read_only);
        spans.map(|(span, ..)| Query::Checksum(span)).collect()
    }

    fn copy_queries(&self) -> Vec<Query> {
        let copies = self
            .slots
            .iter()
            .flat_map(|slot| [slot.pristine, slot.answer.as_ref().map(|it| it.span)]);
        copies.flatten().map(Query::Checksum).collect()
    }
}

fn describe(
    ops: &mut BufferOps<impl Machine>,
    slot: &Slot,
    Reduction { sum, first }: Reduction,
) -> Result<String> {
    let element = slot.data.element();
    let mut value = |span| {
        let bits = ops.element(span, first)?;
        Ok::<_, Error>(if bits == Poison::Nan.bits(element) {
            "unwritten".into()
        } else {
            show(element, bits)
        })
    };
    let got = value(slot.data)?;
    let answer = slot.answer.as_ref();
    let want = value(answer.map_or(slot.data, |answer| answer.span))?;
    let (name, count) = (&slot.name, slot.data.count());
    Ok(format!(
        "`{name}[{first}]` is {got} and should be {want}; {sum} of {count} elements differ"
    ))
}
