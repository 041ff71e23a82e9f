//! The report of a rule. The rule is written here, so that its picture is known exactly.

use serde_json::{Value, json};
use tuner_core::history::History;
use tuner_core::record::{self, Record, RuleRecord};

use crate::harness::{Project, Run};

const RANGE: &str = "{ from = 1, to = 4096 }";

/// fixtures/ruled, tuned at four listed shapes.
fn measured(name: &str) -> Project {
    let project = Project::new(name).fixture("ruled");
    project.edit("tuner.toml", RANGE, "[1, 50, 1001, 4096]");
    project.retune();
    project
}

/// Gives the kernel its range back, with `n` for its other field, and a rule over those four shapes.
fn add_rule(project: &Project, n: Value, limit: Value) {
    project.edit("tuner.toml", "[1, 50, 1001, 4096]", RANGE);
    let leaf = |m: i64| json!({ "winner": { "m": m, "n": 2 } });
    let large = json!({ "if": [{ "multiple_of": ["m", 8] }, leaf(4096), leaf(1001)] });
    let by_m = json!({ "if": [{ "at_most": [{ "product": ["m"] }, 100] }, leaf(50), large] });
    let rule = json!({
        "regions": [{ "m": { "from": 1, "to": 4096, "step": 1 }, "n": n }],
        "limit": limit,
        "tree": { "if": [{ "at_most": [{ "product": ["n"] }, 8] }, by_m, "default"] },
    });
    let journal = project.journal().unwrap();
    let bytes = std::fs::read(&journal).unwrap();
    let shapes = History::parse(&bytes).shapes.into_iter();
    let record = RuleRecord {
        rule: serde_json::from_value(rule).unwrap(),
        verdicts: Vec::from_iter(shapes.map(|(shape, it)| (shape, it.verdict.unwrap()))),
        configs_tried: 4,
        ranges: String::new(),
    };
    let line = record::encode(&Record::Rule(Some(record.into())));
    project.write(journal, [bytes, line].concat());
}

fn page(project: &Project, arguments: &[&str]) -> String {
    let mut report = project.cli("report");
    let page = report.args(["-o", "-"]).args(arguments).succeeds().stdout;
    assert!(!page.contains("NaN%") && !page.contains("inf%"));
    page.replace("&#60;", "<").replace("&#38;", "&")
}

#[track_caller]
fn assert_has(page: &str, parts: &[&str]) {
    for part in parts {
        assert!(page.contains(part), "expected {part:?} in {page}");
    }
}

#[test]
fn one_field_is_drawn_with_its_switch_point_and_a_strip_for_each_alignment() {
    let project = measured("report-rule-curves");
    let listed = page(&project, &[]);
    assert!(listed.contains("Time against m<") && !listed.contains("<h4>The rule"));

    add_rule(&project, json!([2]), Value::Null);
    let page = page(&project, &[]);
    assert_has(
        &page,
        &[
            "    if m <= 100: <b class='chip c0'>A</b>\n",
            "else: <b class='chip plain'>default</b>\n",
            "Time against m at n=2",
            "y='-5'>100</text>",
            "<code>m % 8 == 0</code>",
            "A for m from 8 to 100",
            "B for m from 101 to 4096",
            "<code>m % 8 != 0</code>",
            "A for m from 1 to 100",
            "C for m from 101 to 4095",
        ],
    );
    assert_eq!(page.matches("<circle class='ring'").count(), 4);
    assert!(!page.contains("What runs"));
    let csv = project.cli("report").args(["--format", "csv"]).succeeds();
    assert_eq!(csv.stdout.lines().count(), 1 + 4 * 4);
}

#[test]
fn two_fields_get_maps_and_nothing_is_drawn_past_the_size_limit() {
    let project = measured("report-rule-map");
    let limit = json!({ "bytes": 1 << 16, "reason": "<b> is too small" });
    add_rule(&project, json!({ "from": 1, "to": 64, "step": 1 }), limit);
    project.edit("tuner.toml", "n = 2 }", "n = { from = 1, to = 64 } }");
    let whole = page(&project, &[]);
    assert_has(&whole, &["up to 64.0 KiB: <b&#62; is too small"]);
    let maps: Vec<_> = whole.split("<h4>What runs").skip(1).collect();
    let has = |map: &str| ["c0", "c1", "c2", "plain"].map(|it| map.contains(&format!("area {it}")));
    assert_eq!(
        Vec::from_iter(maps.into_iter().map(has)),
        [[true, true, false, true], [true, false, true, true]]
    );

    // No shape was measured at this size. Its buffer reaches the limit at m = 256.
    let slice = page(&project, &["--shape", "n=64"]);
    let (_, last) = slice.split_once("default for m from 8 to ").unwrap();
    assert!(last.starts_with("256'"), "{last}");
}

#[test]
fn a_constraint_on_other_configs_hides_no_sizes_and_the_overview_has_one_row() {
    let project = measured("report-rule-overview");
    add_rule(&project, json!([2]), Value::Null);
    let constraints = "constraints = ['MODE != 3 || m % 8 == 0', 'm % 8 == 0 || MODE < 3']\nargs";
    project.edit("tuner.toml", "args", constraints);
    let spec = project.read("tuner.toml");
    let other = spec.replace("[kernel.rows]", "[kernel.other]\nentry = 'rows'");
    project.write("tuner.toml", spec + &other);
    let page = page(&project, &[]);
    assert_has(&page, &["<code>m % 8 != 0</code>", "all, by a rule"]);
    assert_eq!(page.matches("<a href='#s0'>").count(), 1);
}
