//! Operations as real projects write them: steps, calls, structs, globals and unedited sources.

mod conditions;
mod cuda;
mod host;
mod sources;

use crate::harness::{Project, Report};

/// Adds the crate of the 8-bit floats to its manifest.
fn with_float8(project: Project) -> Project {
    let line = "[dependencies]\nfloat8 = { version = '0.7', default-features = false }";
    project.edit("Cargo.toml", "[dependencies]", line);
    project
}

/// Checks the trials of fixtures/operations, which are the same on a CPU and on a GPU.
#[track_caller]
fn assert_right_ones_win(report: &Report) {
    let total = report.kernel("total");
    let outcomes = [
        ("1", "ok"),
        ("4", "ok"),
        ("16", "ok"),
        ("64", "out_of_bounds"),
    ];
    total.assert_outcomes("SPLITS", &outcomes);
    total.trial("SPLITS", "64").says("`parts`");
    assert_eq!(total.winner("SPLITS"), "4");

    for (kernel, flaw) in [
        ("convolve", "`y["),
        ("gather", "`y["),
        ("norms", "`entries.index["),
        ("block_sums", "`sums["),
        ("keep_odd", "`kept["),
        ("dequantize", "`y["),
        ("negate::e4m3", "`y["),
        ("negate::e5m2", "`y["),
    ] {
        let result = report.kernel(kernel);
        result.assert_outcomes("HOW", &[("0", "ok"), ("1", "ok"), ("2", "wrong")]);
        result.trial("HOW", "2").says(flaw);
        assert_eq!(result.winner("HOW"), "1", "{result:#?}");
    }
}
