//! A kernel's source, and how a config turns it into something to compile.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::backends::command::invocation::Invocation;
use crate::engine::expr::Expr;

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
    /// Compiler flags, less the include folders.
    pub flags: Vec<String>,
    /// The compiler that the spec asks for.
    pub compiler: Option<String>,
    /// The function to launch.
    pub entry: Vec<Piece>,
    /// The function that gives the right answer, launched like the default config.
    pub reference: Option<Vec<Piece>>,
    /// More macros. They use only parameters.
    pub defines: Vec<(String, Expr)>,
    /// The least compute capability that it needs, or 0.
    pub min_sm: u32,
    /// `embed_source`, where the spec sets it.
    pub embed_source: Option<bool>,
    /// What a command runs. Its `files` are the digests of its `inputs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Invocation>,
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
