//! Suspects that may be innocent, which come back by themselves.

use serde_json::Value;

use super::{BEST, HOST, Install, NEXT_BEST, SUSPECTED, linger};
use crate::harness::{Run, files_in};

/// Both kernels are in flight at a fault that neither caused.
const BLAME_BOTH: &str = "no-init a=0 report b=0 report";

impl Install {
    /// Starts the program once, and asserts that `status` foretold what it runs. Returns the value
    /// of `SPIN` for each kernel.
    #[track_caller]
    pub(super) fn start(&self, steps: &str) -> [String; 2] {
        let status = self.cli("status").arg("--json").succeeds().report();
        let outcome = self.steps(&format!("no-init choice {steps}")).outcome();
        ["a", "b"].map(|kernel| {
            let row = status.kernel(kernel);
            let spin = row.winner("SPIN");
            outcome.says(&format!("{kernel}: SPIN = {spin} ({}", row.origin));
            spin
        })
    }

    pub(super) fn suspects(&self) -> Vec<Value> {
        let status = self.cli("status").arg("--json").succeeds();
        let mut status: Value = serde_json::from_str(&status.stdout).unwrap();
        serde_json::from_value(status["suspects"].take()).unwrap()
    }
}

#[test]
fn suspects_among_several_come_back_in_turn() {
    let install = Install::of(&HOST);
    install.steps(BLAME_BOTH).succeeds();
    let left = Vec::from_iter(
        install
            .suspects()
            .iter()
            .map(|it| it["starts_left"].clone()),
    );
    assert_eq!(left, [2, 3]);
    let status = install.cli("status").succeeds();
    status.says("is a suspect").says("after 2 more starts");
    let starts = [(); 4].map(|()| install.start("a=0 b=0").join(" "));
    let both_out = "1000000 1000000";
    assert_eq!(starts, [both_out, both_out, "1000 1000000", "1000 1000"]);
    assert_eq!(install.suspects().len(), 0);
}

#[test]
fn a_start_counts_only_once_it_has_ended() {
    let install = Install::of(&HOST);
    install.steps(BLAME_BOTH).succeeds();
    let running = [(); 3].map(|()| linger(install.steps("no-init pause")));
    install.assert_choices(SUSPECTED, SUSPECTED);
    running.into_iter().for_each(|mut it| _ = it.wait());
    install.assert_choices(BEST, BEST);
}

#[test]
fn a_paused_winner_stays_the_winner_of_builds_and_retunes() {
    let install = Install::of(&HOST);
    let journals = || files_in(&install.cache().join("v1/journals"));
    let before = journals();
    install.steps(BLAME_BOTH).succeeds();
    let mut script = HOST.build_script();
    let out_dir = install.folder.path().join("out");
    std::fs::create_dir(&out_dir).unwrap();
    script.env("TUNER_CACHE_DIR", install.cache());
    script.env("OUT_DIR", &out_dir).succeeds();
    let generated = std::fs::read_to_string(out_dir.join("tuned.rs")).unwrap();
    let winners = generated.matches("_N_1000: Config = Config { spin: 1000 }");
    assert_eq!(winners.count(), 2, "{generated}");
    install.cli("retune").succeeds();
    assert!(journals() == before);
}

#[test]
fn a_substitute_runs_until_the_winner_is_back() {
    let install = Install::of(&HOST);
    install.steps(BLAME_BOTH).succeeds();
    install.steps("await choice").succeeds().says(NEXT_BEST);
    assert_eq!(install.start("a=0")[0], "50000");
    assert_eq!(install.start("a=0")[0], "1000");
    assert_eq!(install.start("a=0"), ["1000", "1000"]);
}

#[test]
fn a_fault_that_recurs_with_the_defaults_clears_the_suspects() {
    let install = Install::of(&HOST);
    install.steps(BLAME_BOTH).succeeds();
    install.steps(BLAME_BOTH).succeeds();
    assert_eq!(install.start("a=0"), ["1000", "1000"]);
}

#[test]
fn a_suspect_that_crashes_as_soon_as_it_is_back_is_confirmed() {
    let install = Install::of(&HOST);
    install.dies("no-init b=4");
    (0..8).for_each(|_| install.assert_choices(BEST, SUSPECTED));
    install.dies("no-init b=4");
    assert_eq!(install.suspects()[0]["starts_left"], Value::Null);
    (0..12).for_each(|_| install.assert_choices(BEST, SUSPECTED));
    assert_eq!(install.start("a=0"), ["1000", "1000000"]);
}

#[test]
fn a_fault_that_recurs_with_the_substitute_does_not_confirm_the_winner() {
    let install = Install::of(&HOST);
    install.dies("no-init b=4");
    install
        .dies("await-b choice b=4")
        .says(&format!("b: {NEXT_BEST}"));
    // Both may be at fault, so neither runs.
    (0..7).for_each(|_| install.assert_choices(BEST, SUSPECTED));
    install
        .dies("no-init choice b=4")
        .says(&format!("b: {BEST}"));
    let winner = &install.suspects()[0];
    assert_eq!(winner["config"]["SPIN"], 1000);
    assert_eq!(winner["starts_left"], 32);
}

#[test]
fn commands_tell_of_a_paused_winner() {
    let install = Install::of(&HOST);
    install.steps(BLAME_BOTH).succeeds();
    let check = install.cli("status").args(["--check", "--json"]).fails();
    check.says("wait for 3 more starts").says("retune --fresh");
    assert!(!check.stderr.contains("on each device"), "{check}");
    let status: Value = serde_json::from_str(&check.stdout).unwrap();
    for check in ["confirmed", "confirmed_runs", "reusable"] {
        assert_eq!(status["results"][0][check], Value::Null, "{check}");
    }
    let warning = "SPIN = 1000, is paused";
    let page = install.cli("report").args(["-o", "-"]).succeeds();
    assert!(page.stdout.contains(warning));
    let bundle = install.folder.path().join("bundle");
    install.cli("export").arg(bundle).succeeds().says(warning);
}

#[test]
fn status_names_no_substitute_that_the_program_drops() {
    use tuner_core::{record, retuned::Entry};

    let changes: [fn(&mut Entry); 3] = [
        |entry| entry.headers = Some("others".into()),
        |entry| entry.replaces = Some("SPIN = 50000".into()),
        |entry| entry.config = serde_json::from_str(r#"{ "SPIN": 7 }"#).unwrap(),
    ];
    let install = Install::of(&HOST);
    install.dies("no-init b=4");
    install.steps("await-b").succeeds();
    assert_eq!(install.start("a=0")[1], "50000");
    let folder = install.cache().join("v1/retuned");
    let mut files = files_in(&folder).into_iter();
    let (name, bytes) = files
        .find(|(name, _)| folder.join(name).extension() == Some("substitute".as_ref()))
        .unwrap();
    for change in changes {
        let mut entry = record::decode(&bytes).unwrap();
        change(&mut entry);
        std::fs::write(folder.join(&name), record::encode(&entry)).unwrap();
        assert_eq!(install.start("a=0")[1], "1000000");
    }
}
