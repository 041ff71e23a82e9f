//! One step of an operation: a kernel's launch, a host function's call, or a buffer to clear.

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::expr::Expr;

/// When a step runs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// In every `launch`. No other stage runs outside tuning.
    #[default]
    Launch,
    /// In place of the launch, under the default config, to give the right answer.
    Reference,
    /// Once the inputs are filled, under the default config.
    Prepare,
    /// After a launch or the reference, before the outputs are compared.
    Normalize,
}

impl Stage {
    /// Every stage, in the order of a kernel's steps.
    pub const ALL: [Self; 4] = [
        Self::Launch,
        Self::Reference,
        Self::Prepare,
        Self::Normalize,
    ];

    /// The key of tuner.toml that lists its steps.
    pub fn key(self) -> &'static str {
        ["steps", "reference", "prepare", "normalize"][self as usize]
    }
}

/// What a step does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// It launches a CUDA kernel, or calls a host kernel.
    #[default]
    Entry,
    /// It calls a host function of a CUDA source, which queues the work itself.
    Call,
    /// It clears a buffer. Its arguments are that buffer and its size in bytes.
    Zero,
}

/// What a step passes to its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operand {
    /// The kernel's argument with this index.
    Arg(usize),
    /// The stream of the launch.
    Stream,
}

/// A part of an `entry`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    /// Text as written.
    Text(String),
    /// A parameter's value: a number, `true` or `false`, or a string without quotes.
    Param(usize),
    /// A `let`, as a number. It uses only parameters.
    Value(Expr),
}

/// One step. A missing axis of its launch is 1, and only a CUDA kernel has any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// When it runs.
    pub stage: Stage,
    /// What it does.
    pub action: Action,
    /// The function; empty if it clears a buffer.
    pub entry: Vec<Piece>,
    /// Which of the code's files has the function, if that is not the main one.
    pub source: Option<String>,
    /// What the function is given.
    pub operands: Vec<Operand>,
    /// The global arguments that its source has.
    pub globals: Vec<usize>,
    /// The parameters that are macros, but that its function cannot see. It is compiled with their
    /// defaults, so that they cause no compile.
    pub unused_macros: Vec<usize>,
    /// What must hold for it to run.
    pub when: Option<Expr>,
    /// Blocks.
    pub grid: Vec<Expr>,
    /// Threads of a block.
    pub block: Vec<Expr>,
    /// Blocks of a cluster.
    pub cluster: Vec<Expr>,
    /// Dynamic shared memory, in bytes.
    pub shared: Option<Expr>,
    /// Whether all its blocks run at once, so that they can wait for each other.
    pub cooperative: bool,
    /// Its table in a list of steps. `None` if its keys are the kernel's own.
    pub place: Option<Place>,
}

impl Step {
    /// Every expression of the launch's size.
    pub fn sizes(&self) -> impl Iterator<Item = &Expr> {
        self.grid
            .iter()
            .chain(&self.block)
            .chain(&self.cluster)
            .chain(&self.shared)
    }

    /// Every expression that it has.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let in_entry = self.entry.iter_mut().filter_map(|piece| match piece {
            Piece::Value(expr) => Some(expr),
            _ => None,
        });
        (self.grid.iter_mut().chain(&mut self.block))
            .chain(self.cluster.iter_mut().chain(&mut self.shared))
            .chain(in_entry.chain(&mut self.when))
    }

    /// The indices of the kernel's arguments that it passes.
    pub fn args(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Arg(index) => Some(*index),
            Operand::Stream => None,
        })
    }

    /// The name of its function, with no namespace and no template arguments. It is empty if that
    /// depends on a parameter.
    pub fn function_name(&self) -> &str {
        match self.entry.first() {
            Some(Piece::Text(text)) if text.contains('<') || self.entry.len() == 1 => {
                let path = text.split('<').next().unwrap_or_default();
                // In Rust, `::` stands before the arguments too.
                let path = path.trim_end_matches([':', ' ']);
                path.rsplit(':').next().unwrap_or_default().trim()
            }
            _ => "",
        }
    }
}
