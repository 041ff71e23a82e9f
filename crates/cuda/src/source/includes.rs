//! What each `#include` of a package's files leads to.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tuner_core::source_text::{Include, directives};

use super::{Program, stand_ins};
use crate::toolkit;

/// Where a header lies.
#[derive(Clone, Debug, PartialEq)]
pub enum Header {
    /// Among the program's files, at this place.
    Package(usize),
    /// In an absolute include folder, or at an absolute path.
    Outside,
    Toolkit,
    /// Among the system's headers, and it has a stand-in.
    System,
    /// In no folder that is known.
    Unknown,
    /// A macro names it.
    Computed,
}

/// One `#include`.
pub struct Line {
    /// Where its operand stands, with its quotes or brackets.
    pub operand: Range<usize>,
    pub header: Header,
}

/// The folders that a program's headers are sought in.
pub struct Folders<'a> {
    program: &'a Program<'a>,
    pub outside: Vec<&'a str>,
    pub toolkit: Vec<PathBuf>,
}

impl<'a> Folders<'a> {
    pub fn new(program: &'a Program<'a>) -> Self {
        let folders = program.include.iter().copied();
        Self {
            program,
            outside: folders.filter(|it| Path::new(it).has_root()).collect(),
            toolkit: toolkit::include_folders(),
        }
    }

    /// The `#include`s in `text`, which is that of the program's file at `path`.
    pub fn lines(&self, path: &str, text: &str) -> Vec<Line> {
        let includes = directives(text).filter(|(_, word, _)| *word == "include");
        let line = |(at, _, rest): (usize, &str, &str)| {
            let start = at + text[at..].find(rest).unwrap_or(0);
            let (header, length) = match Include::parse(rest) {
                Include::Quoted(name) => (self.find(&name, Some(folder_of(path))), name.len() + 2),
                Include::Angled(name) => (self.find(&name, None), name.len() + 2),
                Include::Computed => (Header::Computed, 0),
            };
            let operand = start..start + length;
            Line { operand, header }
        };
        includes.map(line).collect()
    }

    fn find(&self, name: &str, beside: Option<&str>) -> Header {
        let Program { files, include, .. } = self.program;
        let inside = include
            .iter()
            .copied()
            .filter(|it| !self.outside.contains(it));
        let mut paths = (beside.into_iter().chain(inside)).filter_map(|folder| join(folder, name));
        let is_in = |folder: &Path| folder.join(name).is_file();
        if Path::new(name).has_root() {
            Header::Outside
        } else if let Some(at) = paths.find_map(|path| files.iter().position(|it| it.0 == path)) {
            Header::Package(at)
        } else if self.outside.iter().any(|folder| is_in(Path::new(folder))) {
            Header::Outside
        } else if stand_ins::has(name) {
            // This comes first, because Debian's toolkit shares its folder with the C library.
            Header::System
        } else if self.toolkit.iter().any(|folder| is_in(folder)) {
            Header::Toolkit
        } else {
            Header::Unknown
        }
    }

    /// Headers that lead from each file's shorter names to its path. NVRTC matches headers in memory by
    /// their spelling alone, and an `#include MACRO` cannot be rewritten.
    pub fn aliases(&self) -> Vec<(&'a str, String)> {
        let Program { files, include, .. } = *self.program;
        let folders = std::iter::once(folder_of(self.program.main)).chain(include.iter().copied());
        let aliases = folders.flat_map(|folder| {
            files.iter().filter_map(move |&(path, _)| {
                let alias = path.strip_prefix(folder)?.strip_prefix('/')?;
                Some((alias, format!("#include \"{path}\"\n")))
            })
        });
        aliases.collect()
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// `folder/name` without `.` and `..`, unless it leaves the root.
fn join(folder: &str, name: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(name.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            part => parts.push(part),
        }
    }
    Some(parts.join("/"))
}
