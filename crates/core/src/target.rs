//! Targets, such as `sm_90a` or `x86_64-linux`: which to compile for, and which run where.

use crate::device::Device;
use crate::source_text::blank_comments;

/// The macros by which a source asks whether it is compiled for an `a` target, and the instructions
/// that only those have.
const ARCHITECTURE_SPECIFIC: [&str; 6] = [
    "__CUDA_ARCH_FEAT_SM",
    "__CUDA_ARCH_SPECIFIC__",
    "__CUDA_ARCH_FAMILY_SPECIFIC__",
    "wgmma.",
    "setmaxnreg",
    "tcgen05.",
];

/// Whether a file with this `text` is best compiled for an `a` target from the start. Any other is,
/// once the assembler has refused it for the plain one.
pub fn asks_for_specific(text: &str) -> bool {
    let has_mark = |text: &str| ARCHITECTURE_SPECIFIC.iter().any(|mark| text.contains(mark));
    has_mark(text) && has_mark(&blank_comments(text))
}

/// The target for compute capability `sm`, such as `sm_90`; or if `is_specific`, such as `sm_90a`.
pub fn for_device(sm: u32, is_specific: bool) -> String {
    format!("sm_{sm}{}", if is_specific && sm >= 90 { "a" } else { "" })
}

/// The compute capability in a target's name.
pub fn capability(target: &str) -> Option<u32> {
    let (_, version) = target.split_once('_')?;
    version.trim_end_matches(['a', 'f']).parse().ok()
}

/// `target` if a compiler for the compute capabilities `known` has it. Else the best of its targets
/// that runs there, or which toolkit to get.
pub fn nearest(target: &str, known: &[u32]) -> Result<String, String> {
    // A number far beyond the newest is a slip, and the compiler can say so.
    let is_lacking = |sm: &u32| !known.contains(sm) && known.iter().any(|known| *sm < 3 * known);
    let Some(sm) = capability(target).filter(is_lacking) else {
        return Ok(target.into());
    };
    match known.iter().filter(|&&known| known < sm).max() {
        Some(older) if older / 10 == sm / 10 && target.starts_with("sm_") => {
            Ok(format!("sm_{older}"))
        }
        Some(older) => Ok(format!("compute_{older}")),
        None => Err(format!(
            "this CUDA toolkit no longer compiles for sm_{sm}: {}",
            if sm < 75 {
                "CUDA 12.9 is the last that does"
            } else {
                "an older one does"
            }
        )),
    }
}

/// How well code for `target` suits `device`, where less is better; `None` if it cannot run there.
/// A cubin is better than PTX, and a newer target than an older one.
pub fn distance(device: &Device, target: &str) -> Option<u32> {
    if device.family == target {
        return Some(0);
    }
    const PTX: u32 = 1 << 16;
    let (kind, version) = target.split_once('_')?;
    let sm = capability(target)?;
    let age = device.sm.checked_sub(sm)?;
    let is_ptx = kind == "compute";
    let runs = match version.chars().last()? {
        'a' => age == 0,
        '0'..='9' if is_ptx => true,
        _ => sm / 10 == device.sm / 10,
    };
    runs.then_some(age.saturating_add(if is_ptx { PTX } else { 0 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_that_lacks_a_target_uses_the_nearest() {
        let nearest = |target| nearest(target, &[75, 80, 86, 90]);
        assert_eq!(nearest("sm_90a").unwrap(), "sm_90a");
        assert_eq!(nearest("sm_89").unwrap(), "sm_86");
        assert_eq!(nearest("sm_120a").unwrap(), "compute_90");
        assert!(nearest("sm_61").unwrap_err().contains("CUDA 12.9"));
    }

    #[test]
    fn targets_fit_by_the_drivers_rules() {
        let targets = [
            "compute_75",
            "compute_90",
            "compute_90a",
            "sm_80",
            "sm_86",
            "sm_90a",
            "sm_100a",
            "sm_100f",
            "x86_64-linux",
        ];
        let fitting = |sm| {
            let rank = |target: &&str| distance(&crate::limits::typical_device(sm), target);
            let mut fitting: Vec<_> = targets
                .into_iter()
                .filter(|target| rank(target).is_some())
                .collect();
            fitting.sort_by_key(rank);
            fitting
        };
        assert_eq!(fitting(70), [""; 0]);
        assert_eq!(fitting(80), ["sm_80", "compute_75"]);
        assert_eq!(fitting(89), ["sm_86", "sm_80", "compute_75"]);
        assert_eq!(
            fitting(90),
            ["sm_90a", "compute_90", "compute_90a", "compute_75"]
        );
        assert_eq!(fitting(103), ["sm_100f", "compute_90", "compute_75"]);
    }
}
