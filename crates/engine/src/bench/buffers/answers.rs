//! Learns the right answers from the reference, and how near to them is near enough.

use tuner_core::plan::{Element, Fill, Instance, Output};

use super::fill::{read, upload};
use super::slot::Slot;
use super::tolerance::{Scale, default_atol, drift, rounding_error};
use super::{Buffers, describe};
use crate::bench::Setup;
use crate::bench::data::{DataSet, Poison};
use crate::bench::machine::Machine;
use crate::bench::routines::{BufferOps, Query, Reduction, Span, Tolerance};
use crate::error::{Error, Result};

/// An output with fewer elements than this may be small by chance.
const FEW_ELEMENTS: u64 = 16;

/// A sum of fewer terms than this is accurate enough even where it is small by chance.
const MANY_TERMS: u64 = 64;

/// How many times a measured error the tolerance is, since the next error may be larger.
const MARGIN: f64 = 8.0;

/// An output's right answer.
pub struct Answer {
    pub span: Span,
    pub output: Output,
    pub tolerance: Tolerance,
    /// The most inputs that one element is likely to be a sum of.
    terms: u64,
    /// What was found on the usual data.
    usual: Usual,
}

#[derive(Clone, Copy, Default)]
struct Usual {
    atol: f64,
    scale: Scale,
    nonfinite: u64,
}

impl Answer {
    /// A place for the answer of `output`, in a kernel whose longest buffer has `longest` elements.
    pub fn new(span: Span, output: &Output, longest: u64) -> Self {
        let (rtol, atol) = output.nominal_tolerances(span.element());
        Self {
            span,
            output: output.clone(),
            tolerance: Tolerance { rtol, atol },
            terms: longest / span.count().max(1),
            usual: Usual::default(),
        }
    }

    fn element(&self) -> Element {
        self.span.element()
    }

    /// Whether the spec asks for the very same values.
    fn is_exact(&self) -> bool {
        !self.element().is_float() || (self.output.rtol, self.output.atol) == (Some(0.0), Some(0.0))
    }

    /// The `atol` for values of this `scale`.
    fn atol_for(&self, scale: Scale) -> f64 {
        let by_default = || default_atol(self.element(), &self.output, scale, self.terms);
        self.output.atol.unwrap_or_else(by_default)
    }

    /// Widens `atol` to at least this, on the usual data.
    fn widen(&mut self, atol: f64) {
        self.usual.atol = self.usual.atol.max(atol);
        self.tolerance.atol = self.usual.atol;
    }

    fn may_be_small_by_chance(&self) -> bool {
        let is_long_sum = self.span.count() < FEW_ELEMENTS && self.terms >= MANY_TERMS;
        is_long_sum && self.element().is_float() && self.output.atol.is_none()
    }
}

fn scale_of(ops: &mut BufferOps<impl Machine>, span: Span) -> Result<Scale> {
    let largest = ops.ask(&[Query::Largest(span)])?[0].maximum();
    Ok(Scale::new(ops.sample(span)?, largest))
}

impl Buffers {
    /// Each float output's data and answer.
    fn float_answers(&mut self) -> impl Iterator<Item = (Span, &mut Answer)> {
        let slots = self.slots.iter_mut();
        let floats = slots.filter(|slot| slot.data.element().is_float());
        floats.filter_map(|slot| Some((slot.data, slot.answer.as_mut()?)))
    }

    /// Takes the outputs of the run just made on the usual data, or their `expected` files, as the
    /// right answers.
    pub fn adopt_answers(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        setup: &Setup,
    ) -> Result<()> {
        let shapes = &instance.plan.space.shapes;
        let listed_shape = shapes.iter().any(|shape| shape == instance.shape);
        for (slot, answer) in self.outputs() {
            match &answer.output.expected {
                Some(file) if listed_shape => upload(ops, slot, answer.span, &read(file, slot)?)?,
                _ => ops.copy(slot.data, answer.span)?,
            }
            let nonfinite = if answer.output.nonfinite { u64::MAX } else { 0 };
            validate(ops, instance, slot, answer, nonfinite)?;
        }
        for (_, answer) in self.float_answers() {
            let scale = scale_of(ops, answer.span)?;
            answer.usual.scale = scale;
            if answer.output.nonfinite {
                answer.usual.nonfinite = ops.ask(&[Query::Nonfinite(answer.span)])?[0].sum;
            }
            answer.widen(answer.atol_for(scale));
            if setup.is_lenient {
                answer.widen(answer.output.nominal_tolerances(answer.element()).1);
            }
            if setup.is_larger && !answer.is_exact() {
                // Outputs may shrink as the shape grows, until the spec's `atol` would pass anything.
                answer.usual.atol = answer.usual.atol.min(scale.typical / 10.0);
                let terms = answer.terms * answer.span.count();
                answer.widen(rounding_error(answer.element(), scale, terms));
            }
        }
        self.copies = Some(ops.ask(&self.copy_queries())?);
        Ok(())
    }

    /// Whether the size of some output should be learnt from further random inputs.
    pub fn needs_more_draws(&self, instance: Instance) -> bool {
        let mut fills = instance
            .plan
            .kernel()
            .buffers()
            .flat_map(|(_, it)| it.fills());
        fills.any(|fill| matches!(fill, Some(Fill::Unspecified | Fill::UniformFloat(..))))
            && self
                .outputs()
                .any(|(_, answer)| answer.may_be_small_by_chance())
    }

    /// Widens the tolerances of such outputs to suit the run just made.
    pub fn learn_scales(&mut self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        for (data, answer) in self.float_answers() {
            if answer.may_be_small_by_chance() {
                answer.widen(answer.atol_for(scale_of(ops, data)?));
            }
        }
        Ok(())
    }

    /// Keeps the outputs of the run just made, on perturbed inputs, for [`Self::adopt_other`].
    pub fn keep_outputs(&self, ops: &mut BufferOps<impl Machine>) -> Result<()> {
        self.outputs()
            .try_for_each(|(slot, answer)| ops.copy(slot.data, answer.span))
    }

    /// Takes the outputs of the run just made on `data` as the right answers. It fails if they are
    /// not finite. With `is_perturbed`, the answers hold the outputs for slightly different inputs,
    /// which shows how far rounding alone can move them.
    pub fn adopt_other(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
        data: DataSet,
        is_perturbed: bool,
    ) -> Result<()> {
        for (got, answer) in self.float_answers().filter(|(_, it)| !it.is_exact()) {
            let (scale, usual) = (scale_of(ops, got)?, answer.usual);
            let growth = match !data.is_reseeded() && usual.scale.typical > 0.0 {
                true => (scale.typical / usual.scale.typical).max(1.0),
                false => 1.0,
            };
            let moved = match is_perturbed {
                true => ops.ask(&[Query::Farthest(got, answer.span, 0.0)])?[0].maximum(),
                false => 0.0,
            };
            let atol = answer.atol_for(scale).max(usual.atol * growth);
            let longest_sum = instance
                .shape
                .iter()
                .fold(answer.terms, |most, &size| most.max(size as u64));
            let drift = drift(answer.element(), scale, longest_sum);
            answer.tolerance.atol = atol.max(MARGIN / 2.0 * moved).max(drift);
        }
        self.keep_outputs(ops)?;
        for (slot, answer) in self.outputs() {
            validate(ops, instance, slot, answer, answer.usual.nonfinite)?;
        }
        self.copies = Some(ops.ask(&self.copy_queries())?);
        Ok(())
    }

    /// Widens a default `atol` to cover the reference's own differences between runs, or from its
    /// `expected` file, as far as the type's nominal `atol`. Returns whether that took any widening.
    pub fn allow_for_noise(&mut self, ops: &mut BufferOps<impl Machine>) -> Result<bool> {
        let mut has_widened = false;
        for (data, answer) in self.float_answers() {
            let (rtol, nominal) = answer.output.nominal_tolerances(answer.element());
            if answer.tolerance.atol < nominal {
                let noise = ops.ask(&[Query::Farthest(data, answer.span, rtol)])?[0].maximum();
                has_widened |= MARGIN * noise > answer.tolerance.atol;
                answer.widen(nominal.min(MARGIN * noise));
            }
        }
        Ok(has_widened)
    }

    /// Whether the outputs would be right with the most that [`Self::allow_for_noise`] can allow.
    pub fn may_be_noise(&self, ops: &mut BufferOps<impl Machine>) -> Result<bool> {
        let widest = |(slot, answer): (&Slot, &Answer)| {
            let (mut tolerance, element) = (answer.tolerance, answer.element());
            tolerance.atol = (tolerance.atol).max(answer.output.nominal_tolerances(element).1);
            Query::Differences(slot.data, answer.span, tolerance, self.poison)
        };
        let found = ops.ask(&Vec::from_iter(self.outputs().map(widest)))?;
        Ok(found.iter().all(|it| it.sum == 0))
    }

    /// Checks that a second run of the reference wrote everything and gave the same answers.
    pub fn confirm_answers(
        &mut self,
        ops: &mut BufferOps<impl Machine>,
        instance: Instance,
    ) -> Result<()> {
        let Some((slot, found)) = self.inspect(ops)? else {
            return Ok(());
        };
        let element = slot.data.element();
        if ops.element(slot.data, found.first)?
            == !Poison::Nan.bits(element) & u64::MAX >> (64 - 8 * element.size())
        {
            return Err(unwritten(slot, found, instance));
        }
        let difference = describe(ops, slot, found)?;
        let output = slot.answer.as_ref().map(|answer| &answer.output);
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

    /// Why no wrong candidate need fail the check, if that is so: zeros or the untouched buffer
    /// would pass for every output. The text is empty if the outputs have no elements.
    pub fn why_check_is_empty(&self, ops: &mut BufferOps<impl Machine>) -> Result<Option<String>> {
        let mut causes = Vec::new();
        for (slot, answer) in self.outputs().filter(|(slot, _)| slot.data.count() > 0) {
            let Answer {
                span, tolerance, ..
            } = *answer;
            let mut finds_none = |query| Ok::<_, Error>(ops.ask(&[query])?[0].sum == 0);
            let name = &slot.name;
            let cause = if !answer.output.zeros && finds_none(Query::Nonzero(span, tolerance))? {
                match finds_none(Query::Nonzero(span, Tolerance::default()))? {
                    true => format!(
                        "`{name}` is all zeros. Is an input filled with zeros, or does the kernel read a global or `__constant__` variable that nothing fills? If it is meant to write zeros, give `{name}` the key `zeros = true`"
                    ),
                    false => format!(
                        "every value of `{name}` is within its tolerance of zero. Lower or remove its `atol` and `rtol`, or give the inputs a larger `fill`"
                    ),
                }
            } else if let Some(before) = slot.pristine
                && finds_none(Query::Differences(before, span, tolerance, Poison::Nan))?
            {
                format!(
                    "`{name}` stays within its tolerance of its `fill`. Choose a `fill` and scalars with which the kernel changes it"
                )
            } else {
                return Ok(None);
            };
            causes.push(cause);
        }
        Ok(Some(causes.join(". ")))
    }
}

/// Fails if the reference left a part of `answer` unwritten, or wrote more than `most_nonfinite`
/// NaNs and infinities.
fn validate(
    ops: &mut BufferOps<impl Machine>,
    instance: Instance,
    slot: &Slot,
    answer: &Answer,
    most_nonfinite: u64,
) -> Result<()> {
    // An integer can equal poison by chance: running the reference again tells.
    if !answer.element().is_float() {
        return Ok(());
    }
    let context = || instance.context(&[]);
    let found = ops.ask(&[Query::Poisoned(answer.span), Query::Nonfinite(answer.span)])?;
    if found[0].sum > 0 && !answer.output.partial {
        return Err(unwritten(slot, found[0], instance));
    }
    if found[0].sum > 0 && found[0].sum == answer.span.count() {
        let message = format!(
            "the reference writes nothing to `{}`{}",
            slot.name,
            context()
        );
        let help = "check the order of `args` and the launch's size";
        return Err(slot.error(message, help));
    }
    if found[1].sum > most_nonfinite {
        let Reduction { sum, first } = found[1];
        let message = format!(
            "the reference's `{}` holds NaN or infinity in {sum} elements, first at {first}{}",
            slot.name,
            context()
        );
        let help = "give the inputs a `fill` in the kernel's domain, give an accumulated output `fill = 0`, or set `nonfinite = true`";
        return Err(slot.error(message, help));
    }
    Ok(())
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
