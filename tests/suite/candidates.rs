//! A space full of bad candidates: each gets its outcome, and the fastest correct one wins.

use crate::harness::{Project, Run, Tuning};

#[track_caller]
fn assert_mixed_outcomes(mixed: &Tuning) {
    mixed.assert_outcomes(
        "MODE",
        &[
            ("SLOW", "ok"),
            ("FAST", "ok"),
            ("LAST_PLACE", "ok"),
            ("WILD_WRITE", "crashed"),
            ("OVERRUN", "out_of_bounds"),
            ("UNDERRUN", "out_of_bounds"),
            ("INPUT_OVERRUN", "out_of_bounds"),
            ("WRONG_ANSWER", "wrong"),
            ("HALF_WRITTEN", "wrong"),
            ("STRAY_NAN", "wrong"),
            ("CHANGES_INPUT", "wrong"),
            ("HANG", "timed_out"),
            ("BROKEN", "compile_error"),
        ],
    );
    mixed.trial("MODE", "BROKEN").says("mode does not compile");
    assert_eq!(mixed.origin, "tuned");
    assert_eq!(mixed.winner("MODE"), "FAST");
    assert!(mixed.time_us.unwrap() < mixed.default_time_us.unwrap());
}

#[test]
fn bad_host_candidates_are_labelled_and_the_fastest_correct_one_wins() {
    let project = Project::new("candidates-host").fixture("candidates");
    let report = project.retune();
    assert_eq!((report.version, report.measured), (1, 13));
    assert_mixed_outcomes(report.kernel("mixed"));

    let again = project.retune();
    assert_eq!(again.measured, 0);
    assert_mixed_outcomes(again.kernel("mixed"));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bad_candidates_are_labelled_and_the_fastest_correct_one_wins() {
    let project = Project::new("candidates-gpu")
        .fixture("candidates")
        .with_gpu();
    let on_gpu = "'mixed.cu'\ngrid = ['ceil_div(n, 128)']\nblock = ['128']";
    project.edit("tuner.toml", "\"mixed.c\"", on_gpu);
    let both_kernels = project.read("tuner.toml") + &project.read("heavy.toml");
    project.write("tuner.toml", both_kernels);

    let report = project.retune();
    assert_mixed_outcomes(report.kernel("mixed"));

    let heavy = report.kernel("heavy");
    heavy.assert_outcomes(
        "BLOCK",
        &[
            ("8", "ok"),
            ("256", "ok"),
            ("1024", "over_limit"),
            ("2048", "over_limit"),
        ],
    );
    heavy.trial("BLOCK", "1024").says("registers");
    heavy.trial("BLOCK", "2048").says("threads per block");
    assert_eq!(heavy.winner("BLOCK"), "256");

    assert_eq!(project.retune().measured, 0);
}

#[test]
fn a_reference_entry_decides_what_is_right() {
    let project = Project::new("candidates-reference").fixture("scale");
    project.edit(
        "tuner.toml",
        "exhaustive",
        "reference = 'plain'\nexhaustive",
    );
    let reference = "void plain(float *out, const float *x, int n) {
        for (int i = 0; i < n; i++) out[i] = x[i] + x[i];
    }\nvoid scale";
    project.edit("scale.c", "void scale", reference);
    project.edit("scale.c", "2 * x", "(SPIN == 1000 ? 3 : 2) * x");

    let report = project.retune();
    let scale = report.kernel("scale");
    assert_eq!(scale.trial("SPIN", "1000").outcome, "wrong");
    assert_eq!(scale.trial("SPIN", "100000").outcome, "ok");

    // The default is checked against the reference too.
    project.edit("scale.c", "x[i] + x[i]", "3 * x[i]");
    project
        .build_script()
        .fails()
        .says("default config is wrong");
}

#[test]
fn a_seed_fixes_which_candidates_a_short_search_tries() {
    let tried = |name: &str, seed: u32| {
        let project = Project::new(name).fixture("scale");
        let values: Vec<u32> = (1..=200).chain([400_000]).collect();
        project.edit(
            "tuner.toml",
            "[1000, 100000, 400000]",
            &format!("{values:?}"),
        );
        project.edit(
            "tuner.toml",
            "exhaustive = true",
            &format!("trials = 3\nseed = {seed}"),
        );
        let report = project.retune();
        let trials = report.kernel("scale").trials.iter();
        let mut spins: Vec<_> = trials.map(|trial| trial.config["SPIN"].as_u64()).collect();
        spins.sort();
        spins
    };
    let first = tried("seed-first", 1);
    assert_eq!(first.len(), 3);
    assert!(
        first.contains(&Some(400_000)),
        "the default is always tried"
    );
    assert_eq!(first, tried("seed-same", 1));
    assert_ne!(first, tried("seed-other", 2));
}

#[test]
fn a_wrong_candidates_writes_to_a_partial_output_do_not_fail_the_next() {
    let project = Project::new("candidates-partial").fixture("scale");
    project.edit("tuner.toml", "1000, 100000, ", "1000, ");
    project.edit(
        "tuner.toml",
        r#""&mut [f32]", len = "n""#,
        r#""&mut [f32]", len = "n + 1", partial = true"#,
    );
    project.edit("scale.c", "spin(SPIN)", "if (SPIN == 1000) out[n] = 1");
    let report = project.retune();
    report
        .kernel("scale")
        .assert_outcomes("SPIN", &[("400000", "ok"), ("1000", "wrong")]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kernels_that_share_a_cubin_are_each_tried() {
    let project = Project::new("candidates-one-cubin")
        .fixture("scale")
        .with_gpu();
    let kernel = |(name, steps, factor)| {
        format!(
            "__global__ void {name}(float *out, const float *x, int n) {{
                spin({steps});
                if (threadIdx.x < n) out[threadIdx.x] = {factor} * x[threadIdx.x];
            }}\n"
        )
    };
    let kernels = [("slow", 400_000, 2), ("fast", 0, 2), ("bad", 0, 3)].map(kernel);
    project.write(
        "scale.cu",
        format!("#include \"spin.h\"\n{}", kernels.concat()),
    );
    let on_gpu = "'scale.cu'\nentry = 'SPIN'\ngrid = ['1']\nblock = ['1024']";
    project.edit("tuner.toml", "\"scale.c\"", on_gpu);
    project.edit(
        "tuner.toml",
        "[1000, 100000, 400000], default = 400000",
        "['slow', 'fast', 'bad'], default = 'slow'",
    );

    let report = project.retune();
    let scale = report.kernel("scale");
    scale.assert_outcomes("SPIN", &[("slow", "ok"), ("fast", "ok"), ("bad", "wrong")]);
    assert_eq!(scale.winner("SPIN"), "fast");
}
