//! Chooses each kernel's compiler: the first that compiles its default, for the widest target.

use std::sync::Arc;

use tuner_core::digest::digest_of;
use tuner_core::error::SpecError;
use tuner_core::key::PortableKey;
use tuner_core::plan::{Plan, Unit};
use tuner_core::trial::{Failure, Outcome};

use super::{Compiled, Compiler, Source};
use crate::backend::Toolchain;
use crate::backends;
use crate::error::{Error, Result};

/// A kernel's compiler.
#[derive(Clone)]
pub struct ChosenCompiler {
    /// The kernel with that compiler.
    pub source: Source,
    /// The widest target that the default compiles for.
    pub portable_target: String,
    /// The default at the first shape.
    pub default: Unit,
    /// The compiler that would be tried after it. What that one has tuned is not stale.
    pub fallback: Option<Arc<Toolchain>>,
}

/// The pairs of compiler and target that one kernel could use, best first.
struct Options {
    pairs: Vec<ChosenCompiler>,
    /// The cache remembers under this which pair worked, so that later builds skip those before it.
    key: String,
}

/// For each plan its compiler, or `None` if it has nothing to compile.
pub fn choose_all(
    compiler: &Compiler,
    plans: &[(PortableKey, Arc<Plan>)],
) -> Vec<Result<Option<ChosenCompiler>>> {
    let list = |(key, plan): &(PortableKey, Arc<Plan>)| {
        plan.as_kernel().map(|_| Options::list(compiler, key, plan))
    };
    let all: Vec<_> = plans.iter().map(list).collect();
    // All kernels try their first pair at once, then those that failed their second, and so on.
    let mut open: Vec<&Options> = all.iter().flatten().flatten().collect();
    let mut round = 0;
    while !open.is_empty() {
        open.iter()
            .for_each(|options| options.prefetch(compiler, round));
        open.retain(|options| {
            let has_failed = matches!(options.compile(compiler, round), Err(Error::Candidate(_)));
            let goes_on = has_failed && round + 1 < options.pairs.len();
            if goes_on {
                options.prefetch(compiler, round + 1);
            }
            goes_on
        });
        round += 1;
    }
    let choose =
        |options: Option<Result<Options>>| options.map(|it| it?.choose(compiler)).transpose();
    all.into_iter().map(choose).collect()
}

impl Options {
    fn list(compiler: &Compiler, key: &PortableKey, plan: &Arc<Plan>) -> Result<Self> {
        let backend = backends::for_kernel(plan);
        let mut toolchains = backend.toolchains(plan, compiler.site())?;
        if toolchains.len() > 1 {
            // A kernel stays with the compiler that it was tuned with, so that its results stay in use.
            let used = compiler.0.store.compilers_used(plan, key);
            let first_used = toolchains.iter().position(|it| used.contains(&it.identity));
            toolchains.drain(..first_used.unwrap_or(0));
        }
        let sources: Vec<_> = (toolchains.into_iter())
            .map(|it| Source::new(plan.clone(), key, it))
            .collect();
        let device = plan.in_some_group(backend.typical_device(plan));
        let instance = plan.at(&device, &plan.space.shapes[0]);
        let default = instance.unit(&instance.default_values()?)?;
        let (mut pairs, mut keys) = (Vec::new(), Vec::new());
        for target in backend.portable_targets(plan, compiler.site()) {
            for (at, source) in sources.iter().enumerate() {
                keys.push(source.key(Some(&default), &target));
                pairs.push(ChosenCompiler {
                    source: source.clone(),
                    portable_target: target.clone(),
                    default: default.clone(),
                    fallback: sources.get(at + 1).map(|it| it.toolchain.clone()),
                });
            }
        }
        let key = digest_of(&keys);
        let known = compiler.0.store.recall::<usize>(&key);
        pairs.drain(..known.filter(|&known| known < keys.len()).unwrap_or(0));
        let options = Self { pairs, key };
        options.prefetch(compiler, 0);
        Ok(options)
    }

    fn prefetch(&self, compiler: &Compiler, index: usize) {
        let pair = &self.pairs[index];
        compiler.prefetch(&pair.source, Some(&pair.default), &pair.portable_target);
    }

    fn compile(&self, compiler: &Compiler, index: usize) -> Result<Compiled> {
        let pair = &self.pairs[index];
        compiler.compile(&pair.source, Some(&pair.default), &pair.portable_target)
    }

    fn choose(mut self, compiler: &Compiler) -> Result<ChosenCompiler> {
        let mut log = String::new();
        for index in 0..self.pairs.len() {
            match self.compile(compiler, index) {
                Ok(Compiled {
                    mismatch: Some(how),
                    ..
                }) => return Err(SpecError::mismatch(how).into()),
                Ok(_) => {
                    if index > 0 {
                        compiler.0.store.remember(&self.key, &index);
                    }
                    return Ok(self.pairs.swap_remove(index));
                }
                // The last log is the one to show: its compiler and its target can do the most.
                Err(Error::Candidate(failure)) => log = failure.detail,
                Err(other) => return Err(other),
            }
        }
        let plan = &self.pairs[0].source.plan;
        let device = plan.in_some_group(backends::for_kernel(plan).typical_device(plan));
        let failure = Failure::new(Outcome::CompileError, log);
        Err(plan
            .at(&device, &plan.space.shapes[0])
            .default_fails(&failure)
            .into())
    }
}
