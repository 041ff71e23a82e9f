//! The libraries that a host kernel's flags name, which the program must link too.

use std::path::{Path, PathBuf};

/// The folders of `-L`. A relative one starts from `root`.
pub fn folders<'a>(flags: &'a [String], root: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    values(flags, "-L").map(|folder| root.join(folder))
}

/// The libraries of `-l`, and the one that OpenMP needs.
pub fn names(flags: &[String]) -> impl Iterator<Item = &str> {
    let openmp = flags.iter().any(|flag| flag == "-fopenmp");
    values(flags, "-l").chain(openmp.then_some("gomp"))
}

/// Each value of `option`, which is joined to it or is the next flag.
fn values<'a>(flags: &'a [String], option: &'a str) -> impl Iterator<Item = &'a str> {
    let value = move |(index, flag): (usize, &'a String)| match flag.strip_prefix(option)? {
        "" => flags.get(index + 1).map(String::as_str),
        joined => Some(joined),
    };
    flags.iter().enumerate().filter_map(value)
}
