//! `report`, in each format, on real searches.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::harness::{Project, Run};

const PAGE: &str = "tuner-report.html";

/// A kernel whose time depends on STEPS and not on IDLE, at two shapes.
fn spinner(name: &str) -> Project {
    let project = Project::new(name);
    let source = "#include \"spin.h\"\n\
        void spinner(float *out, int n) { spin(STEPS); for (int i = 0; i < n; i++) out[i] = i; }";
    project.write("spinner.c", source);
    let spec = r#"
        [kernel.spinner]
        source = "spinner.c"
        shapes = [{ n = 8 }, { n = 64 }]
        exhaustive = true
        budget = "10m"
        args = [{ name = "out", type = "&mut [f32]", len = "n" }, { name = "n", type = "i32" }]
        params.IDLE = { values = [-1, 9, 10], default = 9 }
        params.STEPS = { values = [20000, 2000000], default = 2000000 }
    "#;
    project.write("tuner.toml", spec);
    project
}

fn report(project: &Project, arguments: &[&str]) -> String {
    project.cli("report").args(arguments).succeeds().stdout
}

/// The page's text, with a space for each run of tags.
fn page_text(project: &Project) -> String {
    let page = report(project, &["-o", "-"]);
    let pieces = page.split('<').filter_map(|piece| piece.split_once('>'));
    let words = pieces.flat_map(|(_, text)| text.split_whitespace());
    words.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text}");
    }
}

#[test]
fn the_page_follows_a_kernel_from_untuned_to_shipped_to_stale() {
    let project = spinner("report-stages");
    assert_eq!(report(&project, &[]), format!("wrote {PAGE}\n"));
    assert_contains(&project.read(PAGE), &["Not tuned"]);

    let tuned = project.retune();
    let text = page_text(&project);
    assert_contains(
        &text,
        &["12 trials", "n=8", "n=64", "20000 is best on average"],
    );
    assert_contains(&text, &["Which parameters matter STEPS", "from the cache"]);
    let speedups = tuned.results.iter().map(|result| {
        let factor = result.default_time_us.unwrap() / result.time_us.unwrap();
        [2, 3].map(|digits| format!("Speed-up {factor:.digits$}× ± "))
    });
    let speedups: Vec<_> = speedups.collect();
    let has_speedups = |text: &str| {
        let mut speedups = speedups.iter();
        speedups.all(|[short, long]| text.contains(short) || text.contains(long))
    };
    assert!(has_speedups(&text), "{speedups:?} in {text}");
    let page = report(&project, &["-o", "-"]);
    for reference in ["://", "src=", "url(", "<link", "@import"] {
        assert!(!page.contains(reference), "the page has {reference}");
    }

    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    let text = page_text(&project);
    assert_contains(&text, &["from the bundle", "Only the winner is known"]);
    assert!(has_speedups(&text), "{speedups:?} in {text}");
    let csv = project.cli("report").args(["--format", "csv"]).succeeds();
    assert_eq!(csv.says("there are no trials").stdout.lines().count(), 1);

    project.edit("spinner.c", "= i;", "= 2 * i;");
    assert_contains(
        &page_text(&project),
        &["Not tuned", "is stale", "spinner.c"],
    );
}

#[test]
fn the_csv_of_one_shape_can_be_replayed() {
    let project = spinner("report-csv");
    project.retune();
    let all = report(&project, &["--format", "csv"]);
    assert!(all.starts_with("IDLE,STEPS,time_ms,status,"), "{all}");
    assert_eq!(all.lines().count(), 13);

    let arguments = ["--shape", "n=64", "-o", "new/one.csv", "--json"];
    let summary: Value = serde_json::from_str(&report(&project, &arguments)).unwrap();
    let expected = json!({ "version": 1, "format": "csv", "path": "new/one.csv", "trials": 6 });
    assert_eq!(summary, expected);
    let one = project.read("new/one.csv");
    let winners: Vec<_> = (one.lines().filter(|row| row.contains(",false,true,"))).collect();
    assert!(matches!(winners[..], [row] if row.contains(",20000,") && row.contains("n=64")));
    project.cli("replay").arg("new/one.csv").succeeds();
}

#[test]
fn every_failure_has_its_cause_and_compiler_output_is_escaped() {
    let project = Project::new("report-failures").fixture("candidates");
    project.edit("mixed.h", "this mode does not", "</pre><b>bold</b> & not");
    let tuned = project.retune();
    let causes = [
        "Wrong output 4",
        "Wrote out of bounds 3",
        "Did not compile 1",
    ];
    assert_contains(&page_text(&project), &causes);
    let page = report(&project, &["-o", "-"]);
    assert!(page.contains("&#60;b&#62;bold") && !page.contains("<b>bold"));

    let t4: Value = serde_json::from_str(&report(&project, &["--format", "t4"])).unwrap();
    let results = t4["results"].as_array().unwrap();
    assert_eq!(results.len(), 13);
    for (mode, invalidity) in [
        ("FAST", "correct"),
        ("BROKEN", "compile"),
        ("WILD_WRITE", "runtime"),
        ("OVERRUN", "correctness"),
        ("WRONG_ANSWER", "correctness"),
        ("HANG", "timeout"),
    ] {
        let is_mode = |result: &&Value| result["configuration"] == json!({ "MODE": mode });
        let result = results.iter().find(is_mode).unwrap();
        assert_eq!(result["invalidity"], invalidity);
        assert_eq!(result["correctness"], u8::from(mode == "FAST"));
        let ms = result["measurements"][0]["value"].as_f64();
        let us = tuned.kernel("mixed").trial("MODE", mode).time_us;
        assert_eq!(ms.map(|ms| (ms * 1e3) as f32), us.map(|us| us as f32));
    }
}

#[test]
fn what_cannot_be_reported_is_refused_with_the_cause() {
    let project = spinner("report-refusals");
    for (arguments, cause) in [
        (["--shape", "n=7"], "spinner  n=64"),
        (["--shape", "64"], "as in n=512"),
        (["--device", "H100"], "no result has that device"),
        (["--format=csv", "--json"], "--output"),
        (["-o", "spinner.c/page.html"], "spinner.c/page.html"),
    ] {
        project.cli("report").args(arguments).fails().says(cause);
    }
    assert!(!project.root().join(PAGE).exists());
}

#[test]
#[ignore = "needs Chromium"]
fn browser_sorts_trials_by_value_in_both_directions() {
    let project = spinner("report-browser");
    project.retune();
    let clicks = r##"<script>
        const table = document.querySelector(".sortable table");
        const afterClick = (column, from) => {
          table.querySelectorAll("button")[column].click();
          return Array.from(table.tBodies[0].rows, (row) => row.cells[from].textContent).join();
        };
        document.title = [afterClick(1, 1), afterClick(1, 1), afterClick(3, 2)].join(" | ");
    </script>"##;
    project.write(PAGE, report(&project, &["-o", "-"]) + clicks);
    let mut chromium = project.command("chromium");
    if project.root().metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    let profile = project.scratch("profile");
    chromium
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args(["--disable-sync", "--dump-dom"])
        .arg(format!("--user-data-dir={}", profile.display()))
        .arg(project.root().join(PAGE))
        .succeeds()
        .says("<title>-1,-1,9,9,10,10 | 10,10,9,9,-1,-1 | 20000,20000,20000,2000000,");
}
