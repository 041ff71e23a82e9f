//! Mistakes in a spec that show only once it is evaluated, compiled or run.

/// The part of a kernel's table that a spec error points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Place {
    /// The table as a whole.
    Kernel,
    /// `source`
    Source,
    /// `entry`
    Entry,
    /// `reference`
    Reference,
    /// `flags`
    Flags,
    /// `compile`
    Compile,
    /// `args` as a whole.
    Args,
    /// One of `args`.
    Arg(usize),
    /// One parameter's `default`.
    Default(usize),
    /// One of `constraints`.
    Constraint(usize),
    /// One of `defines`.
    Define(usize),
    /// One axis of `grid`.
    Grid(usize),
    /// One axis of `block`.
    Block(usize),
    /// One axis of `cluster`.
    Cluster(usize),
    /// `shared`
    Shared,
    /// The table of one step in a list, by its index among the steps of all stages.
    Step(usize),
}

/// A mistake that the user must fix: what, where and how.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SpecError {
    /// Where it is.
    pub place: Place,
    /// What is wrong. Lines after the first are a compiler's or driver's output.
    pub message: String,
    /// What to do.
    pub help: String,
}

/// A value, or the mistake in the spec that keeps it from having one.
pub type Result<T> = std::result::Result<T, SpecError>;

impl SpecError {
    /// A mistake at `place`.
    pub fn new(place: Place, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            place,
            message: message.into(),
            help: help.into(),
        }
    }

    /// The declared arguments differ from the kernel's, as `how` says.
    pub fn mismatch(how: String) -> Self {
        Self::new(
            Place::Args,
            how,
            "list the kernel's arguments in its own order, with its own types",
        )
    }
}

impl std::fmt::Display for SpecError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\nhelp: {}", self.message, self.help)
    }
}
