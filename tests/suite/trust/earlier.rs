//! Winners that were recorded before winners were confirmed.

use tuner_core::record::{Record, decode, encode};

use super::{On, assert_caught, project, table};
use crate::harness::{Project, Run};

/// A project whose cache holds MODE 2 as an unconfirmed winner. With `FLAW` set, that keeps its result.
fn tuned_earlier(name: &str) -> Project {
    let project = project(name, On::Host, &[table("kept_result", &[])]);
    project.edit(
        "kernels.h",
        "(MODE == 2)",
        "(MODE == 2 && getenv(\"FLAW\"))",
    );
    project.edit("kernels.h", "<math.h>", "<math.h>\n#include <stdlib.h>");
    assert_eq!(project.retune().kernel("kept_result").winner("MODE"), "2");
    let journal = project.journal().unwrap();
    let without_confirmation = |line: &str| {
        let mut record = decode(line.as_bytes()).unwrap();
        if let Record::Verdict(_, verdict) = &mut record {
            verdict.winner.confirmed = None;
        }
        encode(&record)
    };
    let lines: Vec<_> = project
        .read(&journal)
        .lines()
        .map(without_confirmation)
        .collect();
    project.write(journal, lines.concat());
    project
}

fn shipped_earlier(name: &str) -> Project {
    let project = tuned_earlier(name);
    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    project
}

/// The origin, the winner and whether it is confirmed. `status --check` passes either way.
fn state(project: &Project) -> String {
    let report = project
        .cli("status")
        .args(["--check", "--json"])
        .succeeds()
        .report();
    let tuning = report.kernel("kept_result");
    format!(
        "{} {} {}",
        tuning.origin,
        tuning.winner("MODE"),
        tuning.rest["confirmed"]
    )
}

#[test]
fn a_cached_winner_is_confirmed_and_not_searched_for_again() {
    let project = tuned_earlier("cached-right");
    assert_eq!(state(&project), "tuned 2 false");
    assert_eq!(project.retune().measured, 0);
    assert_eq!(state(&project), "tuned 2 true");
}

#[test]
fn a_cached_winner_that_fails_gives_way_to_the_next_best() {
    let project = tuned_earlier("cached-wrong").env("FLAW", "1");
    let report = project.retune();
    assert_eq!(report.measured, 0);
    assert_caught(report.kernel("kept_result"), "other random inputs");
}

#[test]
fn a_shipped_winner_is_confirmed_once_and_stays_shipped() {
    let project = shipped_earlier("shipped-right");
    assert_eq!(state(&project), "shipped 2 false");
    project.build_script().succeeds();
    assert_eq!(state(&project), "shipped 2 true");
    project.build_script().env("FLAW", "1").succeeds();
    assert_eq!(state(&project), "shipped 2 true");
}

#[test]
fn a_shipped_winner_that_fails_here_is_dropped_at_once() {
    let project = shipped_earlier("shipped-wrong").env("FLAW", "1");
    project.build_script().succeeds();
    assert_eq!(state(&project), "tuned 1 true");

    // Without its verdict, the journal is that of a search that has not ended.
    let journal = project.journal().unwrap();
    let text = project.read(&journal);
    let lines = text
        .split_inclusive('\n')
        .filter(|line| !line.contains(r#"{"verdict""#));
    project.write(journal, lines.collect::<String>());
    assert_eq!(project.status().kernel("kept_result").winner("MODE"), "0");
}
