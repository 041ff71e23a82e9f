//! Chooses the compilers, and meanwhile compiles what searches will ask for.
//!
//! So the first candidates compile beside the portable default, and the next kernel's while this one
//! has the GPU.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tuner_core::key::PortableKey;
use tuner_core::plan::{Config, Kind, Plan};
use tuner_search::propose::{Search, SearchSpace};

use super::Engine;
use crate::compile::choose::{self, ChosenCompiler, Options};
use crate::compile::{Source, Urgency};
use crate::error::Result;
use crate::measure::Subject;
use crate::observer::Event;

/// The most combinations that are gone through, and the most shapes that they are looked at for.
const MOST_COMBINATIONS: u128 = 512;
const MOST_SHAPES: usize = 4;

/// A search that need not be exhaustive still comes to nearly all of so many binaries.
const FEW_UNITS: usize = 64;

/// A plan with its key.
type Keyed = (PortableKey, Arc<Plan>);

impl Engine {
    /// Gives `each` the plans in order, each with its compiler, or `None` if it has nothing to compile;
    /// and whether a later one's is still sought.
    pub(super) fn choose_compilers(
        &mut self,
        plans: Vec<Keyed>,
        may_use_device: bool,
        each: &mut impl FnMut(&mut Self, Keyed, Result<Option<ChosenCompiler>>, bool),
    ) {
        let compiler = self.compiler.clone();
        let options = choose::list_all(&compiler, &plans, &self.shipped);
        let mut first = Vec::new();
        for ((key, _), options) in plans.iter().zip(&options) {
            let source = options.iter().flatten().next().map(|it| it.first().clone());
            if let Some(source) = source.as_ref().filter(|_| may_use_device) {
                self.compile_ahead(source, key);
            }
            first.push(source);
        }
        std::thread::scope(|scope| {
            let start = |options: Result<Option<Options>>| {
                scope.spawn(|| options?.map(|it| it.choose(&compiler)).transpose())
            };
            let threads = Vec::from_iter(options.into_iter().map(start));
            let mut sought = plans
                .into_iter()
                .zip(first)
                .zip(threads)
                .collect::<VecDeque<_>>();
            let mut ready = VecDeque::new();
            while let Some(((keyed, first), thread)) = sought.pop_front() {
                let chosen = (thread.join()).unwrap_or_else(|it| std::panic::resume_unwind(it));
                self.follow_choice(&keyed, &chosen, first, may_use_device);
                ready.push_back((keyed, chosen));
                // Compilers would disturb anything but a CUDA kernel.
                let may_go = |it: &(Keyed, _)| it.0.1.kind() == Kind::Cuda;
                while sought.front().is_none_or(|it| !it.1.is_finished())
                    && ready
                        .front()
                        .is_some_and(|it| sought.is_empty() || may_go(it))
                    && let Some((keyed, chosen)) = ready.pop_front()
                {
                    each(self, keyed, chosen, !sought.is_empty());
                }
            }
        });
    }

    /// Says why a slower compiler was `chosen`, and compiles ahead with that in place of the `first`.
    fn follow_choice(
        &mut self,
        (key, plan): &Keyed,
        chosen: &Result<Option<ChosenCompiler>>,
        first: Option<Source>,
        may_use_device: bool,
    ) {
        let Ok(Some(ChosenCompiler { source, reason, .. })) = chosen else {
            first.inspect(|first| self.compiler.forget(Some(first)));
            return;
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
