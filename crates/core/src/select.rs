//! The selection rule: which winner runs on a device at a shape.
//!
//! The launcher, a build's `require`, `status` and `check` all call it. tuned.h repeats it in C, and a
//! test holds the two to the same answers. docs/launching.md states it for users.

mod index;

use self::index::ShapeMap;
pub use self::index::{ShapeTree, Visitor};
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

/// A limit on the shapes that a winner is reused for. Past it, the default is likely to be faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The index of the field, or `None` for the blocks that the winner launches.
    pub field: Option<usize>,
    /// The least value.
    pub least: u64,
    /// The greatest value.
    pub most: u64,
}

impl Bound {
    /// Whether all of `bounds` hold for a winner that launches `blocks` at `shape`.
    #[inline]
    pub fn all_hold(mut bounds: &[Self], shape: &[usize], blocks: u64) -> bool {
        while let [bound, rest @ ..] = bounds {
            let value = match bound.field {
                Some(field) => shape[field] as u64,
                None => blocks,
            };
            if value < bound.least || value > bound.most {
                return false;
            }
            bounds = rest;
        }
        true
    }
}

/// What selection needs to know of a winner that the device may run.
#[derive(Clone, Debug)]
pub struct Entry {
    /// How its device matches.
    pub device: DeviceMatch,
    /// The number of its device's rule, if that has one.
    pub rule: Option<usize>,
    /// The fields of the shape that it was tuned at.
    pub shape: Vec<usize>,
    /// Whether it may be reused for other shapes: the spec allows it, and it passed its checks
    /// there.
    pub reusable: bool,
    /// Where it is reused.
    pub bounds: Vec<Bound>,
    /// A small number that it shares only with winners that are valid at the same shapes.
    pub variant: usize,
}

/// What a device's rule says of a shape that it serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    /// The index of the winner, or [`LOST`]; `None` for the default.
    pub winner: Option<usize>,
    /// Whether the shape is in the part of the ranges that was tuned.
    pub is_inside: bool,
}

/// What a rule picks in place of a winner that may no longer run. The default runs there, since the
/// rule's other configs were passed over at those shapes.
pub const LOST: usize = usize::MAX;

/// What runs at a shape, and why. A number is a winner's index, unless it is called `rule`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chosen {
    /// A winner that was tuned for this device, at this shape or for a range that holds it.
    Tuned(usize),
    /// A winner for another shape or device.
    Reused(usize),
    /// The default, as a rule says.
    DefaultByRule {
        /// The rule's number.
        rule: usize,
        /// Whether the rule was tuned for this device, and for a range that holds the shape.
        is_tuned: bool,
    },
    /// The default, since a rule picks a winner that may no longer run.
    Lost,
    /// The default, since the shape is past the bounds of this winner, the nearest valid one. The
    /// winner still runs where the default is not valid, unless the kernel has `same_across`.
    PastBounds(usize),
    /// The default, since no winner is valid. This one would have run.
    Invalid(usize),
    /// The default, since no winner may be used at the shape.
    NoWinner,
}

impl Chosen {
    /// The winner that runs; `None` for the default.
    #[inline]
    pub fn winner(self) -> Option<usize> {
        match self {
            Self::Tuned(winner) | Self::Reused(winner) => Some(winner),
            _ => None,
        }
    }
}

/// The winners that one device may run, indexed so that a choice visits few of them.
pub struct Winners {
    entries: Vec<Entry>,
    /// The fields that may change which config runs.
    fields: Vec<usize>,
    /// In the order in which they are asked.
    sources: Vec<Source>,
}

/// The winners of the device's own model, of a compatible model that has a rule, or of all other
/// compatible models.
struct Source {
    is_own: bool,
    rule: Option<usize>,
    by_shape: ShapeMap,
    /// By all fields, where `same_across` makes that differ from `by_shape`.
    by_whole_shape: Option<ShapeMap>,
    reusable: ShapeTree,
    /// The variants of the reusable winners, unless a number is too large for [`variant_bit`].
    variants: Option<u64>,
}

impl Winners {
    /// Indexes `entries`. Shapes that differ only in the fields `same_across` count as one.
    pub fn new(mut entries: Vec<Entry>, same_across: &[usize]) -> Self {
        if !same_across.is_empty() {
            // Each is then tested at a shape of its own, so one says nothing of another.
            entries.iter_mut().for_each(|it| it.variant = usize::MAX);
        }
        let all: Vec<_> = (0..entries.first().map_or(0, |it| it.shape.len())).collect();
        let mut fields = all.clone();
        fields.retain(|field| !same_across.contains(field));
        let keys = entries.iter().map(|entry| (entry.device, entry.rule));
        let source = |key: (DeviceMatch, Option<usize>)| {
            let members = (0..).zip(&entries);
            let members = members.filter(|(_, entry)| (entry.device, entry.rule) == key);
            let reusable = members.clone().filter(|(_, entry)| entry.reusable);
            let shapes: Vec<_> = members.map(|(at, it)| (at, &*it.shape)).collect();
            let bits = reusable.clone().map(|(_, it)| variant_bit(it.variant));
            Source {
                is_own: key.0 == DeviceMatch::Same,
                rule: key.1,
                by_shape: ShapeMap::new(&shapes, &fields),
                by_whole_shape: (fields != all).then(|| ShapeMap::new(&shapes, &all)),
                variants: (bits.clone().all(|bit| bit != 0)).then(|| bits.fold(0, |a, b| a | b)),
                reusable: ShapeTree::new(reusable.map(|(at, it)| (at, &*it.shape)), &fields),
            }
        };
        let keys = std::collections::BTreeSet::from_iter(keys);
        Self {
            sources: keys.into_iter().map(source).collect(),
            entries,
            fields,
        }
    }

    /// What runs at `shape`. It does not allocate.
    ///
    /// `pick` applies the rule with some number, and gives `None` if that does not serve the shape.
    /// `blocks_if_valid` gives the blocks that a winner launches, if it is valid at the shape. It
    /// must take the fields of `same_across` from the winner's own shape, so that they decide nothing.
    ///
    /// The device's own model is asked first. Each model answers with its first valid winner at this
    /// shape; else with its rule's pick; else with the first of its two nearest valid winners whose
    /// bounds hold, or with the default if neither's do.
    #[inline]
    pub fn choose(
        &self,
        shape: &[usize],
        mut pick: impl FnMut(usize) -> Option<Pick>,
        mut blocks_if_valid: impl FnMut(usize) -> Option<u64>,
    ) -> Chosen {
        let mut invalid = None;
        for source in &self.sources {
            let mut pick = || source.rule.and_then(|rule| Some((rule, pick(rule)?)));
            let winner = |winner, is_tuned| match is_tuned {
                true => Chosen::Tuned(winner),
                false => Chosen::Reused(winner),
            };
            let exact = source.by_shape.find(shape, &mut |at| {
                let is_valid = blocks_if_valid(at).is_some();
                if !is_valid {
                    invalid.get_or_insert(at);
                }
                is_valid
            });
            if let Some(at) = exact {
                let was_measured = |map: &ShapeMap| {
                    map.find(shape, &mut |_| true).is_some()
                        || pick().is_some_and(|(_, pick)| pick.is_inside)
                };
                let whole = source.by_whole_shape.as_ref();
                return winner(at, source.is_own && whole.is_none_or(was_measured));
            }
            if let Some((rule, pick)) = pick() {
                let is_tuned = source.is_own && pick.is_inside;
                return match pick.winner {
                    Some(LOST) => Chosen::Lost,
                    Some(at) if blocks_if_valid(at).is_some() => winner(at, is_tuned),
                    _ => Chosen::DefaultByRule { rule, is_tuned },
                };
            }
            let mut search = Search {
                winners: self,
                shape,
                blocks_if_valid: &mut blocks_if_valid,
                variants: source.variants,
                invalid_variants: 0,
                valid: [Found::NONE; 2],
                invalid: Found::NONE,
            };
            source.reusable.search(shape, &mut search);
            match &search.valid {
                [found, _] | [_, found] if found.is_within => return Chosen::Reused(found.index),
                [found, _] if found.is_some() => return Chosen::PastBounds(found.index),
                _ if search.invalid.is_some() => _ = invalid.get_or_insert(search.invalid.index),
                _ => {}
            }
        }
        invalid.map_or(Chosen::NoWinner, Chosen::Invalid)
    }
}

/// The bit for a variant in a set of them, or 0 if it has none.
#[inline]
fn variant_bit(variant: usize) -> u64 {
    if variant < 64 { 1 << variant } else { 0 }
}

#[derive(Clone, Copy)]
struct Found {
    distance: f64,
    index: usize,
    /// Whether its bounds hold.
    is_within: bool,
}

impl Found {
    const NONE: Self = Self {
        distance: f64::INFINITY,
        index: usize::MAX,
        is_within: false,
    };

    #[inline]
    fn is_some(&self) -> bool {
        self.index != usize::MAX
    }

    /// Of two that are equally near, the first comes first.
    #[inline]
    fn is_before(&self, other: &Self) -> bool {
        self.distance < other.distance
            || (self.distance == other.distance && self.index < other.index)
    }
}

/// A search for the two nearest valid winners.
struct Search<'a, F> {
    winners: &'a Winners,
    shape: &'a [usize],
    blocks_if_valid: F,
    variants: Option<u64>,
    invalid_variants: u64,
    valid: [Found; 2],
    /// The nearest that is not valid.
    invalid: Found,
}

impl<F> Search<'_, F> {
    /// What another winner must come before, to change the result.
    #[inline]
    fn to_beat(&self) -> &Found {
        match self.variants {
            _ if self.valid[0].is_within => &self.valid[0],
            Some(all) if all == self.invalid_variants => &self.invalid,
            _ => &self.valid[1],
        }
    }
}

impl<F: FnMut(usize) -> Option<u64>> Visitor for Search<'_, F> {
    #[inline]
    fn radius(&self) -> f64 {
        self.to_beat().distance
    }

    #[inline]
    fn visit(&mut self, index: usize) {
        let entry = &self.winners.entries[index];
        let bit = variant_bit(entry.variant);
        let mut found = Found {
            distance: distance(&entry.shape, self.shape, &self.winners.fields),
            index,
            is_within: false,
        };
        if !found.is_before(self.to_beat()) {
            return;
        }
        let blocks = match self.invalid_variants & bit {
            0 => (self.blocks_if_valid)(index),
            _ => None,
        };
        let Some(blocks) = blocks else {
            self.invalid_variants |= bit;
            if found.is_before(&self.invalid) {
                self.invalid = found;
            }
            return;
        };
        found.is_within = Bound::all_hold(&entry.bounds, self.shape, blocks);
        self.valid = match found.is_before(&self.valid[0]) {
            true => [found, self.valid[0]],
            false => [self.valid[0], found],
        };
    }
}

/// The product, over `fields`, of how many times larger one size is than the other. It orders
/// shapes as the sum of their log ratios does, and C can compute the same bits with no library.
#[inline]
pub fn distance(a: &[usize], b: &[usize], mut fields: &[usize]) -> f64 {
    let mut product = 1.0;
    while let [field, rest @ ..] = fields {
        product *= index::ratio(index::size(a[*field]), index::size(b[*field]));
        fields = rest;
    }
    product
}
