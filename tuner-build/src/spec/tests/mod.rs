//! Specs on disk, read as a build reads them.

mod expressions;
mod mistakes;
mod mutation;
mod plans;
mod ranges;
mod sources;

use std::fs;

use tempfile::TempDir;
use tuner_core::plan::{Code, Plan};

use super::Spec;
use crate::error::Error;

/// A valid spec, which tests change a little.
const SCALE: &str = r#"[kernel.scale]
source = "scale.cu"
shapes = [{ n = 4 }]
constraints = ["BLOCK <= 1024"]
grid = ["ceil_div(n, BLOCK)"]
block = ["BLOCK"]
args = [
  { name = "y", type = "&mut [f32]", len = "n" },
  { name = "x", type = "&[f32]", len = "n" },
  { name = "n", type = "i32" },
]
# more keys
[kernel.scale.params]
BLOCK = { values = [64, 128], default = 64 }
KIND = { values = ["a", "b"], default = "a" }
# more tables
"#;

/// A valid spec that uses most keys.
const FULL: &str = r#"[tuning]
budget = "1m30s"
build_budget = 5
mode = "cached"
l2 = "warm"
seed = 7

[struct.Inner]
fields = [{ name = "on", type = "bool" }, { name = "xy", type = "[i16; 2]" }]
[struct.Step]
fields = [
  { name = "tag", type = "u8" },
  { name = "lr", type = "f64" },
  { name = "inner", type = "Inner" },
]

[kernel.norm]
source = "scale.cu"
compiler = "nvcc"
entry = "ns::norm<{CT}, TILE, THREADS, FAST>"
reference = "plain<{CT}>"
variants.single = { T = "f32", CT = "float", RTOL = 1e-3 }
variants.bf16 = { T = "bf16", CT = "__nv_bfloat16", RTOL = 0.25, min_sm = 80 }
shapes = [{ rows = [1, 2], cols = [8, 0x10] }, { cols = 8, rows = 1 }]
let = { THREADS = "WARPS * 32", WARPS = "TILE / 8" }
defines = { WIDE = "KIND == 'b'" }
constraints = ["THREADS <= 1024", "sm >= 1000"]
grid = "rows"
block = ["THREADS", 2]
cluster = 2
shared = "cols * 4"
trials = 9
args = [
  { name = "y", type = "&mut [{T}]", len = "rows * cols", rtol = "{RTOL}", partial = true },
  { name = "x", type = "&[{T}]", len = 2, fill = [1, -2.0], align = 16 },
  { name = "bias", type = "Option<&[u8]>" },
  { name = "sum", type = "&mut [f32]", len = 4, fill = { file = "x.npy" }, expected = "x.npy" },
  { name = "at", type = "&[u32]", len = "rows", fill = { expr = "i * cols" } },
  { name = "pick", type = "&[i8]", len = "rows", fill = { uniform = [-1, "cols"] } },
  { name = "eps", type = "f32", value = 1e-5 },
  { name = "chunk", type = "usize" },
  { name = "step", type = "Step", sample = { tag = 9, lr = 2, inner = { on = true, xy = [-1, 3] } } },
]

[kernel.norm.params]
TILE = { values = [8, 16, 8], default = 16 }
FAST = { values = [false, true], default = true }
KIND = { values = ["a", "b"], default = "b" }
CHUNK = { values = [1, 2], default = "cols < 16 ? 3 : 2" }
"#;

const SOURCE: &str = "// BLOCK is the launch's size.\nint KIND, CHUNK, FAST;\n";

const FOUR_FLOATS: &str = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 2), }\n";

fn npy(version: u8, header: &str, data_bytes: usize) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [
        b"\x93NUMPY",
        &[version, 0][..],
        length,
        header.as_bytes(),
        &vec![0; data_bytes],
    ]
    .concat()
}

/// A package's folder, with the files that the specs above name.
struct Package(TempDir);

impl Package {
    fn new() -> Self {
        let package = Self(TempDir::new().unwrap());
        package.write("scale.cu", SOURCE).write("scale.c", SOURCE);
        package
            .write("scale.rs", "")
            .write("env.rs", "option_env!(\"FAST\");")
            .write("bytes.rs", "include_bytes!(\"x.npy\");");
        package.write("x.npy", npy(1, FOUR_FLOATS, 16));
        package
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join("my größe").join(name);
        let path = super::files::join(&path, "");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn load(&self, text: impl AsRef<[u8]>) -> Result<Spec, Error> {
        self.write("tuner.toml", text);
        Spec::load(&self.0.path().join("my größe/tuner.toml"))
    }

    #[track_caller]
    fn spec(&self, text: &str) -> Spec {
        self.load(text).unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    fn plan(&self, text: &str) -> Plan {
        self.spec(text).plans.remove(0)
    }

    #[track_caller]
    fn code(&self, text: &str) -> Code {
        self.plan(text).kernel().code.clone()
    }

    /// The diagnostic for a spec that is not valid.
    #[track_caller]
    fn error(&self, text: impl AsRef<[u8]>) -> String {
        self.load(text).unwrap_err().to_string()
    }
}

/// [`SCALE`] with more keys in its kernel's table.
fn scale_with(keys: &str) -> String {
    SCALE.replace("# more keys", keys)
}
