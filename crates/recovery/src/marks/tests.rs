//! The format of marks. Every later release must read the fixture as this one does.

use super::{Evidence, Mark, ParsedFile, Subject};

const FIXTURE: &str = include_str!("fixture/v1.marks");

fn parse(text: impl AsRef<[u8]>) -> Vec<Mark> {
    ParsedFile::parse("".as_ref(), text.as_ref()).unwrap().marks
}

fn configs(marks: &[Mark]) -> Vec<&str> {
    marks.iter().map(|mark| &*mark.subject.config).collect()
}

/// The fixture, and a line about its second fault.
fn amended(word: &str) -> Vec<Mark> {
    let subject = parse(FIXTURE)[2].subject.fields();
    parse(format!("{FIXTURE}{word}\t{subject}\t\t\n"))
}

#[test]
fn marks_of_version_1_open() {
    let marks = parse(FIXTURE);
    let summary = |mark: &Mark| {
        let (config, shape) = (&mark.subject.config, &mark.shape);
        format!("{config} at {shape}: {} {}", mark.is_suspect(), mark.tried)
    };
    assert_eq!(
        marks.iter().map(summary).collect::<Vec<_>>(),
        [
            "TILE = 16 at n = 64: false false",
            "BM = 128, BN = 64 at n = 2048: true true",
            "BLOCK = 256 at rows = 8, cols = 4096: true false",
        ]
    );
    assert_eq!(marks[0].evidence, Evidence::Unfinished(2));
    assert_eq!(marks[1].subject.key, "775557107cbed79b");
    assert_eq!(
        marks[1].subject.device,
        "NVIDIA H100 80GB HBM3 with 132 SMs"
    );
}

#[test]
fn a_known_end_voids_trials_but_no_fault() {
    let marks = parse(format!("{FIXTURE}ended\n"));
    assert_eq!(configs(&marks), ["BM = 128, BN = 64", "BLOCK = 256"]);
}

#[test]
fn a_cause_clears_the_others_and_a_clearing_only_its_own() {
    assert_eq!(configs(&amended("cause")), ["BLOCK = 256"]);
    assert_eq!(
        configs(&amended("cleared")),
        ["TILE = 16", "BM = 128, BN = 64"]
    );
}

#[test]
fn a_file_cut_at_any_byte_keeps_its_whole_lines() {
    for cut in 0..FIXTURE.len() {
        let whole = FIXTURE[..cut].rfind('\n').map_or(0, |end| end + 1);
        assert_eq!(parse(&FIXTURE[..cut]), parse(&FIXTURE[..whole]), "{cut}");
    }
    let damaged = [b"\xff\0\t\t\n", &FIXTURE.as_bytes()[3..]].concat();
    assert_eq!(parse(damaged), parse(FIXTURE));
}

#[test]
fn a_later_version_is_left_alone() {
    let later = FIXTURE.replace("tuner-marks\t1", "tuner-marks\t2");
    assert!(ParsedFile::parse("".as_ref(), later.as_bytes()).is_none());
}

#[test]
fn the_order_of_parameters_does_not_matter() {
    let known = &parse(FIXTURE)[1].subject;
    let with = |config: &str| Subject {
        config: config.into(),
        ..known.clone()
    };
    assert!(known.is(&with("BN = 64, BM = 128")));
    assert!(!known.is(&with("BN = 128, BM = 64")));
}

/// The pause of each variant after one crash, where each came back as its note says.
fn pauses(returns: &[Option<&str>]) -> Vec<Option<u32>> {
    let lines = returns.iter().enumerate().map(|(index, note)| {
        let line = |word, note| format!("{word}\tkey\tGPU\tX = {index}\t\t{note}\n");
        note.map_or(String::new(), |note| line("returned", note)) + &line("fault", "an error")
    });
    let marks = parse(String::from_iter(lines)).into_iter();
    marks.map(|mark| Some(mark.pause?.left())).collect()
}

#[test]
fn only_the_pause_of_the_last_to_come_back_grows() {
    assert_eq!(pauses(&[None]), [Some(8)]);
    assert_eq!(pauses(&[None, None]), [Some(2), Some(3)]);
    assert_eq!(pauses(&[Some("2 1"), Some("3 0")]), [Some(2), Some(13)]);
    assert_eq!(pauses(&[Some("8 5")]), [Some(32)]);
}

#[test]
fn one_that_alone_faults_at_once_after_a_long_pause_is_confirmed() {
    assert_eq!(pauses(&[Some("2 11"), Some("13 0")]), [Some(2), None]);
    assert_eq!(pauses(&[Some("8 0"), Some("8 0")]), [Some(32), Some(33)]);
}

#[test]
fn a_pause_in_which_the_fault_often_recurred_confirms_nothing() {
    assert_eq!(pauses(&[Some("8 0 0")]), [None]);
    assert_eq!(pauses(&[Some("8 0 1")]), [Some(32)]);
    assert_eq!(pauses(&[Some("32 0 4")]), [Some(128)]);
    assert_eq!(pauses(&[Some("32 0 3")]), [None]);
}
