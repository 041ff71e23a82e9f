//! The kernel of examples/triton, beside Triton's own autotuner on the same configs and shapes.

use serde_json::{Value, json};

use super::Benchmark;
use super::scripted::Scripted;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "triton",
    about: "winners, tuning time and launch cost beside Triton's autotuner (needs a GPU, Triton 3.6 and PyTorch)",
    run,
};

/// Triton tunes for each size that it meets, so both get these in place of the example's range.
const RANGE: &str = "m = { from = 1, to = 4096 }";
const SIZES: &str = "m = [16, 512, 4096]";

fn run() -> Result {
    println!("{} cores", std::thread::available_parallelism()?);
    let package = listed_example()?;
    let seconds = package.build()?;
    let status = process::read(package.command("status")?.arg("--json"))?;
    let status: Value = serde_json::from_str(&status)?;
    let results = status["results"].as_array().ok_or("there are no results")?;

    let winner = |result: &Value| json!({"shape": result["shape"], "config": result["config"]});
    let mut peer = process::command("python3");
    peer.args(["-B", "xtask/peers/triton_linear.py"])
        .arg(package.root())
        .arg(Value::from_iter(results.iter().map(winner)).to_string());
    let printed = process::read(&mut peer)?;
    let peer: Value = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    let figure = |of: &Value, name: &str| of[name].as_f64().ok_or(format!("no {name} was given"));

    let (version, configs) = (&peer["version"], &peer["configs"]);
    println!(
        "Triton {version}, {configs} configs, on {}\n",
        results[0]["device"]
    );
    println!("| m | Our trials | Our winner | µs | Triton's winner | µs | Ours over Triton's |");
    println!("|--:|--:|---|--:|---|--:|--:|");
    for (at, ours) in results.iter().enumerate() {
        let theirs = &peer["shapes"][at];
        let (our_us, their_us) = (figure(theirs, "our_us")?, figure(theirs, "their_us")?);
        println!(
            "| {} | {} | {} | {our_us:.1} | {} | {their_us:.1} | {:.3} |",
            ours["shape"]["m"],
            ours["trials"].as_array().map_or(0, Vec::len),
            assignments(&ours["config"]),
            assignments(&theirs["config"]),
            our_us / their_us
        );
    }
    println!("\n| | Ours | Triton's | Triton's over ours |\n|---|--:|--:|--:|");
    for (what, ours, theirs) in [
        ("A cold tune, s", seconds, figure(&peer, "seconds")?),
        (
            "A launch on the host, µs",
            launch_us()?,
            figure(&peer, "launch_us")?,
        ),
    ] {
        println!(
            "| {what} | {ours:.2} | {theirs:.2} | {:.1} |",
            theirs / ours
        );
    }
    Ok(())
}

/// A copy of the example with no bundle, which tries every config at each of [`SIZES`].
fn listed_example() -> Result<Scripted> {
    let package = Scripted::copy_of("examples/triton".as_ref())?;
    let (bundle, spec) = (
        package.root().join("tuned"),
        package.root().join("tuner.toml"),
    );
    if bundle.exists() {
        std::fs::remove_dir_all(bundle)?;
    }
    let text = std::fs::read_to_string(&spec)?;
    if !text.contains(RANGE) {
        return Err(format!("the example no longer has `{RANGE}`").into());
    }
    let effort = "[tuning]\nexhaustive = true\nbudget = \"5m\"\nbuild_budget = \"5m\"\n";
    std::fs::write(spec, effort.to_owned() + &text.replace(RANGE, SIZES))?;
    Ok(package)
}

/// What the example's program, with its rule, measures for one launch.
fn launch_us() -> Result<f64> {
    let mut example = process::cargo();
    example.args(["run", "--quiet", "--release", "--package", "triton"]);
    let printed = process::read(example.env("TUNER_MODE", "require"))?;
    let (_, figure) = (printed.split_once("host µs for a launch:")).ok_or(printed.as_str())?;
    Ok(figure.trim().parse()?)
}

fn assignments(config: &Value) -> String {
    let values = config.as_object().into_iter().flatten();
    Vec::from_iter(values.map(|(name, value)| format!("{name}={value}"))).join(" ")
}
