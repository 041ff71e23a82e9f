//! This machine's CPU.

#[cfg(feature = "tune")]
pub use crate::system::online_cores;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! present {
    ($detected:ident: $($feature:tt)*) => {
        [$(($feature, std::arch::$detected!($feature))),*]
            .into_iter()
            .filter_map(|(name, present)| present.then_some(name))
            .collect()
    };
}

/// The model of the CPU that this process runs on, and its instruction sets.
#[cfg(target_arch = "x86_64")]
pub fn model() -> (String, Vec<&'static str>) {
    #[allow(unused_unsafe, reason = "newer compilers treat `cpuid` as safe")]
    // SAFETY: every x86-64 processor has `cpuid`, and these leaves.
    let leaves =
        (0x8000_0002..=0x8000_0004).map(|leaf| unsafe { std::arch::x86_64::__cpuid(leaf) });
    let brand: Vec<u8> = leaves
        .flat_map(|r| [r.eax, r.ebx, r.ecx, r.edx])
        .flat_map(u32::to_le_bytes)
        .collect();
    let features = present!(is_x86_feature_detected:
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "bmi1" "bmi2" "adx" "movbe" "aes"
        "pclmulqdq" "sha" "f16c" "fma" "avx" "avx2" "gfni" "vaes" "vpclmulqdq" "avx512f" "avx512cd"
        "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni"
        "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    (
        String::from_utf8_lossy(&brand)
            .trim_matches([' ', '\0'])
            .to_owned(),
        features,
    )
}

/// The model of the CPU that this process runs on, and its instruction sets.
#[cfg(target_arch = "aarch64")]
pub fn model() -> (String, Vec<&'static str>) {
    // Arm has no brand string; this register names the maker and the core.
    let model =
        std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    let features = present!(is_aarch64_feature_detected:
        "neon" "crc" "lse" "rdm" "fp16" "fhm" "dotprod" "bf16" "i8mm" "aes" "sha2" "sha3" "sve" "sve2"
    );
    (
        format!("Arm CPU {}", model.unwrap_or_default())
            .trim()
            .to_owned(),
        features,
    )
}

/// The model of the CPU that this process runs on, and its instruction sets.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn model() -> (String, Vec<&'static str>) {
    (format!("{} CPU", std::env::consts::ARCH), Vec::new())
}

/// Calls `work`, and then restores this thread's rounding mode and its other floating-point settings.
pub fn keeping_float_settings<T>(work: impl FnOnce() -> T) -> T {
    /// Larger than `fenv_t` on any processor.
    #[derive(Default)]
    #[repr(C, align(16))]
    struct Settings([u64; 16]);
    unsafe extern "C" {
        fn fegetenv(settings: *mut Settings) -> std::ffi::c_int;
        fn fesetenv(settings: *const Settings) -> std::ffi::c_int;
    }
    let mut settings = Settings::default();
    // SAFETY: it writes one `fenv_t`.
    unsafe { fegetenv(&mut settings) };
    let result = work();
    // SAFETY: it reads the `fenv_t` that was just written.
    unsafe { fesetenv(&settings) };
    result
}
