//! The form in which generated code describes a kernel.

use std::fmt;

use tuner_core::device::Device;
use tuner_core::dims::{LaunchDims, Resources, launch_dims};
use tuner_core::select::Pick;

use super::arguments::{Buffer, Scalar};
use super::checked::Checked;
use crate::choice::Winner;

/// One kernel's tables and expressions.
pub trait Spec: 'static {
    /// The generated `Shape`.
    type Shape: Copy + Eq + Send + Sync;
    /// The generated `Config`.
    type Config: Copy + Eq + fmt::Display + Send + Sync;
    /// What an [`Image`] holds.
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

    /// Checks the constraints, and computes the launch.
    fn launch(
        shape: Self::Shape,
        config: &Self::Config,
        device: &Device,
    ) -> Checked<Launch<impl AsRef<[Scalar]>>>;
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

/// The size and the computed arguments of a launch, for one config and shape.
pub struct Launch<S> {
    /// Blocks.
    pub grid: [u32; 3],
    /// Threads of a block.
    pub block: [u32; 3],
    /// Blocks of a cluster.
    pub cluster: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The computed arguments, in order.
    pub scalars: S,
}

impl<S> Launch<S> {
    /// A plain call, which has no grid.
    #[inline]
    pub fn call(scalars: S) -> Self {
        Self {
            grid: [1; 3],
            block: [1; 3],
            cluster: [1; 3],
            shared_bytes: 0,
            scalars,
        }
    }

    #[inline]
    pub(crate) fn dims(&self) -> LaunchDims {
        launch_dims(self.grid, self.block, self.cluster, self.shared_bytes)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.grid.contains(&0)
    }
}

/// The source compiled with one set of compile-time parameters.
pub struct Program<C, B: 'static> {
    /// One of the configs that compile to it.
    pub config: C,
    /// Whether the default can need it.
    pub serves_default: bool,
    /// `#define` lines, to go before the source.
    pub macros: &'static str,
    /// The function's name or template expression.
    pub entry: &'static str,
    /// Its binaries.
    pub images: &'static [Image<B>],
}

/// One binary.
pub struct Image<B> {
    /// What it runs on.
    pub target: &'static str,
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
}
