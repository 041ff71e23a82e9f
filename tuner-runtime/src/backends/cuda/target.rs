//! What to compile a source for, to run it on one GPU.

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
