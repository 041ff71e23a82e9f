//! Headers outside the package: a change measures again, by whatever way the compiler reached them.

use std::path::PathBuf;

use crate::harness::{Project, Report, Run, files_in};

const FAST: &str = "#define BEST 1000\n";
const OTHER: &str = "#define BEST 100000\n";

/// fixtures/scale, where the config `BEST` wins and `prelude` comes first. The folder beside the
/// package has best.h.
fn package(name: &str, prelude: &str) -> (Project, PathBuf) {
    let project = Project::new(name).fixture("scale");
    project.edit("scale.c", "void", &format!("{prelude}\nvoid"));
    let spin = "spin(SPIN == 400000 ? 400000 : SPIN == BEST ? 0 : 800000)";
    project.edit("scale.c", "spin(SPIN)", spin);
    let outside = project.scratch("outside");
    project.write(outside.join("best.h"), FAST);
    (project, outside)
}

fn with_cpath(name: &str, prelude: &str) -> (Project, PathBuf) {
    let (project, outside) = package(name, prelude);
    (project.env("CPATH", &outside), outside)
}

#[track_caller]
fn assert_retunes(project: &Project, measured: usize, winner: &str) {
    let report = project.retune();
    assert_eq!(report.measured, measured, "{report:#?}");
    assert_eq!(report.kernel("scale").winner("SPIN"), winner);
}

fn stale(report: &Report) -> String {
    report.kernel("scale").rest["stale"].to_string()
}

#[track_caller]
fn assert_follows(project: &Project, header: PathBuf) {
    assert_retunes(project, 3, "1000");
    let build = project.build_script().succeeds();
    build.says(&format!("rerun-if-changed={}\n", header.display()));

    let digest = |code: String| Some(code.lines().find(|it| it.contains(" HEADERS:"))?.to_owned());
    let built_with = digest(project.generated()).unwrap();

    project.write(&header, OTHER);
    let status = project.status();
    assert_eq!(status.kernel("scale").origin, "default");
    assert!(stale(&status).contains("best.h changed"), "{status:#?}");
    assert_retunes(project, 3, "100000");
    assert_retunes(project, 0, "100000");
    project.build_script().succeeds();
    assert_ne!(digest(project.generated()).unwrap(), built_with);
    project.write(&header, FAST);
    assert_retunes(project, 0, "1000");
}

#[test]
fn a_header_in_cpath_is_followed() {
    let (project, outside) = with_cpath("outside-cpath", "#include <best.h>");
    assert_follows(&project, outside.join("best.h"));
    let build = project.build_script().succeeds();
    build.says("rerun-if-env-changed=CPATH");
}

#[test]
fn a_header_that_a_macro_names_in_a_system_folder_of_cflags_is_followed() {
    let (project, outside) = package("outside-cflags", "#define NAME <best.h>\n#include NAME");
    let project = project.env("CFLAGS", format!("-MMD -isystem {}", outside.display()));
    assert_follows(&project, outside.join("best.h"));
}

#[test]
fn a_header_that_a_flag_includes_is_followed() {
    let (project, outside) = package("outside-forced", "");
    let header = outside.join("best.h");
    let project = project.env("CFLAGS", format!("-include {}", header.display()));
    assert_follows(&project, header);
}

#[test]
fn a_header_that_the_default_does_not_read_is_followed() {
    let prelude = "#if SPIN != 400000\n#include <best.h>\n#else\n#define BEST 0\n#endif";
    let (project, outside) = with_cpath("outside-some-configs", prelude);
    assert_follows(&project, outside.join("best.h"));
}

#[test]
fn a_config_that_a_header_broke_is_tried_again() {
    let prelude = "#include <best.h>\n#if SPIN == 1000\n#include <extra.h>\n#endif";
    let (project, outside) = with_cpath("outside-broken", prelude);
    for extra in ["#error not yet\n", "#include <deeper.h>\n"] {
        project.write(outside.join("extra.h"), extra);
        assert_retunes(&project, 3, "400000");
    }
    assert_retunes(&project, 0, "400000");
    project.write(outside.join("deeper.h"), "");
    assert_retunes(&project, 3, "1000");
}

#[test]
fn the_content_counts_and_not_the_folder() {
    let (project, outside) = with_cpath("outside-moved", "#include <best.h>");
    assert_retunes(&project, 3, "1000");
    let (first, moved) = (project.scratch("first"), project.scratch("moved here"));
    std::fs::rename(outside, &moved).unwrap();
    let project = project.env("CPATH", std::env::join_paths([&first, &moved]).unwrap());
    assert_retunes(&project, 0, "1000");

    project.build_script().succeeds();
    project.write(first.join("best.h"), OTHER);
    let watched = files_in(&project.out_dir().join("watched"));
    assert!(watched.values().any(|bytes| bytes == OTHER.as_bytes()));
    assert_retunes(&project, 3, "100000");
}

#[test]
fn a_bundle_is_used_wherever_the_headers_are_the_same() {
    let prelude = "#if SPIN != 400000\n#include <best.h>\n#else\n#define BEST 0\n#endif";
    let (project, outside) = with_cpath("outside-bundle", prelude);
    project.retune();
    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    let moved = project.scratch("moved");
    std::fs::rename(outside, &moved).unwrap();
    let project = project.env("CPATH", &moved);
    project.cli("status").arg("--check").succeeds();
    assert_eq!(project.status().kernel("scale").origin, "shipped");

    project.write(moved.join("best.h"), OTHER);
    let build = project.build_script().succeeds();
    build.says("is stale, and not used: best.h changed");
    project.cli("import").arg("tuned").succeeds();
    assert_retunes(&project, 0, "100000");
    project.write(moved.join("best.h"), FAST);
    assert_eq!(project.status().kernel("scale").origin, "tuned");
    assert_eq!(project.status().kernel("scale").winner("SPIN"), "1000");
}

/// Tunes, and leaves the cache as the first release did: with no list of headers, and no compile
/// that is of use now.
fn tune_as_released(project: &Project) {
    project.retune();
    let journal = project.journal().unwrap();
    let text = project.read(&journal);
    let lines = text.split_inclusive('\n');
    let as_released: String = lines.filter(|it| !it.contains("\"headers\"")).collect();
    assert_ne!(as_released, text);
    project.write(&journal, as_released);
    std::fs::remove_dir_all(project.cache().join("v1/compiles")).unwrap();
}

#[test]
fn a_journal_that_lists_no_headers_is_used_until_its_winner_compiles_differently() {
    let (project, outside) = with_cpath("outside-unlisted", "#include <best.h>");
    tune_as_released(&project);
    assert_retunes(&project, 0, "1000");
    project.write(outside.join("best.h"), OTHER);
    assert_retunes(&project, 3, "100000");
}

#[test]
fn a_journal_that_lists_no_headers_is_kept_if_binaries_differ_from_compile_to_compile() {
    for (name, flags, line) in [
        ("outside-debug", "flags = ['-g']", ""),
        ("outside-date", "", "const char *built = __DATE__;"),
    ] {
        let (project, outside) = with_cpath(name, &format!("#include <best.h>\n{line}"));
        project.edit("tuner.toml", "exhaustive", &format!("{flags}\nexhaustive"));
        let project = project.env("SOURCE_DATE_EPOCH", "1000000");
        tune_as_released(&project);
        let project = project.env("SOURCE_DATE_EPOCH", "2000000");
        project.cli("status").arg("--check").succeeds();
        project.write(outside.join("best.h"), FAST);
        assert_retunes(&project, 0, "1000");
    }
}

#[test]
fn a_journal_that_lists_no_headers_is_kept_if_none_is_newer() {
    let (project, outside) = with_cpath("outside-older", "#include <best.h>\nDATA");
    let data = outside.join("data");
    let line = format!(
        r#"__asm__(".data; .incbin \"{}\"; .text");"#,
        data.display()
    );
    project.edit("scale.c", "DATA", &line);
    project.write(&data, "1");
    tune_as_released(&project);
    project.write(&data, "2");
    assert_retunes(&project, 0, "1000");
}

/// A header's text in which `BEST` depends on `condition`.
fn best_if(condition: &str) -> String {
    format!("#if {condition}\n{OTHER}#else\n{FAST}#endif\n")
}

#[track_caller]
fn assert_follows_presence(project: &Project, header: PathBuf) {
    assert_retunes(project, 3, "1000");
    project.write(&header, OTHER);
    assert!(stale(&project.status()).contains("__has_include(site.h) changed"));
    assert_retunes(project, 3, "100000");
    let build = project.build_script().succeeds();
    build.says(&format!("rerun-if-changed={}\n", header.display()));
    std::fs::remove_file(header).unwrap();
    assert_retunes(project, 0, "1000");
}

#[test]
fn a_header_that_an_outside_header_asks_for_is_followed() {
    let (project, outside) = with_cpath("outside-asks", "#include <best.h>");
    let text = format!("#if __has_include(<site.h>)\n#include <site.h>\n#else\n{FAST}#endif\n");
    project.write(outside.join("best.h"), text);
    assert_follows_presence(&project, outside.join("site.h"));
}

#[test]
fn a_header_that_is_asked_for_beside_another_is_followed() {
    let (project, outside) = with_cpath("outside-asks-beside", "#include <lib/best.h>");
    let text = best_if("__has_include \\\n ( \"site.h\" )");
    project.write(outside.join("lib/best.h"), text);
    assert_follows_presence(&project, outside.join("lib/site.h"));
}

#[test]
fn a_header_that_one_config_asks_for_is_followed() {
    let condition = "SPIN != 400000 && __has_include(<site.h>)";
    let prelude = format!("#if {condition}\n#include <site.h>\n#else\n{FAST}#endif");
    let (project, outside) = with_cpath("outside-asks-some", &prelude);
    assert_follows_presence(&project, outside.join("site.h"));
}

#[test]
fn a_header_that_a_macro_asks_for_is_followed() {
    let prelude = format!(
        "#define HAS(x) __has_include(x)\n{}",
        best_if("HAS(<site.h>)")
    );
    let (project, outside) = with_cpath("outside-asks-macro", &prelude);
    assert_follows_presence(&project, outside.join("site.h"));
}

#[test]
fn a_header_that_is_asked_for_and_never_read_is_followed_by_a_bundle_too() {
    let (project, outside) = with_cpath("outside-asks-only", &best_if("__has_include(<site.h>)"));
    assert_follows_presence(&project, outside.join("site.h"));
    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    assert_eq!(project.status().kernel("scale").origin, "shipped");
    project.write(outside.join("site.h"), "");
    assert_eq!(project.status().kernel("scale").origin, "default");
}

#[test]
fn a_response_file_within_another_is_followed() {
    let (project, outside) = package("outside-response", "");
    let (outer, inner) = (outside.join("outer"), outside.join("inner"));
    let flags = format!("flags = ['@{}']\nexhaustive", outer.display());
    project.edit("tuner.toml", "exhaustive", &flags);
    project.write(&outer, format!("'@{}'\n", inner.display()));
    project.write(&inner, "-DBEST=1000\n");
    assert_retunes(&project, 3, "1000");
    project.write(&inner, "-DBEST=100000\n");
    assert!(stale(&project.status()).contains("inner changed"));
    assert_retunes(&project, 3, "100000");
}

#[test]
fn headers_of_one_name_cannot_trade_contents() {
    let (project, outside) = package("outside-swap", "");
    let [a, b] = ["a/best.h", "b/best.h"].map(|name| outside.join(name));
    let flags = format!("-include {} -include {}", a.display(), b.display());
    let project = project.env("CFLAGS", flags);
    for (first, last, winner) in [(OTHER, FAST, "1000"), (FAST, OTHER, "100000")] {
        project.write(&a, format!("#undef BEST\n{first}"));
        project.write(&b, format!("#undef BEST\n{last}"));
        assert_retunes(&project, 3, winner);
    }
}

#[test]
fn a_header_is_not_covered_by_its_copy_in_another_folder() {
    let prelude = "#if SPIN == 400000\n#include <a/best.h>\n#else\n#include <b/best.h>\n#endif";
    let (project, outside) = with_cpath("outside-copy", prelude);
    project.write(outside.join("a/best.h"), FAST);
    project.write(outside.join("b/best.h"), FAST);
    assert_retunes(&project, 3, "1000");
    project.write(outside.join("b/best.h"), OTHER);
    assert!(stale(&project.status()).contains("b/best.h changed"));
    assert_retunes(&project, 3, "100000");
}

/// Builds a CUDA kernel whose outside header is reached by a macro, before and after a change.
fn assert_cuda_follows(name: &str, reach: impl FnOnce(Project, &str) -> Project) {
    let project = Project::new(name).fixture("scale_cuda").with_toolkit();
    let prelude = "#define NAME <factor.h>\n#include NAME\nextern";
    project.edit("scale.cu", "extern", prelude);
    project.edit("scale.cu", "2 * x", "FACTOR * x");
    let outside = project.scratch("outside");
    let project = reach(project, outside.to_str().unwrap());
    let header = outside.join("factor.h");
    let binaries = |factor| {
        project.write(&header, format!("#define FACTOR {factor}\n"));
        _ = std::fs::remove_dir_all(project.out_dir());
        let build = project.build_script().succeeds();
        build.says(&format!("rerun-if-changed={}\n", header.display()));
        files_in(&project.out_dir().join("binaries"))
    };
    let first = binaries(3);
    assert!(binaries(3) == first);
    assert!(binaries(5) != first);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvcc_follows_a_header_in_its_prepended_flags() {
    assert_cuda_follows("outside-nvcc", |project, folder| {
        project.env("NVCC_PREPEND_FLAGS", format!("-I{folder}"))
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_follows_a_header_that_a_macro_names() {
    assert_cuda_follows("outside-nvrtc", |project, folder| {
        let keys = format!("compiler = 'nvrtc'\ninclude = ['{folder}']\nexhaustive");
        project.edit("tuner.toml", "exhaustive", &keys);
        project
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_changed_header_is_measured_again() {
    let project = Project::new("outside-gpu").fixture("scale_cuda").with_gpu();
    project.edit("scale.cu", "extern", "#include <best.h>\nextern");
    project.edit("scale.cu", "spin(SPIN)", "spin(SPIN == BEST ? 0 : 400000)");
    let outside = project.scratch("outside");
    project.write(outside.join("best.h"), FAST);
    assert_follows(&project.env("CPATH", &outside), outside.join("best.h"));
}
