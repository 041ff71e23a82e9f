//! Targets, such as `sm_90a` or `x86_64-linux`: which to compile for, and which run where.

use crate::device::Device;

/// Instructions that only the `a` targets have.
const ARCHITECTURE_SPECIFIC: [&str; 3] = ["wgmma.", "setmaxnreg", "tcgen05."];

/// The target, such as `sm_90` or `sm_90a`, of a source whose files hold `texts`.
pub fn for_source<'a>(sm: u32, mut texts: impl Iterator<Item = &'a str>) -> String {
    let is_specific = |text: &str| ARCHITECTURE_SPECIFIC.iter().any(|mark| text.contains(mark));
    let suffix = if sm >= 90 && texts.any(is_specific) {
        "a"
    } else {
        ""
    };
    format!("sm_{sm}{suffix}")
}

/// How well code for `target` suits `device`, where less is better; `None` if it cannot run there.
/// A cubin is better than PTX, and a newer target than an older one.
pub fn distance(device: &Device, target: &str) -> Option<u32> {
    if device.family == target {
        return Some(0);
    }
    const PTX: u32 = 1 << 16;
    let (kind, version) = target.split_once('_')?;
    let sm: u32 = version.trim_end_matches(['a', 'f']).parse().ok()?;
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
