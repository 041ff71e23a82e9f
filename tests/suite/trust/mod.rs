//! No wrong answer ships, and no good config is blamed. The kernels are in fixtures/trust.

mod blame;
mod checks;
mod earlier;
mod probes;

use crate::harness::{Project, Tuning};
use crate::languages::{gpu_kernel, on_mock_gpu};

/// Where the kernels of a test run.
#[derive(Clone, Copy, PartialEq)]
enum On {
    Host,
    Gpu,
}

/// A table for the kernel `name` of kernels.h, at n = 1000. Each of `edits` replaces a text in it.
fn table(name: &str, edits: &[(&str, &str)]) -> String {
    let table = format!(
        "[kernel.{name}]
source = 'kernels.c'
exhaustive = true
shapes = {{ n = 1000 }}
args = [
  {{ name = 'y', type = '&mut [f32]', len = 'n' }},
  {{ name = 'x', type = '&[f32]', len = 'n' }},
  {{ name = 'n', type = 'i32' }},
]
params.MODE = {{ values = [0, 2, 1], default = 0 }}
"
    );
    edits.iter().fold(table, |table, (old, new)| {
        assert!(table.contains(old), "{old}");
        table.replace(old, new)
    })
}

/// The edit that leaves `y` one element.
const ONE_OUTPUT: (&str, &str) = ("'&mut [f32]', len = 'n'", "'&mut [f32]', len = 1");

fn project(name: &str, on: On, tables: &[String]) -> Project {
    let mut spec = tables.concat();
    let project = match on {
        On::Host => Project::new(&format!("trust-{name}")),
        On::Gpu => {
            spec = spec.replace("kernels.c'", "kernels.cu'\ngrid = [1]\nblock = [1]");
            Project::new(&format!("trust-{name}-gpu")).with_gpu()
        }
    };
    let project = project.fixture("trust");
    project.write("tuner.toml", spec);
    project
}

/// The kernel `scale` on the mock GPU, with these values of STAGES and time for all of its checks.
fn mocked(name: &str, stages: &str) -> Project {
    let project = on_mock_gpu(gpu_kernel(&format!("trust-{name}")));
    project.edit("tuner.toml", "[1, 3, 8, 1000]", stages);
    project.edit("tuner.toml", "exhaustive", "budget = '60s'\nexhaustive");
    project
}

/// Asserts that MODE 1 won, because MODE 2 was found wrong for a reason that holds `words`.
#[track_caller]
fn assert_caught(tuning: &Tuning, words: &str) {
    tuning.assert_outcomes("MODE", &[("0", "ok"), ("1", "ok"), ("2", "wrong")]);
    tuning.trial("MODE", "2").says(words);
    assert_eq!(tuning.winner("MODE"), "1", "{tuning:#?}");
}
