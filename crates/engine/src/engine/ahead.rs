//! Chooses the compilers, and meanwhile compiles what searches will ask for.
//!
//! So the first candidates compile beside the portable default, and the next kernel's while this one
//! has the GPU.

use std::collections::HashSet;
use std::sync::Arc;

use tuner_core::key::PortableKey;
use tuner_core::plan::{Config, Plan};
use tuner_search::propose::{Search, SearchSpace};

use super::Engine;
use crate::compile::choose::{self, ChosenCompiler};
use crate::compile::{Source, Urgency};
use crate::error::Result;
use crate::measure::Subject;
use crate::observer::Event;

/// The most combinations that are gone through, and the most shapes that they are looked at for.
const MOST_COMBINATIONS: u128 = 512;
const MOST_SHAPES: usize = 4;

/// A search that need not be exhaustive still comes to nearly all of so many binaries.
const FEW_UNITS: usize = 64;

impl Engine {
    /// For each plan its compiler, or `None` if it has nothing to compile.
    pub(super) fn choose_compilers(
        &mut self,
        plans: &[(PortableKey, Arc<Plan>)],
        may_use_device: bool,
    ) -> Vec<Result<Option<ChosenCompiler>>> {
        let options = choose::list_all(&self.compiler, plans);
        let mut first = Vec::new();
        for ((key, _), options) in plans.iter().zip(&options) {
            let source = options.iter().flatten().next().map(|it| it.first().clone());
            if let Some(source) = source.as_ref().filter(|_| may_use_device) {
                self.compile_ahead(source, key);
            }
            first.push(source);
        }
        let all = choose::choose_all(&self.compiler, options);
        for (((key, plan), chosen), first) in plans.iter().zip(&all).zip(first) {
            let Ok(Some(ChosenCompiler { source, reason, .. })) = chosen else {
                first.inspect(|first| self.compiler.forget(Some(first)));
                continue;
            };
            if let Some(reason) = reason {
                let (name, compiler) = (plan.id(), &source.toolchain.identity);
                let text = format!("`{name}` is compiled by {compiler}, which is slower: {reason}");
                (self.observer)(Event::Note(&text));
            }
            if may_use_device && !first.is_some_and(|first| first.is_same(source)) {
                self.compile_ahead(source, key);
            }
        }
        all
    }

    /// If `source` is a CUDA kernel that is about to be tuned for the first time, starts the compiles
    /// that its search is sure to want, and opens its device.
    fn compile_ahead(&mut self, source: &Source, key: &PortableKey) {
        let plan = &source.plan;
        let is_due = self.will_tune
            && plan.kernel().is_cuda
            && !plan.is_group()
            && !plan.space.awaits_shapes
            && self.store.compilers_used(plan, key).is_empty();
        let Some(Ok(local)) = is_due.then(|| self.device_for(plan)) else {
            return;
        };
        // A new context would disturb another process's times, or keep it from an exclusive device.
        if !local.is_exclusive && super::locks::try_hold(&local).is_ok() {
            self.open_device(plan.kind(), &local);
        }
        let subject = Subject {
            plan: plan.clone(),
            source: Some(source.clone()),
            device: local.model,
        };
        let configs = likely_configs(&subject);
        self.compiler.together(|| {
            _ = subject.prefetch_baseline(&self.compiler, &plan.space.shapes[0]);
            for (shape, config) in configs {
                subject.compile_ahead(&self.compiler, shape, &config, Urgency::Ahead, drop);
            }
        });
    }
}

/// A shape and a config for each binary of a space whose search will try them all; else none.
fn likely_configs(subject: &Subject) -> Vec<(&[i64], Config)> {
    let (plan, mut units, mut configs) = (&*subject.plan, HashSet::new(), Vec::new());
    for shape in plan.space.shapes.iter().take(MOST_SHAPES) {
        let instance = plan.at(&subject.device, shape);
        let space = SearchSpace::of(instance);
        if space.combinations() > MOST_COMBINATIONS || plan.effort.trials.is_some() {
            break;
        }
        let mut search = Search::new(space, plan.effort.seed);
        search.expect_exhaustion();
        while !search.is_exhausted() {
            let is_new = |config: &Config| instance.unit(config).is_ok_and(|it| units.insert(it));
            configs.extend(search.propose().filter(is_new).map(|it| (&shape[..], it)));
        }
    }
    match plan.effort.exhaustive || configs.len() <= FEW_UNITS {
        true => configs,
        false => Vec::new(),
    }
}
