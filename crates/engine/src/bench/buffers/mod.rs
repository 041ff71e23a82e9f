//! A kernel's buffers at one shape: filled, guarded, and checked after each run.

mod answers;
mod fill;
mod slot;
mod tolerance;

use tuner_core::plan::{Instance, Stage};
use tuner_core::trial::{Failure, Outcome};

use self::answers::Answer;
pub use self::fill::Draw;
use self::slot::{Role, Slot, guard_bytes, guarded_len};
use super::Parent;
use super::data::Poison;
use super::machine::{Address, Machine, Transfer};
use super::peers::Peers;
use super::routines::{Batch, BufferOps, Pattern, Query, Reduction, Span, show};
use crate::error::{Error, Result};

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
    /// Allocates the buffers, but for the workspaces.
    pub fn new(
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        parent: Parent,
    ) -> Result<Self> {
        let (mut slots, mut peers) = (Vec::new(), Peers::default());
        let longest = instance.longest_buffer()?;
        for (index, buffer) in instance.plan.kernel().buffers() {
            let Some(len) = instance.buffer_len(index, buffer)? else {
                continue;
            };
            let (element, guarded) = (buffer.element, guarded_len(buffer.element, len));
            let memory = match buffer.peers {
                true => peers.allocate(ops, index, element, guarded)?,
                false => ops.allocate(element, guarded)?,
            };
            let slot = Slot::new(ops, instance, (index, buffer), memory, len)?;
            slots.extend(slot.with_fields(ops, buffer, longest)?);
        }
        let rank = instance.device.ranks.own as usize;
        peers.connect(ops, rank, guard_bytes(), parent)?;
        Ok(Self {
            slots,
            checksums: Vec::new(),
            copies: None,
            poison: Poison::Nan,
            peers,
        })
    }

    /// Gives each workspace the length that `config` asks for, with a guard right behind it. Returns
    /// whether that took more memory.
    pub fn fit_workspaces(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        config: &[i64],
    ) -> Result<bool> {
        let mut has_grown = false;
        for (index, buffer) in instance.plan.kernel().workspaces() {
            let name = &instance.plan.kernel().args[index].name;
            let too_large = |why: String| Error::candidate(Outcome::OverLimit, why);
            let len = instance.buffer_len_under(index, buffer, config);
            let len = len.map_err(|it| too_large(it.message))?.unwrap_or(0);
            let at = self.slots.iter().position(|slot| slot.arg == index);
            let needed = guarded_len(buffer.element, len);
            let memory = match at.map(|at| &self.slots[at]) {
                Some(slot) if slot.data.count() == len => continue,
                Some(&Slot {
                    role: Role::Workspace(memory),
                    ..
                }) if memory.count() >= needed => memory,
                _ => {
                    let bytes = needed * buffer.element.size() as u64;
                    if ops.machine.room().is_some_and(|room| room < bytes) {
                        let why = format!(
                            "the workspace `{name}` of {bytes} bytes does not fit in memory"
                        );
                        return Err(too_large(why));
                    }
                    has_grown = true;
                    ops.allocate(buffer.element, needed)?
                }
            };
            let slot = Slot::new(ops, instance, (index, buffer), memory, len)?;
            ops.fill(slot.data, Pattern::Constant(0))?;
            self.slots.retain(|slot| slot.arg != index);
            self.slots.push(slot);
            self.checksums = ops.ask(&self.checksum_queries())?;
        }
        Ok(has_grown)
    }

    /// Fills every buffer that has a `fill`. [`Self::seal`] must follow.
    pub fn fill(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        draw: Draw,
    ) -> Result<()> {
        for slot in &self.slots {
            if let Some(fill) = &slot.fill {
                fill::fill_slot(ops, instance, slot, fill, draw)?;
                slot.write_field(ops)?;
            }
        }
        if instance.plan.kernel().has(Stage::Prepare) {
            self.checksums = ops.ask(&self.checksum_queries())?;
        }
        Ok(())
    }

    /// Takes what the buffers hold now as their content before every run.
    pub fn seal(&mut self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        for slot in &self.slots {
            if let Some(pristine) = slot.pristine {
                slot.read_field(ops)?;
                ops.copy(slot.data, pristine)?;
            }
        }
        self.checksums = ops.ask(&self.checksum_queries())?;
        Ok(())
    }

    /// Copies the fields of the outputs out of their structs, to be compared.
    pub fn read_fields(&self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        self.slots.iter().try_for_each(|slot| slot.read_field(ops))
    }

    /// Forgets the right answers, so that no output is compared until others are adopted.
    pub fn forget_answers(&mut self) {
        self.copies = None;
    }

    fn outputs(&self) -> impl Iterator<Item = (&Slot, &Answer)> {
        let slots = self.slots.iter();
        slots.filter_map(|slot| Some((slot, slot.answer.as_ref()?)))
    }

    /// The memory of argument `arg`, if it has any.
    pub fn data(&self, arg: usize) -> Option<Span> {
        Some(self.slots.iter().find(|slot| slot.arg == arg)?.data)
    }

    /// What a function is given for argument `arg`: null if it has no memory.
    pub fn address(&self, arg: usize) -> Address {
        let span = self.peers.table(arg).or_else(|| self.data(arg));
        span.map_or(0, Span::address)
    }

    /// The copies that restore in-place buffers between timed runs.
    pub fn restores(&self) -> Vec<Transfer> {
        self.slots
            .iter()
            .filter(|slot| matches!(slot.role, Role::Output))
            .filter_map(|slot| Some(slot.pristine?.copy_to(slot.data)))
            .collect()
    }

    /// Restores in-place and scratch buffers, and fills workspaces and other outputs with `poison`.
    pub fn reset(&mut self, ops: &mut BufferOps<impl Machine>, poison: Poison) -> Result<()> {
        self.poison = poison;
        let can_avoid_answer = self.copies.is_some() && poison == Poison::Nan;
        for slot in &self.slots {
            if let Some(pristine) = slot.pristine {
                ops.copy(pristine, slot.data)?;
                continue;
            }
            let pattern = match (&slot.answer, slot.role) {
                // A right answer of floats has no poison in it.
                (Some(answer), _)
                    if can_avoid_answer
                        && !answer.output.partial
                        && !slot.data.element().is_float() =>
                {
                    Pattern::PoisonUnlike(answer.span)
                }
                (Some(_), _) | (_, Role::Workspace(_)) => {
                    Pattern::Constant(poison.bits(slot.data.element()))
                }
                _ => continue,
            };
            ops.fill(slot.data, pattern)?;
            slot.write_field(ops)?;
        }
        Ok(())
    }

    /// How many results [`Self::queue_comparisons`] adds to a batch.
    pub fn results_per_run(&self) -> usize {
        2 * self.outputs().count()
    }

    /// Has the device compare the outputs when it comes to that, and does not wait. It is quicker than
    /// [`Self::verify`], above all for outputs with the checksums of those that were `right` before.
    pub fn queue_comparisons(
        &self,
        ops: &mut BufferOps<impl Machine>,
        batch: &mut Batch,
        right: Option<&[Reduction]>,
    ) -> Result {
        for (at, (slot, answer)) in self.outputs().enumerate() {
            let output = (slot.data, self.differences(slot, answer));
            ops.queue_comparison(batch, output, right.map(|sums| sums[at]))?;
        }
        Ok(())
    }

    /// The checksums among the `results` of one run's comparisons. It fails if an output was wrong.
    pub fn checksums_if_right(
        &self,
        ops: &mut BufferOps<impl Machine>,
        results: &[Reduction],
    ) -> Result<Vec<Reduction>> {
        let (pairs, _) = results.as_chunks();
        let mut outputs = self.outputs().zip(pairs);
        let Some(((slot, answer), &[_, found])) = outputs.find(|(_, [_, found])| found.sum > 0)
        else {
            return Ok(pairs.iter().map(|[checksum, _]| *checksum).collect());
        };
        // This says more, unless a later run has overwritten the wrong values.
        self.verify(ops)?;
        let (want, Reduction { sum, first }) = (value_at(ops, answer.span, found.first)?, found);
        let (name, count) = (&slot.name, slot.data.count());
        let detail = format!("`{name}[{first}]` is not {want}; {sum} of {count} elements differ");
        Err(Error::candidate(Outcome::Wrong, detail))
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

    /// Fails if a guard has changed.
    pub fn verify_guards(&self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        match self.compare_checksums(&ops.ask(&self.checksum_queries())?) {
            Err(Error::Corrupted(failure)) if failure.outcome == Outcome::Wrong => Ok(()),
            other => other,
        }
    }

    /// Fails if a guard or an input has changed. Otherwise finds the first output that differs.
    fn inspect(&self, ops: &mut BufferOps<impl Machine>) -> Result<Option<(&Slot, Reduction)>> {
        // The largest work goes first, so that a GPU is busy while the rest is queued.
        let results = ops.ask(&[self.difference_queries(), self.checksum_queries()].concat())?;
        let (differences, checksums) = results.split_at(results.len() - self.checksums.len());
        self.compare_checksums(checksums)?;
        Ok(self
            .outputs()
            .zip(differences)
            .find(|(_, found)| found.sum > 0)
            .map(|((slot, _), found)| (slot, *found)))
    }

    /// Fails unless `checksums` are as before. A guard is named before an input.
    fn compare_checksums(&self, checksums: &[Reduction]) -> Result<()> {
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
        Ok(())
    }

    /// One for each output, once the answers are known.
    fn difference_queries(&self) -> Vec<Query> {
        let known = self.outputs().filter(|_| self.copies.is_some());
        Vec::from_iter(known.map(|(slot, answer)| self.differences(slot, answer)))
    }

    fn differences(&self, slot: &Slot, answer: &Answer) -> Query {
        Query::Differences(slot.data, answer.span, answer.tolerance, self.poison)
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
    let got = value_at(ops, slot.data, first)?;
    let answer = slot.answer.as_ref();
    let want = value_at(ops, answer.map_or(slot.data, |answer| answer.span), first)?;
    let (name, count) = (&slot.name, slot.data.count());
    Ok(format!(
        "`{name}[{first}]` is {got} and should be {want}; {sum} of {count} elements differ"
    ))
}

/// One element, for a message.
fn value_at(ops: &mut BufferOps<impl Machine>, span: Span, index: u64) -> Result<String> {
    let bits = ops.element(span, index)?;
    Ok(match bits == Poison::Nan.bits(span.element()) {
        true => "unwritten".into(),
        false => show(span.element(), bits),
    })
}
