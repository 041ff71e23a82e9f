//! What compiles a kernel: the compilers of C and CUDA, rustc, or a program that the spec names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Action, Arg, Code, Piece, Plan, Unit, Values};
use crate::rust_text;

/// The most texts that [`Plan::spellings`] gives.
const MAX_SPELLINGS: usize = 4096;

/// The language of a kernel's sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Language {
    /// C, C++ or CUDA C++.
    #[default]
    C,
    /// Rust, for the CPU or the GPU.
    Rust,
    /// Whatever this command makes a cubin or PTX of.
    Other(CompileCommand),
}

/// A kernel's `compile`, with the keys that belong to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompileCommand {
    /// The program and its arguments.
    pub words: Vec<Vec<CompilePiece>>,
    /// The program that prints the compiler's version, and its arguments. It may be empty.
    pub version: Vec<String>,
    /// The digest of each file that it reads, by its path from the package's folder.
    pub inputs: BTreeMap<String, String>,
    /// Where each source lies, by its name among [`Code::files`].
    pub sources: BTreeMap<String, PathBuf>,
}

/// A part of one word of `compile`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CompilePiece {
    /// Text, or a value of the config.
    Plain(Piece),
    /// The step's source file.
    Source,
    /// The file to write.
    Output,
    /// The architecture, such as `90a`.
    Arch,
    /// The step's `entry`.
    Entry,
}

impl From<Piece> for CompilePiece {
    fn from(piece: Piece) -> Self {
        Self::Plain(piece)
    }
}

impl CompilePiece {
    /// Those that the tuner fills in, each with its name in tuner.toml.
    pub const NAMED: [(&str, Self); 4] = [
        ("source", Self::Source),
        ("output", Self::Output),
        ("arch", Self::Arch),
        ("entry", Self::Entry),
    ];
}

impl CompileCommand {
    /// The pieces that depend on the config, in order.
    pub fn values(&self) -> impl Iterator<Item = &Piece> {
        self.words.iter().flatten().filter_map(|piece| match piece {
            CompilePiece::Plain(it) if !matches!(it, Piece::Text(_)) => Some(it),
            _ => None,
        })
    }

    /// The words that compile `unit` from the file `source` into the file `output`.
    pub fn spell(&self, unit: &Unit, source: &str, output: &str, arch: &str) -> Vec<String> {
        let mut values = unit.values.iter();
        let mut text = |piece: &CompilePiece| match piece {
            CompilePiece::Plain(Piece::Text(text)) => text.clone(),
            CompilePiece::Plain(_) => values.next().cloned().unwrap_or_default(),
            CompilePiece::Source => source.into(),
            CompilePiece::Output => output.into(),
            CompilePiece::Arch => arch.into(),
            CompilePiece::Entry => unit.entry.clone(),
        };
        let word = |pieces: &Vec<_>| pieces.iter().map(&mut text).collect();
        self.words.iter().map(word).collect()
    }
}

impl Code {
    /// Whether it is C, C++ or CUDA C++, and so has macros and headers.
    pub fn is_c(&self) -> bool {
        self.language == Language::C
    }

    /// Whether rustc compiles it.
    pub fn is_rust(&self) -> bool {
        self.language == Language::Rust
    }

    /// Its `compile`, if it has one.
    pub fn command(&self) -> Option<&CompileCommand> {
        match &self.language {
            Language::Other(command) => Some(command),
            _ => None,
        }
    }
}

impl Plan {
    /// What `pieces` spell under each value of their parameters. A `let` is taken to be 0.
    pub fn spellings(&self, pieces: &[Piece]) -> Vec<String> {
        let mut texts = vec![String::new()];
        for piece in pieces {
            let ends = match piece {
                Piece::Text(text) => vec![text.clone()],
                Piece::Value(_) => vec!["0".into()],
                Piece::Param(index) => {
                    let param = &self.space.params[*index];
                    let codes = param.codes().into_iter();
                    codes.map(|code| param.value(code).to_string()).collect()
                }
            };
            let longer = |text: &String| Vec::from_iter(ends.iter().map(|end| text.clone() + end));
            texts = texts.iter().flat_map(longer).take(MAX_SPELLINGS).collect();
        }
        texts
    }

    /// Whether a launch only calls safe Rust functions on the CPU, and gives them no raw pointer.
    pub fn is_safe(&self) -> bool {
        let kernel = self.kernel();
        let is_plain = |arg: &Arg| match arg.buffer() {
            Some(buffer) => !buffer.peers,
            None => !arg.value_type().has_pointers(),
        };
        if kernel.is_cuda || !kernel.code.is_rust() || !kernel.args.iter().all(is_plain) {
            return false;
        }
        let functions = kernel.launched().iter();
        let mut functions = functions.filter(|step| step.action == Action::Entry);
        functions.all(|step| {
            // Only a string can be part of a name.
            let piece = |piece: &Piece| match piece {
                Piece::Param(at)
                    if !matches!(self.space.params[*at].values, Values::Strings(_)) =>
                {
                    Piece::Text("0".into())
                }
                other => other.clone(),
            };
            let entries = self.spellings(&Vec::from_iter(step.entry.iter().map(piece)));
            let names = BTreeSet::from_iter(entries.iter().map(|it| rust_text::function_name(it)));
            let is_safe = |name: &&str| rust_text::is_safe(kernel.code.files.values(), name);
            entries.len() < MAX_SPELLINGS && names.iter().all(is_safe)
        })
    }
}
