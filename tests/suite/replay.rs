//! `replay`, over small made-up recordings.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Outcome, Project, Run};

const CSV: &str = "\
block,layout,time_ms,status,compile_ms
64,row,4.0,ok,1
32,row,,compile,1
64,column,1.0,ok,1
16,column,2.5,ok,1
128,row,,runtime,1
";

fn replay(project: &Project, file: &str, options: &str) -> Command {
    let mut command = project.command(env!("CARGO_BIN_EXE_test-cli"));
    command.args(["replay", file, "--json"]);
    command.args(options.split_whitespace());
    command
}

fn report(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn runs(report: &Value) -> Vec<Vec<usize>> {
    serde_json::from_value(report["runs"].clone()).unwrap()
}

/// A space of 20 by 20 configs whose time is lowest at `centre`: each row's time, and the CSV.
fn bowl(centre: (i32, i32)) -> (Vec<f64>, String) {
    let (mut times, mut csv) = (Vec::new(), "x,y,time_ms\n".to_owned());
    for (x, y) in (0..400).rev().map(|at| (at / 20, at % 20)) {
        let time = f64::from(10 + (x - centre.0).pow(2) + (y - centre.1).pow(2));
        csv += &format!("{},{},{time}\n", 100 + x, 100 + y);
        times.push(time);
    }
    (times, csv)
}

#[test]
fn the_score_follows_from_the_rows_that_were_tried() {
    let project = Project::new("replay-score");
    let (times, csv) = bowl((13, 6));
    project.write("bowl.csv", csv);
    let run = |options| report(replay(&project, "bowl.csv", options).succeeds());
    for options in ["--trials 6 --seeds 3", "--trials 6 --seeds 3 --in-flight 4"] {
        let report = run(options);
        assert_eq!(report, run(options));
        let runs = runs(&report);
        assert_eq!(runs.iter().collect::<BTreeSet<_>>().len(), 3);
        let score = |rows: &Vec<usize>| {
            assert_eq!(rows.iter().collect::<BTreeSet<_>>().len(), 6);
            rows.iter()
                .map(|&row| 10.0 / times[row])
                .fold(0.0, f64::max)
        };
        let expected = runs.iter().map(score).sum::<f64>() / 3.0;
        assert!((report["score"].as_f64().unwrap() - expected).abs() < 1e-9);
    }
    assert_eq!(run("--trials 60 --seeds 3")["score"], 1.0);
    // The optimum is among the rows tried, but the noise hides it.
    let noisy = run("--trials 400 --seeds 2 --noise 0.9");
    assert!(noisy["score"].as_f64().unwrap() < 1.0, "{noisy}");
}

#[test]
fn a_prior_guides_the_first_trials() {
    let project = Project::new("replay-prior");
    project.write("here.csv", bowl((13, 6)).1);
    project.write("there.csv", bowl((6, 12)).1.replacen("x,y", "y,x", 1));
    project.write("other.csv", CSV);
    let options = "--trials 1 --seeds 3 --prior there.csv --prior-trials 40";
    let warm = report(replay(&project, "here.csv", options).succeeds());
    assert!(warm["score"].as_f64().unwrap() > 0.9, "{warm}");
    let unrelated = replay(&project, "here.csv", "--prior other.csv").fails();
    unrelated.says("other.csv: it has no parameter `x`");
}

#[test]
fn every_format_gives_the_same_runs() {
    let project = Project::new("replay-formats");
    project.write("plain.csv", CSV);
    project.command("gzip").args(["-k", "plain.csv"]).succeeds();
    let saved = CSV.replace("64,", "\"64.0\", ").replace('\n', ",\r\n");
    project.write("saved.csv", format!("\u{feff}{saved},,,,\r\n"));
    let entry = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        let time = cells[2]
            .parse::<f64>()
            .map_or(json!("RuntimeFailedConfig"), |it| json!(it));
        let block: u32 = cells[0].parse().unwrap();
        let members = json!({ "layout": cells[1], "block": block, "time": time });
        format!("\n\"{block},{}\": {members},", cells[1])
    };
    let entries: String = CSV.lines().skip(1).map(entry).collect();
    let open = format!(r#"{{"tune_params_keys": ["block", "layout"], "cache": {{{entries}"#);
    project.write("whole.json", format!("{}}}}}", open.trim_end_matches(',')));
    project.write("interrupted.json", &open);
    let failure = "\"time\":\"RuntimeFailedConfig\"";
    assert!(open.contains(failure));
    let newer = open.replace(failure, "\"__error__\":\"RuntimeFailedConfig\"");
    project.write("errors.json", newer);
    let python = open.replace(
        failure,
        r#""note":"\\\"NaN\\","watts":-Infinity,"time":NaN"#,
    );
    project.write("python.json", python);
    project.write("cut.json", format!("{open}\n\"8,row\": {{\"blo"));
    let (first, rest) = (
        "64,row,4.0\n32,row,NA\n",
        "64,column,1\n16,column,2.5\n128,row,nan\n",
    );
    let header = "\u{feff}block,layout,time_ms\n";
    project.write("joined.csv", [header, first, header, rest].concat());
    let semicolons = CSV.replace(',', ";").replace('.', ",");
    project.write("semicolons.csv", format!("sep=;\nOn an A100\n{semicolons}"));
    project.write("tabs.tsv", CSV.replace(',', "\t"));
    let result = |line: &str| {
        let [block, layout, time, status, _] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let config = format!(r#""configuration": {{"block": {block}, "layout": "{layout}"}}"#);
        let status = status.replace("ok", "correct");
        match (block, time) {
            ("16", _) => format!(
                r#"{{{config}, "invalidity": "{status}", "times": {{"runtimes": [2, 3]}}}}"#
            ),
            ("128", _) => format!(
                r#"{{{config}, "invalidity": "correct", "measurements": [{{"name": "time", "value": "RuntimeFailedConfig"}}]}}"#
            ),
            (_, "") => format!(r#"{{{config}, "invalidity": "{status}"}}"#),
            _ => format!(
                r#"{{{config}, "invalidity": "{status}", "measurements": [{{"name": "time", "value": {time}}}]}}"#
            ),
        }
    };
    let lines = CSV.lines().skip(1);
    let lines = lines.chain(["64,row,4.0,ok,1", "8,row,,constraints,1"]);
    let results = Vec::from_iter(lines.map(result)).join(",");
    project.write("t4.json", format!(r#"{{"results": [{results}]}}"#));

    let run = |file| report(replay(&project, file, "--trials 9 --seeds 4").succeeds());
    let plain = run("plain.csv");
    for mut rows in runs(&plain) {
        rows.sort();
        assert_eq!(rows, [0, 1, 2, 3, 4]);
    }
    for file in [
        "plain.csv.gz",
        "saved.csv",
        "whole.json",
        "interrupted.json",
        "errors.json",
        "python.json",
        "cut.json",
        "joined.csv",
        "semicolons.csv",
        "tabs.tsv",
        "t4.json",
    ] {
        assert_eq!(run(file), plain, "{file}");
    }
}

#[test]
fn a_malformed_file_is_refused() {
    let project = Project::new("replay-refused");
    for (text, why) in [
        (String::new(), "it is empty"),
        (CSV.replace(',', " "), "it has no column `time_ms`"),
        ("x\ttime_ms\n1\t1,250\n2\t980".into(), "line 2: `time_ms`"),
        (
            CSV.replace("2.5", "\"2,5\""),
            "line 5: `time_ms` is \"2,5\"",
        ),
        (CSV.replace("2.5", "2,5"), "line 5 has more cells"),
        (CSV.replace("2.5", "NaN"), "line 5: `time_ms`"),
        (CSV.replace("16,", ","), "line 5 has no value for `block`"),
        (CSV.replace("16,", "64,"), "line 4 and line 5 have the same"),
        (
            CSV.replace(",ok,", ",runtime,"),
            "no config in it has a time",
        ),
        (r#"{"rows": []}"#.into(), "Kernel Tuner cache file"),
        (r#"{"results": [1]}"#.into(), "it is not valid T4"),
    ] {
        project.write("bad.csv", text);
        replay(&project, "bad.csv", "")
            .fails()
            .says("bad.csv: ")
            .says(why);
    }
    replay(&project, "absent.csv", "")
        .fails()
        .says("absent.csv");
    replay(&project, "bad.csv", "--noise 2")
        .fails()
        .says("0.02 for 2%");
}

#[test]
fn our_own_t4_is_replayed_one_search_at_a_time() {
    let project = Project::new("replay-own-t4").fixture("scale");
    project.edit("tuner.toml", "n = 1000", "n = [1000, 2000]");
    project.retune();
    let options = ["--format", "t4", "--output", "own.json"];
    project.cli("report").args(options).succeeds();
    let refused = replay(&project, "own.json", "").fails();
    refused.says("--search N").says("2: \"scale\" on ");
    let options = "--search 2 --prior own.json --prior-search 1";
    let report = report(replay(&project, "own.json", options).succeeds());
    assert_eq!((runs(&report)[0].len(), &report["score"]), (3, &json!(1.0)));
}
