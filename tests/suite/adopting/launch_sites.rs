//! `init`, where a file launches its own kernels, and where it does not.

use crate::harness::{Project, Run};

/// The draft for `source`. With its holes filled, the spec must be valid.
fn draft(name: &str, source: &str) -> String {
    let project = Project::new(&format!("init-{name}"));
    project.write("kernels.cu", source);
    project.cli("init").arg("kernels.cu").succeeds();
    let spec = project.read("tuner.toml");
    project.write("tuner.toml", spec.replace("\"TODO\"", "4"));
    project.status();
    spec
}

/// The line of `spec` that has `part`.
#[track_caller]
fn line<'a>(spec: &'a str, part: &str) -> &'a str {
    let found = spec.lines().find(|line| line.contains(part));
    found.unwrap_or_else(|| panic!("{part} in\n{spec}"))
}

#[track_caller]
fn assert_facts(spec: &str, parts: &[&str]) {
    for part in parts {
        assert!(!line(spec, part).contains("# guess"), "{part} in\n{spec}");
    }
}

#[track_caller]
fn assert_guesses(spec: &str, parts: &[&str]) {
    for part in parts {
        assert!(line(spec, part).contains("# guess"), "{part} in\n{spec}");
    }
}

#[test]
fn the_sizes_and_arguments_of_a_launch_are_read() {
    let source = "
template <int TILE> __global__ void flip(float* y, const float* x, int rows, int cols, float bias) {
    extern __shared__ float tile[];
    y[threadIdx.x] = x[threadIdx.y] + bias;
}
void launch(float* y, const float* x, int height, int width, cudaStream_t stream) {
    constexpr int SIDE = 32;
    dim3 grid((width + SIDE - 1) / SIDE, (height + SIDE - 1) / SIDE), block(SIDE, 8);
    flip<SIDE><<<grid, block, SIDE * (SIDE + 1) * sizeof(float), stream>>>(y, x, height, width, 0.25f);
}";
    let spec = draft("launch", source);
    let facts = [
        r#"grid = ["ceil_div(width, TILE)", "ceil_div(height, TILE)"]"#,
        r#"block = ["TILE", 8]"#,
        r#"shared = "TILE * (TILE + 1) * 4""#,
        r#""rows", type = "i32", value = "height""#,
        r#""bias", type = "f32", value = 0.25"#,
    ];
    assert_facts(&spec, &facts);
    assert_guesses(&spec, &["shapes =", "default = 32"]);
}

#[test]
fn kernels_that_feed_each_other_are_steps_with_a_workspace() {
    let source = "
template <int N> __global__ void partial(float* parts, const float* x, int n) { parts[blockIdx.x] = x[0]; }
template <int N> __global__ void combine(float* sum, const float* parts) { *sum += parts[0]; }
__global__ void alone(float* sum, const float* x, int n) { *sum = x[0]; }
void total(float* sum, const float* x, int n) {
    if (n < 4096) { alone<<<1, 1>>>(sum, x, n); return; }
    float* parts;
    cudaMalloc(&parts, 64 * sizeof(float));
    cudaMemset(sum, 0, sizeof(float));
    partial<128><<<64, 128>>>(parts, x, n);
    combine<128><<<1, 1>>>(sum, parts);
}";
    let spec = draft("steps", source);
    assert_eq!(spec.matches("source =").count(), 1, "{spec}");
    line(&spec, r#"{ when = "n < 4096", entry = "alone""#);
    line(&spec, r#"{ when = "!(n < 4096)", zero = "sum" }"#);
    line(&spec, r#"entry = "partial<N>""#);
    line(&spec, r#"entry = "combine<N>""#);
    assert_facts(&spec, &["len = 64, workspace = true"]);
}

#[test]
fn a_struct_of_pointers_is_built_from_its_fields_and_those_of_its_base() {
    let source = "
struct Inputs { const float* __restrict__ q; long long stride; };
struct Params : public Inputs { Params() : out(nullptr) {} float* out; int rows; };
__global__ void attend(Params params) { params.out[blockIdx.x] = params.q[params.stride]; }
void run(float* out, const float* q, int rows, int cols) {
    Params params;
    params.q = q;
    params.stride = 2 * cols;
    params.out = out;
    params.rows = rows;
    attend<<<rows, 1>>>(params);
}";
    let spec = draft("struct", source);
    let fields = r#"fields = { q = "q", stride = "2 * cols", out = "out", rows = "rows" }"#;
    assert_facts(&spec, &[fields, r#""q", type = "*const f32""#]);
    assert_guesses(&spec, &["[struct.Params]"]);
}

#[test]
fn a_size_that_something_else_may_change_is_a_hole() {
    let changes = [
        "cudaError_t error = query(&blocks);",
        "if (query(&blocks) != 0) return;",
        "pick(n, blocks);",
        "int other; other = blocks = n;",
        "float tile = n % 7; blocks = ceil(n / tile);",
    ];
    let mut source = "void pick(int n, int& blocks) { blocks = n / 7; }\n".to_owned();
    for (at, change) in changes.iter().enumerate() {
        source += &format!(
            "__global__ void k{at}(float* y, int n) {{ y[0] = n; }}
void run{at}(float* y, int n) {{ int blocks = 1; {change} k{at}<<<blocks, 1>>>(y, n); }}\n"
        );
    }
    let spec = draft("changed", &source);
    let holes = spec.matches(r#"grid = "TODO""#).count();
    assert_eq!(holes, changes.len(), "{spec}");
}

#[test]
fn what_the_steps_cannot_tell_of_a_launcher_is_marked() {
    let source = "
__global__ void first(float* y) { y[0] = 1; }
__global__ void quick(float* z, const float* y) { z[0] = y[0]; }
__global__ void last(float* z, const int* y) { z[0] = y[0]; }
void run(float* z, float* y, int n, int m) {
    first<<<1, 1>>>(y);
    first<<<1, 1>>>(y + n);
    thrust::sort(y, y + n);
    if (n < 10) { if (m < 5) { quick<<<1, 1>>>(z, y); return; } }
    last<<<1, 1>>>(z, (const int*)y);
}
template <class T> __global__ void twice(T* y) { y[0] *= 2; }
void by_type(void* y, int type) {
    if (type == 0) twice<float><<<1, 1>>>((float*)y); else twice<double><<<1, 1>>>((double*)y);
}";
    let spec = draft("left-out", source);
    line(&spec, r#"when = "!(n < 10) || !(m < 5)", entry = "last""#);
    line(&spec, "steps = [  # guess: that `sort` can be left out");
    line(&spec, "the type, on which the steps differ");
    assert_guesses(&spec, &[r#"name = "y_2""#]);
    line(&spec, "[kernel.twice]");
}

#[test]
fn a_struct_is_drafted_only_with_all_of_its_fields() {
    let project = Project::new("init-layouts");
    let source = "#define LANES 4
struct Plain { enum { N = 3 }; float lanes[LANES]; int get() const { return 1; } int last = 0; };
struct Aligned { char c; alignas(16) float x; };
struct Bits { int a : 3; float x; };
struct Either { union { int a; float b; }; float x; };
struct Hook { void (*run)(int); float x; };
struct Packed { char c; float x; } __attribute__((packed));
struct Endless { Endless a, b, c, d; };
__global__ void k(Plain* a, Aligned* b, Bits* c, Either* d, Hook* e, Packed* f, Endless g) {}";
    project.write("kernels.cu", source);
    project.cli("init").arg("kernels.cu").succeeds();
    let spec = project.read("tuner.toml");
    assert_eq!(spec.matches("[struct.").count(), 1, "{spec}");
    assert_facts(&spec, &[r#""lanes", type = "[f32; 4]""#, r#""last", type"#]);
}

#[test]
fn without_a_launch_nothing_unknown_is_written_as_a_fact() {
    let source = "
__device__ float* scratch() { extern __shared__ float memory[]; return memory; }
template <int BLOCK_SIZE> __global__ void tiled(float* y, int n) {
    y[blockIdx.x * BLOCK_SIZE] = scratch()[threadIdx.x];
}
__global__ void adam(float* m, const float* g, float beta1, float beta2, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    m[i] = beta1 * m[i] + beta2 * g[i];
}";
    let spec = draft("guesses", source);
    assert_facts(&spec, &[r#"shared = "TODO""#, r#"block = "TODO""#]);
    let guesses = [
        "sample = 0.9 ",
        "sample = 0.999",
        "shared = 0",
        r#"block = "THREADS""#,
        r#"grid = "ceil_div(n, THREADS)""#,
        r#""m", type = "&mut [f32]", len = "n", fill ="#,
    ];
    assert_guesses(&spec, &guesses);
}
