
/* The CPU that this runs on, with the name and the instruction sets that the tuner records for it. */
typedef struct { char name[64], features[512]; } tuned__cpu;

static inline void tuned__note(tuned__cpu *cpu, const char *feature, bool is_present) {
    if (is_present) strcat(strcat(cpu->features, cpu->features[0] ? " " : ""), feature);
}

#if defined(__x86_64__)
#define TUNED__ARCH "x86_64"
typedef struct { uint32_t a, b, c, d; } tuned__leaf;

static inline tuned__leaf tuned__cpuid(uint32_t leaf, uint32_t subleaf) {
    tuned__leaf r;
    __asm__ __volatile__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
    return r;
}

static inline void tuned__detect(tuned__cpu *cpu) {
    const tuned__leaf brand[] = {tuned__cpuid(0x80000002, 0), tuned__cpuid(0x80000003, 0), tuned__cpuid(0x80000004, 0)};
    const char *start = (const char *)brand, *end = start + sizeof brand;
    while (start < end && (*start == ' ' || !*start)) start++;
    while (start < end && (end[-1] == ' ' || !end[-1])) end--;
    memcpy(cpu->name, start, (size_t)(end - start));

    const tuned__leaf none = {0, 0, 0, 0}, vendor = tuned__cpuid(0, 0);
    const tuned__leaf basic = tuned__cpuid(1, 0), extended = tuned__cpuid(0x80000001, 0);
    const tuned__leaf more = vendor.a >= 7 ? tuned__cpuid(7, 0) : none;
    const tuned__leaf most = vendor.a >= 7 ? tuned__cpuid(7, 1) : none;
    /* The wide registers can be used only if the operating system saves them. */
    uint32_t saved = 0;
    if (basic.c >> 27 & 1) __asm__ __volatile__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const bool ymm = (saved & 0x06) == 0x06, avx = ymm && (basic.c >> 28 & 1);
    const bool f16c = basic.c >> 29 & 1, fused = ymm && (basic.c >> 12 & 1);
    const bool zmm = (saved & 0xe0) == 0xe0 && f16c && fused;
    /* Some Intel CPUs without AVX claim BMI and do not have it. */
    const bool bmi = avx || memcmp(&vendor.b, "Genu", 4) != 0;
    tuned__note(cpu, "sse3", basic.c & 1);
    tuned__note(cpu, "ssse3", basic.c >> 9 & 1);
    tuned__note(cpu, "sse4.1", basic.c >> 19 & 1);
    tuned__note(cpu, "sse4.2", basic.c >> 20 & 1);
    tuned__note(cpu, "sse4a", extended.c >> 6 & 1);
    tuned__note(cpu, "popcnt", basic.c >> 23 & 1);
    tuned__note(cpu, "lzcnt", extended.c >> 5 & 1);
    tuned__note(cpu, "bmi1", bmi && (more.b >> 3 & 1));
    tuned__note(cpu, "bmi2", bmi && (more.b >> 8 & 1));
    tuned__note(cpu, "adx", more.b >> 19 & 1);
    tuned__note(cpu, "movbe", basic.c >> 22 & 1);
    tuned__note(cpu, "aes", basic.c >> 25 & 1);
    tuned__note(cpu, "pclmulqdq", basic.c >> 1 & 1);
    tuned__note(cpu, "sha", more.b >> 29 & 1);
    tuned__note(cpu, "f16c", f16c);
    tuned__note(cpu, "fma", fused);
    tuned__note(cpu, "avx", avx);
    tuned__note(cpu, "avx2", ymm && (more.b >> 5 & 1));
    tuned__note(cpu, "gfni", more.c >> 8 & 1);
    tuned__note(cpu, "vaes", more.c >> 9 & 1);
    tuned__note(cpu, "vpclmulqdq", more.c >> 10 & 1);
    tuned__note(cpu, "avx512f", zmm && (more.b >> 16 & 1));
    tuned__note(cpu, "avx512cd", zmm && (more.b >> 28 & 1));
    tuned__note(cpu, "avx512bw", zmm && (more.b >> 30 & 1));
    tuned__note(cpu, "avx512dq", zmm && (more.b >> 17 & 1));
    tuned__note(cpu, "avx512vl", zmm && (more.b >> 31 & 1));
    tuned__note(cpu, "avx512ifma", zmm && (more.b >> 21 & 1));
    tuned__note(cpu, "avx512vbmi", zmm && (more.c >> 1 & 1));
    tuned__note(cpu, "avx512vbmi2", zmm && (more.c >> 6 & 1));
    tuned__note(cpu, "avx512vnni", zmm && (more.c >> 11 & 1));
    tuned__note(cpu, "avx512bitalg", zmm && (more.c >> 12 & 1));
    tuned__note(cpu, "avx512vpopcntdq", zmm && (more.c >> 14 & 1));
    tuned__note(cpu, "avx512bf16", zmm && (most.a >> 5 & 1));
    tuned__note(cpu, "avx512fp16", zmm && (more.d >> 23 & 1));
}
#elif defined(__aarch64__) && defined(__linux__)
#define TUNED__ARCH "aarch64"
#include <stdio.h>
#include <sys/auxv.h>

static inline void tuned__detect(tuned__cpu *cpu) {
    /* Arm has no brand string; this register names the maker and the core. */
    char model[32] = "";
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", "r");
    const bool is_known = file && fscanf(file, "%31s", model) == 1;
    if (file) fclose(file);
    strcat(strcpy(cpu->name, is_known ? "Arm CPU " : "Arm CPU"), model);

    const unsigned long basic = getauxval(AT_HWCAP), more = getauxval(AT_HWCAP2);
    const bool neon = (basic & 3) == 3, pmull = basic >> 4 & 1;
    const bool sha2 = neon && (basic >> 5 & 3) == 3, sha512 = sha2 && (basic >> 21 & 1);
    tuned__note(cpu, "neon", neon);
    tuned__note(cpu, "crc", basic >> 7 & 1);
    tuned__note(cpu, "lse", basic >> 8 & 1);
    tuned__note(cpu, "rdm", basic >> 12 & 1);
    tuned__note(cpu, "fp16", basic >> 9 & 1);
    tuned__note(cpu, "fhm", basic >> 23 & 1);
    tuned__note(cpu, "dotprod", basic >> 20 & 1);
    tuned__note(cpu, "bf16", more >> 14 & 1);
    tuned__note(cpu, "i8mm", more >> 13 & 1);
    tuned__note(cpu, "aes", pmull && (basic >> 3 & 1));
    tuned__note(cpu, "sha2", sha2);
    tuned__note(cpu, "sha3", sha512 && (basic >> 17 & 1));
    tuned__note(cpu, "sve", neon && (basic >> 22 & 1));
    tuned__note(cpu, "sve2", neon && (more >> 1 & 1));
}
#else
#if defined(__powerpc64__)
#define TUNED__ARCH "powerpc64"
#elif defined(__riscv) && __riscv_xlen == 64
#define TUNED__ARCH "riscv64"
#else
#define TUNED__ARCH "unknown" /* No winner matches it, so the default is selected. */
#endif
static inline void tuned__detect(tuned__cpu *cpu) { strcpy(cpu->name, TUNED__ARCH " CPU"); }
#endif

#if defined(__linux__)
#define TUNED__OS "linux"
#elif defined(__APPLE__)
#define TUNED__OS "macos"
#else
#define TUNED__OS "unknown"
#endif

/* The CPU called `name`, or this one for NULL. A name that no winner has gets this CPU's instruction sets. */
static inline tuned__model tuned__cpu_model(const char *name, const tuned__candidate *candidate) {
    /* Detecting takes microseconds in a virtual machine, so each thread does it once. */
    static __thread tuned__cpu cpu;
    static __thread bool is_detected;
    if (!is_detected) tuned__detect(&cpu), is_detected = true;
    const tuned__model model = {name ? name : cpu.name, TUNED__ARCH "-" TUNED__OS, cpu.features};
    if (name && strcmp(name, cpu.name) != 0)
        for (; candidate->winner >= 0; candidate++)
            if (strcmp(name, candidate->model.name) == 0) return candidate->model;
    return model;
}
