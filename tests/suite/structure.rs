//! The rules of docs/architecture.md that Cargo does not enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::harness::{Project, Run, files_in, repository};

/// Each crate's source files, without their tests and comments.
fn crates() -> BTreeMap<String, BTreeMap<PathBuf, String>> {
    let inner = repository().join("crates").read_dir().unwrap();
    let inner = inner.map(|entry| format!("crates/{}", entry.unwrap().file_name().display()));
    let sources = |name: String| {
        let mut files = files_in(&repository().join(&name).join("src"));
        files.retain(|path, _| {
            let is_test = |part| ["tests", "tests.rs", "fixture"].map(Some).contains(&part);
            path.extension() == Some("rs".as_ref())
                && !path.iter().map(|it| it.to_str()).any(is_test)
        });
        let code = |(path, bytes): (PathBuf, Vec<u8>)| {
            let text = String::from_utf8(bytes).unwrap();
            let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = before_tests
                .lines()
                .filter(|line| !line.trim().starts_with("//"));
            (path, lines.collect::<Vec<_>>().join("\n"))
        };
        (name, files.into_iter().map(code).collect())
    };
    let public = ["tuner-build", "tuner-runtime"].map(String::from);
    inner.chain(public).map(sources).collect()
}

/// The files outside `allowed` that hold one of `words`.
fn users_of(words: &[&str], allowed: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (name, files) in crates().into_iter().filter(|(name, _)| !allowed(name)) {
        let users = files.into_iter();
        let users = users.filter(|(_, code)| words.iter().any(|word| code.contains(word)));
        found.extend(users.map(|(path, _)| PathBuf::from(&name).join(path)));
    }
    found
}

#[test]
fn no_module_imports_one_that_imports_it_back() {
    for (name, files) in crates() {
        let module_of = |path: &PathBuf| {
            let first = path.iter().next().unwrap().to_str().unwrap();
            first.trim_end_matches(".rs").to_owned()
        };
        let mut imports = BTreeMap::<_, BTreeSet<String>>::new();
        for (path, code) in files.iter().filter(|(path, _)| module_of(path) != "lib") {
            let word = |rest: &str| {
                let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_');
                rest[..end.unwrap_or(rest.len())].to_owned()
            };
            let own = imports.entry(module_of(path)).or_default();
            for rest in code.split("crate::").skip(1) {
                match rest.strip_prefix('{') {
                    Some(list) => own.extend(
                        list.split('}')
                            .next()
                            .unwrap()
                            .split(',')
                            .map(str::trim)
                            .map(word),
                    ),
                    None => _ = own.insert(word(rest)),
                }
            }
            own.remove(&module_of(path));
        }
        assert!(imports.len() > 3, "{name} has too few modules to be right");
        // A module that imports none of the remaining ones is in no circle.
        while let Some((leaf, _)) = imports
            .iter()
            .find(|(_, used)| used.iter().all(|other| !imports.contains_key(other)))
        {
            imports.remove(&leaf.clone());
        }
        assert!(imports.is_empty(), "a circle in {name}: {imports:#?}");
    }
}

#[test]
fn only_tuner_sys_calls_the_operating_system() {
    let words = ["libc::", "std::os::", "fs2::", "\"/proc", "\"/dev/"];
    assert_eq!(
        users_of(&words, |name| name == "crates/sys"),
        [""; 0].map(PathBuf::from)
    );
    assert!(!users_of(&words, |_| false).is_empty());
}

#[test]
fn core_and_search_do_no_io() {
    let words = [
        "std::fs",
        "std::io::std",
        "std::process",
        "std::thread",
        "env::var",
        "Instant",
        "SystemTime",
    ];
    let is_pure = |name: &str| ["crates/core", "crates/search"].contains(&name);
    assert_eq!(
        users_of(&words, |name| !is_pure(name)),
        [""; 0].map(PathBuf::from)
    );
}

#[test]
fn with_no_features_the_runtime_needs_no_outside_crate() {
    let project = Project::new("no-outside-crates").runtime_features(&[]);
    let mut tree = project.cargo("tree");
    let tree = tree.args(["--edges=normal", "--prefix=none"]).succeeds();
    let names: BTreeSet<_> = tree
        .stdout
        .lines()
        .skip(1)
        .flat_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(
        names,
        ["tuner-core", "tuner-cuda", "tuner-runtime", "tuner-sys"].into()
    );
}
