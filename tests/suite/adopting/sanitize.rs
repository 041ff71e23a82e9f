//! `retune --sanitize`

use crate::harness::{Project, Run};

#[test]
fn sanitizing_names_the_kernels_that_it_skips() {
    let project = Project::new("sanitize-host").fixture("scale");
    let outcome = project.cli("retune").arg("--sanitize").succeeds();
    outcome.says("`scale` is not sanitized");
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn gpu_sanitizing_disqualifies_faulty_winners_whose_output_is_right() {
    let project = Project::new("sanitize").fixture("flawed").with_gpu();
    assert_eq!(project.retune().kernel("flawed").winner("FLAW"), "2");

    let outcome = project.cli("retune").arg("--sanitize").fails();
    outcome.says("FLAW = 2 is out").says("Race reported");
    outcome
        .says("FLAW = 1 is out")
        .says("Invalid __global__ read");
    outcome.says("no findings");
    let status = project.status();
    let outcomes = [("0", "ok"), ("1", "out_of_bounds"), ("2", "wrong")];
    status.kernel("flawed").assert_outcomes("FLAW", &outcomes);
    assert_eq!(status.kernel("flawed").winner("FLAW"), "0");
}
