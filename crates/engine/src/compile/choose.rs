//! Chooses each kernel's compiler: the first that compiles its default, for the widest target.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tuner_core::digest::digest_of;
use tuner_core::error::SpecError;
use tuner_core::key::PortableKey;
use tuner_core::plan::{Instance, NEEDS_NVCC, Plan, Unit};
use tuner_core::trial::{Failure, Outcome};

use super::{Compiled, Compiler, Source};
use crate::backend::Toolchain;
use crate::backends;
use crate::dependencies;
use crate::error::{Error, Result};

/// Why a kernel with `compile` gets no compiler in a build that has its bundle.
const IS_SHIPPED: &str = "a build that has a bundle does not run `compile`: run `cargo tuner retune` and `cargo tuner export`";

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
    /// Why it is not the best compiler that the machine has, if it is not.
    pub reason: Option<String>,
}

/// The compilers and the targets that one kernel could use, each best first.
pub struct Options {
    sources: Vec<Source>,
    targets: Vec<String>,
    default: Unit,
    /// Why better compilers are not among `sources`.
    reason: Option<String>,
    /// The cache remembers the choice under this, so that later builds skip what failed.
    key: String,
}

/// For each plan its options, or `None` if it has nothing to compile. The first compile of each starts.
/// Those whose IDs are in `shipped` get none.
pub fn list_all(
    compiler: &Compiler,
    plans: &[(PortableKey, Arc<Plan>)],
    shipped: &HashSet<String>,
) -> Vec<Result<Option<Options>>> {
    let list = |(key, plan): &(PortableKey, Arc<Plan>)| {
        let code = &plan.as_kernel()?.code;
        if shipped.contains(&plan.id()) {
            return Some(Err(Error::unavailable(IS_SHIPPED)));
        }
        let others = plans.iter().filter(|(_, other)| {
            let other = other.as_kernel().map(|kernel| &kernel.code);
            other.is_some_and(|other| other.main == code.main && other.files == code.files)
        });
        let units = Vec::from_iter(others.filter_map(|(_, other)| default_unit(other).ok()));
        let parts = units.iter().flat_map(Unit::parts);
        let neighbours = BTreeSet::from_iter(parts.map(|(_, part)| part.entry.clone()));
        Some(Options::list(
            compiler,
            key,
            plan,
            neighbours.into_iter().collect(),
        ))
    };
    compiler.together(|| plans.iter().map(list).map(Option::transpose).collect())
}

/// Calls `work` with `plan` at its first shape, on a typical device.
fn typically<T>(plan: &Plan, work: impl FnOnce(Instance) -> T) -> T {
    let device = plan.in_some_group(backends::for_kernel(plan).typical_device(plan));
    work(plan.at(&device, &plan.space.shapes[0]))
}

fn default_unit(plan: &Plan) -> Result<Unit> {
    Ok(typically(plan, |it| it.unit(&it.default_values()?))?)
}

/// The lines of a log in which a compiler's front end finds fault with the source.
fn faults(log: &str) -> impl Iterator<Item = &str> {
    let lines = log.lines().filter(|line| !line.starts_with([' ', '\t']));
    lines.filter(|line| line.contains("error: ") && !line.starts_with("ptxas"))
}

fn share_a_fault(log: &str, other: &str) -> bool {
    faults(log).any(|fault| faults(other).any(|it| it == fault))
}

impl Options {
    fn list(
        compiler: &Compiler,
        key: &PortableKey,
        plan: &Arc<Plan>,
        neighbours: Arc<[String]>,
    ) -> Result<Self> {
        let backend = backends::for_kernel(plan);
        let mut toolchains = backend.toolchains(plan, compiler.site())?;
        let mut reason = None;
        if toolchains.len() > 1 {
            // A kernel stays with the compiler that it was tuned with, so that its results stay in use.
            let used = compiler.0.store.compilers_used(plan, key);
            let first_used = toolchains.iter().position(|it| used.contains(&it.identity));
            let skipped = toolchains.drain(..first_used.unwrap_or(0)).count();
            reason = (skipped > 0).then(|| "its results in the cache were made with that".into());
        }
        let source = |it| Source::new(plan.clone(), key, it, neighbours.clone());
        let mut sources = Vec::from_iter(toolchains.into_iter().map(source));
        let mut targets = backend.portable_targets(plan, compiler.site());
        let default = default_unit(plan)?;
        let keys = sources.iter().map(|it| it.key(Some(&default), ""));
        let key = digest_of(&(Vec::from_iter(keys), &targets));
        if let Some((source, target, why)) = compiler.0.store.recall::<(usize, usize, _)>(&key)
            && source < sources.len()
            && target < targets.len()
        {
            sources.drain(..source);
            targets.drain(..target);
            reason = why;
        }
        compiler.prefetch(&sources[0], Some(&default), &targets[0]);
        Ok(Self {
            sources,
            targets,
            default,
            reason,
            key,
        })
    }

    /// The kernel with the compiler that is tried first.
    pub fn first(&self) -> &Source {
        &self.sources[0]
    }

    /// The first compiler that compiles the default.
    pub fn choose(mut self, compiler: &Compiler) -> Result<ChosenCompiler> {
        // The last log is the one to show: its compiler can do the most.
        let mut log = String::new();
        for (at, source) in self.sources.iter().enumerate() {
            let widest = match self.widest_target(compiler, source, &log) {
                // As if it were missing, the earlier compiler's verdict stands.
                Err(Error::Unavailable(why))
                    if at > 0 && backends::for_kernel(&source.plan).is_broken(&why) =>
                {
                    // Advice follows the first line that is not indented and shows a cause.
                    Err(match dependencies::missing(&log) {
                        Some(_) => format!("{NEEDS_NVCC}{why}\n{log}"),
                        None => format!("{}\n note: {why}", log.trim_end()),
                    })
                }
                other => other?,
            };
            match widest {
                Ok(target) => {
                    if at > 0 || target > 0 {
                        let choice = (at, target, &self.reason);
                        compiler.0.store.remember(&self.key, &choice);
                    }
                    return Ok(ChosenCompiler {
                        source: source.clone(),
                        portable_target: self.targets.swap_remove(target),
                        default: self.default,
                        fallback: self.sources.get(at + 1).map(|it| it.toolchain.clone()),
                        reason: self.reason,
                    });
                }
                Err(last) => log = last,
            }
            compiler.forget(Some(source));
            let first = faults(&log).chain(log.lines()).next().unwrap_or_default();
            self.reason = Some(format!("{} says: {first}", source.toolchain.identity));
        }
        let failure = Failure::new(Outcome::CompileError, log);
        Err(typically(&self.first().plan, |it| it.default_fails(&failure)).into())
    }

    /// The first of the targets that `source` compiles for, or else the log to show. `earlier` is the
    /// log of the compiler before it.
    fn widest_target(
        &self,
        compiler: &Compiler,
        source: &Source,
        earlier: &str,
    ) -> Result<std::result::Result<usize, String>> {
        let unit = Some(&self.default);
        // The log of the compile for a target, if that fails.
        let failure = |at: usize| match compiler.compile(source, unit, &self.targets[at]) {
            Ok(Compiled { mismatch, .. }) => {
                mismatch.map_or(Ok(None), |how| Err(SpecError::mismatch(how).into()))
            }
            Err(Error::Candidate(failure)) => Ok(Some(failure.detail)),
            Err(other) => Err(other),
        };
        let Some(mut log) = failure(0)? else {
            return Ok(Ok(0));
        };
        // A compiler that missed a header has tried no other target, so its faults may be this one's.
        let is_confirmed = dependencies::missing(earlier).is_none() && share_a_fault(&log, earlier);
        if dependencies::missing(&log).is_some() || is_confirmed {
            return Ok(Err(log));
        }
        // A fault that the most capable targets have too is not the target's.
        let capable =
            backends::for_kernel(&source.plan).capable_targets(&source.plan, &self.targets);
        let mut is_hopeless = !capable.is_empty();
        for &at in &capable {
            compiler.prefetch(source, unit, &self.targets[at]);
        }
        let mut last = String::new();
        for &at in &capable {
            last = failure(at)?.unwrap_or_default();
            is_hopeless &= share_a_fault(&last, &log);
        }
        if is_hopeless {
            return Ok(Err(last));
        }
        for at in 1..self.targets.len() {
            match failure(at)? {
                Some(next) => log = next,
                None => return Ok(Ok(at)),
            }
        }
        Ok(Err(log))
    }
}
