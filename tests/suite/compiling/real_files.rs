//! Files as their authors wrote them for nvcc, and which headers see a parameter.

use super::{PLAIN, has_cub_for_nvrtc, module, one_kernel, take_parses, with_each_compiler};
use crate::harness::Run;

const WITH_HOST_CODE: &str = r#"
#include <stdint.h>
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <limits>
#include <type_traits>
#include <vector>
#include <cuda_runtime.h>

#define CHECK(call) do { if (call) { fprintf(stderr, "failed\n"); exit(1); } } while (0)

constexpr uint32_t twice(uint32_t n) { return 2 * n; }

template <class T> __global__ void k(T* out) {
    static_assert(std::is_same<T, float>::value, "floats only");
    const auto clamp = [](T x) { return std::min(x, FLT_MAX); };
    if (std::isnan(*out)) printf("%d\n", INT32_MAX);
    *out = clamp(*out * twice(21)) + std::numeric_limits<T>::epsilon();
}

extern "C" void launch(const std::vector<float*>& all, cudaStream_t stream) {
    for (float* out : all) k<<<1, 1, 0, stream>>>(out);
    CHECK(cudaGetLastError());
}
"#;

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_takes_system_headers_helpers_and_a_launcher() {
    let more = "entry = 'k<float>'\nflags = ['--expt-relaxed-constexpr']";
    let project = one_kernel("real-file", WITH_HOST_CODE, more);
    project.build_script().succeeds();
    assert_eq!(take_parses(&project), [""; 0]);
    assert!(module(&project).contains("0f42280000"), "no factor of 42");
    assert!(project.generated().contains("floats only"), "no source");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_takes_infinity_and_the_toolkits_own_cpp_headers() {
    let source = "#include <cooperative_groups.h>\n#include <cuda/std/limits>\n\
        __global__ void k(float* out) { constexpr float least = -INFINITY;\n\
        out[0] = least; out[1] = NAN; out[2] = HUGE_VAL; }";
    let project = one_kernel("infinity", source, "compiler = 'nvrtc'");
    project.build_script().succeeds();
    let ptx = module(&project);
    for bits in [f32::NEG_INFINITY.to_bits(), f32::INFINITY.to_bits()] {
        assert!(ptx.contains(&(bits as i32).to_string()), "{ptx}");
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_error_keeps_its_line_though_host_code_is_left_out() {
    let source = WITH_HOST_CODE.to_owned() + "__device__ int late() { return slip; }\n";
    let more = "entry = 'k<float>'\ncompiler = 'nvrtc'";
    let place = format!("k.cu({})", source.lines().count());
    let project = one_kernel("real-error", &source, more);
    project.build_script().fails().says(&place).says("slip");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_device_code_that_looks_like_host_code_still_compiles() {
    let source = "constexpr int cudaLanes = 32;\n#define GPU __attribute__((device))\n\
        GPU int lanes() { return cudaLanes; }\n__global__ void k(float* out) { *out = lanes(); }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("looks-host-{name}"), source, line);
        project.build_script().succeeds();
        assert!(module(&project).contains("1107296256"), "no 32.0");
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvcc_is_the_fallback_and_the_log_says_why() {
    let project = one_kernel("fallback", &format!("#include <fcntl.h>\n{PLAIN}"), "");
    project.build_script().succeeds();
    assert_eq!(take_parses(&project).len(), 1);
    // The second build takes the choice and its reason from the cache.
    for _ in 0..2 {
        let log = project.read(project.out_dir().join("tuner.log"));
        assert!(log.contains("by nvcc") && log.contains("fcntl.h"), "{log}");
        project.build_script().succeeds();
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_parameter_may_have_a_name_that_cub_uses() {
    let source = "#include <cub/block/block_reduce.cuh>\n__global__ void k(float* out) {\n\
        using Reduce = cub::BlockReduce<float, BLOCK_THREADS>;\n\
        __shared__ typename Reduce::TempStorage storage;\n*out = Reduce(storage).Sum(*out); }";
    with_each_compiler(|name, line| {
        let line = if has_cub_for_nvrtc() { line } else { "" };
        let more = format!("{line}params.BLOCK_THREADS = {{ values = [64, 128], default = 64 }}");
        let project = one_kernel(&format!("cub-name-{name}"), source, &more);
        project.build_script().succeeds();
        assert!(module(&project).contains("shfl.sync"));
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_toolkit_sees_only_a_parameter_with_define() {
    let source = "#include <cuda/std/version>\n#include <cuda_pipeline_helpers.h>\n\
        __global__ void k(float* out) { *out = _CUDA_PIPELINE_HELPERS_H_;\n\
        #ifdef _CUDA_PIPELINE_NAMESPACE\n#error the header was read\n#endif\n}";
    // The parameter is the header's include guard.
    let more = "params._CUDA_PIPELINE_HELPERS_H_ = { values = [1, 2], default = 1 }";
    let project = one_kernel("toolkit-macro", source, more);
    project.build_script().fails().says("the header was read");
    project.edit("tuner.toml", "default = 1", "default = 1, define = true");
    project.build_script().succeeds();
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_outside_header_sees_the_parameters_that_it_names() {
    let source = "#include <outside.h>\n__global__ void k(float* out) { *out = WIDE + DEEP; }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("outside-macro-{name}"), source, line);
        let header = project.scratch("include/outside.h");
        project.write(&header, "static_assert(WIDE == 3, \"it is hidden\");\n");
        let more = format!(
            "include = [{:?}]\nparams.WIDE = {{ values = [3, 4], default = 3 }}\n\
             params.DEEP = {{ values = [5, 6], default = 5 }}\ngrid",
            header.parent().unwrap()
        );
        project.edit("tuner.toml", "grid", &more);
        project.build_script().succeeds();
        assert!(module(&project).contains("1090519040"), "no 8.0");
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_outside_header_sees_a_parameter_through_the_packages_macro_or_header() {
    let source = "#define LIBRARY_WIDE (WIDE + 1)\n#include <outside.h>\n\
        __global__ void k(float* out) { *out = 1; }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("outside-indirect-{name}"), source, line);
        let header = project.scratch("include/outside.h");
        let text = "#include <settings.h>\n#if LIBRARY_WIDE != 4\n#error it is hidden\n#endif\n";
        project.write(&header, text);
        project.write("own/settings.h", "static_assert(DEEP == 5, \"\");\n");
        let more = format!(
            "include = [{:?}, 'own']\nparams.WIDE = {{ values = [3, 4], default = 3 }}\n\
             params.DEEP = {{ values = [5, 6], default = 5 }}\ngrid",
            header.parent().unwrap()
        );
        project.edit("tuner.toml", "grid", &more);
        project.build_script().succeeds();
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_include_may_pass_through_a_folder_with_no_used_header() {
    let source = "#include \"sub/../a.h\"\n__global__ void k(float* out) { *out = VALUE; }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("detour-{name}"), source, line);
        project.write("a.h", "#define VALUE 8\n");
        project.write("sub/unused.txt", "");
        project.build_script().succeeds();
        assert!(module(&project).contains("1090519040"), "no 8.0");
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_file_with_no_header_still_has_textures() {
    let source = "__device__ cudaTextureObject_t image;\n\
        __global__ void k(float* out) { *out = tex2D<float>(image, 0, 0); }";
    let project = one_kernel("textures", source, "compiler = 'nvrtc'");
    project.build_script().succeeds();
    assert!(module(&project).contains("tex.2d"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_call_hides_its_parameters_too_and_gets_the_target_that_it_needs() {
    let source = "#include <cub/block/block_reduce.cuh>\n__global__ void kernel(float* out) {\n\
        asm volatile(\"wg\" \"mma.fence.sync.aligned;\"); *out = BLOCK_THREADS; }\n\
        void k(float* out) { kernel<<<1, 128>>>(out); }";
    let more = "call = 'k'\nmin_sm = 90\nparams.BLOCK_THREADS = { values = [1, 2], default = 1 }";
    let project = one_kernel("call-hides", source, more);
    project.edit("tuner.toml", "grid = 1\nblock = 1\n", "");
    project.build_script().succeeds();
    let parses = take_parses(&project);
    assert!(parses.last().unwrap().contains("compute_90a"), "{parses:?}");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_systems_macros_mean_to_nvrtc_what_they_do_to_nvcc() {
    let source = "#define NDEBUG\n#include <assert.h>\n#include <limits.h>\n#include <stdint.h>\n\
        #if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ || UINTPTR_MAX != UINT64_MAX || LONG_MAX < INT_MAX\n\
        #error another machine\n#endif\nstruct Block { __extension__ union { int a; }; };\n\
        __global__ void k(float* out) { assert(*out > 0); *out = M_E; }";
    with_each_compiler(|name, line| {
        let project = one_kernel(&format!("system-macros-{name}"), source, line);
        project.build_script().succeeds();
        assert!(!module(&project).contains("__assertfail"));
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_struct_with_a_complex_number_keeps_its_size() {
    let source = "#include <complex>\nstruct Pair { float a; std::complex<float> z; };\n\
        __global__ void k(float* out) { *(int*)out = 1000 + sizeof(Pair); }";
    let project = one_kernel("complex", source, "");
    project.build_script().succeeds();
    assert!(module(&project).contains(" 1012;"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_has_the_parts_of_std_that_nvcc_includes_by_itself() {
    let source = "template <class T> __global__ void k(T* out) {\n\
        if constexpr (std::is_same_v<T, float>) *out = std::min(*out, std::numeric_limits<T>::max()); }";
    with_each_compiler(|name, line| {
        let more = format!("{line}entry = 'k<float>'\nflags = ['--expt-relaxed-constexpr']");
        let project = one_kernel(&format!("implicit-std-{name}"), source, &more);
        project.build_script().succeeds();
    });
}
