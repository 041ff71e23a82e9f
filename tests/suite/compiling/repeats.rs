//! Nothing is compiled twice.

use super::{PLAIN, modules, one_kernel, table, take_parses};
use crate::harness::Run;

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_file_of_a_hundred_kernels_is_parsed_as_often_as_one_of_three() {
    for count in [3, 100] {
        let kernel = |at| format!("__global__ void k{at}(float* out) {{ *out = {at}; }}\n");
        let source = String::from_iter((0..count).map(kernel));
        let project = one_kernel(&format!("kernels-{count}"), &source, "");
        let tables = ["k0", "k1", "k2"].map(|name| table(name, "compiler = 'nvcc'"));
        project.write("tuner.toml", tables.concat());
        project.build_script().succeeds();
        assert_eq!(take_parses(&project).len(), 1, "of {count} kernels");
        assert_eq!(modules(&project).len(), 3);
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_neither_status_nor_a_new_fill_compiles_again() {
    // NVRTC refuses this header, and is not asked again either.
    let project = one_kernel("no-repeats", &format!("#include <fcntl.h>\n{PLAIN}"), "");
    project.build_script().succeeds();
    assert_eq!(take_parses(&project).len(), 1);

    project.cli("status").succeeds();
    project.edit("tuner.toml", "len = 1", "len = 2, fill = 7");
    project.build_script().succeeds();
    assert_eq!(take_parses(&project), [""; 0]);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_mistake_in_the_source_is_not_tried_on_every_target() {
    let project = one_kernel("one-mistake", &PLAIN.replace("= 1", "= slip"), "");
    project.build_script().fails().says("slip");
    assert_eq!(take_parses(&project).len(), 1);

    // The newest target tells whether it is only the oldest that lacks something.
    project.edit("tuner.toml", "grid", "compiler = 'nvcc'\ngrid");
    project.build_script().fails().says("slip");
    assert!(take_parses(&project).len() <= 2);
}
