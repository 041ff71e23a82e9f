//! A crash in one step of an operation, and the re-tune that follows.

use super::built;
use crate::harness::{Project, Run};

const SOURCE: &str = r#"#include "spin.h"
int gain[1];
void stage(int* staged, int x) {
    spin(1000 * PARTS * PARTS * PARTS);
    for (int i = 0; i < PARTS; i++) staged[i] = x;
}
void finish(int* y, const int* staged) {
    if (PARTS == 1 && staged[0] == 13) *(volatile int*)16 = 1;
    *y = gain[0] * staged[PARTS - 1];
}
"#;

const SPEC: &str = r#"[kernel.amplify]
source = "amplify.c"
params.PARTS = { values = [1, 4, 10], default = 10 }
args = [
  { name = "y", type = "&mut [i32]", len = 1 },
  { name = "x", type = "i32", sample = 2 },
  { name = "staged", type = "&mut [i32]", len = "PARTS", workspace = true },
  { name = "gain", type = "&[i32]", len = 1, fill = 3, global = "gain" },
]
steps = [{ entry = "stage", args = ["staged", "x"] }, { entry = "finish", args = ["y", "staged"] }]
"#;

const PROGRAM: &str = r#"tuner_runtime::include_tuned!();
fn main() {
    tuner_runtime::init();
    let (kernel, shape) = (amplify::Kernel::load().unwrap(), amplify::Shape {});
    let (mut y, mut staged) = ([0], vec![0; kernel.workspace(shape).unwrap().staged]);
    kernel.set_gain(&[100]).unwrap();
    for _ in 0..2 {
        unsafe { kernel.launch(shape, &mut y, 13, &mut staged) }.unwrap();
        println!("{} from {}", y[0], kernel.choice(shape).unwrap());
        kernel.retune(&[shape], std::time::Duration::from_secs(60)).unwrap();
    }
}"#;

#[test]
fn the_retuned_steps_keep_the_programs_global_and_fit_its_workspace() {
    let project = Project::new("recovery-operation");
    project.write("amplify.c", SOURCE);
    project.write("tuner.toml", SPEC);
    project.write("src/main.rs", PROGRAM);
    let project = built(project);
    let first = project.program().outcome();
    assert!(!first.status.success(), "{first}");
    (project.program().succeeds())
        .says("1300 from PARTS = 10 (default")
        .says("1300 from PARTS = 4 (tuned)");
}
