//! `a < b < c`, which is a range in Python and something else in C.

use crate::harness::{Project, Run};

#[test]
fn a_chain_gets_a_warning_with_its_other_spelling_and_still_builds() {
    let project = Project::new("chained-comparisons").fixture("scale");
    let keys = "constraints = [
  '0 <= SPIN <= 1000',
  'n > 0 || 1 < n + 1 < 9 != SPIN && n < 5',
  'n != 1 < SPIN',
  '(0 < n) == (0 < SPIN) && 1 << 2 < n && (n > 0 ? n < 9999 : n > 2)',
]
exhaustive";
    project.edit("tuner.toml", "exhaustive", keys);
    project.edit("tuner.toml", "len = \"n\"", "len = \"n + (3 > n > 7)\"");
    let build = project.build_script().env("TUNER_MODE", "off").succeeds();
    build
        .says("tuner.toml:5: `0 <= SPIN <= 1000` chains comparisons")
        .says("write `0 <= SPIN && SPIN <= 1000`")
        .says("write `1 < n + 1 && n + 1 < 9 && 9 != SPIN`")
        .says("write `n != 1 && 1 < SPIN`")
        .says("write `3 > n && n > 7`")
        .never_says("tuner.toml:8:");
}
