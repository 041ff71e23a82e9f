//! Tuning whole programs, and printing their environment.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Project, Run};

/// Its metric is printed, not timed, so the winner does not depend on the machine's load.
fn project(name: &str) -> Project {
    Project::new(name).fixture("command")
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// For each process ID in the project's `pids` file, whether that process still exists.
fn still_alive(project: &Project) -> Vec<bool> {
    let pids = std::fs::read_to_string(project.root().join("pids")).unwrap_or_default();
    let exists = |pid| Path::new("/proc").join(pid).exists();
    pids.lines().map(exists).collect()
}

const START_DAEMON: &str = "(setsid sleep 600 & echo $! >> pids)";

#[test]
fn arguments_and_variables_are_tuned_and_failures_are_named() {
    let project = project("command-tunes");
    let report = project.retune();
    let train = report.kernel_at("train", "layers", 2);
    assert_eq!(train.winner("CHUNK"), "4");
    assert_eq!(train.winner("LINKS"), "32");
    assert_eq!(
        (train.time_us, train.default_time_us),
        (Some(2000.0), Some(32000.0))
    );
    assert_eq!(train.trial("LINKS", "2").outcome, "crashed");
    train.trial("LINKS", "2").says("two is too few");
    assert_eq!(train.trial("LINKS", "3").outcome, "wrong");
    // Here a constraint rules the other shape's winner out.
    assert_eq!(report.kernel_at("train", "layers", 1).winner("CHUNK"), "1");

    assert_eq!(project.retune().measured, 0);
    project.edit("train.sh", "too few", "not enough");
    assert_eq!(project.retune().measured, report.measured);
}

#[test]
fn without_a_metric_wall_time_counts() {
    let project = Project::new("command-wall");
    project.write(
        "tuner.toml",
        r#"[command.nap]
        run = ["sleep", "{SECONDS}"]
        params.SECONDS = { values = ["0.5", "0"], default = "0.5" }"#,
    );
    let report = project.retune();
    assert_eq!(report.kernel("nap").winner("SECONDS"), "0");
    assert!(report.kernel("nap").default_time_us >= Some(5e5));
}

#[test]
fn a_build_runs_no_command_and_embeds_what_retune_found() {
    let project = project("command-build");
    assert_eq!(project.build_script().succeeds().warnings(), [""; 0]);
    let mut strict = project.build_script();
    strict
        .env("TUNER_MODE", "require")
        .fails()
        .says("only `cargo tuner retune`");
    assert!(!project.root().join("runs").exists());
    assert!(!project.generated().contains("links: 32"));

    project.retune();
    project.cli("export").succeeds();
    let runs = project.read("runs");
    strict
        .env("TUNER_CACHE_DIR", project.scratch("empty"))
        .succeeds();
    assert!(project.generated().contains("links: 32"));
    assert!(project.generated().contains("Provenance::Shipped"));
    assert_eq!(project.read("runs"), runs);
}

#[test]
fn no_process_outlives_its_run_or_a_timeout() {
    let project = Project::new("command-timeout");
    project.write(
        "tuner.toml",
        format!(
            r#"[command.hang]
            run = ["sh", "-c", "{START_DAEMON}; echo $$ >> pids; exec sleep {{NAP}}"]
            timeout = "3s"
            params.NAP = {{ values = [0, 600], default = 0 }}"#
        ),
    );
    let report = project.retune();
    report
        .kernel("hang")
        .assert_outcomes("NAP", &[("0", "ok"), ("600", "timed_out")]);
    let alive = still_alive(&project);
    assert!(alive.len() >= 8 && !alive.contains(&true), "{alive:?}");
}

#[test]
fn no_process_outlives_a_killed_tuner() {
    let project = Project::new("command-killed");
    let script = format!("{START_DAEMON}; echo $$ >> pids; exec sleep 600");
    project.write(
        "tuner.toml",
        format!("[command.hang]\nrun = ['sh', '-c', '{script}']"),
    );
    let mut tuner = project.cli("retune").stdout(Stdio::null()).spawn().unwrap();
    wait_until("the command runs", || still_alive(&project) == [true; 2]);
    tuner.kill().unwrap();
    tuner.wait().unwrap();
    wait_until("its processes end", || still_alive(&project) == [false; 2]);
}

#[test]
fn mistakes_in_a_command_are_named() {
    let project = Project::new("command-mistakes");
    for (keys, message) in [
        ("run = []", "`run` is empty"),
        ("run = 'echo hi'", "no shell splits them"),
        ("run = ['echo', '{CHUNKS}']", "did you mean `CHUNK`?"),
        ("run = ['echo', '{print}']", "write `{{print}}`"),
        (
            "run = ['sh', '-c', 'echo ${CHUNK}']",
            "`CHUNK` is not a variable",
        ),
        ("run = ['true']\nmetric = '('", "not a usable pattern"),
        ("run = ['true']\nmetric = 'step'", "it has no group"),
        (
            "run = ['true']\ninputs = ['absent.py']",
            "cannot read `absent.py`",
        ),
        ("run = ['./absent']", "`./absent` did not start"),
        (
            "run = ['echo', '{{x}}{CHUNK}{ }']\nmetric = '(z)'",
            "{x}1{ }",
        ),
    ] {
        let params = "params.CHUNK = { values = [1, 2], default = 1 }";
        project.write("tuner.toml", format!("[command.train]\n{keys}\n{params}"));
        project.cli("retune").fails().says(message);
    }
}

#[test]
fn env_prints_the_winners_and_respects_the_user() {
    let project = project("command-env");
    let env = |arguments: &[&str]| project.cli("env").args(arguments).succeeds();
    env(&[]).says("export LINKS=8\n").says("not tuned");
    project.retune();
    assert_eq!(env(&[]).stdout, "export LINKS=32\nexport FAST=1\n");
    assert_eq!(
        env(&["--format=sbatch"]).stdout,
        "#SBATCH --export=ALL,LINKS=32,FAST=1\n"
    );
    let document: Value = serde_json::from_str(&env(&["--format=json"]).stdout).unwrap();
    assert_eq!(document["env"], json!({ "LINKS": "32", "FAST": "1" }));
    assert_eq!(document["results"][0]["config"]["CHUNK"], 4);
    env(&["--shape=layers=9"]).says("export LINKS=1\n");
    project
        .cli("env")
        .arg("--shape=n=1")
        .fails()
        .says("[layers]");
    project
        .cli("env")
        .arg("--device=H100")
        .fails()
        .says("is tuned on");

    let own = project.cli("env").env("LINKS", "5").succeeds();
    own.says("export LINKS=5\n").says("warning: keeping LINKS");
    project
        .cli("env")
        .env("LINKS", "32")
        .succeeds()
        .never_says("warning");
}

#[test]
fn any_value_survives_the_shell() {
    const VALUE: &str = "a, 'b' \"c\" $(touch x) `d`; \\ #é";
    let project = Project::new("command-quoting");
    let param = format!("{{ values = [{VALUE:?}], default = {VALUE:?}, env = true }}");
    project.write(
        "tuner.toml",
        format!("[command.a]\nrun = ['true']\nparams.TEXT = {param}"),
    );
    for format in ["sh", "sbatch"] {
        let lines = project.cli("env").args(["--format", format]).succeeds();
        let script = format!("{}printenv TEXT", lines.stdout);
        let shown = project.command("sh").args(["-c", &script]).succeeds();
        assert_eq!(shown.stdout, format!("{VALUE}\n"));
    }
}

#[test]
fn a_program_checks_and_corrects_its_environment() {
    let project = project("command-program").runtime_features(&[]);
    project.retune();
    project.cargo("build").succeeds().never_says("warning");
    let run = |action: &str, variables: &[(&str, &str)]| {
        let mut program = project.program();
        program
            .arg(action)
            .envs(variables.iter().copied())
            .succeeds()
    };
    let right = [("LINKS", "32"), ("FAST", "1")];
    let wrong = [("LINKS", "8")];
    assert_eq!(run("verify", &right).stdout, "start\nchunk 4, tuned: []\n");
    run("verify", &wrong).says("[LINKS Different, FAST Missing]");
    run("late", &[])
        .says("[LINKS Late, FAST Missing]")
        .says("too late");
    run(
        "verify",
        &[("LINKS", "8"), ("FAST", "0"), ("TUNER_TRIAL", "train")],
    )
    .says("[]");
    run("verify", &[("TUNER_MODE", "off")]).says("chunk 1, default");

    assert_eq!(
        run("ensure", &[]).stdout,
        "start\nstart\nchunk 4, tuned: []\n"
    );
    assert_eq!(run("ensure", &right).stdout, "start\nchunk 4, tuned: []\n");
    run("ensure", &wrong)
        .says("[LINKS Different]")
        .says("keeping LINKS");

    let mut exec = project.cli("exec");
    exec.arg("--")
        .arg(project.program().get_program())
        .arg("verify");
    exec.succeeds().says("tuned: []");
    exec.env("LINKS", "8")
        .succeeds()
        .says("[LINKS Different]")
        .says("keeping LINKS");
}

#[test]
#[ignore = "needs Open MPI"]
fn mpi_ranks_on_another_node_get_the_variables() {
    use std::os::unix::fs::PermissionsExt;

    let project = project("command-mpi")
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    project.retune();
    // A fake ssh: it runs the command on this machine, with the empty environment of a new login.
    project.write(
        "login",
        "#!/bin/sh\nshift\nexec env -i PATH=\"$PATH\" HOME=\"$HOME\" sh -c \"$*\"\n",
    );
    let login = project.root().join("login");
    std::fs::set_permissions(&login, std::fs::Permissions::from_mode(0o755)).unwrap();
    let job = |launcher: &mut std::process::Command, options: &[&str]| {
        launcher
            .env("OWN", "own")
            .env("OMPI_MCA_plm_rsh_agent", &login);
        launcher.args([
            "--mca",
            "if_base_do_not_resolve",
            "1",
            "--mca",
            "oob_tcp_if_include",
            "lo",
        ]);
        launcher
            .args(["--host", "127.0.0.2", "-n", "1"])
            .args(options);
        launcher
            .args(["sh", "-c", "echo [$LINKS $OWN]"])
            .succeeds()
            .stdout
    };
    assert_eq!(
        job(project.command("mpirun").env("LINKS", "32"), &[]),
        "[ ]\n"
    );
    for options in [&["-x", "OWN"][..], &["--mca", "mca_base_env_list", "OWN"]] {
        assert_eq!(
            job(project.cli("exec").args(["--", "mpirun"]), options),
            "[32 own]\n"
        );
    }
}

#[test]
fn a_login_node_gets_the_winner_of_the_gpu() {
    let project = Project::new("command-login")
        .fixture("transfer")
        .fixture("command");
    let flags = ["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"];
    project.command("cc").args(flags).succeeds();
    let tune_on = |gpu| {
        let mut retune = project.cli("retune");
        retune
            .env("LD_LIBRARY_PATH", project.root())
            .env("GPU", gpu)
            .succeeds()
            .says(gpu);
    };
    tune_on("First GPU");
    project
        .cli("env")
        .succeeds()
        .says("LINKS=32")
        .never_says("warning");
    tune_on("Second GPU");
    project.cli("env").fails().says("[First GPU, Second GPU]");
    project
        .cli("env")
        .args(["--json", "--device=Second"])
        .succeeds()
        .says("Second GPU");
}

#[test]
fn a_metric_with_no_unit_is_not_shown_as_a_time() {
    let project = project("command-unitless");
    project.edit("train.sh", " ms\"", " stalls\"");
    project.edit("tuner.toml", " ms'", "'");
    let report = project.retune();
    let train = report.kernel_at("train", "layers", 2);
    assert_eq!(
        (train.time_us, train.default_time_us),
        (Some(2.0), Some(32.0))
    );
    assert_eq!(train.rest["unitless"], true);

    let trials = |format| {
        let options = ["--shape=layers=2", "--format", format];
        let outcome = project.cli("report").args(options).succeeds();
        assert!(outcome.stderr.contains("has no unit"), "{outcome}");
        outcome.stdout
    };
    let csv = trials("csv");
    let has_row = |part, end| csv.lines().any(|it| it.contains(part) && it.ends_with(end));
    assert!(
        has_row(",time_ms,", ",unitless_metric") && has_row(",0.032,ok,", ",32"),
        "{csv}"
    );
    let t4: Value = serde_json::from_str(&trials("t4")).unwrap();
    let default = json!([
        { "name": "time", "value": 0.032, "unit": "ms" },
        { "name": "unitless_metric", "value": 32.0, "unit": "" },
    ]);
    assert_eq!(t4["results"][0]["measurements"], default);

    // A bundle keeps the difference too.
    project.cli("export").succeeds();
    let check = || {
        let table = project.cli("status").succeeds().stdout;
        assert!(table.contains("32.00") && !table.contains("µs"), "{table}");
        let page = project.cli("report").args(["--output", "-"]).succeeds();
        assert!(page.stdout.contains("<b>32.00</b>"), "{page}");
        assert!(!page.stdout.contains("µs"), "{page}");
    };
    check();
    std::fs::remove_dir_all(project.cache()).unwrap();
    check();
}

#[test]
fn a_negative_size_is_a_wrong_command_line() {
    let project = project("command-negative-size");
    for command in ["env", "report"] {
        let outcome = project.cli(command).arg("--shape=layers=-2").fails();
        assert_eq!(outcome.says("from 0 up").status.code(), Some(2));
    }
}
