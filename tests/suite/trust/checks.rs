//! Tolerances, empty checks, and the confirmation of a winner.

use super::{ONE_OUTPUT, On, assert_caught, project, table};
use crate::harness::Run;

const OUTPUT: &str = "'&mut [f32]',";

fn tolerances_follow_the_outputs(on: On) {
    let tables = [
        table("tiny_outputs", &[]),
        table("long_sum", &[ONE_OUTPUT, ("1000", "200000")]),
    ];
    let report = project("tolerances", on, &tables).retune();
    assert_caught(report.kernel("tiny_outputs"), "is 0 and should be");
    assert_caught(report.kernel("long_sum"), "`y[0]`");
}

#[test]
fn tiny_outputs_are_checked_and_a_long_sum_in_another_order_passes() {
    tolerances_follow_the_outputs(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tiny_outputs_are_checked_and_a_long_sum_in_another_order_passes() {
    tolerances_follow_the_outputs(On::Gpu);
}

fn empty_checks_keep_the_default(on: On) {
    let tables = [
        table("all_zeros", &[]),
        table("tiny_outputs", &[(OUTPUT, "'&mut [f32]', atol = 1e-5,")]),
        table("barely_changed", &[(OUTPUT, "'&mut [f32]', fill = 1,")]),
    ];
    let project = project("empty", on, &tables);
    let build = project.build_script().succeeds();
    build
        .says("`y` is all zeros. Is an input filled with zeros, or does the kernel read a global")
        .says("every value of `y` is within its tolerance of zero")
        .says("`y` stays within its tolerance of its `fill`");
    for tuning in project.status().results {
        tuning.assert_outcomes("MODE", &[("0", "ok")]);
        assert_eq!(tuning.winner("MODE"), "0");
    }

    let meant = table("all_zeros", &[(OUTPUT, "'&mut [f32]', zeros = true,")]);
    let project = super::project("zeros", on, &[meant]);
    project.build_script().succeeds().never_says("warning");
    assert_eq!(project.status().kernel("all_zeros").winner("MODE"), "2");
}

#[test]
fn an_empty_check_keeps_the_default_and_names_the_cause() {
    empty_checks_keep_the_default(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_an_empty_check_keeps_the_default_and_names_the_cause() {
    empty_checks_keep_the_default(On::Gpu);
}

fn winners_are_confirmed(on: On) {
    let cases = [
        ("kept_result", "other random inputs in the same buffers"),
        ("kept_while_first_is_same", "other random inputs"),
        ("minimum_from_zero", "inputs that are all positive"),
        ("maximum_from_output", "outputs hold large values"),
        ("minimum_from_output", "outputs hold the lowest values"),
        ("maximum_from_zero", "inputs that are all negative"),
        ("softmax_overflow", "inputs between -1024 and 1024"),
        ("rare_race", "`y[500]`"),
        ("rare_omission", "`y[500]`"),
    ];
    let tables = cases.map(|(name, _)| match name {
        "maximum_from_zero" | "minimum_from_zero" => table(name, &[ONE_OUTPUT]),
        _ => table(name, &[]),
    });
    let report = project("confirmed", on, &tables).retune();
    for (name, words) in cases {
        assert_caught(report.kernel(name), words);
    }
}

#[test]
fn a_winner_that_fails_its_confirmation_gives_way_to_the_next_best() {
    winners_are_confirmed(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_winner_that_fails_its_confirmation_gives_way_to_the_next_best() {
    winners_are_confirmed(On::Gpu);
}

#[test]
fn a_fill_of_the_users_own_is_never_left() {
    let fill = ("'&[f32]',", "'&[f32]', fill = { uniform = [0, 2] },");
    let tables = [
        table("maximum_from_zero", &[ONE_OUTPUT, fill]),
        table("kept_result", &[fill]),
    ];
    let report = project("own-fill", On::Host, &tables).retune();
    assert_eq!(report.kernel("maximum_from_zero").winner("MODE"), "2");
    assert_caught(report.kernel("kept_result"), "other random inputs");
}

fn only_steady_winners_are_admitted(on: On) {
    let project = project("deterministic", on, &[table("last_bit_varies", &[])]);
    let winner = || project.retune().kernel("last_bit_varies").winner("MODE");
    assert_eq!(winner(), "2");

    project.edit(
        "tuner.toml",
        "exhaustive",
        "deterministic = true\nexhaustive",
    );
    assert_caught(project.retune().kernel("last_bit_varies"), "bit for bit");

    // A default that varies gives way even to a slower config, and stays only if there is none.
    project.edit("tuner.toml", "default = 0", "default = 2");
    assert_eq!(winner(), "1");
    project.edit("tuner.toml", "[0, 2, 1]", "[2]");
    project
        .build_script()
        .succeeds()
        .says("is kept, though it failed a check");
}

#[test]
fn deterministic_admits_only_winners_whose_bits_never_vary() {
    only_steady_winners_are_admitted(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_deterministic_admits_only_winners_whose_bits_never_vary() {
    only_steady_winners_are_admitted(On::Gpu);
}

fn each_of_the_queued_runs_counts(on: On) {
    let tables = ["rare_hang", "last_bit_rarely_varies"].map(|name| table(name, &[]));
    let project = project("queued", on, &tables);
    project.edit("tuner.toml", "exhaustive", "budget = '60s'\nexhaustive");
    let report = project.retune();
    let outcomes = [("0", "ok"), ("1", "ok"), ("2", "timed_out")];
    let hang = report.kernel("rare_hang");
    hang.assert_outcomes("MODE", &outcomes);
    hang.trial("MODE", "2").says("in one of many runs");
    assert_eq!(report.kernel("last_bit_rarely_varies").winner("MODE"), "2");
    project
        .cli("status")
        .succeeds()
        .says("not the same bit for bit");
}

#[test]
fn a_long_run_notices_one_run_that_hangs_or_differs_in_a_bit() {
    each_of_the_queued_runs_counts(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_long_run_notices_one_run_that_hangs_or_differs_in_a_bit() {
    each_of_the_queued_runs_counts(On::Gpu);
}

#[test]
fn a_binary_makes_its_long_run_once() {
    let project = project(
        "long-run",
        On::Host,
        &[table("flawless", &[("1000", "[5000, 6000]")])],
    );
    project.retune();
    let journal = std::fs::read_to_string(project.journal().unwrap()).unwrap();
    assert_eq!(journal.matches(r#""long_run":true"#).count(), 1);
    assert_eq!(journal.matches(r#""long_run":false"#).count(), 1);
}

#[test]
fn an_inexact_default_and_a_counter_in_scratch_are_still_tuned() {
    let tickets =
        "{ name = 'tickets', type = '&mut [i32]', len = 1, scratch = true }, { name = 'n',";
    let tables = [
        table(
            "versine",
            &[("exhaustive", "reference = 'exact_versine'\nexhaustive")],
        ),
        table("ticket", &[("{ name = 'n',", tickets)]),
    ];
    for tuning in project("still-tuned", On::Host, &tables).retune().results {
        assert_eq!(tuning.winner("MODE"), "2", "{tuning:#?}");
    }
}
