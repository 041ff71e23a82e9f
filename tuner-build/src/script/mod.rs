//! What a build script does: tune what is missing, then generate code from what is known.

mod cargo;
mod coverage;
mod progress;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tuner_runtime::__private::Variable;
use tuner_runtime::__private::assembly::Assembly;
use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::workshop::{Settings, Survey, Workshop};

use self::cargo::Cargo;
use crate::error::Error;
use crate::knowledge::{self, Knowledge};
use crate::package::{self, Package, SPEC_FILE};
use crate::spec::Mode;
use crate::{codegen, header, idle};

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
        package
            .spec
            .warnings
            .iter()
            .for_each(|warning| cargo::warn(warning));
        let by_default = if package::is_fetched(&cargo.manifest_dir) {
            Mode::Cached
        } else {
            Mode::Auto
        };
        let mode = package::parse_variable(Variable::Mode, str::parse)?
            .or(self.mode)
            .or(package.spec.mode)
            .unwrap_or(by_default);
        // Documentation runs no kernel, so it can do without the winners.
        let is_documentation = Variable::DocsRs.get().is_some();
        let mode = if is_documentation && mode == Mode::Require {
            Mode::Auto
        } else {
            mode
        };
        if mode != Mode::Off {
            // A bundle is refused before any work is done.
            package.bundle()?;
        }

        let mut workshop = Workshop::new(Settings {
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
        let mut surveys = package.survey(&mut workshop, no_device)?;
        let obstacles = match mode {
            Mode::Off => vec![no_device.map(String::from); surveys.len()],
            _ => tune(&package, &mut workshop, &mut surveys)?,
        };
        workshop.release_devices();

        let mut assemblies = Vec::new();
        let mut gaps = coverage::Gaps::default();
        for (survey, obstacle) in surveys.iter().zip(obstacles) {
            let knowledge = match mode {
                Mode::Off => Knowledge::none(survey),
                _ => package.knowledge(&workshop, survey)?,
            };
            for warning in idle::warnings(&package.spec, &survey.plan, &knowledge.studies) {
                cargo::warn(&warning);
            }
            let mut assembly = knowledge
                .assemble(&workshop, survey, &knowledge.findings())
                .map_err(|fault| package.blame(&survey.plan, &fault))?;
            coverage::check_limits(survey, &assembly, workshop.site())
                .map_err(|fault| package.blame(&survey.plan, &fault))?;
            assembly.untuned_because = gaps.find(survey, &assembly, &knowledge, obstacle);
            assemblies.push(assembly);
        }
        gaps.report(mode)?;
        emit(&cargo, &workshop, &surveys, &assemblies)?;
        let stamps = surveys
            .iter()
            .map(|survey| workshop.store().stamp_path(&survey.key));
        cargo.watch(
            &package.spec.watched,
            stamps.chain([package.bundle_folder()]),
        )
    }
}

/// Tunes each kernel that needs it, within the build's budget. Returns for each what kept it from
/// being tuned, if anything did.
fn tune(
    package: &Package,
    workshop: &mut Workshop,
    surveys: &mut [Survey],
) -> Result<Vec<Option<String>>, Error> {
    let start = Instant::now();
    let mut orders = Vec::new();
    for survey in &*surveys {
        let mut order = package.knowledge(workshop, survey)?.build_order(survey);
        if survey.plan.kind.backend().runs_programs() {
            order.shapes.clear();
        }
        orders.push(order);
    }
    let work = surveys.iter().zip(&orders);
    let mut waiting = work
        .filter(|(survey, order)| survey.has_work(order))
        .count() as u32;
    let mut obstacles = Vec::new();
    for (survey, mut order) in surveys.iter_mut().zip(orders) {
        if survey.has_work(&order) {
            let left = package
                .spec
                .build_budget
                .saturating_sub(start.elapsed().saturating_sub(workshop.waited));
            order.time_limit = Some(left / waiting);
            waiting -= 1;
            if left.is_zero() {
                obstacles.push(Some(
                    "`build_budget` is spent; `cargo tuner retune` goes on".into(),
                ));
                continue;
            }
        }
        obstacles.push(match workshop.tune(survey, &order) {
            Ok(()) if order.shapes.is_empty() => None,
            Ok(()) => {
                knowledge::note_tuned(workshop, survey);
                None
            }
            Err(Halt::Unavailable(why)) => Some(why),
            Err(Halt::Fault(fault)) => return Err(package.blame(&survey.plan, &fault)),
        });
    }
    Ok(obstacles)
}

/// Writes the binaries and the generated code.
fn emit(
    cargo: &Cargo,
    workshop: &Workshop,
    surveys: &[Survey],
    assemblies: &[Assembly],
) -> Result<(), Error> {
    let kernels: Vec<_> = surveys
        .iter()
        .map(|survey| &*survey.plan)
        .zip(assemblies)
        .collect();
    let mut directives = BTreeSet::new();
    for (plan, assembly) in &kernels {
        codegen::recovery::link_data(plan, &workshop.site().root, &cargo.out_dir)
            .map_err(|error| Error::io(&cargo.out_dir, error))?;
        for image in assembly.programs.iter().flat_map(|program| &program.images) {
            directives.extend(
                plan.kind
                    .backend()
                    .install(plan, image, workshop.site(), &cargo.out_dir)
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
