//! The search of a range on a GPU, whose trials are briefer than a host kernel's.

use serde_json::Value;

use crate::harness::{Project, Run};

/// A larger `MODE` is faster, and each above 1 has a flaw in a part of the range.
const KERNEL: &str = r#"
extern "C" __global__ void scale(float* y, const float* x, int n) {
    for (long long start = clock64(); clock64() - start < 3000 * (5 - MODE);) {}
    __shared__ float staged[256];
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (MODE != 2 || n > 64) staged[threadIdx.x] = i < n ? x[i] : 0;
    if (i < n - (MODE == 3 && n > 99990) || (MODE == 4 && n % 2 && i == n))
        y[i] = 3 * ((volatile float*)staged)[threadIdx.x];
}
"#;

const SPEC: &str = r#"
[kernel.scale]
source = "scale.cu"
shapes = { n = { from = 1, to = 100000 } }
grid = "ceil_div(n, 256)"
block = 256
args = [
  { name = "y", type = "&mut [f32]", len = "n" },
  { name = "x", type = "&[f32]", len = "n" },
  { name = "n", type = "i32" },
]
params.MODE = { values = [0, 1, 2, 3, 4], default = 0 }
"#;

#[test]
#[ignore = "needs a GPU"]
fn gpu_no_config_with_a_flaw_in_the_range_is_in_its_rule() {
    let project = Project::new("gpu-flawed-range").with_gpu();
    project.write("scale.cu", KERNEL);
    project.write("tuner.toml", SPEC);
    let outcome = project.cli("retune").arg("--json").succeeds();
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["rules"][0]["lines"], Value::from(["MODE=1"]));
}
