//! A spec and the environment's overrides: what builds and commands share, so that they agree.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tuner_core::key::PortableKey;
use tuner_core::plan::Plan;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_sys::env::Variable;

use crate::bundle::Bundle;
use crate::error::{Error, error, invalid};
use crate::known_results::KnownResults;
use crate::spec::{Mode, Spec, parse_duration};

/// The name of the spec, beside Cargo.toml.
pub(crate) const SPEC_FILE: &str = "tuner.toml";

/// The name of the bundle's folder, beside the spec.
const BUNDLE_FOLDER: &str = "tuned";

/// One spec, ready to work on.
pub(crate) struct Package {
    pub spec: Spec,
    /// Its name in Cargo.toml, which only the commands look up.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub name: String,
    bundle: OnceCell<Result<Bundle, Error>>,
}

impl Package {
    /// Reads the spec in `file`, and applies `TUNER_BUDGET`.
    pub fn load(file: &Path) -> Result<Self, Error> {
        Self::of(Spec::load(file)?)
    }

    /// The package that has `spec`.
    pub fn of(mut spec: Spec) -> Result<Self, Error> {
        if let Some(budget) = parse_variable(Variable::Budget, parse_duration)? {
            for plan in &mut spec.plans {
                plan.effort.budget = budget;
            }
        }
        Ok(Self {
            spec,
            name: String::new(),
            bundle: OnceCell::new(),
        })
    }

    /// Where builds look for its bundle.
    pub fn bundle_folder(&self) -> PathBuf {
        self.spec.root.join(BUNDLE_FOLDER)
    }

    /// Its bundle, which is empty if it ships none.
    pub fn bundle(&self) -> Result<&Bundle, Error> {
        let read = || Bundle::read(&self.bundle_folder());
        self.bundle.get_or_init(read).as_ref().map_err(Error::clone)
    }

    /// The IDs of its kernels with `compile` that the bundle has as they are now.
    pub fn shipped_commands(&self) -> Result<HashSet<String>, Error> {
        let entries = &self.bundle()?.entries;
        let is_shipped = |plan: &&Plan| {
            let mut own = entries.iter().filter(|it| it.index.kernel == plan.id());
            plan.as_kernel()
                .is_some_and(|it| it.code.command().is_some())
                && own.any(|it| it.index.sources == PortableKey::new(plan))
        };
        let plans = self.spec.plans.iter();
        Ok(plans.filter(is_shipped).map(Plan::id).collect())
    }

    /// What is known of one of its kernels at this moment.
    pub fn known_results(
        &self,
        engine: &Engine,
        resolved: &ResolvedPlan,
    ) -> Result<KnownResults, Error> {
        let bundle = self.bundle()?.for_kernel(engine, resolved);
        Ok(KnownResults::gather(engine, resolved, &bundle))
    }

    /// Keeps the kernels that `names` has, by name or as `name::variant`; all if it is empty.
    pub fn keep(&mut self, names: &[String]) {
        self.spec
            .plans
            .retain(|plan| names.is_empty() || names.iter().any(|name| is_named(plan, name)));
        self.spec.mistakes.retain(|(table, _)| {
            names.is_empty() || names.iter().any(|name| same_table(table, name))
        });
    }

    /// Fails on the first of `names` that is not a kernel of `packages`.
    pub fn check_names(packages: &[Self], names: &[String]) -> Result<(), Error> {
        let plans = || packages.iter().flat_map(|package| &package.spec.plans);
        let broken = || packages.iter().flat_map(|package| &package.spec.mistakes);
        let is_known = |name: &String| {
            plans().any(|plan| is_named(plan, name))
                || broken().any(|(table, _)| same_table(table, name))
        };
        let Some(name) = names.iter().find(|name| !is_known(name)) else {
            return Ok(());
        };
        let known = plans().map(Plan::id).collect::<Vec<_>>().join(", ");
        Err(error!("there is no kernel `{name}`; there are: {known}"))
    }

    /// Finds each kernel's compiler and, unless `no_device` gives a reason not to, its device.
    /// It fails on the first default that does not compile.
    #[cfg(feature = "cli")]
    pub fn resolve(
        &self,
        engine: &mut Engine,
        no_device: Option<&str>,
    ) -> Result<Vec<ResolvedPlan>, Error> {
        let all = engine.resolve(self.spec.plans.clone(), no_device);
        self.check_defaults(&all).map(|()| all)
    }

    /// Fails on the first default that does not compile.
    pub fn check_defaults(&self, all: &[ResolvedPlan]) -> Result<(), Error> {
        all.iter().try_for_each(|resolved| {
            let compiled = resolved.check_default();
            compiled.map_err(|error| self.explain(&resolved.plan, error))
        })
    }

    /// An error of the engine, as a diagnostic that points into the spec if the mistake is there.
    pub fn explain(&self, plan: &Plan, error: EngineError) -> Error {
        match error {
            EngineError::Spec(mistake) => self.spec.diagnostic(plan, &mistake),
            other => Error::new(other),
        }
    }
}

/// Why the machine could not tune a kernel, with what to do if it ran out of memory or disk space.
pub(crate) fn with_advice(why: &str) -> String {
    let lowercase = why.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lowercase.contains(sign));
    if says(&["no space left", "quota exceeded"]) {
        format!("{why}; free some disk space: `cargo tuner gc` shrinks the cache")
    } else if says(&["(sigkill)", "killed signal"]) {
        format!("{why}; memory has probably run out: free some, or run fewer jobs")
    } else if says(&["cannot allocate", "out of memory"]) {
        format!(
            "{why}; free some memory, or list smaller `shapes`. Tuning needs room for up to three copies of each output"
        )
    } else {
        why.into()
    }
}

/// Whether Cargo fetched or vendored the package in `folder`. It leaves marker files there.
pub(crate) fn is_fetched(folder: &Path) -> bool {
    let mut above = folder.ancestors();
    folder.join(".cargo-checksum.json").exists() || above.any(|up| up.join(".cargo-ok").exists())
}

fn is_named(plan: &Plan, name: &str) -> bool {
    plan.name == name || plan.id() == name
}

/// The value of a variable, if it is set.
fn parse_variable<T>(
    variable: Variable,
    parse: impl Fn(&str) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let bad = |why| error!("{}: {why}", variable.name());
    let value = variable.text().map(|text| parse(&text));
    value.transpose().map_err(bad)
}

/// The mode that the environment asks for.
pub(crate) fn requested_mode() -> Result<Option<Mode>, Error> {
    parse_variable(Variable::Mode, |text| text.parse().map_err(Error::invalid))
}

/// The architectures that the environment asks for.
pub(crate) fn requested_archs() -> Result<Vec<String>, Error> {
    match parse_variable(Variable::Archs, parse_archs)? {
        Some(archs) => Ok(archs),
        None => Ok(parse_variable(Variable::ComputeCap, parse_archs)?.unwrap_or_default()),
    }
}

/// A list such as `80,90a`, which other tools also spell `8.0;9.0a` or `sm_80 sm_90a`.
pub(crate) fn parse_archs(list: &str) -> Result<Vec<String>, Error> {
    let arch = |item: &str| {
        let arch = item.trim_start_matches("sm_").replace('.', "");
        let number = arch.strip_suffix(['a', 'f']).unwrap_or(&arch);
        match number.parse::<u32>() {
            Ok(50..1000) if !number.starts_with(['+', '0']) => Ok(arch),
            _ => Err(invalid!(
                "`{item}` is no architecture; write them as in `80,90a`"
            )),
        }
    };
    list.split([',', ';', ' '])
        .filter(|item| !item.is_empty())
        .map(arch)
        .collect()
}

/// Whether two names, each of a kernel or a `kernel::variant`, come from one table.
fn same_table(a: &str, b: &str) -> bool {
    a.split("::").next() == b.split("::").next()
}

#[cfg(test)]
mod tests {
    use super::parse_archs;

    #[test]
    fn architectures_are_read_as_other_tools_spell_them() {
        assert_eq!(parse_archs("80, 8.6;sm_90a").unwrap(), ["80", "86", "90a"]);
        let error = parse_archs("80,ampere").unwrap_err().to_string();
        assert!(error.starts_with("`ampere`"));
        assert!(parse_archs("9").is_err());
    }
}
