//! Compiles every config of a CUDA kernel as a search would, on a machine with no GPU.
//!
//! It runs in the package's folder, and takes the plan that a build script wrote, a cache and a
//! target. For each config it prints a line of JSON.

use std::sync::{Arc, mpsc};

use serde_json::json;
use tuner_core::key::PortableKey;
use tuner_core::limits;
use tuner_core::plan::Plan;
use tuner_core::trial::Binary;
use tuner_engine::backend::Site;
use tuner_engine::compile::{Compiler, Urgency, choose};
use tuner_engine::store::Store;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    tuner_build::init();
    let [_, plan, cache, target] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give the plan's file, the cache's folder and a target".into());
    };
    let mut plan: Plan = serde_json::from_slice(&std::fs::read(plan)?)?;
    let code = &mut plan.kernel_mut().code;
    code.files = [(code.main.clone(), std::fs::read_to_string(&code.main)?)].into();
    let scratch = tempfile::tempdir()?;
    let site = Site {
        root: std::env::current_dir()?,
        scratch: scratch.path().into(),
        cross_target: None,
        archs: Vec::new(),
    };
    let store = Arc::new(Store::new(cache.into(), Arc::new(|_| {})));
    let compiler = Compiler::new(site, store, 2, None);
    let plans = [(PortableKey::new(&plan), Arc::new(plan))];
    let chosen = choose::list_all(&compiler, &plans, &Default::default()).remove(0);
    let chosen = chosen.and_then(|it| it.map(|it| it.choose(&compiler)).transpose());
    let chosen = chosen.map_err(|error| error.to_string())?;
    let source = chosen.ok_or("it is no kernel")?.source;

    let (plan, device) = (&source.plan, limits::typical_device(90));
    let mut configs = vec![Vec::new()];
    for param in &plan.space.params {
        let longer = |config: Vec<i64>| {
            let codes = param.codes().into_iter();
            codes.map(move |code| [&config[..], &[code]].concat())
        };
        configs = configs.into_iter().flat_map(longer).collect();
    }
    let (sender, receiver) = mpsc::channel();
    compiler.together(|| {
        for config in &configs {
            let unit = plan.at(&device, &plan.space.shapes[0]).unit(config);
            let (unit, sender) = (unit.expect("the config is valid"), sender.clone());
            let name = plan.describe_config(config);
            let deliver = move |(result, _)| _ = sender.send((name, result));
            compiler.submit(&source, Some(&unit), target, Urgency::Speculative, deliver);
        }
    });
    for (config, result) in receiver.iter().take(configs.len()) {
        let line = match result.map(|it| it.binary) {
            Ok(Binary { built, bytes }) => json!({
                "config": config,
                "ptx": str::from_utf8(&bytes).ok(),
                "symbol": built.symbol,
            "machine_code": built.machine_code,
                "registers": built.resources.registers,
            }),
            Err(error) => json!({"config": config, "error": error.to_string()}),
        };
        println!("{line}");
    }
    Ok(())
}
