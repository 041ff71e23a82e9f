//! The selection rule: which winner runs on a device at a shape.
//!
//! The launcher, a build's `require`, `status` and `check` all call it. tuned.h repeats it in C, and a
//! test holds the two to the same answers. docs/launching.md states it for users.

use crate::device::Device;
use crate::target;

/// How a device relates to the one that a winner was tuned on. The better match is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceMatch {
    /// It is the same model.
    Same,
    /// It is another model, which runs the winner's binary.
    Compatible,
}

impl DeviceMatch {
    /// How `device` matches a winner that was measured on `tuned_on`, in a binary for `target` if
    /// that is known. `None` if the winner may not run there. `borrow` is from tuner.toml.
    pub fn of(
        device: &Device,
        tuned_on: &Device,
        target: Option<&str>,
        borrow: bool,
    ) -> Option<Self> {
        if target.is_some_and(|target| target::distance(device, target).is_none()) {
            None
        } else if device == tuned_on {
            Some(Self::Same)
        } else {
            (borrow && device.runs_code_for(tuned_on)).then_some(Self::Compatible)
        }
    }
}

/// What the rule needs to know of a winner that the device may run.
#[derive(Clone, Copy, Debug)]
pub struct Entry<S> {
    /// How its device matches.
    pub device: DeviceMatch,
    /// The fields of the shape that it was tuned at.
    pub shape: S,
    /// Whether it may be reused for other shapes: the spec allows it, and it passed its checks
    /// there.
    pub reusable: bool,
}

/// The winner to run at `shape`, or `None` for the default.
///
/// Of the winners that may be used at the shape and are valid there, it takes the device's own
/// before another's, then the one for the nearest shape, then the first.
pub fn choose<W, S: AsRef<[usize]>>(
    shape: &[usize],
    winners: impl IntoIterator<Item = (W, Entry<S>)>,
    mut is_valid: impl FnMut(&W) -> bool,
) -> Option<W> {
    let mut best = None;
    for (winner, entry) in winners {
        let is_other_shape = entry.shape.as_ref() != shape;
        if is_other_shape && !entry.reusable {
            continue;
        }
        let rank = (
            entry.device,
            is_other_shape,
            distance(entry.shape.as_ref(), shape),
        );
        if best.as_ref().is_none_or(|(_, least)| rank < *least) && is_valid(&winner) {
            best = Some((winner, rank));
        }
    }
    best.map(|(winner, _)| winner)
}

/// The product, over the fields, of how many times larger one size is than the other. It orders
/// shapes as the sum of their log ratios does, and C can compute the same bits with no library.
fn distance(a: &[usize], b: &[usize]) -> f64 {
    let ratio = |(&a, &b): (&usize, &usize)| a.max(b).max(1) as f64 / a.min(b).max(1) as f64;
    a.iter().zip(b).map(ratio).product()
}
