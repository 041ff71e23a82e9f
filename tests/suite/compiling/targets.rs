//! Which architectures a kernel is compiled for.

use super::{PLAIN, module, modules, one_kernel, with_each_compiler};
use crate::harness::{Run, files_in};

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_portable_ptx_is_for_the_oldest_target_that_assembles() {
    let source =
        "__global__ void k(float* out) { asm volatile(\"cp.async.wait_all;\"); *out = 1; }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("cp-async-{name}"), source, line);
        project.build_script().succeeds();
        assert!(module(&project).contains(".target sm_80"));
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_need_for_sm_90a_is_found_by_compiling() {
    // No search of the text finds the instruction.
    let hidden = "__global__ void k(float* out) {\n\
        asm volatile(\"wg\" \"mma.fence.sync.aligned;\"); *out = 1; }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("hidden-90a-{name}"), hidden, line);
        let project = project.env("TUNER_ARCHS", "90");
        project.build_script().succeeds();
        assert!(module(&project).contains(".target sm_90a"));
        assert!(project.generated().contains("\"sm_90a\""));
    });

    let mentioned = format!("// One day, use wgmma.mma_async here.\n{PLAIN}");
    let project = one_kernel("mentioned-90a", &mentioned, "").env("TUNER_ARCHS", "90");
    project.build_script().succeeds();
    assert!(module(&project).contains(".target sm_75"));
    assert!(!project.generated().contains("sm_90a"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_gpu_that_is_newer_than_the_toolkit_gets_ptx() {
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("newer-gpu-{name}"), PLAIN, line);
        let project = project.env("TUNER_ARCHS", "150");
        project.build_script().succeeds();
        let embedded = files_in(&project.out_dir().join("binaries"));
        assert_eq!((modules(&project).len(), embedded.len()), (2, 2));
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_kernel_for_only_such_a_gpu_blames_the_toolkit_and_the_build_goes_on() {
    let project = one_kernel("only-newer-gpu", PLAIN, "min_sm = 150");
    let outcome = project.build_script().succeeds();
    outcome.says("install a newer CUDA toolkit");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_dropped_architecture_names_the_last_toolkit_that_has_it() {
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("dropped-arch-{name}"), PLAIN, line);
        let outcome = project.build_script().env("TUNER_ARCHS", "61").outcome();
        // CUDA 12 has it.
        if outcome.status.success() {
            assert!(project.generated().contains("\"sm_61\""));
        } else {
            outcome.says("CUDA 12.9 is the last");
        }
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_newer_target_is_tried_after_nvrtc_missed_a_header() {
    let source = "__global__ void k(float* out) { *out = __reduce_add_sync(~0u, threadIdx.x); }\n\
        #include <fcntl.h>\n";
    let project = one_kernel("target-after-header", source, "");
    project.build_script().succeeds();
    assert!(module(&project).contains(".target sm_80"));
}
