//! How far from its own shape a winner is likely to beat the default, from its trials at the other
//! shapes. Nothing is measured for this.

use std::collections::{BTreeMap, HashMap};

use tuner_core::plan::{Config, Instance, NamedConfig, Plan};
use tuner_core::select::{Bound, ShapeTree, Visitor, distance};

use super::KnownWinner;

/// A config loses at a shape if it takes this many times the default's time, which is beyond noise.
const CLEAR_LOSS: f64 = 1.03;

/// Up to this many blocks for each multiprocessor, one more of them makes a step in the time.
const FEW_WAVES: u64 = 8;

/// The bounds of each of `winners`. They depend on the other winners of its device.
pub fn bounds<'w, 'a: 'w>(
    plan: &Plan,
    winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
) -> Vec<Vec<Bound>> {
    let winners = Vec::from_iter(winners);
    let stored = |winner: &&KnownWinner| {
        plan.bounds_from(winner.verdict.winner.bounds.as_deref().unwrap_or_default())
    };
    let mut all: Vec<_> = winners.iter().map(stored).collect();
    // Between the shapes of a range, its rule decides.
    let has_regions = (plan.space.ranges.as_ref()).is_some_and(|it| !it.regions.is_empty());
    if !plan.borrows() || has_regions {
        return all;
    }
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for (index, winner) in winners.iter().enumerate() {
        let measured = Measured::new(plan, winner);
        (by_device.entry(winner.device()).or_default()).push((index, measured));
    }
    let mut fields: Vec<_> = (0..plan.space.shape_fields.len()).collect();
    fields.retain(|field| !plan.same_across().contains(field));
    for shapes in by_device.values() {
        let mut losses = HashMap::new();
        for (index, own) in shapes.iter().filter(|(_, it)| it.winner.is_reusable()) {
            // Stored bounds already reflect the other shapes that were exported.
            let (config, is_stored) = (&own.winner.config, own.is_stored());
            let losses = losses.entry((config, is_stored)).or_insert_with(|| {
                let others = shapes.iter().map(|(_, other)| other);
                let others = others.filter(|other| !(is_stored && other.is_stored()));
                Losses::new(plan, config, others, &fields)
            });
            losses.narrow(plan, own, &fields, &mut all[*index]);
        }
    }
    all
}

/// The fields of `shape`, as selection takes them.
pub(super) fn sizes(shape: &[i64]) -> Vec<usize> {
    shape.iter().map(|&size| size as usize).collect()
}

/// The blocks that `config` launches, if the kernel has a grid.
pub(super) fn blocks(instance: Instance, config: &[i64]) -> Option<u64> {
    instance.plan.as_kernel().filter(|kernel| kernel.is_cuda)?;
    let grid = instance.dims(config).ok()?.grid.map(u64::from);
    Some(grid.into_iter().fold(1, u64::saturating_mul))
}

/// A config's time at one shape, and the default's.
#[derive(Clone, Copy)]
struct Times {
    own: f64,
    default: f64,
}

/// What is known at the shape of one winner.
struct Measured<'w, 'a> {
    winner: &'w KnownWinner<'a>,
    sizes: Vec<usize>,
    has_default_won: bool,
    /// The default's time in the search, where the other trials' times are from too.
    default_time: Option<f64>,
}

impl<'w, 'a> Measured<'w, 'a> {
    fn new(plan: &Plan, winner: &'w KnownWinner<'a>) -> Self {
        let default = plan.at(winner.device(), &winner.shape).default_values();
        let default = default.unwrap_or_default();
        Self {
            winner,
            sizes: sizes(&winner.shape),
            has_default_won: winner.config == default,
            default_time: time_of(winner, &plan.name_config(&default)),
        }
    }

    fn is_stored(&self) -> bool {
        self.winner.verdict.winner.bounds.is_some()
    }
}

fn time_of(at: &KnownWinner, config: &NamedConfig) -> Option<f64> {
    at.known.trial(config)?.result.value
}

/// A shape at which a config is slower than the default.
struct Loss<'m> {
    sizes: &'m [usize],
    blocks: Option<u64>,
    /// `None` if all that is known is that the default won.
    times: Option<Times>,
}

/// All shapes at which one config loses.
struct Losses<'m> {
    list: Vec<Loss<'m>>,
    tree: ShapeTree,
}

impl<'m> Losses<'m> {
    fn new<'w: 'm, 'a: 'w>(
        plan: &Plan,
        config: &Config,
        shapes: impl Iterator<Item = &'m Measured<'w, 'a>>,
        fields: &[usize],
    ) -> Self {
        let named = plan.name_config(config);
        let loss = |at: &'m Measured| {
            let instance = plan.at(at.winner.device(), &at.winner.shape);
            let default = (at.default_time).unwrap_or(at.winner.verdict.winner.default_score.value);
            let times = time_of(at.winner, &named).map(|own| Times { own, default });
            let loses = match times {
                Some(times) => times.own > CLEAR_LOSS * default,
                None => at.has_default_won && instance.allows(config),
            };
            loses.then(|| Loss {
                sizes: &at.sizes,
                blocks: blocks(instance, config),
                times,
            })
        };
        let others = shapes.filter(|at| at.winner.config != *config);
        let list: Vec<_> = others.filter_map(loss).collect();
        let tree = ShapeTree::new(list.iter().map(|it| it.sizes).enumerate(), fields);
        Self { list, tree }
    }

    /// Narrows the `bounds` of the winner at `own` until they hold no loss, the nearest first.
    fn narrow(&self, plan: &Plan, own: &Measured, fields: &[usize], bounds: &mut Vec<Bound>) {
        let (winner, record) = (own.winner, &own.winner.verdict.winner);
        let gain = Times {
            own: record.score.value.min(record.default_score.value),
            default: record.default_score.value,
        };
        let own_blocks = blocks(plan.at(winner.device(), &winner.shape), &winner.config);
        let own_blocks = own_blocks.filter(|_| plan.same_across().is_empty());
        loop {
            let mut search = NearestLoss {
                losses: &self.list,
                sizes: &own.sizes,
                fields,
                bounds,
                found: None,
            };
            self.tree.search(&own.sizes, &mut search);
            let Some((_, index)) = search.found else {
                return;
            };
            let loss = &self.list[index];
            for &field in fields {
                let (from, to) = (own.sizes[field] as u64, loss.sizes[field] as u64);
                let last = last_gain(from, to, gain, loss.times);
                limit(bounds, Some(field), (from, to), last);
            }
            if let Some((from, to)) = own_blocks.zip(loss.blocks) {
                let mut last = last_gain(from, to, gain, loss.times);
                let wave = u64::from(winner.device().sm_count.max(1));
                if from <= FEW_WAVES * wave {
                    last = last.min(from.next_multiple_of(wave));
                }
                limit(bounds, None, (from, to), last);
            }
        }
    }
}

/// A search for the nearest loss at another shape that the bounds still hold.
struct NearestLoss<'s> {
    losses: &'s [Loss<'s>],
    sizes: &'s [usize],
    fields: &'s [usize],
    bounds: &'s [Bound],
    found: Option<(f64, usize)>,
}

impl Visitor for NearestLoss<'_> {
    fn radius(&self) -> f64 {
        self.found.map_or(f64::INFINITY, |(distance, _)| distance)
    }

    fn allows(&self, field: usize, size: f64) -> bool {
        let bound = self.bounds.iter().find(|it| it.field == Some(field));
        bound.is_none_or(|it| it.least as f64 <= size && size <= it.most.max(1) as f64)
    }

    fn visit(&mut self, index: usize) {
        let loss = &self.losses[index];
        let found = (distance(self.sizes, loss.sizes, self.fields), index);
        if self.found.is_none_or(|nearest| found < nearest)
            && Bound::all_hold(self.bounds, loss.sizes, loss.blocks.unwrap_or(1))
            && (self.fields.iter()).any(|&field| self.sizes[field] != loss.sizes[field])
        {
            self.found = Some(found);
        }
    }
}

/// The last value, on the way `from` a gain `to` a loss, at which the config is likely to be faster
/// than the default. Times may go with a power of the size or in a straight line, so it takes the
/// nearer of the two crossings. With no times for the loss, it goes halfway in ratio.
fn last_gain(from: u64, to: u64, gain: Times, loss: Option<Times>) -> u64 {
    let (start, end) = (from.max(1) as f64, to.max(1) as f64);
    let by_power = |share: f64| start * (end / start).powf(share);
    let crossings = loss.map_or([by_power(0.5); 2], |loss| {
        let share = |gained: f64, lost: f64| gained / (gained + lost);
        let (gained, lost) = (gain.default / gain.own, loss.own / loss.default);
        let straight = share(gain.default - gain.own, loss.own - loss.default);
        [
            by_power(share(gained.ln(), lost.ln())),
            start + (end - start) * straight,
        ]
    });
    match to.cmp(&from) {
        std::cmp::Ordering::Equal => from,
        std::cmp::Ordering::Greater => (crossings[0].min(crossings[1]) as u64).clamp(from, to - 1),
        std::cmp::Ordering::Less => {
            (crossings[0].max(crossings[1]).ceil() as u64).clamp(to + 1, from)
        }
    }
}

/// Makes `last` a limit of `field`, on the side on which `to` lies as seen `from` the winner.
fn limit(bounds: &mut Vec<Bound>, field: Option<usize>, (from, to): (u64, u64), last: u64) {
    if from == to {
        return;
    }
    let (least, most) = if to > from {
        (0, last)
    } else {
        (last, u64::MAX)
    };
    match bounds.iter_mut().find(|bound| bound.field == field) {
        Some(bound) => (bound.least, bound.most) = (bound.least.max(least), bound.most.min(most)),
        None => bounds.push(Bound { field, least, most }),
    }
}
