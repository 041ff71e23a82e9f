//! A kernel's buffers at one shape: filled, guarded, and checked after each run.

use std::io::{Read, Seek, SeekFrom};

use tuner_core::digest::digest;
use tuner_core::error::{Place, SpecError};
use tuner_core::plan::{ArgKind, DataFile, Element, Fill, Instance, Output};
use tuner_core::trial::{Failure, Outcome};

use super::Parent;
use super::machine::{Address, Machine, Transfer};
use super::peers::Peers;
use super::routines::{BufferOps, Pattern, Query, Reduction, Span, poison, show};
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
    answer: Option<(Span, Output)>,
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
        for (index, arg) in instance.plan.kernel().args.iter().enumerate() {
            let ArgKind::Buffer(buffer) = &arg.kind else {
                continue;
            };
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
            let seed = |part: u64| {
                (u64::from(instance.device.ranks.own) << 48) | ((index as u64) << 40) | (part << 36)
            };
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
                name: arg.name.clone(),
                guards: [before, after],
                data,
                pristine: None,
                answer: None,
            };
            if let Some(fill) = &buffer.fill {
                fill_slot(ops, instance, &slot, fill, seed(0))?;
            }
            if let Some(output) = &buffer.output {
                if !buffer.scratch {
                    slot.answer = Some((ops.allocate(element, len)?, output.clone()));
                }
                if buffer.fill.is_some() {
                    let pristine = ops.allocate(element, len)?;
                    ops.copy(data, pristine)?;
                    slot.pristine = Some(pristine);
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
            peers,
        };
        buffers.checksums = ops.ask(&buffers.checksum_queries())?;
        Ok(buffers)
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

    /// Restores in-place buffers and poisons the other outputs.
    pub fn reset(&self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        for slot in &self.slots {
            match (&slot.answer, slot.pristine) {
                (_, Some(pristine)) => ops.copy(pristine, slot.data)?,
                (None, _) => {}
                (Some((answer, output)), None) if self.copies.is_some() && !output.partial => {
                    ops.fill(slot.data, Pattern::PoisonUnlike(*answer))?;
                }
                _ => ops.fill(slot.data, Pattern::Constant(poison(slot.data.element())))?,
            }
        }
        Ok(())
    }

    /// Takes the outputs of the run just made, or their `expected` files, as the right answers.
    pub fn adopt_answers(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
    ) -> Result<()> {
        let shapes = &instance.plan.space.shapes;
        let listed_shape = shapes.iter().any(|shape| shape == instance.shape);
        let context = instance.context(&[]);
        for slot in &self.slots {
            let Some((answer, output)) = &slot.answer else {
                continue;
            };
            match &output.expected {
                Some(file) if listed_shape => upload(ops, slot, *answer, &read(file, slot)?)?,
                _ => ops.copy(slot.data, *answer)?,
            }
            // An integer can equal poison by chance: running the reference again tells.
            if !slot.data.element().is_float() {
                continue;
            }
            let found = ops.ask(&[Query::Poisoned(*answer), Query::Nonfinite(*answer)])?;
            if found[0].sum > 0 && !output.partial {
                return Err(unwritten(slot, found[0], instance));
            }
            if found[0].sum > 0 && found[0].sum == answer.count() {
                let message = format!("the reference writes nothing to `{}`{context}", slot.name);
                let help = "check the order of `args` and the launch's size";
                return Err(slot.error(message, help));
            }
            if found[1].sum > 0 && !output.nonfinite {
                let Reduction { sum, first } = found[1];
                let message = format!(
                    "the reference's `{}` holds NaN or infinity in {sum} elements, first at {first}{context}",
                    slot.name
                );
                let help = "give the inputs a `fill` in the kernel's domain, give an accumulated output `fill = 0`, or set `nonfinite = true`";
                return Err(slot.error(message, help));
            }
        }
        self.copies = Some(ops.ask(&self.copy_queries())?);
        Ok(())
    }

    /// Checks that a second run of the reference wrote everything and gave the same answers.
    pub fn confirm_answers(
        &self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
    ) -> Result<()> {
        let Some((slot, found)) = self.inspect(ops)? else {
            return Ok(());
        };
        let element = slot.data.element();
        if ops.element(slot.data, found.first)?
            == !poison(element) & u64::MAX >> (64 - 8 * element.size())
        {
            return Err(unwritten(slot, found, instance));
        }
        let difference = describe(ops, slot, found)?;
        let output = slot.answer.as_ref().map(|(_, output)| output);
        let (message, help) = match output.is_some_and(|output| output.expected.is_some()) {
            true => (
                "the reference does not give the `expected` answer",
                "check the file, the inputs' `fill`, `rtol` and `atol`",
            ),
            false => (
                "the reference gives another answer when run again",
                "fix the race, or widen `rtol` and `atol`",
            ),
        };
        let message = format!("{message}{}: {difference}", instance.context(&[]));
        Err(slot.error(message, help))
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
        let outputs = || {
            let known = self.slots.iter().filter(|_| self.copies.is_some());
            known.filter_map(|slot| Some((slot, slot.answer.as_ref()?)))
        };
        let mut queries = self.checksum_queries();
        queries.extend(
            outputs()
                .map(|(slot, (answer, output))| Query::Differences(slot.data, *answer, output)),
        );
        let results = ops.ask(&queries)?;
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
        Ok(outputs()
            .zip(differences)
            .find(|(_, found)| found.sum > 0)
            .map(|((slot, _), found)| (slot, *found)))
    }

    fn checksum_queries(&self) -> Vec<Query<'_>> {
        let spans = self.slots.iter().flat_map(Slot::read_only);
        spans.map(|(span, ..)| Query::Checksum(span)).collect()
    }

    fn copy_queries(&self) -> Vec<Query<'_>> {
        let copies = self
            .slots
            .iter()
            .flat_map(|slot| [slot.pristine, slot.answer.as_ref().map(|(span, _)| *span)]);
        copies.flatten().map(Query::Checksum).collect()
    }
}

fn unwritten(slot: &Slot, Reduction { sum, first }: Reduction, instance: Instance) -> Error {
    let message = format!(
        "the reference leaves {sum} of the {} elements of `{}` unwritten, first at {first}{}",
        slot.data.count(),
        slot.name,
        instance.context(&[])
    );
    let help = "check `len` and the launch's size, give a buffer that is updated in place a `fill`, or set `partial = true`";
    slot.error(message, help)
}

fn describe(
    ops: &mut BufferOps<impl Machine>,
    slot: &Slot,
    Reduction { sum, first }: Reduction,
) -> Result<String> {
    let element = slot.data.element();
    let mut value = |span| {
        let bits = ops.element(span, first)?;
        Ok::<_, Error>(if bits == poison(element) {
            "unwritten".into()
        } else {
            show(element, bits)
        })
    };
    let got = value(slot.data)?;
    let answer = slot.answer.as_ref();
    let want = value(answer.map_or(slot.data, |(answer, _)| *answer))?;
    let (name, count) = (&slot.name, slot.data.count());
    Ok(format!(
        "`{name}[{first}]` is {got} and should be {want}; {sum} of {count} elements differ"
    ))
}

fn fill_slot(
    ops: &mut BufferOps<impl Machine>,
    instance: Instance,
    slot: &Slot,
    fill: &Fill,
    seed: u64,
) -> Result<()> {
    let place = Place::Arg(slot.arg);
    let element = slot.data.element();
    let bad_fill = |problem: String, help| {
        let (name, context) = (&slot.name, instance.context(&[]));
        Err(slot.error(format!("the `fill` of `{name}` {problem}{context}"), help))
    };
    match fill {
        Fill::Constant(bytes) => {
            let bits = bytes
                .iter()
                .rev()
                .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            ops.fill(slot.data, Pattern::Constant(bits))
        }
        &Fill::UniformFloat(low, high) => ops.fill(slot.data, Pattern::Floats { low, high, seed }),
        Fill::UniformInt(low, high) => {
            let low = instance.eval(low, &[], place)?;
            let high = instance.eval(high, &[], place)?;
            let fits = |value| Element::encode(element, value).is_some();
            if low >= high || !fits(low) || !fits(high - 1) {
                return bad_fill(
                    format!("is the range [{low}, {high})"),
                    "it must hold a value, and only values of the buffer's type",
                );
            }
            let count = high.abs_diff(low);
            ops.fill(slot.data, Pattern::Integers { low, count, seed })
        }
        Fill::Expr(expr) => match ops.evaluate(slot.data, expr, &instance.scope(&[]))? {
            None => bad_fill(
                "is too large an expression".into(),
                "simplify it, or use a file",
            ),
            Some(Reduction { sum: 0, .. }) => Ok(()),
            Some(Reduction { first, .. }) => bad_fill(
                format!("has no value of type `{}` at i = {first}", element.name()),
                "it must not overflow, divide by zero or leave the type's range",
            ),
        },
        Fill::Literal(bytes) => upload(ops, slot, slot.data, bytes),
        Fill::File(file) => upload(ops, slot, slot.data, &read(file, slot)?),
    }
}

fn upload(ops: &mut BufferOps<impl Machine>, slot: &Slot, span: Span, bytes: &[u8]) -> Result<()> {
    if bytes.len() as u64 != span.bytes() {
        let given = bytes.len() / span.element().size();
        let (name, count) = (&slot.name, span.count());
        let message = format!("`{name}` has {count} elements, and its data has {given}");
        return Err(slot.error(message, "given data fits one length only"));
    }
    ops.upload(span, bytes)
}

fn read(file: &DataFile, slot: &Slot) -> Result<Vec<u8>> {
    let read = || {
        let mut source = std::fs::File::open(&file.path)?;
        let mut bytes = Vec::new();
        source.seek(SeekFrom::Start(file.offset))?;
        source.take(file.bytes).read_to_end(&mut bytes)?;
        if digest(&bytes) == file.digest {
            Ok(bytes)
        } else {
            Err(std::io::Error::other("it has changed"))
        }
    };
    read().map_err(|error| {
        let message = format!("cannot use {}: {error}", file.path.display());
        let help = "tuning needs the file as it was when the spec was read";
        slot.error(message, help)
    })
}
