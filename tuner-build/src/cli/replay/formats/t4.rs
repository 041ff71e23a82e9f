//! T4, the Open Autotuning Results Schema.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Entry, Members, Table, json_value};
use crate::cli::output;
use crate::error::{Error, invalid};

#[derive(Deserialize)]
struct File {
    results: Vec<Trial>,
}

#[derive(Deserialize)]
struct Trial {
    configuration: Members<Json>,
    invalidity: Option<String>,
    #[serde(default)]
    measurements: Vec<Measurement>,
    #[serde(default)]
    times: Json,
    /// `report` adds these four, since one file of its holds many searches.
    #[serde(default)]
    package: Json,
    #[serde(default)]
    kernel: Json,
    #[serde(default)]
    device: Json,
    #[serde(default)]
    shape: Json,
}

#[derive(Deserialize)]
struct Measurement {
    name: String,
    #[serde(default)]
    value: Json,
}

impl Trial {
    fn search(&self) -> [&Json; 4] {
        [&self.package, &self.kernel, &self.device, &self.shape]
    }

    /// Whether it has a failure's name for its time. Kernel Tuner may still call it `correct`.
    fn names_a_failure(&self) -> bool {
        let mut words = self.measurements.iter().filter_map(|it| it.value.as_str());
        words.any(|word| word.ends_with("Config"))
    }

    /// Its time in any unit, since only ratios count; or a command's metric.
    fn time(&self) -> Option<f64> {
        let measured = |name: &str| {
            let mut all = self.measurements.iter();
            (all.find(|it| it.name.eq_ignore_ascii_case(name))?.value).as_f64()
        };
        let mean_of_runs = || {
            let runs = self.times["runtimes"].as_array()?;
            let sum: f64 = runs.iter().map(Json::as_f64).sum::<Option<_>>()?;
            Some(sum / runs.len() as f64)
        };
        let time = measured("time").or_else(|| measured("unitless_metric"));
        time.or_else(mean_of_runs)
    }
}

pub fn read(text: &str, search: Option<usize>) -> Result<Table, Error> {
    let File { results } =
        serde_json::from_str(text).map_err(|error| invalid!("it is not valid T4: {error}"))?;
    let chosen = choose(&results, search)?;
    let trials = results.iter().enumerate();
    // A config that breaks a constraint is no part of the space.
    let trials = trials.filter(|(_, trial)| {
        Some(trial.search()) == chosen && trial.invalidity.as_deref() != Some("constraints")
    });
    let (mut names, mut entries, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (index, trial) in trials {
        let (place, config) = (format!("result {}", index + 1), &trial.configuration.0);
        if entries.is_empty() {
            names = config.iter().map(|(name, _)| name.clone()).collect();
        }
        let value = |name: &String| match config.iter().find(|(own, _)| own == name) {
            Some((_, json)) if config.len() == names.len() => Ok(json_value(json)),
            _ => Err(invalid!("{place} has other parameters than the first")),
        };
        let values: Vec<_> = names.iter().map(value).collect::<Result<_, _>>()?;
        let time = match (trial.invalidity.as_deref(), trial.time()) {
            _ if trial.names_a_failure() => None,
            (Some("correct") | None, Some(time)) if time > 0.0 => Some(time),
            (Some("correct"), _) => {
                return Err(invalid!(
                    "{place} is `correct`, but has neither a positive measurement `time` nor `runtimes`"
                ));
            }
            _ => None,
        };
        // A search that comes to a config again lists it again.
        if seen.insert(values.clone()) {
            entries.push(Entry {
                place,
                values,
                time,
            });
        }
    }
    Ok(Table { names, entries })
}

/// The search with that number, or the only one. `None` if the file has no results.
fn choose(trials: &[Trial], number: Option<usize>) -> Result<Option<[&Json; 4]>, Error> {
    let mut all = Vec::new();
    for search in trials.iter().map(Trial::search) {
        if !all.iter().rev().any(|known| *known == search) {
            all.push(search);
        }
    }
    match number {
        None if all.len() <= 1 => return Ok(all.pop()),
        Some(number) if number <= all.len() => return Ok(Some(all[number - 1])),
        _ => {}
    }
    let line = |(index, [_, kernel, device, shape]): (usize, &[&Json; 4])| {
        let search = output::plain(format_args!("{kernel} on {device} at {shape}"));
        format!("\n  {}: {search}", index + 1)
    };
    Err(invalid!(
        "choose one of its {} searches with `--search N`, or `--prior-search N` for a prior{}",
        all.len(),
        all.iter().enumerate().map(line).collect::<String>()
    ))
}
