//! A source with its macros expanded, so that kernels which macros generate can be seen.
//!
//! The C compiler that links Rust programs does the expanding, so no CUDA toolkit is needed.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tuner_core::source_text::{Include, blank_comments, directives, is_word_char};

use crate::error::{Error, error};

const MAX_BYTES: u64 = 16 << 20;

/// A macro whose value is an integer.
pub struct IntegerMacro {
    pub name: String,
    /// The value of its first definition.
    pub value: i64,
    /// Whether `#ifndef` lets the tuner set it.
    pub is_guarded: bool,
    /// Whether an `#if` tests it.
    pub is_tested: bool,
}

pub struct Source {
    /// The file and its own headers, with all macros expanded. One whose value is an integer becomes
    /// `(NAME + VALUE)`, which keeps its name in the code, and has the right value in an `#if`.
    pub text: String,
    pub macros: Vec<IntegerMacro>,
    /// The folders of the package that hold its other headers.
    pub include: BTreeSet<PathBuf>,
    package: PathBuf,
}

impl Source {
    pub fn read(file: &Path, package: &Path) -> Result<Self, Error> {
        let mut source = Self {
            text: String::new(),
            macros: Vec::new(),
            include: BTreeSet::new(),
            package: package.into(),
        };
        source.append(file, &mut BTreeSet::new())?;
        let tests = source.text.lines().filter_map(directive);
        let tests = tests.filter(|(word, _)| ["if", "elif"].contains(word));
        let tested = tests.flat_map(|(_, rest)| rest.split(|c| !is_word_char(c)));
        let tested: BTreeSet<_> = tested.collect();
        for defined in &mut source.macros {
            defined.is_tested = tested.contains(&*defined.name);
        }
        source.text = source.expand()?;
        Ok(source)
    }

    /// Adds the lines of `file`, with local headers in place of their `#include`s and no others.
    fn append(&mut self, file: &Path, seen: &mut BTreeSet<PathBuf>) -> Result<(), Error> {
        if file.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
            return Err(error!("{} is larger than 16 MiB", file.display()));
        }
        let bytes = std::fs::read(file).map_err(|error| Error::io(file, error))?;
        if bytes.contains(&0) {
            return Err(error!(
                "{} holds a zero byte; save it as UTF-8",
                file.display()
            ));
        }
        let text = blank_comments(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'));
        let mut guard = None;
        for line in text.lines() {
            let mut replacement = None;
            match directive(line) {
                Some(("include", rest)) => {
                    let header = match Include::parse(rest) {
                        Include::Quoted(name) => self.locate(&name, true, file),
                        Include::Angled(name) => self.locate(&name, false, file),
                        Include::Computed => None,
                    };
                    if let Some(header) = header
                        && seen.insert(header.clone())
                    {
                        self.append(&header, seen)?;
                    }
                    continue;
                }
                Some(("define", rest)) => replacement = self.add_macro(rest, guard),
                _ => {}
            }
            guard = match directive(line) {
                Some(("ifndef", name)) => Some(name),
                Some(("if", test)) => test
                    .strip_prefix("!defined")
                    .map(|name| name.trim_matches([' ', '(', ')'])),
                None if line.trim().is_empty() => guard,
                _ => None,
            };
            self.text
                .extend([replacement.as_deref().unwrap_or(line), "\n"]);
        }
        Ok(())
    }

    /// A header beside `from` or, if its name `is_quoted`, anywhere in the package.
    fn locate(&mut self, name: &str, is_quoted: bool, from: &Path) -> Option<PathBuf> {
        let mut folder = from.with_file_name("");
        if !folder.join(name).is_file() {
            folder = is_quoted.then(|| folder_with(name, &self.package))??;
            self.include.insert(folder.clone());
        }
        folder.join(name).canonicalize().ok()
    }

    /// If `definition` is that of an integer, notes it, and returns the line to put in its place.
    fn add_macro(&mut self, definition: &str, guard: Option<&str>) -> Option<String> {
        let (name, value) = definition.split_once(char::is_whitespace)?;
        let value = integer(value).filter(|_| name.chars().all(is_word_char))?;
        if self.macros.iter().all(|defined| defined.name != name) {
            self.macros.push(IntegerMacro {
                name: name.to_owned(),
                value,
                is_guarded: guard == Some(name),
                is_tested: false,
            });
        }
        Some(format!("#define {name} ({name} + {value})"))
    }

    pub fn integer_macro(&self, name: &str) -> Option<&IntegerMacro> {
        self.macros.iter().find(|defined| defined.name == name)
    }

    fn expand(&self) -> Result<String, Error> {
        let run = || {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(self.text.as_bytes())?;
            Command::new("cc")
                .args(["-E", "-P", "-w", "-undef", "-nostdinc", "-x", "c"])
                .args([
                    "-D__CUDACC__",
                    "-D__CUDA_ARCH__=900",
                    "-D__cplusplus=201703L",
                ])
                .arg(file.path())
                .output()
        };
        // With no system headers it may complain of a condition, and its output still serves.
        let output = run().map_err(|error| error!("cannot run `cc`: {error}"))?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// The first folder under `top` that holds `name`, but for hidden ones and Cargo's output.
fn folder_with(name: &str, top: &Path) -> Option<PathBuf> {
    if top.join(name).is_file() {
        return Some(top.into());
    }
    let is_wanted = |entry: &DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !entry.file_name().as_encoded_bytes().starts_with(b".")
            && !entry.path().join("CACHEDIR.TAG").exists()
    };
    let folders = top.read_dir().ok()?.flatten().filter(is_wanted);
    let folders: BTreeSet<_> = folders.map(|entry| entry.path()).collect();
    folders.iter().find_map(|folder| folder_with(name, folder))
}

/// The name of the directive on `line`, and what follows it.
fn directive(line: &str) -> Option<(&str, &str)> {
    directives(line)
        .next()
        .map(|(_, word, rest)| (word, rest.trim_end()))
}

/// A literal such as `(256u)` or `0xff`.
pub fn integer(text: &str) -> Option<i64> {
    let text = text.trim_matches([' ', '\t', '(', ')']).replace('\'', "");
    let digits = text.trim_end_matches(['u', 'U', 'l', 'L']);
    match digits.strip_prefix('0').filter(|rest| !rest.is_empty()) {
        Some(rest) if rest.starts_with(['x', 'X']) => i64::from_str_radix(&rest[1..], 16).ok(),
        Some(rest) => i64::from_str_radix(rest, 8).ok(),
        None => digits.parse().ok(),
    }
}
