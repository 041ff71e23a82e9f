//! How workers start and end, and what they inherit.

use std::io::Write;
use std::net::Shutdown;
use std::process::Child;

use tuner_core::plan::Kind;
use tuner_engine::worker::Request;
use tuner_sys::child::{self, Socket};

use crate::harness::{Project, Run, eventually};

/// fixtures/logged with two candidates, whose kernel starts with `statement`.
fn running(name: &str, statement: &str) -> Project {
    let project = Project::logged(name);
    project.edit("tuner.toml", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9", "0, 5");
    let start = "note(candidate);";
    project.edit("logged.c", start, &format!("{statement} {start}"));
    project
}

/// A command that runs `script` with `C`, from 0 to 3, as its argument. The last is the best.
fn scripted(name: &str, script: &str) -> Project {
    let project = Project::new(name);
    project.write("job.sh", format!("{script}\necho time $((10 - 3 * $1))"));
    project.write(
        "tuner.toml",
        r#"[command.job]
        run = ["sh", "job.sh", "{C}"]
        metric = 'time (\d+)'
        params.C = { values = [0, 1, 2, 3], default = 0 }"#,
    );
    project
}

#[test]
fn a_kernel_sees_no_variable_that_distorts_timing() {
    let statement = r#"if (getenv("CUDA_LAUNCH_BLOCKING") || getenv("CUDA_SCALE_LAUNCH_QUEUES") ||
        getenv("MALLOC_PERTURB_") || !getenv("OMP_NUM_THREADS")) abort();"#;
    let project = running("workers-variables", statement)
        .env("CUDA_LAUNCH_BLOCKING", "1")
        .env("CUDA_SCALE_LAUNCH_QUEUES", "0.25x")
        .env("MALLOC_PERTURB_", "1")
        .env("OMP_NUM_THREADS", "3");
    assert_eq!(project.retune().kernel("logged").winner("C"), "5");
}

#[test]
fn a_command_sees_its_jobs_settings_and_only_the_debugging_switches_that_it_tunes() {
    let script = "echo \"[$CUDA_LAUNCH_BLOCKING] $CUDA_DEVICE_MAX_CONNECTIONS \
        $CUDA_SCALE_LAUNCH_QUEUES $CUDA_FORCE_PTX_JIT\" > seen";
    let project = scripted("workers-command-variables", script)
        .env("CUDA_LAUNCH_BLOCKING", "1")
        .env("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        .env("CUDA_SCALE_LAUNCH_QUEUES", "2x");
    let tuned = "params.CUDA_FORCE_PTX_JIT = { values = [1], default = 1, env = true }
        params.CUDA_SCALE_LAUNCH_QUEUES = { values = ['4x'], default = '4x', env = true }
        params.C =";
    project.edit("tuner.toml", "params.C =", tuned);
    project.retune();
    assert_eq!(project.read("seen"), "[] 32 4x 1\n");
}

#[test]
fn a_worker_keeps_its_environment_and_a_program_that_it_starts_is_no_worker() {
    let statement = r#"static int once;
        if (!once++ && (!getenv("TUNER_WORKER") || system("\"$CLI\" --help > \"$HELP\""))) abort();"#;
    let project = running("workers-nested", statement);
    let help = project.scratch("help");
    let project = (project.env("CLI", env!("CARGO_BIN_EXE_test-cli"))).env("HELP", &help);
    assert_eq!(project.retune().kernel("logged").winner("C"), "5");
    assert!(project.read(help).contains("retune"));
}

#[test]
fn workers_and_reapers_start_after_the_tuner_was_replaced() {
    // The second candidate kills its worker, which is the parent of its reaper.
    let script = r#"rm ../tuner; echo 'exit 1' > ../tuner; chmod +x ../tuner
        read -r _ name _ worker _ < /proc/$PPID/stat
        echo "$name" > name
        if [ $1 = 1 ]; then kill -9 $worker; fi"#;
    let project = scripted("workers-replaced", script);
    let tuner = project.scratch("tuner");
    std::fs::hard_link(env!("CARGO_BIN_EXE_test-cli"), &tuner).unwrap();
    let mut retune = project.command(tuner);
    let report = retune.args(["retune", "--json"]).succeeds().report();
    let outcomes = [("0", "ok"), ("1", "crashed"), ("2", "ok"), ("3", "ok")];
    report.kernel("job").assert_outcomes("C", &outcomes);
    assert_eq!(project.read("name"), "(tuner)\n");
}

/// Starts a worker as the child of a shell, as compute-sanitizer does, which then runs `afterwards`.
fn wrapped_worker(project: &Project, afterwards: &str) -> (Child, Socket) {
    let mut wrapper = project.command("sh");
    let script = format!("\"$0\" 2> /dev/null; {afterwards}");
    wrapper.args(["-c", &script, env!("CARGO_BIN_EXE_test-cli")]);
    child::spawn_connected(wrapper, "worker").unwrap()
}

#[test]
fn a_hung_worker_and_its_wrapper_end_with_the_tuner() {
    let project = Project::new("workers-wrapped-hung");
    let driver = "#include <stdio.h>\n#include <unistd.h>
        __attribute__((constructor)) static void hang(void) { fopen(\"hung\", \"w\"); sleep(90); }";
    project.write("driver.c", driver);
    let flags = ["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"];
    project.command("cc").args(flags).succeeds();
    let folder = project.root().to_owned();
    let project = project.env("LD_LIBRARY_PATH", &folder);

    for was_finishing in [false, true] {
        let (mut wrapper, mut socket) = wrapped_worker(&project, "sleep 90");
        let request = serde_json::to_vec(&Request::Devices(Kind::Cuda)).unwrap();
        let lengths = [request.len() as u32, 0].map(u32::to_le_bytes);
        socket.write_all(lengths.as_flattened()).unwrap();
        socket.write_all(&request).unwrap();
        eventually("the worker hangs", || {
            std::fs::remove_file(folder.join("hung")).is_ok()
        });
        if was_finishing {
            socket.shutdown(Shutdown::Write).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        drop(socket);
        eventually("both end", || project.processes().is_empty());
        wrapper.wait().unwrap();
    }
}

#[test]
fn a_wrapper_writes_its_report_when_the_tuner_lets_the_worker_finish() {
    let project = Project::new("workers-wrapped-finish");
    let (mut wrapper, socket) = wrapped_worker(&project, "echo clean > report");
    socket.shutdown(Shutdown::Write).unwrap();
    assert!(wrapper.wait().unwrap().success());
    assert_eq!(project.read("report"), "clean\n");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_neither_pinning_data_in_l2_nor_blocking_launches_changes_the_winner() {
    let project = Project::new("workers-pinned-in-l2")
        .fixture("pinned_in_l2")
        .with_gpu()
        .env("CUDA_LAUNCH_BLOCKING", "1");
    let report = project.retune();
    let result = report.kernel("chase");
    result.assert_outcomes("PIN", &[("0", "ok"), ("1", "ok")]);
    assert_eq!(result.winner("PIN"), "0");
}
