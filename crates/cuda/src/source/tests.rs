use super::*;

/// The words of `text` that are left for the kernel `entry`, with single spaces between them.
fn trimmed(text: &str, entry: &str) -> String {
    let program = Program {
        entries: &[entry],
        ..Program::default()
    };
    let trimmed = trim::trim(&[("k.cu", text)], &Names::of(&program))
        .texts
        .remove(0);
    assert_eq!(trimmed.lines().count(), text.lines().count());
    Vec::from_iter(trimmed.split_whitespace()).join(" ")
}

#[test]
fn host_code_goes_and_device_code_stays() {
    // Each line stays if it starts with a plus.
    let lines = r#"
        +constexpr int up(int n) { return n + 1'000; }
        +float helper(float x) { return x; }
        +template <int N = 2> __global__ void __launch_bounds__(N) k(char* p) { *p = '}'; }
        +#define CHECK(call) do { if (call) { fprintf(stderr, "{"); } } while (0)
        -static int count() { int n; CHECK(get(&n)); return n; }
        -template <int N> void launch(char* p) { k<N><<<count(), N>>>(p); }
        -template void launch<4>(char*);
        +extern "C" {
        -void run(char* p) { launch<2>(p); }
        -void run_on(cudaStream_t stream);
        +}
        +namespace a::b { struct Params { int n{1};
        -  static void start(cudaStream_t s) { }
        +  __device__ int run() const { return n; } }; }
        -struct Plan { std::vector<int> sizes; Plan() : sizes{1}, more{2} {} };
        +template <> struct Traits<float> { static const cudaDataType_t type; };
        +CUTLASS_DEVICE void wait() { run(); }
        +__host__ __device__ int both() { return sizeof(R"(")"); }
        -__host__ int only() { return 1; }
        +#define MAX_DEVICES 16
        -struct Context { cudaStream_t streams[MAX_DEVICES]; };
        -template <class T> using Convert = void (*)(T*, cudaStream_t);
        -typedef Convert<float> ToFloat;
        -ToFloat converter(int type);
        +using namespace std;
        -void clear(vector<float>& all) { all.clear(); }
        -void fill(float* p) { *p = rand() / float(RAND_MAX); }
        -int main() { return 0; }"#;
    let lines = || lines.lines().skip(1).map(|line| line.trim().split_at(1));
    let text = String::from_iter(lines().map(|(_, line)| format!("{line}\n")));
    let kept = lines().filter(|(sign, _)| *sign == "+");
    let kept = Vec::from_iter(kept.flat_map(|(_, line)| line.split_whitespace()));
    assert_eq!(trimmed(&text, "k<2>"), kept.join(" "));
}

#[test]
fn only_the_kernels_that_are_named_stay() {
    let text = "__global__ void a() {}\n__global__ void b() {}\n__global__ void c() {}\n\
        __device__ void* table = (void*)c;\ntemplate __global__ void t<1>();\n";
    let want = "__global__ void a() {} __global__ void c() {} __device__ void* table = (void*)c;";
    assert_eq!(trimmed(text, "a"), want);
}

#[test]
fn a_macro_loses_its_launcher_and_its_other_uses() {
    let text = "#define OP(T, NAME) \\\n __global__ void NAME##_kernel(T* p) { *p = ONE; } \\\n\
        extern \"C\" void NAME##_launch(T* p) { NAME##_kernel<<<1, 1>>>(p); }\n\
        #define ONE (1)\nOP(float, add)\nOP(int, sub)\n";
    let want = "#define OP(T, NAME) \\ __global__ void NAME##_kernel(T* p) { *p = ONE; } \\ \
        #define ONE (1) OP(int, sub)";
    assert_eq!(trimmed(text, "sub_kernel"), want);
}

/// Asserts that `kept` stays whole, and that a launcher and a kernel around it go.
#[track_caller]
fn assert_stays(kept: &str) {
    let want = Vec::from_iter(kept.split_whitespace()).join(" ");
    for gone in ["void scale(cudaStream_t) {}", "__global__ void other() {}"] {
        assert_eq!(trimmed(&format!("{gone}\n{kept}\n{gone}\n"), "k"), want);
    }
}

#[test]
fn a_specialisation_stays_however_it_is_written() {
    let width = "#define WIDTH(T, N) template <> struct Width<T> { static const int n = N; }";
    assert_stays(&format!(
        "{width};\n#define TYPES(X) X(float, 4) X(int, 2)\nTYPES(WIDTH)"
    ));
    assert_stays(&format!("{width};\n#define ALL WIDTH(float, 4)\nALL"));
    assert_stays(&format!(
        "{width};\nWIDTH(float, cudaChannelFormatKindFloat)"
    ));
    assert_stays(&format!(
        "{width}\nWIDTH(float, cudaChannelFormatKindFloat);"
    ));
    assert_stays("template <> const int Width<float>::n = cudaChannelFormatKindFloat;");
    assert_stays("#define BEGIN namespace a {\nBEGIN");
    assert_stays("LIBRARY_WIDTH(float, cudaChannelFormatKindFloat);");
    assert_stays("#define FAST(F, N) template <> __global__ void F<N>() {}\nFAST(k, 4)");
    let text = "LIBRARY_WIDTH(float, 4) __global__ void other() {}";
    assert_eq!(trimmed(text, "k"), text);
}

#[test]
fn device_code_stays_though_it_has_the_name_of_a_launcher() {
    let kernel = "__global__ void k(float scale) { BODY }";
    assert_stays(&format!(
        "#define BODY UNROLL for (;;) {{ x *= scale; }}\n{kernel}"
    ));
    assert_stays(&format!(
        "#define MUL(y) x *= y;\n#define BODY MUL(2) MUL(scale)\n{kernel}"
    ));
    let overloads =
        "template <class T> HD int f(T) { return 1; } HD int f(int scale) { return 2; }";
    assert_stays(overloads);
    assert_stays(&format!("struct S {{ {overloads} }};"));
}

#[test]
fn a_file_that_is_included_in_a_function_stays_whole() {
    let source = "void scale(cudaStream_t) {}\n__global__ void k() {\n#include \"in/a.inc\"\n}\n";
    let (first, second) = ("x *= scale;\n#include \"b.inc\"\n", "y *= scale;\n");
    let files = [("k.cu", source), ("in/a.inc", first), ("in/b.inc", second)];
    let program = Program {
        entries: &["k"],
        ..Program::default()
    };
    let texts = trim::trim(&files, &Names::of(&program)).texts;
    assert_eq!(texts[1..], [first, second]);
    assert!(!texts[0].contains("scale"));
}

#[test]
fn what_belongs_to_a_kernel_goes_with_it() {
    let text = "__global__ void other() {\n#pragma unroll 2\n#include \"loop.inc\"\n#define A\n}\n\
        extern template __global__ void k<1>();\ntemplate __global__ void k<1>();\n";
    assert_eq!(trimmed(text, "k<1>"), "#define A");
}

#[test]
fn no_extern_is_left_before_a_macro_that_lost_its_instance() {
    let text = "#define CASE(T) template void run<T>(cudaStream_t)\nextern CASE(float);\n";
    assert_eq!(trimmed(text, "k"), "#define CASE(T) CASE(float);");
}

#[test]
fn the_branches_of_an_if_may_each_open_a_block_in_a_function() {
    let body = "{\n#if A\nif (a) {\n#elif B\nif (b) {\n#else\n{\n#endif\n} }";
    assert_stays(&format!("__global__ void k() {body}"));
    let launcher = format!("void f(cudaStream_t) {body}");
    assert_eq!(trimmed(&launcher, "k"), "#if A #elif B #else #endif");
}

#[test]
fn a_file_whose_braces_do_not_match_stays_whole() {
    let text = "#if A\nvoid f(cudaStream_t) {\n#else\nvoid f() {\n#endif\n}\n";
    assert!(trimmed(text, "k").contains("cudaStream_t"));
}

fn adapted(files: &[(&str, &str)]) -> Adapted {
    let program = Program {
        files,
        main: files[0].0,
        include: &["inc"],
        macros: "#define BLOCK 64\n",
        ..Program::default()
    };
    Adapted::new(&program, &Names::of(&program), Reader::Nvrtc, true)
}

#[test]
fn includes_are_resolved_as_on_disk() {
    let source = "int x;\n#include \"b.h\"\n # include <b.h> // other\n#include \"../c.h\"\n";
    let files = [
        ("k/a.cu", source),
        ("k/b.h", ""),
        ("inc/b.h", ""),
        ("c.h", ""),
    ];
    let want = "int x;\n#include \"k/b.h\"\n # include \"inc/b.h\" // other\n#include \"c.h\"\n";
    assert_eq!(adapted(&files).files["k/a.cu"], want);
}

#[test]
fn the_prefix_ends_where_a_macro_matters() {
    let source = "#ifndef BLOCK\n#define BLOCK 32\n#endif\n#include \"fixed.h\"\n\
        #include \"tuned.h\"\n#include \"late.h\"\n";
    let tuned = "#ifndef T\n#define T\n#include \"early.h\"\nint a[BLOCK];\n#endif\n";
    let headers = ["fixed.h", "early.h", "late.h"].map(|name| (name, "int b;"));
    let adapted = adapted(&[&[("k.cu", source), ("tuned.h", tuned)], &headers[..]].concat());
    let moved = |name: &str| {
        adapted.files[&format!("tuner_start/{name}")]
            .trim()
            .to_owned()
    };
    assert_eq!(moved("k.cu"), "#include \"fixed.h\"");
    let guarded = "#ifndef T\n#define T\n#include \"early.h\"\n#undef T\n#endif";
    assert_eq!(moved("tuned.h"), guarded);
    assert!(!adapted.files["k.cu"].contains("fixed.h") && adapted.files["k.cu"].contains("late.h"));
    assert_eq!(
        adapted.files["tuned.h"].lines().nth(3),
        Some("int a[BLOCK];")
    );
}

#[test]
fn a_parameters_default_is_no_include_guard() {
    let source = "#ifndef BLOCK\n#define BLOCK 32\n#define SMALL\nint unused;\n#endif\n";
    assert_eq!(adapted(&[("k.cu", source)]).files["k.cu"], source);
}

#[test]
fn only_an_error_about_what_was_left_out_calls_for_the_whole_file() {
    let adapted = adapted(&[(
        "k.cu",
        "__global__ void j(float* in, float* data, int a) {}",
    )]);
    assert!(adapted.may_have_caused("k.cu(2): error: name \"j\" is missing"));
    assert!(!adapted.may_have_caused(
        "k.cu(2): error: static assertion failed\nk.cu(3): error: not a constant\n\
         2 errors detected in the compilation of \"tuner_unit.cu\".\n\
         ptxas error   : Entry function 'k' uses too much shared data"
    ));
}
