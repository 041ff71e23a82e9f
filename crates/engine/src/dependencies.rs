//! A compiler's own list of the files that it read: how a worker gets it, and hands it to the pool.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::backend::{Site, run_tool};
use crate::error::{OrUnavailable, Result};

/// The file that a preprocessor is told to write its list to, with `-MD -MF`.
pub const LIST: &str = "tuner_unit.d";

/// What the compile of `source` that has just run in `folder` read from outside that folder.
///
/// A preprocessor that fails may leave no list. Then the command from `trace` is run, which must
/// preprocess the source with `-H`.
pub fn listed(folder: &Path, source: &str, trace: impl FnOnce() -> Command) -> Vec<PathBuf> {
    let list = std::fs::read(folder.join(LIST)).unwrap_or_default();
    _ = std::fs::remove_file(folder.join(LIST));
    let mut names = prerequisites(&String::from_utf8_lossy(&list));
    if !names.iter().any(|name| name.ends_with(source)) {
        let log = run_tool(&mut trace()).unwrap_or_else(|error| error.to_string());
        let lines = log.lines().filter(|line| line.starts_with('.'));
        let traced = lines.filter_map(|line| line.trim_start_matches('.').strip_prefix(' '));
        names = traced.map(String::from).collect();
    }
    let real_folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let outside = |name: String| {
        // An absolute path keeps its links, since one of them may later lead elsewhere.
        let path = match name.starts_with('/') {
            true => PathBuf::from(name),
            false => folder.join(name).canonicalize().ok()?,
        };
        (!path.starts_with(&real_folder)).then_some(path)
    };
    names.into_iter().filter_map(outside).collect()
}

/// The prerequisites of the first rule of a makefile.
fn prerequisites(rules: &str) -> Vec<String> {
    let rules = rules.replace("\\\n", " ");
    let rule = rules.lines().next().unwrap_or_default();
    let (_, list) = rule.split_once(": ").unwrap_or_default();
    let list = list.replace("\\ ", "\0");
    let names = list.split(' ').filter(|name| !name.is_empty());
    let unescape = |name: &str| match name.contains(['\0', '\\', '$']) {
        true => (name.replace('\0', " ").replace("\\#", "#")).replace("$$", "$"),
        false => name.to_owned(),
    };
    names.map(unescape).collect()
}

/// The header that a compiler's log says it could not find.
pub fn missing(log: &str) -> Option<&str> {
    // As GCC, Clang and NVRTC put it.
    let forms = [
        ("fatal error: ", ": No such file"),
        ("fatal error: '", "' file not found"),
        ("open source file \"", "\""),
    ];
    log.lines().find_map(|line| {
        let name = |(before, after)| Some(line.split_once(before)?.1.split_once(after)?.0);
        forms.into_iter().find_map(name)
    })
}

/// The list travels in a file, not in the reply, because a compile that fails has one too.
fn report_path(site: &Site, worker: u32) -> PathBuf {
    site.scratch.join(format!("read-by-{worker}"))
}

/// In a worker, hands over what its present compile read.
pub fn report(site: &Site, files: &[PathBuf]) -> Result<()> {
    let path = report_path(site, std::process::id());
    let write = || std::fs::write(&path, serde_json::to_vec(files)?);
    write().or_unavailable(&format!("cannot write {}", path.display()))
}

/// What the last compile of the worker with this process ID read, if it got as far as to report.
pub fn take_report(site: &Site, worker: u32) -> Option<Vec<PathBuf>> {
    let path = report_path(site, worker);
    let bytes = std::fs::read(&path).ok()?;
    _ = std::fs::remove_file(path);
    serde_json::from_slice(&bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unescaped_and_later_rules_ignored() {
        let rules = "unit.o: unit.c /a\\ b/c\\#.h \\\n /d$$/e:f.h\n/a\\ b/c\\#.h:\n";
        assert_eq!(prerequisites(rules), ["unit.c", "/a b/c#.h", "/d$/e:f.h"]);
    }

    #[test]
    fn each_compiler_names_a_missing_header() {
        for log in [
            "k.c:1:10: fatal error: a/b.h: No such file or directory",
            "k.c:1:10: fatal error: 'a/b.h' file not found",
            "k.cu(1): catastrophic error: cannot open source file \"a/b.h\"",
        ] {
            assert_eq!(missing(log), Some("a/b.h"));
        }
    }
}
