//! Fills a buffer as its spec says, or with other data of the same kind.

use std::io::{Read, Seek, SeekFrom};

use tuner_core::digest::digest;
use tuner_core::error::Place;
use tuner_core::plan::{DataFile, Element, Fill, Instance};

use super::slot::{Role, Slot};
use crate::bench::data::DataSet;
use crate::bench::machine::Machine;
use crate::bench::routines::{BufferOps, Pattern, Reduction, Span};
use crate::error::Result;

/// Which values the random fills take.
#[derive(Clone, Copy)]
pub struct Draw {
    float_seed: u64,
    integer_seed: u64,
    /// The range of inputs that have no `fill`.
    range: (f64, f64),
    /// Whether those are moved by a few steps of their type's precision.
    is_perturbed: bool,
    /// Whether the first half of each buffer keeps what it holds.
    pub keeps_first_half: bool,
}

impl Draw {
    /// The data of every trial.
    pub const USUAL: Self = Self::floats(0);

    /// The usual data, but with random floats from this seed. Guards use the seeds 1 and 2, and
    /// the data sets 3 to 7.
    pub const fn floats(float_seed: u64) -> Self {
        Self {
            float_seed,
            integer_seed: 0,
            range: (-1.0, 1.0),
            is_perturbed: false,
            keeps_first_half: false,
        }
    }

    pub fn of(data: DataSet) -> Self {
        let (float_seed, integer_seed, range) = match data {
            DataSet::HalfReseeded => (6, 6, Self::USUAL.range),
            DataSet::Positive => (7, 0, (1.0 / 64.0, 1.0)),
            DataSet::Reseeded => (3, 3, Self::USUAL.range),
            DataSet::Negative => (4, 0, (-1.0, -1.0 / 64.0)),
            // With the usual seed, outputs grow in step with the inputs, and `atol` can follow.
            DataSet::Large(most) => (0, 0, (-most, most)),
            DataSet::LargeNegative(most) => (5, 0, (-most, -most / 4.0)),
        };
        Self {
            float_seed,
            integer_seed,
            range,
            is_perturbed: false,
            keeps_first_half: data == DataSet::HalfReseeded,
        }
    }

    pub fn perturbed(self) -> Self {
        Self {
            is_perturbed: true,
            ..self
        }
    }

    fn range_of(self, element: Element) -> (f64, f64) {
        let step = match element {
            _ if !self.is_perturbed => 0.0,
            Element::F16 => 2f64.powi(-10),
            Element::Bf16 => 2f64.powi(-7),
            Element::F8E4M3 => 2f64.powi(-3),
            Element::F8E5M2 => 2f64.powi(-2),
            Element::F32 => 2f64.powi(-22),
            _ => 2f64.powi(-51),
        };
        (self.range.0 * (1.0 + step), self.range.1 * (1.0 + step))
    }
}

/// A seed that no other rank, argument or `part` has.
pub fn seed(instance: Instance, arg: usize, part: u64) -> u64 {
    (u64::from(instance.device.ranks.own) << 48) | ((arg as u64) << 40) | (part << 36)
}

pub(super) fn fill_slot(
    ops: &mut BufferOps<impl Machine>,
    instance: Instance,
    slot: &Slot,
    fill: &Fill,
    draw: Draw,
) -> Result<()> {
    let place = Place::Arg(slot.arg);
    let element = slot.data.element();
    let bad_fill = |problem: String, help| {
        let (name, context) = (&slot.name, instance.context(&[]));
        Err(slot.error(format!("the `fill` of `{name}` {problem}{context}"), help))
    };
    let part = if element.is_float() {
        draw.float_seed
    } else {
        draw.integer_seed
    };
    let seed = match slot.role {
        Role::Field(place) => seed(instance, slot.arg, part) | place.offset << 20,
        _ => seed(instance, slot.arg, part),
    };
    let kept = if draw.keeps_first_half {
        slot.data.count() / 2
    } else {
        0
    };
    let (_, drawn) = slot.data.split(kept);
    // `span` starts at the element `start`.
    let evaluate = |ops: &mut BufferOps<_>, expr, span, start| match ops.evaluate(
        span,
        expr,
        &instance.scope(&[]),
    )? {
        None => bad_fill(
            "is too large an expression".into(),
            "simplify it, or use a file",
        ),
        Some(Reduction { sum: 0, .. }) => Ok(()),
        Some(Reduction { first, .. }) => bad_fill(
            format!(
                "has no value of type `{}` at i = {}",
                element.name(),
                start + first
            ),
            "it must not overflow, divide by zero or leave the type's range",
        ),
    };
    match fill {
        Fill::Unspecified => {
            let (low, high) = draw.range_of(element);
            ops.fill(drawn, Pattern::Floats { low, high, seed })
        }
        Fill::Constant(bytes) => ops.fill(slot.data, constant(bytes)),
        &Fill::UniformFloat(low, high) => ops.fill(drawn, Pattern::Floats { low, high, seed }),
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
            ops.fill(drawn, Pattern::Integers { low, count, seed })
        }
        Fill::Expr(expr) => evaluate(ops, expr, slot.data, 0),
        Fill::List(items) => {
            check_length(slot, slot.data, items.len() as u64)?;
            for (at, item) in (0..).zip(items) {
                let (own, _) = slot.data.split(at).1.split(1);
                match item {
                    Fill::Expr(expr) => evaluate(ops, expr, own, at)?,
                    Fill::Constant(bytes) => ops.fill(own, constant(bytes))?,
                    _ => unreachable!("a list has no other items"),
                }
            }
            Ok(())
        }
        Fill::Literal(bytes) => upload(ops, slot, slot.data, bytes),
        Fill::File(file) => upload(ops, slot, slot.data, &read(file, slot)?),
    }
}

pub(super) fn upload(
    ops: &mut BufferOps<impl Machine>,
    slot: &Slot,
    span: Span,
    bytes: &[u8],
) -> Result<()> {
    check_length(slot, span, (bytes.len() / span.element().size()) as u64)?;
    ops.upload(span, bytes)
}

fn check_length(slot: &Slot, span: Span, given: u64) -> Result<()> {
    let (name, count) = (&slot.name, span.count());
    if given != count {
        let message = format!("`{name}` has {count} elements, and its data has {given}");
        return Err(slot.error(message, "given data fits one length only"));
    }
    Ok(())
}

/// The one element with these little-endian `bytes`, throughout.
fn constant(bytes: &[u8]) -> Pattern {
    let bytes = bytes.iter().rev();
    Pattern::Constant(bytes.fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

pub(super) fn read(file: &DataFile, slot: &Slot) -> Result<Vec<u8>> {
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
