//! The program of `bench choice`.

use std::hint::black_box;
use std::time::Instant;

tuner_runtime::include_tuned!();

const ROUNDS: usize = 201;

type Shapes = Vec<(usize, usize)>;

/// Prints the mean time of a `choice` at each of `shapes` once, on a kernel that was just loaded.
macro_rules! time {
    ($kernel:ident, $label:literal, $shapes:expr) => {{
        let round = |round| {
            let (shapes, kernel): (Shapes, _) = ($shapes(round), $kernel::Kernel::load().unwrap());
            let start = Instant::now();
            for &(m, n) in &shapes {
                black_box(&black_box(&kernel).choice($kernel::Shape { m, n }).unwrap());
            }
            start.elapsed().as_secs_f64() * 1e9 / shapes.len() as f64
        };
        let mut times = Vec::from_iter((0..ROUNDS).map(round));
        times.sort_by(f64::total_cmp);
        println!("| {} | {:.0} ns |", $label, times[ROUNDS / 2]);
    }};
}

/// 1,024 different shapes, whose fields are multiples of `step` up to 4,096. `seed` shuffles them.
fn shapes(step: usize, seed: usize) -> Shapes {
    let (side, mut at) = (4096 / step, seed);
    let next = |_| {
        // It visits every number below a power of two before it repeats one.
        at = (at * 1_664_525 + 2 * seed + 1) % (side * side);
        ((at / side + 1) * step, (at % side + 1) * step)
    };
    (0..1024).map(next).collect()
}

fn main() {
    let past = |seed| {
        shapes(1, seed)
            .into_iter()
            .map(|(m, n)| (m + 4096, n))
            .collect()
    };
    println!("| Kernel and shape | First `choice` |\n|---|--:|");
    time!(ranged, "A rule, inside its ranges", |seed| shapes(1, seed));
    time!(ranged, "A rule, outside its ranges", past);
    time!(
        listed,
        "1,024 listed shapes, at one of them",
        |seed| shapes(128, seed)
    );
    time!(listed, "1,024 listed shapes, between them", |seed| shapes(
        1, seed
    ));
}
