//! Whether a rule was fitted to all of the ranges that a kernel has now.

use std::collections::BTreeMap;

use super::StoredRule;
use crate::plan::{Plan, Sizes};

type NamedRegion = BTreeMap<String, Sizes>;

impl StoredRule {
    /// Whether its regions hold all of those of `plan`. A [`Self::limit`] does not count against it,
    /// because tuning again would end at the same place.
    pub fn covers(&self, plan: &Plan) -> bool {
        let tuned = Vec::from_iter(&self.regions);
        let is_held = |now: &NamedRegion| holds(&tuned, &Vec::from_iter(now));
        plan.name_regions().iter().all(is_held)
    }
}

/// Whether each combination of `fields` is in one of `regions`. A range must lie within one range.
fn holds(regions: &[&NamedRegion], fields: &[(&String, &Sizes)]) -> bool {
    let Some((&(name, sizes), rest)) = fields.split_first() else {
        return !regions.is_empty();
    };
    let holds_with = |fits: &dyn Fn(&Sizes) -> bool| {
        let fitting = regions.iter().filter(|it| it.get(name).is_some_and(fits));
        holds(&Vec::from_iter(fitting.copied()), rest)
    };
    match *sizes {
        Sizes::List(ref sizes) => sizes.iter().all(|&it| holds_with(&|own| own.contains(it))),
        Sizes::Range { from, to, step } => holds_with(&|own| match own {
            Sizes::List(_) => (from..=to)
                .step_by(step as usize)
                .all(|it| own.contains(it)),
            Sizes::Range { .. } => [from, to.min(from.saturating_add(step)), to]
                .into_iter()
                .all(|it| own.contains(it)),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_held_by_wider_ranges_and_by_several_lists_together() {
        let range = |from, to, step| Sizes::Range { from, to, step };
        let region = |m, n: &[i64]| -> NamedRegion {
            [("m".into(), m), ("n".into(), Sizes::List(n.into()))].into()
        };
        let tuned = [
            region(range(4, 100, 4), &[1]),
            region(range(0, 64, 1), &[2]),
        ];
        for (m, n, expected) in [
            (range(8, 64, 8), &[1, 2][..], true),
            (range(8, 96, 8), &[1], true),
            (range(8, 96, 8), &[1, 2], false),
            (range(4, 100, 2), &[1], false),
            (range(0, 64, 4), &[1], false),
            (range(8, 8, 3), &[1], true),
            (Sizes::List(vec![3, 64]), &[2], true),
            (Sizes::List(vec![3, 64]), &[3], false),
        ] {
            let now = region(m, n);
            let is_held = holds(&Vec::from_iter(&tuned), &Vec::from_iter(&now));
            assert_eq!(is_held, expected, "{now:?}");
        }
    }
}
