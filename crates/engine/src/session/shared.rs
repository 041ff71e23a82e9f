//! What the shapes of one kernel pass on to each other. A compile serves them all.

use std::collections::HashMap;

use tuner_core::plan::{Config, Instance};

use crate::store::journal::Journal;

/// The most configs that are passed on. A limit keeps the cost of many shapes linear.
const MOST: usize = 512;

/// The configs that the shapes so far have had compiled.
#[derive(Default)]
pub struct SharedConfigs {
    /// Those that passed somewhere, each with its least score as a share of the default's.
    passed: HashMap<Config, f64>,
    /// Those that the last shape asked for, and had no time to try.
    pub compiling: Vec<Config>,
}

impl SharedConfigs {
    /// Takes in the trials at the shape of `instance`.
    pub fn learn(&mut self, instance: Instance, journal: &Journal) {
        let plan = instance.plan;
        let Some(known) = journal.shape(&plan.name_shape(instance.shape)) else {
            return;
        };
        let trials = known.trials().iter();
        let passed: HashMap<_, _> = trials
            .filter_map(|it| plan.config_from(&it.config).zip(it.result.value))
            .collect();
        let Some(&default) = instance
            .default_config()
            .ok()
            .and_then(|it| passed.get(&it))
        else {
            return;
        };
        for (config, score) in passed {
            let least = self.passed.entry(config).or_insert(f64::INFINITY);
            *least = least.min(score / default);
        }
        if self.passed.len() > MOST {
            for config in self.best().split_off(MOST) {
                self.passed.remove(&config);
            }
        }
    }

    /// Those that passed somewhere, the one with the greatest gain first.
    pub fn best(&self) -> Vec<Config> {
        let mut ranked = Vec::from_iter(&self.passed);
        ranked.sort_by(|a, b| a.1.total_cmp(b.1).then_with(|| a.0.cmp(b.0)));
        ranked.into_iter().map(|it| it.0.clone()).collect()
    }
}
