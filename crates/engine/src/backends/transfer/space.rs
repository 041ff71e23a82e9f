//! Copies as the engine sees them: a shape is a domain, a direction and a size, and a config is a
//! protocol.

use tuner_core::transfer::{
    BOUNCE_BYTES, Direction, Domain, MAX_PIPELINE_BYTES, Pipeline, Protocol,
};

/// The most threads that are tried.
pub(super) const MOST_THREADS: usize = 16;

/// The space as the text of a tuner.toml table, for copies of `sizes`, smallest first.
///
/// Large pageable copies have the most candidates, so they come last and get what others leave.
pub fn as_toml(sizes: &[usize]) -> String {
    format!(
        r#"
shapes = [{{ pinned = [1, 0], bytes = {sizes:?}, to_host = [0, 1] }}]
let = {{ piped = 'PROTOCOL == "pipeline"', round = "CHUNK * THREADS" }}
constraints = [
  "piped ? round * DEPTH > 0 : CHUNK + DEPTH + THREADS + STREAMING == 0",
  "!piped || (round <= bytes && min(bytes, 1 << 28) <= 256 * round)",
  "!piped || (round * DEPTH <= {MAX_PIPELINE_BYTES} && (DEPTH == 2 || round * DEPTH <= 2 * bytes))",
  "!STREAMING || bytes >= 1 << 20",
  '!pinned || PROTOCOL == "plain" || PROTOCOL == "zero_copy"',
  'pinned || bytes <= {BOUNCE_BYTES} || (PROTOCOL != "eager" && PROTOCOL != "zero_copy")',
  'PROTOCOL != "register" || bytes >= {BOUNCE_BYTES}',
]
[params]
PROTOCOL = {{ values = ["plain", "eager", "pipeline", "register", "zero_copy"], default = "plain" }}
CHUNK = {{ values = [0, 131072, 524288], default = 0 }}
DEPTH = {{ values = [0, 2, 8], default = 0 }}
THREADS = {{ values = [0, 1, 2, 4, 8, {MOST_THREADS}], default = 0 }}
STREAMING = {{ values = [false, true], default = false }}
"#
    )
}

/// The copy that a shape of that space stands for.
pub fn copy_of(shape: &[i64]) -> (Domain, Direction, usize) {
    (
        [Domain::Pageable, Domain::Pinned][shape[0] as usize],
        [Direction::ToDevice, Direction::ToHost][shape[2] as usize],
        shape[1] as usize,
    )
}

/// The protocol that a config of that space stands for.
pub fn protocol_of(config: &[i64]) -> Protocol {
    let [chunk, depth, threads] = [1, 2, 3].map(|index| config[index] as usize);
    let pipeline = Protocol::Pipeline(Pipeline::new(chunk, depth, threads, config[4] != 0));
    [
        Protocol::Plain,
        Protocol::Eager,
        pipeline,
        Protocol::Register,
        Protocol::ZeroCopy,
    ][config[0] as usize]
}
