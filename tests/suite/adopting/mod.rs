//! The steps of docs/adopting.md, and tuning beside a project's own build steps.

mod init;
mod launch_sites;
mod sanitize;
mod t1;

use crate::harness::{Project, Run, repository, toolkit};

/// The file name and the text of each code block in the guide whose first line names a file.
fn files_of_the_guide() -> Vec<(String, String)> {
    let page = std::fs::read_to_string(repository().join("docs/adopting.md")).unwrap();
    let file = |block: &str| {
        let (_, code) = block.split_once('\n')?;
        let first = code.lines().next()?;
        let name = first.strip_prefix("// ").or(first.strip_prefix("# "))?;
        Some((name.to_owned(), code.to_owned()))
    };
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(file)
        .collect()
}

/// The guide's project, before its static library is added.
fn guide_project(name: &str) -> Project {
    let project = Project::new(name).with_cudarc().with_toolkit();
    for (name, code) in &files_of_the_guide()[..4] {
        project.write(name, code);
    }
    project
}

fn add_cc(project: &Project) {
    project.edit(
        "Cargo.toml",
        "[build-dependencies]",
        "[build-dependencies]\ncc = '1'",
    );
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_guide_compiles() {
    let project = guide_project("guide").env("NVCC", toolkit().join("bin/nvcc"));
    project
        .cargo("check")
        .succeeds()
        .never_says("changes nothing");

    let files = files_of_the_guide();
    assert_eq!(files.len(), 6);
    files[4..]
        .iter()
        .for_each(|(name, code)| project.write(name, code));
    add_cc(&project);
    project.cargo("check").succeeds().never_says("tuned.h");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_it_builds_beside_a_users_own_cudarc() {
    let project = guide_project("own-cudarc");
    project.edit(
        "src/main.rs",
        "tuner_runtime::cuda_context(0)",
        "cudarc::driver::CudaContext::new(0)",
    );
    let manifest = project.read("Cargo.toml");
    for features in [
        "'dynamic-linking', 'cuda-13000'",
        "'dynamic-loading', 'cuda-12040'",
    ] {
        let cudarc = format!(
            "cudarc = {{ version = '0.19', default-features = false, features = ['std', 'driver', {features}] }}\n"
        );
        project.write("Cargo.toml", manifest.clone() + &cudarc);
        project.cargo("check").succeeds();
    }
}

#[test]
fn a_static_library_selects_the_same_configs_as_rust() {
    let project = Project::new("static-library").fixture("static_library");
    add_cc(&project);
    project.cargo("run").succeeds().says("[1, 8, 8, 2, 2, 32]");
    assert_eq!(
        project.read("../runs"),
        "run\n",
        "workers must not run the rest of build.rs"
    );
}

#[test]
fn a_parameter_that_changes_no_binary_gets_one_warning() {
    let project = Project::new("idle-parameters").fixture("scale");
    let more = "#define FIXED 1\n#if 0\nDEAD\n#endif\nvoid scale";
    project.edit("scale.c", "void scale", more);
    project.edit(
        "scale.c",
        "spin(SPIN)",
        "spin(SPIN + (SPIN > 1000) * RARELY)",
    );
    project.edit("tuner.toml", "1000, 100000, 400000", "1000, 400000");
    let params = ["FIXED", "DEAD", "RARELY"]
        .map(|name| format!("{name} = {{ values = [1, 2], default = 1 }}\n"));
    project.write("tuner.toml", project.read("tuner.toml") + &params.concat());

    for outcome in [
        project.build_script().succeeds(),
        project.cli("retune").succeeds(),
    ] {
        let text = outcome.stdout.clone() + &outcome.stderr;
        let warned = |name| {
            text.matches(&format!(
                "parameter `{name}` of kernel `scale` changes nothing"
            ))
            .count()
        };
        assert_eq!(
            ["FIXED", "DEAD", "RARELY", "SPIN"].map(warned),
            [1, 1, 0, 0],
            "{outcome}"
        );
        outcome.says("1, 2 gave the same binary");
    }
}
