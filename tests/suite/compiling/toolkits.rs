//! CUDA toolkits as they are found: behind wrappers, with flags in variables, and in other layouts.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::{PLAIN, module, one_kernel, take_parses};
use crate::harness::{Project, Run, toolkit};

const WITH_HALVES: &str =
    "#include <cuda_fp16.h>\n__global__ void k(float* out) { *out = __half(*out); }\n";

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvcc_may_follow_a_wrapper() {
    for wrapper in ["sccache", "any-wrapper"] {
        let project = one_kernel(&format!("nvcc-{wrapper}"), PLAIN, "compiler = 'nvcc'");
        let path = project.script(wrapper, "exec \"$@\"");
        let project = project.env("NVCC", format!("{} nvcc", path.display()));
        project.build_script().succeeds();
        assert!(module(&project).contains(".entry"));
    }
}

#[test]
fn sccache_is_never_started_with_a_temporary_folder_that_is_removed() {
    let project = Project::new("sccache-tmpdir").fixture("scale");
    let (log, lasting) = (project.scratch("folders"), project.scratch("tmp"));
    fs::create_dir(&lasting).unwrap();
    let text = format!("echo \"$TMPDIR\" >> {log:?}; exec \"$@\"");
    let sccache = project.script("sccache", &text);
    let project = project.env("CC", format!("{} cc", sccache.display()));
    let project = project.env("TMPDIR", &lasting);
    assert_eq!(project.retune().kernel("scale").winner("SPIN"), "1000");
    let folders = project.read(log);
    assert!(folders.lines().count() > 2);
    assert!(
        folders.lines().all(|it| Path::new(it) == lasting),
        "{folders}"
    );
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_host_compiler_in_the_prepended_flags_is_the_one_that_runs() {
    let project = one_kernel("prepended-ccbin", PLAIN, "compiler = 'nvcc'");
    let log = project.scratch("host.log");
    let host = project.script("g++", &format!("echo \"$*\" >> {log:?}; exec g++ \"$@\""));
    let project = project.env("NVCC_PREPEND_FLAGS", format!(" -ccbin {}", host.display()));
    let project = project.env("CXX", "no-such-compiler");
    project.build_script().succeeds();
    assert!(project.read(log).contains("tuner_unit.cu"));
    assert!(!take_parses(&project)[0].contains("-ccbin"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_target_in_nvccs_variables_is_ignored() {
    let source = format!("static_assert(KEPT, \"\");\n{PLAIN}");
    let project = one_kernel("targets-in-variables", &source, "compiler = 'nvcc'");
    let nvcc = format!("{} -arch=sm_86", toolkit().join("bin/nvcc").display());
    let project = project
        .env("NVCC", nvcc)
        .env("NVCC_PREPEND_FLAGS", "-arch sm_89");
    let project = project.env(
        "NVCC_APPEND_FLAGS",
        "-gencode arch=compute_80,code=sm_80 -DKEPT",
    );
    project.build_script().succeeds();
    assert!(module(&project).contains(".target sm_75"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_host_compiler_that_nvcc_refuses_is_blamed_and_hides_no_mistake() {
    let project = one_kernel("too-new-gcc", PLAIN, "compiler = 'nvcc'");
    let too_new = project.script("g++-99", "exec g++ -U__GNUC__ -D__GNUC__=99 \"$@\"");
    let project = project.env("NVCC_CCBIN", too_new);
    let outcome = project.build_script().succeeds();
    outcome.says("even an empty file").says("unsupported GNU");

    project.edit("tuner.toml", "compiler = 'nvcc'", "");
    project.write("k.cu", PLAIN.replace('1', "misspelt"));
    let outcome = project.build_script().fails();
    outcome.says("\"misspelt\" is undefined");
    project.write("k.cu", format!("#include <fcntl.h>\n{PLAIN}"));
    let outcome = project.build_script().fails();
    outcome.says("options for nvcc: nvcc cannot compile even an empty file");
}

/// The toolkit's folder of this name, in conda's layout or in that of NVIDIA's installer.
fn part(name: &str) -> PathBuf {
    let folder = toolkit().join(format!("targets/{ARCH}-linux")).join(name);
    folder.canonicalize().unwrap()
}

/// Gives `folder` NVRTC's libraries as files of its own, so that no link leads back to the toolkit.
fn install_nvrtc(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    for file in part("lib").read_dir().unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        let is_wanted = name.starts_with("libnvrtc.so.") || name.contains("-builtins.so.");
        let (from, to) = (file.path().canonicalize().unwrap(), folder.join(name));
        if is_wanted && fs::hard_link(&from, &to).is_err() {
            fs::copy(from, to).unwrap();
        }
    }
}

fn install_headers(root: &Path) {
    fs::create_dir_all(root).unwrap();
    symlink(part("include"), root.join("include")).unwrap();
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_from_pips_wheels_finds_their_headers() {
    let layouts = [("cuda_nvrtc", "cuda_runtime"), ("cu13", "cu13")];
    for (own, of_headers) in layouts {
        let project = one_kernel(&format!("pip-{own}"), WITH_HALVES, "");
        let packages = project.scratch("site-packages/nvidia");
        install_nvrtc(&packages.join(own).join("lib"));
        let project = project.env("CUDA_HOME", packages.join(own));
        let project = project.env_remove("NVCC");
        let outcome = project.build_script().fails();
        outcome.says("cuda_fp16.h").says("with pip");

        install_headers(&packages.join(of_headers));
        project.build_script().succeeds();
        assert!(module(&project).contains("cvt.rn.f16.f32"));
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_is_found_in_debians_layout() {
    let project = one_kernel("debian-layout", WITH_HALVES, "compiler = 'nvrtc'");
    let usr = project.scratch("usr");
    install_nvrtc(&usr.join(format!("lib/{ARCH}-linux-gnu")));
    install_headers(&usr);
    let project = project.env("CUDA_HOME", usr);
    project.build_script().succeeds();
    assert!(module(&project).contains("cvt.rn.f16.f32"));
}
