//! How fast the cache is, and whether it survives killed tunes.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use tuner_core::plan::Value;
use tuner_core::record::{Record, encode};
use tuner_search::statistics::median;

use super::Benchmark;
use super::scripted::{AXPY_SOURCE, Scripted, axpy_table};
use crate::{Result, process};

pub(super) const WARM: Benchmark = Benchmark {
    name: "warm",
    about: "a build script that finds 20 CUDA kernels in the cache (needs a GPU)",
    run: warm,
};

pub(super) const JOURNAL: Benchmark = Benchmark {
    name: "journal",
    about: "the time and memory to open journals of up to 100,000 trials",
    run: journal,
};

pub(super) const KILLS: Benchmark = Benchmark {
    name: "kills",
    about: "the test that kills real tunes at random moments, with 200 kills",
    run: || {
        let mut test = process::cargo();
        test.args([
            "test",
            "--package=tests",
            "--test=suite",
            "--",
            "--nocapture",
            "kills::random",
        ]);
        process::run(test.env("KILLS", "200"))
    },
};

fn warm() -> Result {
    // The flag gives each kernel its own key and binaries.
    let table = |number| {
        format!(
            "{}flags = [\"-DNUMBER={number}\"]\n",
            axpy_table(&format!("axpy{number}"), "cold")
        )
    };
    let spec: String = (0..20).map(table).collect();
    let package = Scripted::new(&[("tuner.toml", &spec), ("axpy.cu", AXPY_SOURCE)])?;
    println!("cold: {:.2} s", package.build()?);
    let times = (0..5)
        .map(|_| package.build())
        .collect::<Result<Vec<_>>>()?;
    println!("warm: {:.2} s, the median of {times:.2?}", median(&times));
    Ok(())
}

fn journal() -> Result {
    let spec = r#"[kernel.one]
source = "one.c"
args = [{ name = "out", type = "&mut [f32]", len = "1" }]
params.P = { values = [0], default = 0 }
"#;
    let package = Scripted::new(&[
        ("tuner.toml", spec),
        ("one.c", "void one(float *out) { out[P] = 1; }"),
    ])?;
    package.build()?;
    let (path, tuned) = (package.journal()?, package.results()?.1);
    let real = std::fs::read(&path)?;
    for count in [0, 25_000, 50_000, 100_000] {
        let mut file = BufWriter::new(std::fs::File::create(&path)?);
        for number in 1..=count {
            let mut trial = tuned.trials()[0].clone();
            trial.config.insert("P".into(), Value::Int(number));
            file.write_all(&encode(&Record::Started([].into(), trial.config.clone())))?;
            file.write_all(&encode(&Record::Trial([].into(), trial)))?;
        }
        file.write_all(&real)?;
        file.flush()?;
        let start = Instant::now();
        let usage = process::usage(package.script()?.stdout(Stdio::null()))?;
        let (seconds, megabytes) = (
            start.elapsed().as_secs_f64(),
            path.metadata()?.len() as f64 / 1e6,
        );
        println!(
            "{count:>7} trials, {megabytes:5.1} MB: {seconds:5.2} s, {:4.0} MB of memory",
            usage.peak_bytes as f64 / 1e6
        );
    }
    Ok(())
}
