//! Unusual file names, byte order marks and CRLF line ends.

use crate::harness::{Project, Run};

/// Moves a fixture's source to an awkward path, and saves every file as a Windows editor would.
fn save_awkwardly(project: &Project, source: &str) {
    let folder = "my kernels/größe 尺寸";
    project.edit("tuner.toml", source, &format!("{folder}/ré {source}"));
    for (from, to) in [
        ("tuner.toml", "tuner.toml".to_owned()),
        (source, format!("{folder}/ré {source}")),
        ("spin.h", format!("{folder}/spin.h")),
    ] {
        let text = project.read(from).replace('\n', "\r\n");
        std::fs::remove_file(project.root().join(from)).unwrap();
        project.write(to, format!("\u{feff}{text}"));
    }
}

#[test]
fn boms_crlf_spaces_and_accents_build_and_run() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("mes données/naïve \"package\"");
    let project = Project::at("awkward-paths", root).fixture("scale");
    save_awkwardly(&project, "scale.c");
    project.cargo("run").succeeds().says("SPIN = 1000, tuned");
}

#[test]
fn line_ends_and_the_checkouts_path_do_not_change_a_key() {
    let clean = Project::new("saved-clean").fixture("scale");
    assert_eq!(clean.retune().measured, 3);

    let windows = Project::new("saved-windows")
        .fixture("scale")
        .env("TUNER_CACHE_DIR", clean.cache());
    for file in ["tuner.toml", "scale.c", "spin.h"] {
        let text = windows.read(file).replace('\n', "\r\n");
        windows.write(file, format!("\u{feff}{text}"));
    }
    let report = windows.retune();
    assert_eq!(report.measured, 0);
    assert_eq!(report.kernel("scale").origin, "tuned");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_boms_crlf_spaces_and_accents_compile() {
    let project = Project::new("awkward-cuda")
        .fixture("scale_cuda")
        .with_toolkit();
    save_awkwardly(&project, "scale.cu");
    project.build_script().succeeds();
    assert!(project.generated().contains("include_bytes!"));
}
