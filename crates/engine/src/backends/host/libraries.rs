//! The libraries that a host kernel needs, which the program must link too.

use std::path::{Path, PathBuf};

use tuner_core::plan::Plan;

use super::is_cpp;

/// The folders of `-L`. A relative one starts from `root`.
pub fn folders<'a>(flags: &'a [String], root: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    values(flags, "-L").map(|folder| root.join(folder))
}

/// The libraries of `-l`, and those of OpenMP, C++ and C that `binary` needs on the target `triple`.
/// The binary tells which those are, since it may come from another machine's compiler.
pub fn needed(plan: &Plan, binary: &[u8], triple: &str) -> Vec<String> {
    let text = String::from_utf8_lossy(binary);
    let is_for = |systems: &[&str]| systems.iter().any(|system| triple.contains(system));
    let openmp = match text.contains("__kmpc_") {
        true => Some("omp"),
        false => ["GOMP_", "\0omp_"]
            .iter()
            .any(|it| text.contains(it))
            .then_some("gomp"),
    };
    let cpp = match std::env::var("CXXSTDLIB") {
        Ok(name) => name,
        _ if is_for(&["-android"]) => "c++_shared".into(),
        _ if is_for(&["-apple", "bsd", "gnullvm"]) || text.contains("St3__1") => "c++".into(),
        _ => "stdc++".into(),
    };
    let given = values(&plan.kernel().code.flags, "-l");
    if is_for(&["-msvc"]) {
        // Its objects name their own libraries, and its C library holds the mathematics.
        return given.filter(|name| *name != "m").map(Into::into).collect();
    }
    let cpp = Some(&*cpp).filter(|name| is_cpp(plan) && !name.is_empty());
    let all = given.chain(openmp).chain(cpp).chain(["m"]);
    all.map(Into::into).collect()
}

/// Each value of `option`, which is joined to it or is the next flag.
pub fn values<'a>(flags: &'a [String], option: &'a str) -> impl Iterator<Item = &'a str> {
    let value = move |(index, flag): (usize, &'a String)| match flag.strip_prefix(option)? {
        "" => flags.get(index + 1).map(String::as_str),
        joined => Some(joined),
    };
    flags.iter().enumerate().filter_map(value)
}
