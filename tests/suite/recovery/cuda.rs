//! CUDA faults, which are reported asynchronously, and graph capture.

use std::sync::LazyLock;

use super::{BEST, Install, NEXT_BEST, SUSPECTED, built, linger, stop};
use crate::harness::{Project, Run};

static GPU: LazyLock<Project> = LazyLock::new(|| {
    let project = Project::new("recovery-cuda").fixture("recovery");
    built(project.fixture("recovery_cuda").with_gpu())
});

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_fault_is_recorded_however_the_program_handles_it() {
    let proved = "b=0 b=0 sync a=0 sync sleep a=1";
    for steps in [
        "a=1 sync".to_owned(),
        format!("{proved} unwrap"),
        format!("{proved} ignore exit=3"),
        format!("{proved} ignore abort"),
        "capture a=1 end-capture b=0 sync sleep replay sync".to_owned(),
    ] {
        let install = Install::of(&GPU);
        install.dies(&steps);
        install.assert_choices(SUSPECTED, BEST);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_exiting_with_a_launch_in_flight_makes_no_suspect() {
    let install = Install::of(&GPU);
    install.steps("a=2 exit=0").succeeds();
    install.dies("a=2 panic");
    for signal in ["TERM", "KILL"] {
        stop(linger(install.steps("a=2 pause")), signal);
    }
    install.assert_choices(BEST, BEST);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_an_unseen_shape_in_a_capture_leaves_it_valid() {
    let install = Install::of(&GPU);
    let mut untried = install.steps("n=2001 capture a=0 end-capture replay sync written");
    untried.succeeds().says("written: 2001");
    // The first launch of `b` is still being polled throughout this capture.
    let mut polled = install.steps("b=2 n=3001 capture a=0 sleep end-capture replay sync written");
    polled.succeeds().says("written: 3001");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_suspect_that_faults_again_clears_the_others() {
    let install = Install::of(&GPU);
    install.dies("a=0 b=0 sync sleep b=0 n=778 a=0 sync");
    install.assert_choices(SUSPECTED, SUSPECTED);
    install.steps("await a=1 sync").succeeds();
    install.assert_choices(NEXT_BEST, BEST);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_fault_in_a_kernel_that_is_not_tuned_bars_no_winner_for_good() {
    let install = Install::of(&GPU);
    install.dies("no-init a=0 b=0 sync sleep a=0 b=0 sync untuned-fault sync");
    let starts = [(); 4].map(|()| install.start("a=0 b=0 sync"));
    assert_eq!(starts[0], ["1000000", "1000000"]);
    assert_eq!(starts[3], ["1000", "1000"]);
}
