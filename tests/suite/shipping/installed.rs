//! The crates and `cargo-tuner` as users get them: from packages and from git.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{commit_all, empty_cache, git, json};
use crate::harness::{Project, Run, copy_folder, repository};

/// A crate of the workspace that is published.
struct Crate {
    name: String,
    version: String,
    /// Relative to the repository's root.
    folder: PathBuf,
}

fn published_crates(project: &Project) -> Vec<Crate> {
    let mut metadata = project.cargo("metadata");
    metadata.args(["--no-deps", "--format-version=1"]);
    let metadata = json(&metadata.current_dir(repository()).succeeds());
    let packages = metadata["packages"].as_array().unwrap().iter();
    packages
        .filter(|package| package["publish"].is_null())
        .map(|package| {
            let text = |key: &str| package[key].as_str().unwrap();
            let folder = Path::new(text("manifest_path")).parent().unwrap();
            Crate {
                name: text("name").into(),
                version: text("version").into(),
                folder: folder.strip_prefix(repository()).unwrap().into(),
            }
        })
        .collect()
}

/// Installs `cargo-tuner` from `source`, then tunes and exports with it, through Cargo.
fn install_and_export(project: &Project, source: &[&str]) {
    let tools = project.scratch("tools");
    let mut install = project.cargo("install");
    install
        .args(source)
        .args(["--features", "cli", "--locked", "--debug"]);
    // Offline, Cargo refuses to clone even from this machine.
    install.env("CARGO_NET_OFFLINE", "false");
    install.arg("--root").arg(&tools).succeeds();

    let inherited = std::env::var_os("PATH").unwrap();
    let path = [tools.join("bin")]
        .into_iter()
        .chain(std::env::split_paths(&inherited));
    let path = std::env::join_paths(path).unwrap();
    let tuner = |command| {
        project
            .cargo("tuner")
            .arg(command)
            .env("PATH", &path)
            .succeeds()
    };
    tuner("retune").says("SPIN=1000");
    tuner("export");
    empty_cache(project);
}

/// Has `project` take the two crates that users name from `source`.
fn depend_on(project: &Project, source: &str) {
    for name in ["tuner-build", "tuner-runtime"] {
        let by_path = format!("path = '{}'", repository().join(name).display());
        project.edit("Cargo.toml", &by_path, source);
    }
}

/// Unpacks the package that `cargo package` left in `target`, and returns its list of files.
fn unpack(target: &Path, package: &str, into: &Path) -> String {
    let archive = target.join(format!("package/{package}.crate"));
    let mut tar = Command::new("tar");
    tar.arg("-xzvmf")
        .arg(archive)
        .arg("-C")
        .arg(into)
        .succeeds()
        .stdout
}

#[test]
fn from_packages_a_program_tunes_and_its_library_ships_a_bundle() {
    let outside = tempfile::tempdir().unwrap();
    let outside = outside.path();
    let library = Project::at("shipping-library", outside.join("author/package")).fixture("scale");
    let tool = library
        .command(env!("CARGO_BIN_EXE_test-cli"))
        .arg("--version")
        .succeeds();
    let version = tool.stdout.split_whitespace().last().unwrap();
    let (crates, target) = (published_crates(&library), library.target());

    // The install and the builds below verify the packages, so Cargo need not build them too.
    let mut package = library.cargo("package");
    package.current_dir(repository()).arg("--allow-dirty");
    package.arg("--no-verify");
    package
        .args(crates.iter().flat_map(|it| ["-p", &it.name]))
        .succeeds();
    let mut patches = "[patch.crates-io]\n".to_owned();
    for Crate { name, version, .. } in &crates {
        let files = unpack(target, &format!("{name}-{version}"), outside);
        assert!(
            ["README.md", "LICENSE-MIT", "LICENSE-APACHE"]
                .iter()
                .all(|it| files.contains(it)),
            "{files}"
        );
        assert!(
            !files.contains("fixture") && !files.contains("/tests"),
            "{files}"
        );
        patches += &format!("{name}.path = '{name}-{version}'\n");
    }
    library.write(outside.join(".cargo/config.toml"), patches);
    let from_registry = format!("version = '{version}'");

    // The patches change the lock file, which `--locked` forbids. So let Cargo update it first.
    let tuner_build = outside.join(format!("tuner-build-{version}"));
    library
        .cargo("metadata")
        .current_dir(&tuner_build)
        .succeeds();
    depend_on(&library, &from_registry);
    library.edit("scale.c", "2 * x[i]", "x[i] + x[i]");
    install_and_export(&library, &["--path", tuner_build.to_str().unwrap()]);
    library.write(
        "src/lib.rs",
        library.read("src/main.rs").replace("fn main", "pub fn run"),
    );
    std::fs::remove_file(library.root().join("src/main.rs")).unwrap();
    // The program's build verifies it.
    library.cargo("package").arg("--no-verify").succeeds();
    unpack(target, "shipping-library-0.0.0", outside);

    let program = Project::at("from-packages", outside.join("user/package"))
        .fixture("scale")
        .with_target_of(&library);
    depend_on(&program, &from_registry);
    let dependency = "shipping-library.path = '../../shipping-library-0.0.0'\n";
    program.write("Cargo.toml", program.read("Cargo.toml") + dependency);
    program.edit(
        "src/main.rs",
        "fn main() {",
        "fn main() { shipping_library::run();",
    );
    let outcome = program.cargo("run").succeeds();
    outcome.says("SPIN = 1000, shipped\nSPIN = 1000, tuned");
}

#[test]
fn from_git_the_commands_export_and_a_build_tunes_or_takes_the_bundle() {
    let outside = tempfile::tempdir().unwrap();
    let project = Project::at("from-git", outside.path().join("user/package")).fixture("scale");

    // Cargo keeps a clone of each URL and commit in its home, so both stay the same between runs.
    let origin = Project::new("git-origin").scratch("origin");
    let crates = published_crates(&project);
    let members: Vec<_> = crates.iter().map(|it| &it.folder).collect();
    for folder in &members {
        copy_folder(&repository().join(folder), &origin.join(folder));
    }
    let manifest = project.read(repository().join("Cargo.toml"));
    let (before, rest) = manifest.split_once("\nmembers = [").unwrap();
    let (_, after) = rest.split_once(']').unwrap();
    project.write(
        origin.join("Cargo.toml"),
        format!("{before}\nmembers = {members:?}{after}"),
    );
    project.write(origin.join("Cargo.lock"), project.read("Cargo.lock"));
    project.cargo("metadata").current_dir(&origin).succeeds();
    git(&origin, &["init"]);
    commit_all(&origin);

    let url = format!("file://{}", origin.display());
    project.seed_target("build");
    depend_on(&project, &format!("git = '{url}'"));
    install_and_export(&project, &["--git", &url, "tuner-build"]);
    // Cargo finds every crate in the repository.
    let mut tree = project.cargo("tree");
    let tree = tree.env("CARGO_NET_OFFLINE", "false").succeeds();
    for Crate { name, version, .. } in &crates {
        tree.says(&format!("{name} v{version} ({url}#"));
    }

    // The install has compiled every crate from git, but Cargo cannot reuse that for a dependency.
    // So only tuner-build is compiled again, and the rest are patched to those that are seeded.
    let mut manifest = project.read("Cargo.toml") + &format!("[patch.'{url}']\n");
    for Crate { name, folder, .. } in crates.iter().filter(|it| it.name != "tuner-build") {
        manifest += &format!("{name}.path = '{}'\n", repository().join(folder).display());
    }
    project.write("Cargo.toml", manifest);
    let run = || {
        project
            .cargo("run")
            .env("CARGO_NET_OFFLINE", "false")
            .succeeds()
    };
    run().says("SPIN = 1000, shipped");
    assert!(project.read("Cargo.lock").contains("git+file://"));
    project.edit("scale.c", "2 * x[i]", "x[i] + x[i]");
    run().says("SPIN = 1000, tuned");
}
