//! The form in which generated code describes a kernel.

use std::fmt;

use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::select::Pick;

use super::arguments::{Buffer, Scalar};
use super::checked::Checked;
use super::steps::{Launch, Size, Step};
use crate::choice::Winner;

/// One kernel's tables and expressions.
pub trait Spec: 'static {
    /// The generated `Shape`.
    type Shape: Copy + Eq + Send + Sync;
    /// The generated `Config`.
    type Config: Copy + Eq + fmt::Display + Send + Sync;
    /// What a [`Part`] holds.
    type Code: Sync;

    /// `name`, or `name::variant`.
    const NAME: &'static str;
    /// The first shape in tuner.toml.
    const FIRST_SHAPE: Self::Shape;
    /// The text of each constraint.
    const CONSTRAINTS: &'static [&'static str];
    /// The winners, for all devices.
    const WINNERS: &'static [Winner<Self::Shape, Self::Config>];
    /// For a kernel with ranges, the rule of each device that has winners.
    const RULES: &'static [Rule<Self::Shape>] = &[];
    /// The indices of the fields that may not change which config runs.
    const SAME_ACROSS: &'static [usize] = &[];
    /// The steps of a launch.
    const STEPS: &'static [Step] = &[Step::ONLY];
    /// Whether a launch that failed midway may be made again, because it updates nothing in place.
    const CAN_REPEAT: bool = false;
    /// The arguments that are global variables: each one's name in tuner.toml, and in the source.
    const GLOBALS: &'static [(&'static str, &'static str)] = &[];
    /// How many arguments are workspaces.
    const WORKSPACES: usize = 0;
    /// The winners' programs, and those that the default can need.
    const PROGRAMS: &'static [Program<Self::Config, Self::Code>];
    /// What to compile where no image fits.
    const SOURCE: Option<&'static Source> = None;
    /// Why the build has no winner for the device that it ran on.
    const UNTUNED_BECAUSE: Option<&'static str> = None;
    /// Whether winners may be reused for other shapes and devices.
    const BORROW: bool = true;
    /// The least compute capability that the kernel needs.
    const MIN_SM: u32 = 0;
    /// How to get a binary, if not from the compilers of C and CUDA.
    const REMEDY: Option<&'static str> = None;
    /// The digest of its portable key, under which its crashes are recorded.
    const KEY: &'static str = "";
    /// A digest of the headers that the build read from outside the package, if any.
    const HEADERS: &'static str = "";
    /// The names of the shape's fields.
    const SHAPE_FIELDS: &'static [&'static str] = &[];
    /// Whether a host kernel may run on threads besides its caller's.
    const HAS_THREADS: bool = false;
    /// What a re-tune works from.
    const PLAN: Plan = Err("its source is not embedded: set `embed_source = true`");
    /// The plan's source files. They are separate from it so that kernels can share them.
    const FILES: Files = &[];
    /// The content of each of the plan's data files.
    const DATA: &'static [&'static [u8]] = &[];

    /// A shape and a config, from the engine's form. `None` if there is no plan.
    fn from_codes(_shape: &[i64], _config: &[i64]) -> Option<(Self::Shape, Self::Config)> {
        None
    }

    /// `shape`, with the fields of `same_across` taken from `other`.
    #[inline(always)]
    fn with_same_across(shape: Self::Shape, _other: Self::Shape) -> Self::Shape {
        shape
    }

    /// The shape's fields.
    fn fields(shape: Self::Shape) -> impl AsRef<[usize]>;

    /// Whether one program serves both configs.
    fn same_program(a: &Self::Config, b: &Self::Config) -> bool;

    /// The default config, which need not be valid at `shape`.
    fn default_config(shape: Self::Shape, device: &Device) -> Checked<Self::Config>;

    /// The length and alignment that each buffer argument needs.
    fn buffers(shape: Self::Shape, device: &Device) -> impl AsRef<[Buffer]>;

    /// Configs that need workspaces as long as any config does. They differ from `default` only in
    /// the parameters that [`Self::workspaces`] reads.
    fn workspace_configs(default: Self::Config) -> impl Iterator<Item = Self::Config> {
        std::iter::once(default)
    }

    /// The length of each workspace, unless `config` breaks a constraint on those parameters.
    fn workspaces(_: Self::Shape, _: &Self::Config, _: &Device) -> Checked<impl AsRef<[usize]>> {
        Ok([])
    }

    /// Checks the constraints, and computes the launch.
    fn launch(
        shape: Self::Shape,
        config: &Self::Config,
        device: &Device,
    ) -> Checked<Launch<impl AsRef<[Option<Size>]>, impl AsRef<[Scalar]>>>;
}

/// The rule that picks among one device's winners.
pub struct Rule<S: 'static> {
    /// The device that it was tuned on.
    pub device: &'static Device,
    /// A digest of all that decides what it picks.
    pub digest: &'static str,
    /// Its pick at a shape that it serves. A built rule names a winner by its index in
    /// [`Spec::WINNERS`].
    pub pick: &'static (dyn Fn(S) -> Option<Pick> + Sync),
}

pub use tuner_core::select::LOST;

/// A kernel's plan as JSON, or why the program does not carry it.
pub type Plan = Result<&'static str, &'static str>;

/// The source compiled with one set of compile-time parameters.
pub struct Program<C, B: 'static> {
    /// One of the configs that compile to it.
    pub config: C,
    /// Whether the default can need it.
    pub serves_default: bool,
    /// What to compile, for each step that it may run and that has a function.
    pub units: &'static [Unit],
    /// Its binaries.
    pub images: &'static [Image<B>],
}

/// What to compile for one step.
pub struct Unit {
    /// The step's index.
    pub step: usize,
    /// `#define` lines, to go before the source.
    pub macros: &'static str,
    /// The function's name or template expression.
    pub entry: &'static str,
    /// The file to compile, if it is not the source's main one.
    pub source: Option<&'static str>,
    /// The compiler's flags, if they are not the source's.
    pub flags: Option<&'static [&'static str]>,
}

/// A program's binaries for one target.
pub struct Image<B: 'static> {
    /// What they run on.
    pub target: &'static str,
    /// One for each of its units.
    pub parts: &'static [Part<B>],
}

/// One step's binary.
pub struct Part<B> {
    /// The step's index.
    pub step: usize,
    /// The function's symbol.
    pub symbol: &'static str,
    /// What the function uses.
    pub resources: Resources,
    /// The code, in the backend's form.
    pub code: B,
}

/// Bytes at an address that suits a binary's headers.
#[repr(C, align(8))]
pub struct Aligned<B: ?Sized>(pub B);

/// Each file's path and text.
pub type Files = &'static [(&'static str, &'static str)];

/// A kernel's source.
pub struct Source {
    /// The source and its headers.
    pub files: Files,
    /// The path of the one to compile.
    pub main: &'static str,
    /// Include folders.
    pub include: &'static [&'static str],
    /// Compiler flags.
    pub flags: &'static [&'static str],
    /// The macros that the toolkit's headers see.
    pub toolkit_macros: &'static [&'static str],
    /// The further macros that the headers in absolute include folders see.
    pub outside_macros: &'static [&'static str],
}
