//! What the page says of a kernel's rule on one device.

mod sweep;

use std::collections::HashMap;

use tuner_core::plan::{Plan, Region, Shape, Sizes};
use tuner_core::record::NamedConfig;
use tuner_core::rule::SizeLimit;
use tuner_engine::winners::KnownWinner;

use self::sweep::Sweep;
pub use self::sweep::{Band, Map, MapAxis, Slice};

/// The page draws at most this many slices, and as many maps.
const MOST_PICTURES: usize = 8;

/// What runs at a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Choice {
    /// The config at this index of [`RuleSummary::configs`].
    Config(usize),
    Default,
}

/// A rule, and its choices across the ranges.
#[derive(Default)]
pub struct RuleSummary {
    /// Each line's test, and the choice that ends it.
    pub lines: Vec<(String, Option<Choice>)>,
    /// The configs that run somewhere in place of the default, in the order of the lines.
    pub configs: Vec<NamedConfig>,
    pub configs_tried: usize,
    pub limit: Option<SizeLimit>,
    /// Whether it was fitted to all of the ranges as they are now.
    pub covers_ranges: bool,
    pub slices: Vec<Slice>,
    /// Whether each range is in the slices as a whole.
    pub is_all_sliced: bool,
    pub maps: Vec<Map>,
    /// Whether [`MOST_PICTURES`] left out some.
    pub has_more_pictures: bool,
}

impl RuleSummary {
    /// The rule that `winners` belong to, which are those of one device. Its pictures show only
    /// shapes with the sizes in `only`.
    pub fn of(plan: &Plan, winners: &[&KnownWinner], only: &[(String, i64)]) -> Option<Self> {
        let (known, device) = (winners.first()?.rule.as_ref()?, winners[0].device());
        let by_shape: HashMap<_, _> = winners.iter().map(|&it| (&it.shape, it)).collect();
        let leaves = known.rule.tree.leaves().into_iter().flatten();
        let picked = leaves.filter_map(|shape| by_shape.get(shape));
        let (mut configs, mut numbers) = (Vec::new(), HashMap::new());
        let mut choices = HashMap::new();
        for winner in picked.chain(winners) {
            let default = plan.at(device, &winner.shape).default_values();
            if default.is_ok_and(|default| default != winner.config) {
                let number = numbers.entry(&winner.config).or_insert_with(|| {
                    configs.push(plan.name_config(&winner.config));
                    configs.len() - 1
                });
                choices.insert(&winner.shape, *number);
            }
        }

        let number = |leaf: Option<&Shape>| leaf.and_then(|shape| choices.get(shape)).copied();
        // A test ends in a colon, so the digits at the end of a line are its leaf.
        let describe = |leaf: Option<&Shape>| number(leaf).unwrap_or(configs.len()).to_string();
        let line = |line: String| {
            let test = line.trim_end_matches(|c: char| c.is_ascii_digit());
            let choice = line[test.len()..].parse().ok().map(|number| match number {
                _ if number == configs.len() => Choice::Default,
                _ => Choice::Config(number),
            });
            (test.to_owned(), choice)
        };
        let choose = |shape: &[i64]| {
            let instance = plan.at(device, shape);
            instance.default_config().ok()?;
            let pick = known.rule.pick(instance).filter(|it| it.is_inside)?;
            let runs = pick.winner.filter(|&leaf| {
                let winner = by_shape.get(leaf);
                winner.is_some_and(|it| {
                    instance.is_valid(&it.config, it.verdict.winner.built.by_step())
                })
            });
            Some(number(runs).map_or(Choice::Default, Choice::Config))
        };
        let sweep = Sweep::new(plan.at(device, &winners[0].shape), &known.rule, &choose);
        let regions = plan.space.ranges.iter().flat_map(|it| &it.regions);
        let regions = Vec::from_iter(regions.filter_map(|it| narrowed(plan, it, only)));
        let slices = regions.iter().flat_map(|region| sweep.slices(region));
        let maps = regions.iter().flat_map(|region| sweep.maps(region));
        let (slices, has_more_slices) = first_few(slices);
        let (maps, has_more_maps) = first_few(maps);
        Some(Self {
            lines: known.rule.lines(&describe).into_iter().map(line).collect(),
            configs_tried: known.record.configs_tried,
            limit: known.record.rule.limit.clone(),
            covers_ranges: known.record.rule.covers(plan),
            is_all_sliced: !slices.is_empty()
                && !has_more_slices
                && regions.iter().all(sweep::can_be_sliced),
            has_more_pictures: has_more_slices || has_more_maps,
            configs,
            slices,
            maps,
        })
    }

    pub fn has_pictures(&self) -> bool {
        !self.slices.is_empty() || !self.maps.is_empty()
    }
}

/// The first [`MOST_PICTURES`], and whether there are more.
fn first_few<T>(mut pictures: impl Iterator<Item = T>) -> (Vec<T>, bool) {
    let first = pictures.by_ref().take(MOST_PICTURES).collect();
    (first, pictures.next().is_some())
}

/// The part of `region` that has the sizes in `only`, if there is one.
fn narrowed(plan: &Plan, region: &Region, only: &[(String, i64)]) -> Option<Region> {
    let mut region = region.clone();
    for (name, size) in only {
        let field = plan.space.shape_fields.iter().position(|it| it == name)?;
        region.sizes[field].contains(*size).then_some(())?;
        region.sizes[field] = Sizes::List(vec![*size]);
    }
    Some(region)
}
