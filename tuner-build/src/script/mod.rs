//! What a build script does: tune what is missing, then generate code from what is known.

mod cargo;
mod progress;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tuner_runtime::__private::Variable;
use tuner_runtime::__private::assembly::{Assembly, Winner};
use tuner_runtime::__private::findings::findings;
use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::plan::Shape;
use tuner_runtime::__private::session::Order;
use tuner_runtime::__private::workshop::{Settings, Survey, Workshop};

use self::cargo::Cargo;
use crate::codegen;
use crate::error::Error;
use crate::package::{self, BUNDLE_FOLDER, Package, SPEC_FILE};
use crate::spec::Mode;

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
    /// If the spec has a mistake, a default does not compile or run, or the mode is
    /// [`Mode::Require`] and a shape has no winner. The lack of a GPU or a toolkit is only a warning.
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
        let by_default = if cargo.is_dependency() {
            Mode::Cached
        } else {
            Mode::Auto
        };
        let mode = package::parse_variable(Variable::Mode, str::parse)?
            .or(self.mode)
            .or(package.spec.mode)
            .unwrap_or(by_default);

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
            Mode::Off => Some("the mode is `off`"),
            Mode::Cached => Some("the mode is `cached`, and nothing is known of it"),
            _ => Variable::DocsRs
                .get()
                .map(|_| "this is a documentation build"),
        };
        let mut surveys = package.survey(&mut workshop, no_device)?;
        let obstacles = tune(&package, &mut workshop, &mut surveys)?;
        workshop.release_devices();

        let mut assemblies = Vec::new();
        for (survey, obstacle) in surveys.iter().zip(obstacles) {
            let studies = if mode == Mode::Off {
                Vec::new()
            } else {
                workshop.studies(survey)
            };
            let found = findings(&survey.plan, &studies, &[]);
            let mut assembly = workshop
                .assemble(survey, &found, None)
                .map_err(|fault| package.blame(&survey.plan, &fault))?;
            assembly.untuned_because = obstacle.filter(|_| lacks_winner(survey, &assembly));
            assemblies.push(assembly);
        }
        report_defaults(mode, &surveys, &assemblies)?;
        emit(&cargo, &workshop, &surveys, &assemblies)?;
        let stamps = surveys
            .iter()
            .map(|survey| workshop.store().stamp_path(&survey.key));
        cargo.watch(
            &package.spec.watched,
            stamps.chain([package.spec.root.join(BUNDLE_FOLDER)]),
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
    let order = |survey: &Survey| Order {
        shapes: survey.plan.shapes.clone(),
        ..Order::default()
    };
    let mut waiting = surveys
        .iter()
        .filter(|survey| survey.has_work(&order(survey)))
        .count() as u32;
    let mut obstacles = Vec::new();
    for survey in surveys {
        let mut order = order(survey);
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
            Ok(()) => None,
            Err(Halt::Unavailable(why)) => Some(why),
            Err(Halt::Fault(fault)) => return Err(package.blame(&survey.plan, &fault)),
        });
    }
    Ok(obstacles)
}

/// Whether some shape has no winner, for this machine's device if it has one.
fn lacks_winner(survey: &Survey, assembly: &Assembly) -> bool {
    let here = survey.card.as_ref().ok();
    let runs_here =
        |winner: &&Winner| here.is_none_or(|card| card.device.runs_code_for(&winner.device));
    let has_winner = |shape: &Shape| {
        assembly
            .winners
            .iter()
            .filter(runs_here)
            .any(|winner| winner.shape == *shape)
    };
    !survey.plan.shapes.iter().all(has_winner)
}

/// Warns once for each reason why kernels run their defaults, or fails if the mode forbids that.
fn report_defaults(mode: Mode, surveys: &[Survey], assemblies: &[Assembly]) -> Result<(), Error> {
    let mut by_reason = BTreeMap::<_, Vec<String>>::new();
    for (survey, assembly) in surveys.iter().zip(assemblies) {
        if let Some(reason) = &assembly.untuned_because {
            by_reason
                .entry(reason)
                .or_default()
                .push(format!("`{}`", survey.plan.id()));
        }
    }
    for (reason, kernels) in by_reason {
        let kernels = kernels.join(", ");
        match mode {
            Mode::Require => {
                return Err(Error::new(format_args!(
                    "the mode is `require`, and {kernels} would run the default config: {reason}\n\
                     help: tune where there is a device, and ship the result with `cargo tuner export`"
                )));
            }
            Mode::Off => {}
            _ => cargo::warn(&format!("using the default config for {kernels}: {reason}")),
        }
    }
    Ok(())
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
    let file = cargo.out_dir.join("tuned.rs");
    std::fs::write(&file, codegen::generate(&kernels)).map_err(|error| Error::io(&file, error))
}
