//! `select` in tuned.h gives the answers of the launcher's selection rule, for random winners,
//! bounds, rules, devices and shapes.
//!
//! A real build turns random specs into plans. No build can measure winners on made-up devices, so
//! the header's generator is compiled into this test and is given them directly.

#[path = "../../tuner-build/src/header/mod.rs"]
mod header;

use std::fmt::Write;

use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::plan::{Kind, Plan, Ranges, Region, Shape, Sizes};
use tuner_core::rule::{Quantity, StoredRule, Test, Tree};
use tuner_core::score::Score;
use tuner_core::select::{Bound, Chosen, DeviceMatch, Entry, LOST, Pick, Winners};
use tuner_core::target;
use tuner_core::trial::Binary;
use tuner_engine::artifacts::{Artifacts, DeviceRule, Image, Program, Provenance, Winner};
use tuner_engine::backends::host;
use tuner_search::random::Random;

use crate::harness::{Project, Run};

const KERNELS: usize = 40;
const WINNERS: usize = 16;
const QUERIES: usize = 500;
const SIZES: [i64; 12] = [0, 1, 1, 2, 3, 4, 8, 64, 96, 256, 70_000, 1 << 33];

fn pick<T: Clone>(random: &mut Random, items: &[T]) -> T {
    items[random.below(items.len())].clone()
}

/// A kernel whose default is valid at its one shape. `ID` tells which winner was selected.
fn spec(random: &mut Random, index: usize) -> String {
    let mut one_of = |items: &[&'static str]| pick(random, items);
    let launch = format!(
        "source = 'k.cu'\ngrid = {}\nblock = {}\ncluster = {}\nshared = {}",
        one_of(&[
            "'ceil_div(n, T)'",
            "'n / T'",
            "['T', 'm']",
            "[4, 2, 'TILES']"
        ]),
        one_of(&[
            "32",
            "'32 * T'",
            "[2, 1, 'T * 3']",
            "['T', 'm']",
            "'T * 24 + 1'"
        ]),
        one_of(&[
            "1",
            "1",
            "1",
            "'min(T, 2)'",
            "['min(T, 4)', 'T > 4 ? 4 : 1']"
        ]),
        one_of(&["0", "'T * 3072'", "'m - T'"]),
    );
    format!(
        "[kernel.k{index}]\n{}\nentry = 'k'\nborrow = {}\nshapes = {{ n = 64, m = 4 }}
        let = {{ TILES = 'n / T + 4 / m' }}
        constraints = [{}]
        params.ID = {{ values = [0, 1], default = 0 }}
        params.T = {{ values = [1, 2], default = 1 }}
        args = [{{ name = 'y', type = '&mut [f32]', len = 1 }}, {{ name = 'a', {} }}]\n",
        if index.is_multiple_of(2) {
            &launch
        } else {
            "source = 'k.c'"
        },
        one_of(&["true", "true", "false"]),
        one_of(&[
            "",
            "",
            "'n % T == 0'",
            "'T <= sm_count', 'n'",
            "'m < 2 || TILES > 1'"
        ]),
        one_of(&[
            "type = 'i32', value = 'n'",
            "type = 'u8', value = 'n * T'",
            "type = 'i8', value = 'n - 8 * T - m'",
            "type = 'u64', value = 'm - T'",
            "type = 'bool', value = 'T / 4'",
            "type = 'f32', value = 'n * n * T'",
            "type = 'i64', value = 'TILES'",
        ]),
    )
}

/// Devices that differ from each other in few ways. The first CPU is this machine's.
fn devices(random: &mut Random, plan: &Plan) -> Vec<Device> {
    if plan.kind() == Kind::Cuda {
        let sms = pick(random, &[[80, 86, 89], [90, 90, 89], [100, 103, 120]]);
        let gpu = |_| {
            let (name, sm) = (pick(random, &["A", "B"]), pick(random, &sms));
            let (sm_count, max_shared) = pick(random, &[(4, 49_152), (132, 49_152), (132, 99_000)]);
            Device::gpu(name.into(), sm, sm_count, max_shared)
        };
        return (0..8).map(gpu).collect();
    }
    let this = host::cpu();
    let mut cpus = vec![this.clone(); 7];
    for (index, cpu) in cpus.iter_mut().enumerate().skip(1) {
        let mut features: Vec<_> = this.features.split_whitespace().collect();
        match random.below(5) {
            0 => cpu.family = "sparc64-linux".into(),
            // The names of real instruction sets start with it.
            1 => features.push("sse"),
            2 => {}
            _ => features.retain(|_| random.below(8) != 0),
        }
        cpu.features = features.join(" ").into();
        // The last has this CPU's name, as a virtual machine that hides instruction sets does.
        if index != 6 {
            cpu.name = format!("CPU {index}").into();
        }
    }
    cpus
}

fn shape(random: &mut Random) -> Vec<i64> {
    vec![pick(random, &SIZES), pick(random, &SIZES[..9])]
}

fn image(random: &mut Random, device: &Device) -> Image {
    let (sm, oldest) = (device.sm, device.sm / 10 * 10);
    let targets = [
        format!("sm_{sm}"),
        format!("sm_{sm}a"),
        format!("sm_{oldest}f"),
        format!("sm_{}", sm + 3),
        "compute_75".into(),
    ];
    let resources = Resources {
        registers: pick(random, &[0, 32, 65, 167]),
        static_shared: pick(random, &[0, 0, 1024]),
        max_threads: pick(random, &[0, 0, 256]),
        dynamic_shared: pick(random, &[None, None, Some(0), Some(60_000)]),
    };
    let (target, resources) = match sm {
        0 => (device.family.to_string(), Resources::default()),
        _ => (pick(random, &targets), resources),
    };
    let mut binary = Binary::none();
    (binary.built.target, binary.built.resources) = (target, resources);
    let parts = Vec::new();
    Image { binary, parts }
}

fn artifacts(random: &mut Random, plan: &Plan, devices: &[Device]) -> Artifacts {
    let mut artifacts = Artifacts::default();
    for index in 0..WINNERS {
        let device = pick(random, devices);
        let config = vec![index as i64 + 1, pick(random, &[1, 2, 4, 16, 32, 64])];
        let images: Vec<_> = (0..random.below(3))
            .map(|_| image(random, &device))
            .collect();
        let bound = |_| Bound {
            field: pick(random, &[Some(0), Some(1), None]),
            least: pick(random, &[0, 0, 2, 8]),
            most: pick(random, &[8, 96, 1000, u64::MAX]),
        };
        let mut bounds = Vec::from_iter((0..index % 3).map(bound));
        bounds = plan.bounds_from(&plan.name_bounds(&bounds));
        artifacts.winners.push(Winner {
            bounds,
            device,
            shape: shape(random),
            config: config.clone(),
            score: Score::microseconds(1.0),
            default_score: Score::microseconds(2.0),
            rivals: Vec::new(),
            reusable: random.below(4) != 0,
            provenance: Provenance::Tuned,
            program: Some(index),
            image: Some(random.below(3)).filter(|&image| image < images.len()),
        });
        let unit = plan.at(host::cpu(), &[]).unit(&config).unwrap();
        artifacts.programs.push(Program {
            config,
            unit,
            images,
        });
    }
    if plan.space.ranges.is_some() {
        for winner in &artifacts.winners {
            if artifacts.rule(&winner.device).is_none() {
                let rule = rule(random, plan, &artifacts.winners, &winner.device);
                artifacts.rules.push(rule);
            }
        }
    }
    artifacts
}

fn ranges(random: &mut Random) -> Ranges {
    let range = |from, to, step| Sizes::Range { from, to, step };
    let region = |sizes: [Sizes; 2]| Region {
        sizes: sizes.into(),
        is_from_file: false,
    };
    Ranges {
        regions: vec![
            region([range(2, 1 << 40, 2), Sizes::List(vec![1, 4, 64])]),
            region([range(1, 8, 1), range(2, 8, 1)]),
        ],
        same_across: pick(random, &[vec![], vec![], vec![0], vec![1]]),
        ..Ranges::default()
    }
}

/// Some of its leaves name a shape at which `device` has no winner.
fn rule(random: &mut Random, plan: &Plan, winners: &[Winner], device: &Device) -> DeviceRule {
    let own = Vec::from_iter(winners.iter().filter(|it| it.device == *device));
    let leaf = |random: &mut Random| match random.below(6) {
        0 => Tree::Default,
        1 => Tree::Winner(plan.name_shape(&shape(random))),
        _ => Tree::Winner(plan.name_shape(&pick(random, &own).shape)),
    };
    let test = |random: &mut Random| {
        let config = plan.name_config(&[0, 2]);
        let product =
            |fields: &[&str]| Quantity::Product(fields.iter().map(|&it| it.into()).collect());
        let tests = [
            Test::AtMost(product(&["n"]), 64),
            // It overflows at the largest size.
            Test::AtMost(product(&["n", "n", "m"]), 5000),
            Test::AtMost(Quantity::Blocks(config.clone()), 32),
            Test::MultipleOf("m".into(), 4),
            Test::Allows(config),
        ];
        pick(random, &tests)
    };
    let mut tree = leaf(random);
    for _ in 0..random.below(5) {
        let (a, b) = (Box::new(tree), Box::new(leaf(random)));
        tree = match random.below(2) {
            0 => Tree::If(test(random), a, b),
            _ => Tree::If(test(random), b, a),
        };
    }
    let stored = StoredRule {
        regions: plan.name_regions(),
        limit: None,
        same_across: plan.name_same_across(),
        tree,
    };
    DeviceRule {
        device: device.clone(),
        rule: stored.resolve(plan, device).unwrap(),
        stored,
        provenance: Provenance::Tuned,
    }
}

/// The `ID` that the launcher selects.
fn expected(plan: &Plan, artifacts: &Artifacts, device: &Device, shape: &[i64]) -> i64 {
    let sizes = |shape: &[i64]| Vec::from_iter(shape.iter().map(|&size| size as usize));
    let winners = artifacts.winners.iter().zip(&artifacts.programs);
    let entries = winners
        .enumerate()
        .filter_map(|(index, (winner, program))| {
            let measured = winner.image.map(|image| &program.images[image]);
            let target = measured.map(|image| image.target());
            let entry = Entry {
                device: DeviceMatch::of(device, &winner.device, target, plan.borrows())?,
                rule: (artifacts.rules.iter()).position(|it| it.device == winner.device),
                shape: sizes(&winner.shape),
                reusable: plan.borrows() && winner.reusable,
                bounds: winner.bounds.clone(),
                variant: index,
            };
            let distance = |image: &&Image| target::distance(device, image.target());
            let suitable = program.images.iter().filter(|it| distance(it).is_some());
            let image = measured.or(suitable.min_by_key(distance));
            let resources = image.map_or(&[][..], |image| image.binary.built.by_step());
            Some(((index, winner, resources), entry))
        });
    let (usable, entries): (Vec<_>, Vec<_>) = entries.unzip();
    let (instance, same_across) = (plan.at(device, shape), plan.same_across());
    let pick = |number: usize| {
        let rule = &artifacts.rules[number];
        let pick = rule.rule.pick(instance)?;
        let place = |leaf: &Shape| {
            let leaf = artifacts.leaf(rule, leaf)?;
            usable.iter().position(|&(index, ..)| index == leaf)
        };
        Some(Pick {
            winner: pick.winner.map(|leaf| place(leaf).unwrap_or(LOST)),
            is_inside: pick.is_inside,
        })
    };
    let blocks = |at: usize, shape: &[i64]| {
        let ((_, winner, resources), instance) = (usable[at], plan.at(device, shape));
        instance.is_valid(&winner.config, resources).then(|| {
            let grid = instance.dims(&winner.config).unwrap().grid;
            grid.into_iter().map(u64::from).product()
        })
    };
    let chosen = Winners::new(entries, same_across).choose(&sizes(shape), pick, |at| {
        let mut like = shape.to_vec();
        (same_across.iter()).for_each(|&field| like[field] = usable[at].1.shape[field]);
        blocks(at, &like)
    });
    let is_default_valid = || instance.is_valid(&[0, 1], &[]);
    let winner = match chosen {
        Chosen::PastBounds(at) if same_across.is_empty() && !is_default_valid() => Some(at),
        // Where the launcher fails for the sake of `same_across`, C has only the default to give.
        chosen => chosen.winner().filter(|&at| blocks(at, shape).is_some()),
    };
    winner.map_or(0, |at| usable[at].1.config[0])
}

/// Answers each line of the file `queries`. The name `-` stands for `NULL`.
const PROGRAM: &str = r#"
#include <inttypes.h>
#include <stdio.h>
#include "tuned.h"
#define CASE(K) case K: { const tuned_k##K##_shape shape = {n, m}; id = tuned_k##K##_select(device, shape).id; } break;
int main(void) {
    FILE *queries = fopen("queries", "r");
    char name[100];
    int64_t kernel, sm, sm_count, max_shared, n, m, id = -1;
    while (fscanf(queries, "%" SCNd64 "%" SCNd64 "%" SCNd64 "%" SCNd64 "%" SCNd64 "%" SCNd64 " %99[^\n]",
                  &kernel, &sm, &sm_count, &max_shared, &n, &m, name) == 7) {
        const tuned_device device = {strcmp(name, "-") == 0 ? NULL : name, sm, sm_count, max_shared};
        switch (kernel) { CASES }
        printf("%" PRId64 "\n", id);
    }
    return 0;
}
"#;

#[test]
fn select_agrees_with_the_launchers_rule() {
    let random = &mut Random::new(1);
    let project = Project::new("c-header").env("TUNER_MODE", "off");
    let specs: String = (0..KERNELS).map(|index| spec(random, index)).collect();
    project.write("tuner.toml", specs);
    project.write("k.cu", "extern \"C\" __global__ void k() { ID + T; }");
    project.write("k.c", "void k() { ID + T; }");
    project
        .build_script()
        .env("CC", "no-compiler")
        .env("CXX", "no-compiler")
        .succeeds();

    let (mut kernels, mut queries, mut answers) = (Vec::new(), String::new(), Vec::new());
    for index in 0..KERNELS {
        let json = project.read(project.out_dir().join(format!("plans/k{index}.json")));
        let mut plan = Plan::from_json(&json);
        plan.space.ranges = (index % 4 >= 2).then(|| ranges(random));
        let devices = devices(random, &plan);
        let artifacts = artifacts(random, &plan, &devices[..devices.len().min(7)]);
        for _ in 0..QUERIES {
            let (tuned, other) = (pick(random, &artifacts.winners), shape(random));
            let shape = pick(random, &[tuned.shape, other]);
            // C knows another CPU's instruction sets only from a winner of that name.
            let (device, name) = match plan.kind() {
                Kind::Cuda => (pick(random, &devices), None),
                _ if random.below(2) == 0 => (host::cpu().clone(), Some("-")),
                _ if tuned.device.name == host::cpu().name => (host::cpu().clone(), None),
                _ => (tuned.device, None),
            };
            let (sm, sm_count, max_shared) = (device.sm, device.sm_count, device.max_shared);
            let (n, m, name) = (shape[0], shape[1], name.unwrap_or(&device.name));
            writeln!(
                queries,
                "{index} {sm} {sm_count} {max_shared} {n} {m} {name}"
            )
            .unwrap();
            answers.push(expected(&plan, &artifacts, &device, &shape));
        }
        kernels.push((plan, artifacts));
    }
    let defaults = answers.iter().filter(|&&id| id == 0).count();
    let share = 100 * defaults / answers.len();
    assert!((10..80).contains(&share), "{share}% select the default");

    let kernels: Vec<_> = kernels.iter().map(|(plan, it)| (plan, it)).collect();
    let cases: String = (0..KERNELS).map(|it| format!("CASE({it}) ")).collect();
    project.write("tuned.h", header::generate(&kernels));
    project.write("main.c", PROGRAM.replace("CASES", &cases));
    project.write("queries", &queries);
    for (compiler, language) in [("cc", "-std=c99"), ("c++", "-xc++")] {
        let mut compile = project.command(compiler);
        compile.args([language, "-Wall", "-Wextra", "-Wpedantic", "-Werror"]);
        compile.args(["main.c", "-o", "main"]).succeeds();
        let printed = project
            .command(project.root().join("main"))
            .succeeds()
            .stdout;
        assert_eq!(printed.lines().count(), answers.len());
        let results = queries.lines().zip(printed.lines()).zip(&answers);
        let wrong: Vec<_> = results
            .filter(|((_, c), rust)| *c != rust.to_string())
            .collect();
        assert!(
            wrong.is_empty(),
            "{} answers differ. The first, as ((query, C), Rust): {:?}",
            wrong.len(),
            wrong[0]
        );
    }
}
