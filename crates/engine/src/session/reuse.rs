//! Whether a winner may be reused for shapes that it was not tuned for.
//!
//! A winner may need a size to be a multiple of its tile, or to be small or large enough, without a
//! constraint that says so. To find that out, it is probed at small shapes, right beside the tuned
//! one, and at ever larger ones. Their sizes are as unaligned as the default can handle: the
//! smallest alignment is tried first, and then larger ones until the default passes. Where a `when`
//! depends on the shape, each set of steps is probed too.

use std::collections::BTreeSet;
use std::time::Duration;

use tuner_core::plan::{Instance, Shape};
use tuner_core::record::ProbeFailure;

use super::conditions::Conditions;
use crate::clock;
use crate::error::{Error, Result};
use crate::measure::{Check, CheckResult, Measurer};

/// The rough sizes of a field in the small probes: below most tiles, one, a few tiles, and beyond
/// most tiles.
const SMALL_SIZES: [i64; 4] = [3, 1, 190, 4200];

/// The most shapes of one size on which the default may fail.
const ATTEMPTS: usize = 12;

/// The most time to lose on shapes at which the default crashes or hangs.
const LOST_TIME_LIMIT: Duration = Duration::from_secs(8);

/// The larger probes go to some expense to pass this many elements, where a 16-bit index ends.
const NARROW_INDEX: u64 = 1 << 16;

/// The longest that a larger probe's runs may be expected to take, until then and after.
const CHEAP: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(100)];

/// The same after that for a rule, which has many configs and has run each at its largest shapes.
const CHEAP_IN_A_RULE: Duration = Duration::from_millis(10);

/// A probe's shape is shared with other configs if its runs take less than this. They may be far slower.
const SHARED_UNTIL: Duration = Duration::from_micros(200);

/// The most elements of a buffer in a larger probe, on a CPU and on a GPU.
const MOST_ELEMENTS: [u64; 2] = [1 << 21, 1 << 26];

/// Why `winner` may not be reused, or `None` if it may. It must pass every probe that the default
/// passes, and there must be at least one.
///
/// The configs that are to be probed `next` run at each shape too. The measurer keeps their results,
/// which spares it making the same buffers for each.
pub fn probe(
    measurer: &mut dyn Measurer,
    instance: Instance,
    winner: &[i64],
    next: &[&[i64]],
) -> Result<Option<ProbeFailure>> {
    let default = instance.default_config()?;
    let mut params = instance.plan.space.params.iter();
    if winner == default && params.all(|param| param.default.as_constant().is_some()) {
        return Ok(None);
    }
    let mut probes = Probes {
        measurer,
        instance,
        winner,
        next,
        alignments: alignments(default.iter().chain(winner).copied()),
        tried: BTreeSet::from([instance.shape.to_vec()]),
        passed: Vec::new(),
        unchecked: None,
        lost: Duration::ZERO,
    };
    match probes.run() {
        Ok(()) => Ok(None),
        Err(End::Failed(failure)) => Ok(Some(failure)),
        Err(End::Error(error)) => Err(error),
    }
}

/// Why the probes end early.
enum End {
    Failed(ProbeFailure),
    Error(Error),
}

/// The value of a field, by its index, for an alignment. `None` if that alignment gives none.
type Size<'a> = &'a dyn Fn(usize, i64) -> Option<i64>;

/// The probes of one winner.
struct Probes<'a, 'm> {
    measurer: &'a mut (dyn Measurer + 'm),
    instance: Instance<'a>,
    winner: &'a [i64],
    next: &'a [&'a [i64]],
    /// Those that the default has not been found to fail with.
    alignments: Vec<i64>,
    tried: BTreeSet<Shape>,
    /// The shapes at which it passed, each with the time that the runs took.
    passed: Vec<(Shape, Duration)>,
    /// The last shape at which it could not be checked.
    unchecked: Option<ProbeFailure>,
    /// The time spent on such shapes.
    lost: Duration,
}

impl Probes<'_, '_> {
    fn run(&mut self) -> std::result::Result<(), End> {
        let tuned = self.instance.shape;
        for size in SMALL_SIZES {
            let is_tiny = size <= SMALL_SIZES[0];
            // No more than the tuned value, since several fields together could be very large.
            let near = |field: usize, align: i64| {
                let spread = if is_tiny { 0 } else { field as i64 % 3 };
                let (most, odd) = (
                    tuned[field] / align,
                    ((size / align).max(1) | 1) + 2 * spread,
                );
                (most >= 1).then(|| align * odd.min((most - 1) | 1))
            };
            // A tiny shape may fail just for being tiny, so it rules out no alignment.
            self.try_alignments(&near, if is_tiny { 1 } else { ATTEMPTS })?;
        }
        let beside = |steps: i64| {
            move |field: usize, align: i64| {
                let odd = (tuned[field] / align).checked_add(steps)?.max(1) | 1;
                odd.checked_mul(align)
                    .filter(|_| align <= tuned[field].max(1))
            }
        };
        self.try_alignments(&beside(-2), ATTEMPTS)?;
        self.try_alignments(&beside(1), ATTEMPTS)?;

        let (Some(smallest), Some(largest)) =
            (self.passed.first().cloned(), self.passed.last().cloned())
        else {
            return Err(self.none_passed());
        };
        let fields: Vec<usize> = (0..tuned.len()).collect();
        self.grow(largest, &fields)?;

        // A path for round sizes has its own flaws. The tuned shape may be too small to take it.
        let is_modest = |shape: &Shape| {
            Instance {
                shape,
                ..self.instance
            }
            .longest_buffer()
            .is_ok_and(|len| len <= 4 * NARROW_INDEX)
        };
        let last = self
            .passed
            .iter()
            .map(|(shape, _)| shape)
            .rfind(|it| is_modest(it) && it.as_slice() > tuned);
        let base = last.cloned().unwrap_or(tuned.to_vec());
        self.try_once(&base, &|field, align| {
            let pairs = base[field] / (2 * align);
            (pairs >= 1).then(|| 2 * align * ((pairs - 1) | 1))
        })?;
        self.try_once(&base, &|field, _| Some(1 << base[field].checked_ilog2()?))?;

        for &own in fields.iter().filter(|_| fields.len() > 1) {
            // One field may be ragged on a path that needs the others round.
            self.try_once(tuned, &|field, align| {
                beside(-2)(field, align).filter(|_| field == own)
            })?;
            // A field alone can go much further, if the others are small.
            self.grow(smallest.clone(), &[own])?;
        }
        self.try_other_steps(&smallest.0)
    }

    /// Probes each set of steps that the winner has not run yet.
    fn try_other_steps(&mut self, smallest: &Shape) -> std::result::Result<(), End> {
        let (instance, tuned) = (self.instance, self.instance.shape.to_vec());
        let Some(conditions) = Conditions::of(instance, self.winner) else {
            return Ok(());
        };
        let passed = Vec::from_iter(self.passed.iter().map(|it| it.0.clone()));
        let shapes = [&conditions.shapes_around(&[smallest, &tuned])[..], &passed].concat();
        if let Some(step) = conditions.never_holding(&shapes) {
            let step = instance.plan.kernel().describe_step(step);
            let reason = format!("no shape was found at which to check its {step}");
            let shape = None;
            return Err(End::Failed(ProbeFailure { shape, reason }));
        }
        let most_elements = MOST_ELEMENTS[usize::from(instance.plan.kernel().is_cuda)];
        'sets: for mut shapes in conditions.unchecked(&shapes, passed.iter().chain([&tuned])) {
            shapes.retain(|shape| self.is_valid(shape));
            for shape in shapes.iter().take(ATTEMPTS) {
                let elements = Instance { shape, ..instance }.longest_buffer();
                if elements.is_ok_and(|it| it <= most_elements)
                    && self.lost <= LOST_TIME_LIMIT
                    && self.try_shape(shape)?.is_some()
                {
                    continue 'sets;
                }
            }
            if let Some(shape) = shapes.first() {
                let shape = instance.plan.describe_shape(shape);
                let reason =
                    format!("it runs other steps at {shape}, where it could not be checked");
                let shape = None;
                return Err(End::Failed(ProbeFailure { shape, reason }));
            }
        }
        Ok(())
    }

    fn none_passed(&mut self) -> End {
        End::Failed(self.unchecked.take().unwrap_or(ProbeFailure {
            shape: None,
            reason: "the constraints allow it at no other shape that a probe could use".into(),
        }))
    }

    /// Probes at `size` with ever larger alignments, until the default passes or has failed
    /// `attempts` times.
    fn try_alignments(&mut self, size: Size, attempts: usize) -> std::result::Result<(), End> {
        let tuned = self.instance.shape;
        let mut failures = 0;
        for first in 0..self.alignments.len() {
            let alignments = self.alignments.get(first..).unwrap_or_default();
            let Some(shape) = self.unaligned(tuned, size, alignments) else {
                continue;
            };
            // Different sizes and alignments can give the same shape, which needs only one probe.
            if self.passed.iter().any(|(known, _)| *known == shape) {
                break;
            }
            if !self.tried.insert(shape.clone()) {
                continue;
            }
            if self.try_shape(&shape)?.is_some() {
                self.alignments.drain(..first);
                break;
            }
            if self.lost > LOST_TIME_LIMIT {
                return Err(self.none_passed());
            }
            failures += 1;
            if failures == attempts {
                break;
            }
        }
        Ok(())
    }

    /// Probes `base` with its fields at `size`, if that gives a new shape.
    fn try_once(&mut self, base: &[i64], size: Size) -> std::result::Result<(), End> {
        match self.unaligned(base, size, &self.alignments) {
            Some(shape) if self.tried.insert(shape.clone()) => self.try_shape(&shape).map(drop),
            _ => Ok(()),
        }
    }

    /// Probes ever larger values of `fields`, from a shape that passed, for as long as is cheap.
    fn grow(
        &mut self,
        (mut shape, mut took): (Shape, Duration),
        fields: &[usize],
    ) -> std::result::Result<(), End> {
        let instance = self.instance;
        let elements = |shape: &[i64]| {
            Instance { shape, ..instance }
                .longest_buffer()
                .unwrap_or(u64::MAX)
                .max(1)
        };
        let volume = |shape: &[i64]| {
            shape
                .iter()
                .map(|&size| size.max(1) as f64)
                .product::<f64>()
        };
        let most_elements = MOST_ELEMENTS[usize::from(self.instance.plan.kernel().is_cuda)];
        let mut is_first = true;
        while self.lost <= LOST_TIME_LIMIT {
            let is_past_narrow = elements(&shape) > NARROW_INDEX;
            let larger = |factor: &i64| {
                let size = |field: usize, align: i64| {
                    let wanted = shape[field].max(1).checked_mul(*factor)?;
                    let value = align.checked_mul((wanted / align) | 1)?;
                    let is_near =
                        align <= wanted && value > shape[field] && value <= i32::MAX.into();
                    (is_near && fields.contains(&field)).then_some(value)
                };
                self.unaligned(&shape, &size, &self.alignments)
            };
            let is_cheap = |next: &Shape| {
                let growth = f64::max(
                    elements(next) as f64 / elements(&shape) as f64,
                    volume(next) / volume(&shape),
                );
                // The work of a matrix product grows faster than its elements, by this power.
                let expected = took.as_secs_f64() * growth.powf(1.5);
                let most = match is_past_narrow && instance.plan.space.ranges.is_some() {
                    true => CHEAP_IN_A_RULE,
                    false => CHEAP[usize::from(is_past_narrow)],
                };
                elements(next) <= most_elements && expected <= most.as_secs_f64()
            };
            let factors = if is_past_narrow && !is_first {
                &[16, 4][..]
            } else {
                &[16, 4, 2]
            };
            let Some(next) = factors.iter().filter_map(larger).find(is_cheap) else {
                break;
            };
            let Some(time) = self.try_shape(&next)? else {
                break;
            };
            (shape, took, is_first) = (next, time, false);
        }
        Ok(())
    }

    /// The time that the runs took at `shape`, or `None` if the winner cannot be checked there.
    fn try_shape(&mut self, shape: &Shape) -> std::result::Result<Option<Duration>, End> {
        let is_larger = shape.iter().zip(self.instance.shape).any(|(a, b)| a > b);
        let check = |config: &[i64]| Check::Probe {
            shape: shape.clone(),
            config: config.to_vec(),
            is_larger,
        };
        let at_shape = |reason| ProbeFailure {
            shape: Some(self.instance.plan.name_shape(shape)),
            reason,
        };
        let start = clock::now();
        let why = match self
            .measurer
            .check(&check(self.winner))
            .map_err(End::Error)?
        {
            CheckResult::Passed(took) => {
                self.passed.push((shape.clone(), took));
                for config in self.next.iter().filter(|_| took < SHARED_UNTIL) {
                    if self.is_valid_with(shape, config) {
                        self.measurer.check(&check(config)).map_err(End::Error)?;
                    }
                }
                return Ok(Some(took));
            }
            CheckResult::Failed(failure) => return Err(End::Failed(at_shape(failure.detail))),
            CheckResult::Unavailable(why) if !is_larger => {
                return Err(End::Failed(at_shape(format!(
                    "it could not be checked: {why}"
                ))));
            }
            CheckResult::Unavailable(why) => {
                // Nothing larger will fit either.
                self.alignments.clear();
                why
            }
            CheckResult::Inconclusive(why) => why,
            CheckResult::Confirmed(_) | CheckResult::Room(_) => {
                unreachable!("only other checks end so")
            }
        };
        self.unchecked = Some(at_shape(format!(
            "it could not be checked at any other shape: {why}"
        )));
        self.lost += clock::since(start);
        Ok(None)
    }

    /// `base`, with each field at its `size` for the smallest of `alignments` that the constraints
    /// allow. A field keeps its value if they allow none.
    fn unaligned(&self, base: &[i64], size: Size, alignments: &[i64]) -> Option<Shape> {
        let fields = 0..base.len();
        let mut shape = base.to_vec();
        for field in fields.clone() {
            let with = |&align: &i64| {
                Some([&shape[..field], &[size(field, align)?], &shape[field + 1..]].concat())
            };
            let mut changed = alignments.iter().filter_map(with);
            shape = changed.find(|shape| self.is_valid(shape)).unwrap_or(shape);
        }
        if shape != base {
            return Some(shape);
        }
        // Constraints may tie the fields together, so change all at once.
        let together = |&align: &i64| -> Option<Shape> {
            fields.clone().map(|field| size(field, align)).collect()
        };
        let mut changed = alignments.iter().filter_map(together);
        changed.find(|other| other != base && self.is_valid(other))
    }

    fn is_valid(&self, shape: &[i64]) -> bool {
        self.is_valid_with(shape, self.winner)
    }

    fn is_valid_with(&self, shape: &[i64], config: &[i64]) -> bool {
        let instance = Instance {
            shape,
            ..self.instance
        };
        let launches = |config: &[i64]| instance.launch(config, &[]).is_ok();
        instance.allows(config)
            && launches(config)
            && instance.default_config().is_ok_and(|it| launches(&it))
    }
}

/// What a field may have to be a multiple of, smallest first: the powers of two, and each of the
/// parameter `values` times a power of two, since any of them may be a tile size.
fn alignments(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let tiles = values
        .filter(|value| (2..1 << 16).contains(value))
        .chain([1]);
    let alignments: BTreeSet<i64> = tiles
        .flat_map(|tile| (0..27).map(move |shift| tile << shift))
        .filter(|&align| align <= 1 << 26)
        .collect();
    alignments.into_iter().collect()
}
