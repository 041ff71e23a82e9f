//! What a build script does: tune what is missing, then generate code from what is known.

mod budget;
mod cargo;
mod coverage;
mod progress;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tuner_core::plan::Kind;
use tuner_engine::artifacts::Artifacts;
use tuner_engine::backends;
use tuner_engine::engine::{Engine, EngineOptions, ResolvedPlan};
use tuner_sys::env::Variable;

use self::cargo::Cargo;
use crate::error::Error;
use crate::known_results::KnownResults;
use crate::package::{self, Package, SPEC_FILE};
use crate::spec::Mode;
use crate::{codegen, header, warnings};

/// The builder behind [`build`](crate::build).
///
/// ```no_run
/// use tuner_build::{Mode, Tuner};
///
/// Tuner::new().kernel("sgemm").mode(Mode::Cached).build();
/// ```
#[derive(Clone, Debug)]
pub struct Tuner {
    file: PathBuf,
    kernels: Vec<String>,
    mode: Option<Mode>,
}

impl Default for Tuner {
    fn default() -> Self {
        Self::new()
    }
}

impl Tuner {
    /// All kernels of `tuner.toml`. It calls [`init`](crate::init).
    pub fn new() -> Self {
        crate::init();
        Self {
            file: SPEC_FILE.into(),
            kernels: Vec::new(),
            mode: None,
        }
    }

    /// Reads this spec, relative to the package's folder, in place of `tuner.toml`.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.file = path.as_ref().into();
        self
    }

    /// Builds this kernel, or `kernel::variant`, and only those that are named so.
    pub fn kernel(&mut self, name: impl Into<String>) -> &mut Self {
        self.kernels.push(name.into());
        self
    }

    /// Overrides the spec's `mode`. `TUNER_MODE` overrides both.
    pub fn mode(&mut self, mode: Mode) -> &mut Self {
        self.mode = Some(mode);
        self
    }

    /// As [`Self::try_build`], but on an error prints it and exits.
    pub fn build(&self) {
        if let Err(error) = self.try_build() {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }

    /// Tunes what is missing and generates the code that `include_tuned!` includes.
    ///
    /// # Errors
    /// If the spec has a mistake, a default does not compile or run, the bundle is damaged,
    /// or the mode is [`Mode::Require`] and a shape has no winner.
    /// The lack of a GPU or a toolkit is only a warning.
    pub fn try_build(&self) -> Result<(), Error> {
        let cargo = Cargo::from_env()?;
        let mut package = Package::load(&cargo.manifest_dir.join(&self.file))?;
        Package::check_names(std::slice::from_ref(&package), &self.kernels)?;
        package.keep(&self.kernels);
        for warning in &package.spec.warnings {
            cargo::warn(warning);
        }
        let is_fetched = package::is_fetched(&cargo.manifest_dir);
        let by_default = if is_fetched { Mode::Cached } else { Mode::Auto };
        let chosen = package::requested_mode()?.or(self.mode);
        let is_documentation = Variable::DocsRs.get().is_some();
        let mode = match chosen.or(package.spec.mode).unwrap_or(by_default) {
            // Documentation runs no kernel, so it can do without the winners.
            Mode::Require if is_documentation => Mode::Auto,
            mode => mode,
        };
        if mode != Mode::Off {
            // A bundle is refused before any work is done.
            package.bundle()?;
        }

        let mut engine = Engine::new(EngineOptions {
            root: package.spec.root.clone(),
            scratch_in: cargo.out_dir.clone(),
            cross_target: cargo.cross_target.clone(),
            archs: package::requested_archs()?,
            jobs: cargo.jobs,
            under_cargo: true,
            observer: progress::observer(&cargo.out_dir),
        })
        .map_err(Error::new)?;
        let no_device = match mode {
            Mode::Off => Some(codegen::recovery::MODE_IS_OFF),
            Mode::Cached => Some("the mode is `cached`, and nothing is known of it"),
            _ => is_documentation.then_some("this is a documentation build"),
        };
        // A bundle's winners may leave nothing to tune.
        engine.will_tune = !package.bundle_folder().exists();
        if mode != Mode::Off {
            engine.shipped = package.shipped_commands()?;
        }
        let (mut resolved_plans, mut early) = (Vec::new(), budget::Early::default());
        let plans = package.spec.plans.clone();
        engine.resolve_each(plans, no_device, &mut |engine, mut resolved, is_early| {
            early.take_turn(&package, engine, &mut resolved, is_early);
            resolved_plans.push(resolved);
        });
        package.check_defaults(&resolved_plans)?;
        let tuned = match mode {
            Mode::Off => budget::Tuned {
                reasons: vec![no_device.map(String::from); resolved_plans.len()],
                goes_on: false,
            },
            _ => budget::tune(&package, &mut engine, &mut resolved_plans, &early)?,
        };
        engine.leave_devices();

        let mut all_artifacts = Vec::new();
        let mut fallbacks = coverage::Fallbacks::default();
        for (resolved, reason) in resolved_plans.iter().zip(tuned.reasons) {
            let results = match mode {
                Mode::Off => KnownResults::none(resolved),
                _ => package.known_results(&engine, resolved)?,
            };
            for warning in warnings::after_tuning(&package.spec, &resolved.plan, &results) {
                cargo::warn(&warning);
            }
            let winners = results.winners();
            let mut artifacts = results
                .collect_artifacts(&engine, resolved, &winners)
                .map_err(|error| package.explain(&resolved.plan, error))?;
            coverage::check_limits(resolved, &artifacts, &winners, engine.site())
                .map_err(|mistake| package.spec.diagnostic(&resolved.plan, &mistake))?;
            artifacts.untuned_because = fallbacks.add(resolved, &artifacts, &results, reason);
            all_artifacts.push(artifacts);
        }
        fallbacks.report(mode)?;
        if cargo.is_static {
            warn_of_static_linking(&package);
        }
        emit(&cargo, &engine, &resolved_plans, &all_artifacts)?;
        let keys = resolved_plans.iter().map(|resolved| &resolved.key);
        let stamps = keys.map(|key| engine.store().stamp_path(key));
        let optional = stamps.chain([package.bundle_folder()]);
        let optional = optional.chain(package.spec.awaited.iter().cloned());
        let sources = resolved_plans.iter().filter_map(ResolvedPlan::source);
        let (read, absent): (Vec<_>, Vec<_>) = sources.map(|source| source.watched()).unzip();
        // What this script itself writes would look changed after every run.
        let headers = |paths: Vec<Vec<PathBuf>>| -> BTreeSet<_> {
            let paths = paths.into_iter().flatten();
            paths.filter(|it| !it.starts_with(&cargo.out_dir)).collect()
        };
        let mut files = package.spec.watched.clone();
        files.extend(headers(read));
        if tuned.goes_on {
            cargo.run_again();
        }
        cargo.watch(&files, optional.chain(headers(absent)))
    }
}

/// Warns of the kernels that need the CUDA driver, which a static program cannot load.
fn warn_of_static_linking(package: &Package) {
    let plans = package.spec.plans.iter();
    let on_gpu = plans.filter(|plan| matches!(plan.kind(), Kind::Cuda | Kind::Transfer));
    let names: Vec<_> = on_gpu.map(|plan| format!("`{}`", plan.id())).collect();
    if !names.is_empty() {
        cargo::warn(&format!(
            "{} will not load: a program that is linked statically cannot open the CUDA driver. Build with `-C target-feature=-crt-static`",
            names.join(", ")
        ));
    }
}

/// Writes the binaries and the generated code.
fn emit(
    cargo: &Cargo,
    engine: &Engine,
    resolved_plans: &[ResolvedPlan],
    all_artifacts: &[Artifacts],
) -> Result<(), Error> {
    let kernels: Vec<_> = resolved_plans
        .iter()
        .map(|resolved| &*resolved.plan)
        .zip(all_artifacts)
        .collect();
    let mut directives = BTreeSet::new();
    for (plan, artifacts) in kernels
        .iter()
        .filter(|(plan, _)| plan.as_kernel().is_some())
    {
        codegen::recovery::write_files(plan, &engine.site().root, &cargo.out_dir)
            .map_err(|error| Error::io(&cargo.out_dir, error))?;
        let images = artifacts.programs.iter().flat_map(|it| &it.images);
        for part in images.flat_map(|image| &image.parts) {
            directives.extend(
                backends::for_kernel(plan)
                    .install(plan, part, engine.site(), &cargo.out_dir)
                    .map_err(Error::new)?,
            );
        }
    }
    directives
        .iter()
        .for_each(|directive| cargo::direct(directive));
    let file = cargo.out_dir.join("tuned.h");
    std::fs::write(&file, header::generate(&kernels)).map_err(|error| Error::io(&file, error))?;
    let file = cargo.out_dir.join("tuned.rs");
    std::fs::write(&file, codegen::generate(&kernels)).map_err(|error| Error::io(&file, error))
}
