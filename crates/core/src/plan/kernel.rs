//! A kernel: its source, its arguments and its launch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Arg, ArgKind, Buffer, DataFile, Fill};
use crate::expr::Expr;

/// What a `[kernel.NAME]` table runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// Whether it runs on a GPU, as opposed to the CPU.
    pub is_cuda: bool,
    /// What to compile.
    pub code: Code,
    /// The arguments, in the kernel's order.
    pub args: Vec<Arg>,
    /// What one `launch` runs.
    pub step: Step,
    /// The function that gives the right answer, launched like the default config.
    pub reference: Option<Vec<Piece>>,
    /// Whether timed runs find their data in the cache.
    pub warm_cache: bool,
    /// Whether winners may be reused for other shapes and devices.
    pub borrow: bool,
    /// Whether the ranks of a group run it together.
    pub group: bool,
    /// Whether only a config whose outputs are the same bit for bit in every run may win.
    pub deterministic: bool,
}

/// One function and the size of its launch. A missing axis is 1, and a host function has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The function.
    pub entry: Vec<Piece>,
    /// Blocks.
    pub grid: Vec<Expr>,
    /// Threads of a block.
    pub block: Vec<Expr>,
    /// Blocks of a cluster.
    pub cluster: Vec<Expr>,
    /// Dynamic shared memory, in bytes.
    pub shared: Option<Expr>,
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
}

impl Kernel {
    /// The files that its fills and right answers come from, in a fixed order.
    pub fn data_files_mut(&mut self) -> impl Iterator<Item = &mut DataFile> {
        let buffers = self.args.iter_mut().filter_map(|arg| match &mut arg.kind {
            ArgKind::Buffer(buffer) => Some(buffer),
            _ => None,
        });
        buffers.flat_map(|buffer| {
            let fill = match &mut buffer.fill {
                Some(Fill::File(file)) => Some(file),
                _ => None,
            };
            let output = buffer.output.as_mut();
            fill.into_iter()
                .chain(output.and_then(|output| output.expected.as_mut()))
        })
    }
}

/// What to compile. It holds the text itself, so that what is hashed is what is compiled, and a
/// program can compile it with no source tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// The source and the headers that it may include, with `\n` line ends and no byte-order mark.
    ///
    /// Paths use `/`, and are relative to the package's folder or, where a file lies outside it,
    /// to the nearest folder that holds them all. None has a `..`.
    pub files: BTreeMap<String, String>,
    /// Which of `files` is the source.
    pub main: String,
    /// Include folders: a relative one is among `files`, and an absolute one is on this machine.
    pub include: Vec<String>,
    /// A digest of the headers that were found in absolute include folders; empty if none.
    pub external_headers: String,
    /// Compiler flags, without the include folders.
    pub flags: Vec<String>,
    /// The compiler that the spec asks for.
    pub compiler: Option<String>,
    /// More macros. They use only parameters.
    pub defines: Vec<(String, Expr)>,
    /// The least compute capability that it needs, or 0.
    pub min_sm: u32,
    /// `embed_source`, where the spec sets it.
    pub embed_source: Option<bool>,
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

/// What a config changes in a compile. Configs with equal units share a binary.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unit {
    /// `#define` lines, to go before the source.
    pub macros: String,
    /// The function's name or template expression.
    pub entry: String,
}

impl Kernel {
    /// Its buffers, each with its place among the arguments.
    pub fn buffers(&self) -> impl Iterator<Item = (usize, &Buffer)> {
        let args = self.args.iter().enumerate();
        args.filter_map(|(index, arg)| match &arg.kind {
            ArgKind::Buffer(buffer) => Some((index, buffer)),
            _ => None,
        })
    }
}
