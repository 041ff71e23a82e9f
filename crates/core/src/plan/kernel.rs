//! A kernel: its source, its arguments and its steps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Action, Arg, ArgKind, Buffer, DataFile, Fill, Language, Stage, Step};
use crate::expr::Expr;

/// What a `[kernel.NAME]` table runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// Whether it runs on a GPU, as opposed to the CPU.
    pub is_cuda: bool,
    /// What to compile.
    pub code: Code,
    /// The arguments, in the spec's order, and then those that are a [part of](Arg::part_of) one.
    pub args: Vec<Arg>,
    /// The steps of every stage, in the order of [`Stage::ALL`]. The launch has at least one.
    pub steps: Vec<Step>,
    /// Whether a config's binary is [packed](crate::packed) from its steps'. It is not where the
    /// kernel is one function that takes all of `args`, and its reference only replaces that.
    pub is_packed: bool,
    /// Whether timed runs find their data in the cache.
    pub warm_cache: bool,
    /// Whether winners may be reused for other shapes and devices.
    pub borrow: bool,
    /// Whether the ranks of a group run it together.
    pub group: bool,
    /// Whether only a config whose outputs are the same bit for bit in every run may win.
    pub deterministic: bool,
}

impl Kernel {
    /// The steps of `stage`, each with its index.
    pub fn steps_of(&self, stage: Stage) -> impl Iterator<Item = (usize, &Step)> + Clone {
        let steps = self.steps.iter().enumerate();
        steps.filter(move |(_, step)| step.stage == stage)
    }

    /// The steps of a `launch`.
    pub fn launched(&self) -> &[Step] {
        &self.steps[..self.steps_of(Stage::Launch).count()]
    }

    /// Whether it has any step of `stage`.
    pub fn has(&self, stage: Stage) -> bool {
        self.steps.iter().any(|step| step.stage == stage)
    }

    /// Whether one of its steps, in any stage, is a `call`.
    pub fn has_calls(&self) -> bool {
        self.steps.iter().any(|step| step.action == Action::Call)
    }

    /// The stage that gives the right answer.
    pub fn answer_stage(&self) -> Stage {
        match self.has(Stage::Reference) {
            true => Stage::Reference,
            false => Stage::Launch,
        }
    }

    /// How messages name the step with this index: ``step 2 (`combine`)``.
    pub fn describe_step(&self, index: usize) -> String {
        let step = &self.steps[index];
        let number = self.steps_of(step.stage).take_while(|it| it.0 <= index);
        let name = match step.action {
            Action::Zero => "zero",
            _ => step.function_name(),
        };
        let mut text = format!("step {}", number.count());
        if step.stage != Stage::Launch {
            text += &format!(" of `{}`", step.stage.key());
        }
        if !name.is_empty() {
            text += &format!(" (`{name}`)");
        }
        text
    }

    /// `problem`, with the name of the step that has it, if that is in a list.
    pub fn in_step(&self, index: usize, problem: impl std::fmt::Display) -> String {
        match self.steps[index].place {
            Some(_) => format!("in {}: {problem}", self.describe_step(index)),
            None => problem.to_string(),
        }
    }

    /// The grid of the first kernel that a launch runs, which is what selection counts blocks in.
    pub fn grid(&self) -> Vec<Expr> {
        let mut grid = Vec::new();
        let kernels = self.launched().iter().rev();
        for step in kernels.filter(|step| step.action == Action::Entry) {
            let Some(when) = &step.when else {
                grid = step.grid.clone();
                continue;
            };
            let one = Expr::constant(1);
            let axis = |at| {
                let [then, otherwise] = [&step.grid, &grid].map(|it| it.get(at).unwrap_or(&one));
                Expr::select(when, then, otherwise)
            };
            grid = (0..step.grid.len().max(grid.len())).map(axis).collect();
        }
        grid
    }

    /// Its buffers but for the workspaces, each with its place among the arguments.
    pub fn buffers(&self) -> impl Iterator<Item = (usize, &Buffer)> + Clone {
        let args = self.args.iter().enumerate();
        args.filter_map(|(index, arg)| Some((index, arg.buffer().filter(|it| !it.workspace)?)))
    }

    /// Its workspaces, each with its place among the arguments.
    pub fn workspaces(&self) -> impl Iterator<Item = (usize, &Buffer)> + Clone {
        let args = self.args.iter().enumerate();
        args.filter_map(|(index, arg)| Some((index, arg.buffer().filter(|it| it.workspace)?)))
    }

    /// Its global arguments, each with its place among the arguments and its name in the source.
    pub fn globals(&self) -> impl Iterator<Item = (usize, &str)> {
        let buffers = self.buffers();
        buffers.filter_map(|(index, buffer)| Some((index, buffer.global.as_deref()?)))
    }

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
    /// What compiles it.
    pub language: Language,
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
    /// What the source has to do with headers that are not among `files`.
    pub outside: Outside,
    /// Compiler flags, without the include folders. `${NAME}` stands for a parameter's value.
    pub flags: Vec<String>,
    /// Those of `flags` that name a folder of libraries by one of Cargo's variables: each one's index,
    /// and its text as written. Keys hold that text, since the folder differs from build to build.
    pub written_flags: Vec<(usize, String)>,
    /// The compiler that the spec asks for.
    pub compiler: Option<String>,
    /// More macros. They use only parameters.
    pub defines: Vec<(String, Expr)>,
    /// The least compute capability that it needs, or 0.
    pub min_sm: u32,
    /// `embed_source`, where the spec sets it.
    pub embed_source: Option<bool>,
}

/// What a CUDA source has to do with the headers outside its package. Only the spec's reader has the
/// text of those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outside {
    /// The macros that all of them see, the toolkit's too.
    pub toolkit_macros: Vec<String>,
    /// The further macros that those in absolute include folders see, because one of them may use it.
    pub macros: Vec<String>,
    /// Whether the source or one of them [asks for](crate::target::asks_for_specific) an `a` target.
    pub asks_for_specific: bool,
}
