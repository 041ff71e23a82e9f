//! Which winners may serve other shapes.

use super::{On, mocked, project, table};
use crate::harness::Run;

fn flaws_at_other_shapes_are_found(on: On) {
    let two_fields = [
        ("n = 1000", "rows = 30, n = 40"),
        ("len = 'n'", "len = 'rows * n'"),
        (
            "{ name = 'n',",
            "{ name = 'rows', type = 'i32' }, { name = 'n',",
        ),
    ];
    let tables = [
        table("large_tail", &[("1000", "5000")]),
        table("narrow_index", &[]),
        table("narrow_column", &two_fields),
        table("tiny_shape", &[("1000", "1")]),
        table("even_tail", &[("1000", "1")]),
        table("odd_row", &two_fields),
        table("flawless", &[]),
    ];
    let project = project("probes", on, &tables);
    let report = project.retune();
    for tuning in &report.results {
        assert_eq!(tuning.winner("MODE"), "2", "{tuning:#?}");
    }
    let failed_at = |kernel| report.kernel(kernel).rest["not_reusable"]["shape"]["n"].as_u64();
    assert_eq!(failed_at("large_tail"), Some(4999));
    assert!(failed_at("narrow_index") > Some(65536));
    assert!(failed_at("narrow_column") > Some(65536));
    assert!(failed_at("tiny_shape") > Some(3));
    assert_eq!(failed_at("even_tail").unwrap() % 4, 2);
    assert_eq!(failed_at("odd_row"), Some(40));
    assert_eq!(failed_at("flawless"), None);
    project.build_script().succeeds();
    let generated = project.generated();
    assert_eq!(generated.matches("reusable: true").count(), 1);
    assert_eq!(generated.matches("reusable: false").count(), 6);
}

#[test]
fn a_winner_that_is_wrong_beside_or_beyond_its_shape_serves_no_other() {
    flaws_at_other_shapes_are_found(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_winner_that_is_wrong_beside_or_beyond_its_shape_serves_no_other() {
    flaws_at_other_shapes_are_found(On::Gpu);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_probe_blames_the_winner_only_if_the_default_agrees_with_itself() {
    for (flaw, is_reusable) in [
        ("first", true),
        ("noise", true),
        ("first-overruns", true),
        ("overruns", false),
        ("wrong", false),
        ("noise-once", false),
    ] {
        let project = mocked(&format!("probe-{flaw}"), "[1, 8]").env("RAGGED_FLAW", flaw);
        let fill = "'&[f32]', fill.uniform = [-1e-3, 1e-3]";
        project.edit("tuner.toml", "\"&[f32]\"", fill);
        let report = project.retune();
        let scale = report.kernel("scale");
        assert_eq!(scale.winner("STAGES"), "1");
        assert_eq!(scale.rest["reusable"], is_reusable, "{scale:#?}");
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_default_that_failed_at_a_probe_is_loaded_again_for_the_next() {
    let project = mocked("probe-stuck", "[1, 8]").env("STUCK_DEFAULT", "1");
    let report = project.retune();
    let scale = report.kernel("scale");
    assert_eq!(scale.winner("STAGES"), "1");
    assert_eq!(scale.rest["reusable"], true, "{scale:#?}");
}

#[test]
fn nothing_but_the_default_wins_at_an_empty_shape() {
    let project = project(
        "empty-shape",
        On::Host,
        &[table("tiny_shape", &[("1000", "0")])],
    );
    project.build_script().succeeds().never_says("warning");
    assert_eq!(project.status().kernel("tiny_shape").winner("MODE"), "0");
}

#[test]
fn a_probe_that_runs_out_of_memory_leaves_a_winner_for_its_own_shape() {
    // At any other shape, this input is larger than the limit below.
    let huge = (
        "'&[f32]', len = 'n'",
        "'&[f32]', len = 'n == 1000 ? n : 1 << 30'",
    );
    let project = project("no-memory", On::Host, &[table("flawless", &[huge])]);
    let mut limited = project.command("sh");
    let script = "ulimit -v 3000000 && exec \"$0\" retune";
    limited
        .args(["-c", script, env!("CARGO_BIN_EXE_test-cli")])
        .succeeds();
    project.build_script().succeeds();
    assert_eq!(project.status().kernel("flawless").winner("MODE"), "2");
    assert!(project.generated().contains("reusable: false"));
    project.cli("status").succeeds().says("cannot allocate");
}
