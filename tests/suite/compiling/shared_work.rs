//! Precompiled headers, and many configs in one compile.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{has_cub_for_nvrtc, one_kernel, take_parses, with_each_compiler};
use crate::harness::{Project, Run, files_in, toolkit};

/// What came of one config.
#[derive(Debug, Deserialize)]
struct Made {
    config: String,
    error: Option<String>,
    /// The PTX, or nothing for a cubin.
    ptx: Option<String>,
    symbol: Option<String>,
    machine_code: Option<String>,
    registers: Option<u32>,
}

/// Compiles all configs for `target` as a search would.
fn compile_all(project: &Project, target: &str) -> BTreeMap<String, Made> {
    project.build_script().succeeds();
    take_parses(project);
    let mut files = files_in(&project.out_dir()).into_keys();
    let plan = files.find(|it| it.extension() == Some("json".as_ref()));
    let mut command = project.command(env!("CARGO_BIN_EXE_test-compile-all"));
    command.arg(project.out_dir().join(plan.unwrap()));
    let outcome = command.arg(project.cache()).arg(target).succeeds();
    let all = outcome.stdout.lines().map(serde_json::from_str::<Made>);
    all.map(Result::unwrap)
        .map(|made| (made.config.clone(), made))
        .collect()
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_instance_that_does_not_compile_takes_no_other_with_it() {
    let source = "template <int N> __global__ void k(float* out) {\n\
        static_assert(N != 3, \"not three\"); *(int*)out = 1000 + N; }";
    with_each_compiler(|name, line| {
        let values = "params.N = { values = [1, 2, 3, 4, 5, 6, 7, 8, 9], default = 1 }";
        let more = format!("{line}entry = 'k<N>'\n{values}");
        let project = one_kernel(&format!("batch-{name}"), source, &more);
        let all = compile_all(&project, "compute_80");
        for n in 1..=9 {
            let made = &all[&format!("N = {n}")];
            if n == 3 {
                assert!(made.error.as_ref().unwrap().contains("not three"));
                continue;
            }
            let (ptx, symbol) = (made.ptx.as_ref().unwrap(), made.symbol.as_ref().unwrap());
            assert!(symbol.contains(&format!("Li{n}E")), "{made:?}");
            let mut entries = ptx.lines().filter(|line| line.contains(".entry"));
            assert!(entries.all(|line| line.contains(symbol)), "{ptx}");
            assert!(ptx.contains(&format!(" 100{n};")), "{ptx}");
        }
        assert!(take_parses(&project).len() < 9, "there was no batch");
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_instance_that_takes_minutes_does_not_hold_up_its_batch() {
    let source = "template <int N> __global__ void k(float* out) { *out = N; }";
    let more =
        "compiler = 'nvcc'\nentry = 'k<N>'\nparams.N = { values = [1, 2, 3, 4], default = 1 }";
    let project = one_kernel("slow-batch", source, more);
    // Only a batch is slow, so that every config still ends.
    let (nvcc, log) = (toolkit().join("bin/nvcc"), project.scratch("slow.log"));
    let text = format!(
        "if grep -qs tuner_entry_1 tuner_unit.cu; then\n\
         echo started >> {log:?}; sleep 120; echo ended >> {log:?}\nfi\nexec {nvcc:?} \"$@\""
    );
    let slow = project.script("slow-nvcc", &text);
    let project = project.env("NVCC", slow);
    let all = compile_all(&project, "sm_80");
    assert!(all.values().all(|made| made.error.is_none()), "{all:?}");
    assert!(!project.read(log).contains("ended"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_each_config_gets_its_own_macros_after_shared_headers() {
    let source = "#include <cuda_fp16.h>\n#include <stdint.h>\n\
        template <int N> __global__ void k(float* out) {\n\
        *(int32_t*)out = 1000 * N + 100 * WIDE + 10 * FLAG + sizeof(__half); }";
    with_each_compiler(|name, line| {
        let more = format!(
            "{line}entry = 'k<N>'\nflags = ['-DFLAG=${{F}}']\n\
             params.N = {{ values = [1, 2], default = 1 }}\n\
             params.WIDE = {{ values = [3, 4], default = 3 }}\n\
             params.F = {{ values = [5, 6], default = 5 }}"
        );
        let project = one_kernel(&format!("own-macros-{name}"), source, &more);
        let all = compile_all(&project, "compute_80");
        assert_eq!(all.len(), 8);
        assert_each_writes_its_values(&all);
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_an_overridden_definition_may_stand_before_shared_headers() {
    let source = "#define WIDE 9\n#include <cuda_fp16.h>\nconstexpr int DEEP = 9;\n\
        __global__ void k(float* out) { *(int*)out = 100 * WIDE + 10 * DEEP + sizeof(__half); }";
    let more = "params.WIDE = { values = [1, 2], default = 1, override = true }\n\
        params.DEEP = { values = [3, 4], default = 3, override = true }";
    let project = one_kernel("override-shared", source, more);
    // A plan's file has no sources, so the compiles read what the spec's reader makes of this one.
    project.build_script().succeeds();
    project.edit("k.cu", "WIDE 9", "WIDE TUNER_WIDE");
    project.edit("k.cu", "DEEP = 9", "DEEP = TUNER_DEEP");
    let all = compile_all(&project, "compute_80");
    assert_eq!(all.len(), 4);
    assert_each_writes_its_values(&all);
}

/// Each kernel must write the number whose digits are its parameters, and then a 2.
fn assert_each_writes_its_values(all: &BTreeMap<String, Made>) {
    for (config, made) in all {
        let digits = String::from_iter(config.chars().filter(char::is_ascii_digit));
        let ptx = made.ptx.as_ref().unwrap_or_else(|| panic!("{made:?}"));
        assert!(ptx.contains(&format!(" {digits}2;")), "{config}: {ptx}");
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_tuned_limit_on_registers_holds_with_shared_headers() {
    let source = "#include <cuda_fp16.h>\n__global__ void k(float* out) { float held[64];\n\
        for (int i = 0; i < 64; i++) held[i] = ((volatile float*)out)[i];\n\
        for (int i = 0; i < 64; i++) ((volatile float*)out)[i] = held[63 - i]; }";
    let more = "flags = ['--maxrregcount=${MOST}']\n\
        params.MOST = { values = [32, 48, 128], default = 128 }";
    let all = compile_all(&one_kernel("tuned-registers", source, more), "sm_80");
    let used = [32, 48, 128].map(|most| all[&format!("MOST = {most}")].registers.unwrap());
    assert!(used[0] <= 32 && used[1] <= 48 && used[2] > 64, "{used:?}");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_shared_work_changes_no_machine_code() {
    let source = "#include <cuda_fp16.h>\ntemplate <int N> __global__ void k(float* out) {\n\
        for (int i = 0; i < N; i++) out[i] = hexp(__half(out[i + N])); }";
    with_each_compiler(|name, line| {
        let values = "params.N = { values = [1, 2, 3, 4, 5, 6], default = 5 }";
        let more = format!("{line}entry = 'k<N>'\n{values}");
        let project = one_kernel(&format!("same-code-{name}"), source, &more);
        let together = compile_all(&project, "sm_80");
        let codes = BTreeSet::from_iter(together.values().map(|it| &it.machine_code));
        assert_eq!(codes.len(), 6, "{together:?}");

        std::fs::remove_dir_all(project.cache()).unwrap();
        project.edit("tuner.toml", "[1, 2, 3, 4, 5, 6]", "[5]");
        let alone = compile_all(&project, "sm_80");
        assert_eq!(alone["N = 5"].machine_code, together["N = 5"].machine_code);
    });
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_unused_constants_of_cub_are_dropped_and_the_machine_code_stays() {
    let source = "#include <cub/cub.cuh>\ntemplate <int N> __global__ void k(float* out) {\n\
        using Sum = cub::BlockReduce<float, 32 * N>; __shared__ typename Sum::TempStorage memory;\n\
        *out = Sum(memory).Sum(out[threadIdx.x]); }";
    let [dropped, kept] = [("dropped", ""), ("kept", "'--fmad=true'")].map(|(name, flags)| {
        let values = "params.N = { values = [1, 2, 4], default = 1 }";
        let more = format!("entry = 'k<N>'\nflags = [{flags}]\n{values}");
        let project = one_kernel(&format!("constants-{name}"), source, &more);
        let all = compile_all(&project, "sm_80").into_values();
        let codes = Vec::from_iter(all.map(|it| (it.machine_code.unwrap(), it.registers)));
        let binaries = files_in(&project.cache().join("binaries")).into_values();
        (codes, binaries.map(|it| it.len()).max().unwrap())
    });
    assert_eq!(dropped.0, kept.0);
    if has_cub_for_nvrtc() {
        assert!(dropped.1 * 3 < kept.1, "{dropped:?} {kept:?}");
    }
}
