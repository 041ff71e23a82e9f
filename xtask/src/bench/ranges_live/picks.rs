//! What a tuned kernel runs at random shapes of its ranges, by the generated tuned.h.

use std::collections::BTreeSet;

use serde_json::Value;
use tuner_core::history::History;
use tuner_core::plan::Sizes;
use tuner_core::record::{NamedConfig, NamedShape};
use tuner_search::random::Random;

use crate::bench::scripted::Scripted;
use crate::{Result, process};

/// It differs from the seed of any tune.
const SEED: u64 = 0x5eed_0ff5;

/// A shape, with the config that runs there and the default.
pub struct Pick {
    pub shape: NamedShape,
    pub config: NamedConfig,
    pub default: NamedConfig,
}

/// A size that is spread evenly over the logarithms. One in three is a multiple of a power of two.
fn draw(sizes: &Sizes, random: &mut Random) -> i64 {
    match *sizes {
        Sizes::List(ref sizes) => sizes[random.below(sizes.len())],
        Sizes::Range { from, to, step } => {
            let least = from.max(1) as f64;
            let size = (least * (to as f64 / least).powf(random.unit())).round() as i64;
            let unit = 1 << size.max(1).ilog2().saturating_sub(2);
            match size / unit * unit {
                round if random.below(3) == 0 && sizes.contains(round) => round,
                _ => from + (size - from) / step * step,
            }
        }
    }
}

/// The picks at `count` shapes of the rule in `history` at which nothing was measured.
pub fn at_other_shapes(
    package: &Scripted,
    kernel: &str,
    history: &History,
    count: usize,
) -> Result<Vec<Pick>> {
    let (header, record) = (history.header.as_ref())
        .zip(history.rule.as_ref())
        .ok_or("there is no rule")?;
    let (regions, mut random) = (&record.rule.regions, Random::new(SEED));
    let mut seen = BTreeSet::from_iter(history.shapes.keys().cloned());
    let shapes = (0..10 * count).map(|at| {
        let fields = regions[at % regions.len()].iter();
        NamedShape::from_iter(fields.map(|(name, sizes)| (name.clone(), draw(sizes, &mut random))))
    });
    let shapes = Vec::from_iter(shapes.filter(|it| seen.insert(it.clone())));

    let prefix = format!("tuned_{}", kernel.replace("::", "_"));
    let device = &header.environment.device;
    let device = match device.sm {
        0 => "{NULL, 0, 1, 0}".into(),
        sm => format!(
            "{{{:?}, {sm}, {}, {}}}",
            device.name, device.sm_count, device.max_shared
        ),
    };
    let example = serde_json::to_value(&record.verdicts[0].1.winner.config)?;
    let params = example.as_object().ok_or("a config is an object")?;
    let print = |(name, example): (&String, &Value)| match (name.to_lowercase(), example) {
        (field, Value::String(_)) => format!(r#"printf("\t%s", config.{field});"#),
        (field, _) => format!(r#"printf("\t%lld", (long long)config.{field});"#),
    };
    let initialiser = |shape: &NamedShape| {
        let fields = shape
            .iter()
            .map(|(name, size)| format!(".{} = {size},", name.to_lowercase()));
        format!("{{{}}},", String::from_iter(fields))
    };
    let source = include_str!("picks.c")
        .replace("PREFIX", &prefix)
        .replace("DEVICE", &device)
        .replace("PRINT", &String::from_iter(params.iter().map(print)))
        .replace("SHAPES", &String::from_iter(shapes.iter().map(initialiser)));

    let out = tempfile::tempdir()?;
    let [file, program] = ["picks.c", "picks"].map(|name| out.path().join(name));
    std::fs::write(&file, source)?;
    let mut script = package.script()?;
    process::read(
        script
            .env("OUT_DIR", out.path())
            .env("TUNER_MODE", "cached"),
    )?;
    process::run(
        process::command("cc")
            .arg(file)
            .arg("-o")
            .arg(&program)
            .arg("-lm"),
    )?;

    let config = |texts: &[&str]| {
        let typed = |((name, example), &text): ((&String, &Value), &&str)| match example {
            Value::Bool(_) => (name.clone(), Value::from(text != "0")),
            Value::String(_) => (name.clone(), Value::from(text)),
            _ => (name.clone(), Value::from(text.parse::<i64>().ok())),
        };
        serde_json::from_value(Value::from_iter(params.iter().zip(texts).map(typed)))
    };
    let pick = |line: &str| {
        let texts = Vec::from_iter(line.split('\t'));
        let (picked, default) = texts[1..].split_at(params.len());
        Ok(Pick {
            shape: shapes[texts[0].parse::<usize>()?].clone(),
            config: config(picked)?,
            default: config(default)?,
        })
    };
    let lines = process::read(&mut process::command(program))?;
    lines.lines().take(count).map(pick).collect()
}
