//! A spec and the environment's overrides: what builds and commands share, so that they agree.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use tuner_core::error::SpecError;
use tuner_core::plan::Plan;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_sys::env::Variable;

use crate::bundle::Bundle;
use crate::error::Error;
use crate::knowledge::Knowledge;
use crate::spec::{Spec, parse_duration};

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
        let mut spec = Spec::load(file).map_err(Error::rendered)?;
        if let Some(budget) = parse_variable(Variable::Budget, parse_duration)? {
            spec.plans
                .iter_mut()
                .for_each(|plan| plan.effort.budget = budget);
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

    /// What is known of one of its kernels at this moment.
    pub fn knowledge(&self, engine: &Engine, resolved: &ResolvedPlan) -> Result<Knowledge, Error> {
        Ok(Knowledge::gather(engine, resolved, self.bundle()?))
    }

    /// Keeps the kernels that `names` has, by name or as `name::variant`; all if it is empty.
    pub fn keep(&mut self, names: &[String]) {
        self.spec
            .plans
            .retain(|plan| names.is_empty() || names.iter().any(|name| is_named(plan, name)));
    }

    /// Fails on the first of `names` that is no kernel of `packages`.
    pub fn check_names(packages: &[Self], names: &[String]) -> Result<(), Error> {
        let plans = || packages.iter().flat_map(|package| &package.spec.plans);
        match names
            .iter()
            .find(|name| !plans().any(|plan| is_named(plan, name)))
        {
            Some(name) => {
                let known = plans().map(Plan::id).collect::<Vec<_>>().join(", ");
                Err(Error::new(format_args!(
                    "there is no kernel `{name}`; there are: {known}"
                )))
            }
            None => Ok(()),
        }
    }

    /// Finds each kernel's compiler and, unless `no_device` gives a reason not to, its device.
    pub fn resolve(
        &self,
        engine: &mut Engine,
        no_device: Option<&str>,
    ) -> Result<Vec<ResolvedPlan>, Error> {
        let plans = &self.spec.plans;
        engine
            .resolve(plans.clone(), no_device)
            .map_err(|(index, mistake)| self.blame(&plans[index], &mistake))
    }

    /// An error of the engine, as a diagnostic that points into the spec if the mistake is there.
    pub fn explain(&self, plan: &Plan, error: EngineError) -> Error {
        match error {
            EngineError::Spec(mistake) => self.blame(plan, &mistake),
            other => Error::new(other),
        }
    }

    /// `mistake` as a diagnostic that points into the spec.
    pub fn blame(&self, plan: &Plan, mistake: &SpecError) -> Error {
        Error::rendered(self.spec.render(plan, mistake))
    }
}

/// Whether Cargo fetched or vendored the package in `folder`, by the marks that it leaves in those.
pub(crate) fn is_fetched(folder: &Path) -> bool {
    let mut above = folder.ancestors();
    folder.join(".cargo-checksum.json").exists() || above.any(|up| up.join(".cargo-ok").exists())
}

fn is_named(plan: &Plan, name: &str) -> bool {
    plan.name == name || plan.id() == name
}

/// The value of a variable, if it is set.
pub(crate) fn parse_variable<T>(
    variable: Variable,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Error> {
    let bad = |why| Error::new(format_args!("{}: {why}", variable.name()));
    variable
        .text()
        .map(|text| parse(&text).map_err(bad))
        .transpose()
}

/// The architectures that the environment asks for.
pub(crate) fn requested_archs() -> Result<Vec<String>, Error> {
    match parse_variable(Variable::Archs, parse_archs)? {
        Some(archs) => Ok(archs),
        None => Ok(parse_variable(Variable::ComputeCap, parse_archs)?.unwrap_or_default()),
    }
}

/// A list such as `80,90a`, which other tools also spell `8.0;9.0a` or `sm_80 sm_90a`.
pub(crate) fn parse_archs(list: &str) -> Result<Vec<String>, String> {
    let arch = |item: &str| {
        let arch = item.trim_start_matches("sm_").replace('.', "");
        let number = arch.strip_suffix(['a', 'f']).unwrap_or(&arch);
        match number.parse::<u32>() {
            Ok(50..1000) if !number.starts_with(['+', '0']) => Ok(arch),
            _ => Err(format!(
                "`{item}` is no architecture; write them as in `80,90a`"
            )),
        }
    };
    list.split([',', ';', ' '])
        .filter(|item| !item.is_empty())
        .map(arch)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::parse_archs;

    #[test]
    fn architectures_are_read_as_other_tools_spell_them() {
        assert_eq!(parse_archs("80, 8.6;sm_90a").unwrap(), ["80", "86", "90a"]);
        assert!(parse_archs("80,ampere").unwrap_err().contains("`ampere`"));
        assert!(parse_archs("9").is_err());
    }
}
