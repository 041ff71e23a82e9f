//! A table of tuner.toml, checked and resolved: a space, an effort and a workload.

mod advice;
mod argument;
mod command;
mod instance;
mod kernel;
mod language;
mod launch;
mod named;
mod ranges;
mod space;
mod step;
mod unit;
mod value_type;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::advice::{NEEDS_NVCC, RUST_CALLER, is_toolkit_header};
pub use self::argument::{
    Arg, ArgKind, Buffer, DataFile, Field, Fill, MAX_BUFFER_BYTES, Output, Structs,
};
pub use self::command::Command;
pub use self::instance::Instance;
pub use self::kernel::{Code, Kernel, Outside};
pub use self::language::{CompileCommand, CompilePiece, Language};
pub use self::launch::{Launch, StepLaunch};
pub use self::named::{NamedBound, NamedConfig, NamedShape};
pub use self::ranges::{Ranges, Region, Sizes};
pub use self::space::{Config, Param, Shape, Space, Value, Values};
pub use self::step::{Action, Operand, Piece, Stage, Step};
pub use self::unit::{PackedUnit, Part, Unit, only_looks_like_library, placeholder};
pub use self::value_type::{Element, ValueType};

/// One table of tuner.toml, or one variant of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The name of its table.
    pub name: String,
    /// The name of the variant, if the kernel has variants.
    pub variant: Option<String>,
    /// What may be tried.
    pub space: Space,
    /// How hard to search.
    pub effort: Effort,
    /// What a candidate runs.
    pub workload: Workload,
}

/// What a candidate runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Workload {
    /// Compiled code, on a GPU or the CPU.
    Kernel(Box<Kernel>),
    /// A program of the user's.
    Command(Command),
    /// Copies between the host and a GPU.
    Transfer,
}

/// The kinds of workload. Each has a backend in the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// A kernel that runs on a GPU.
    Cuda,
    /// A kernel that runs on the CPU.
    Host,
    /// The copies of `[transfer]`.
    Transfer,
    /// A `[command.NAME]` table.
    Command,
}

/// How hard to search. None of it is part of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// Wall time for all shapes and compiles.
    pub budget: Duration,
    /// The most candidates for each shape.
    pub trials: Option<usize>,
    /// For one run of a candidate; if unset, scaled from the default's time.
    pub timeout: Option<Duration>,
    /// Seeds the search.
    pub seed: u64,
    /// Whether to go on where more trials are unlikely to pay.
    pub exhaustive: bool,
}

impl Plan {
    /// The kind of its workload.
    pub fn kind(&self) -> Kind {
        match &self.workload {
            Workload::Kernel(kernel) if kernel.is_cuda => Kind::Cuda,
            Workload::Kernel(_) => Kind::Host,
            Workload::Command(_) => Kind::Command,
            Workload::Transfer => Kind::Transfer,
        }
    }

    /// Its workload, if that is a kernel.
    pub fn as_kernel(&self) -> Option<&Kernel> {
        match &self.workload {
            Workload::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }

    /// Its workload, if that is a command.
    pub fn as_command(&self) -> Option<&Command> {
        match &self.workload {
            Workload::Command(command) => Some(command),
            _ => None,
        }
    }

    /// Its workload, for code that handles only kernels. It panics on any other.
    pub fn kernel(&self) -> &Kernel {
        self.as_kernel().expect("the workload is a kernel")
    }

    /// As [`Self::kernel`], to change it.
    pub fn kernel_mut(&mut self) -> &mut Kernel {
        match &mut self.workload {
            Workload::Kernel(kernel) => kernel,
            _ => panic!("the workload is a kernel"),
        }
    }

    /// Whether the ranks of a group run it together.
    pub fn is_group(&self) -> bool {
        self.as_kernel().is_some_and(|kernel| kernel.group)
    }

    /// Whether its winners may be reused for other shapes and devices.
    pub fn borrows(&self) -> bool {
        self.as_kernel().is_some_and(|kernel| kernel.borrow)
    }

    /// The form in which a program carries it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a plan holds only text and numbers")
    }

    /// Reads what [`Self::to_json`] of the same release wrote.
    pub fn from_json(json: &str) -> Self {
        serde_json::from_str(json).expect("the build wrote this plan")
    }

    /// `name`, or `name::variant`.
    pub fn id(&self) -> String {
        match &self.variant {
            Some(variant) => format!("{}::{variant}", self.name),
            None => self.name.clone(),
        }
    }

    /// A shape for messages: `n = 512, m = 4`.
    pub fn describe_shape(&self, shape: &[i64]) -> String {
        let fields = self.space.shape_fields.iter().zip(shape);
        fields
            .map(|(name, value)| format!("{name} = {value}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// A config for messages: `BM = 64, BN = 128`.
    pub fn describe_config(&self, config: &[i64]) -> String {
        let describe =
            |(param, &code): (&Param, _)| format!("{} = {}", param.name, param.value(code));
        self.space
            .params
            .iter()
            .zip(config)
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }
}
