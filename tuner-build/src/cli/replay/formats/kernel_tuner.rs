//! Kernel Tuner's cache file.

use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{Entry, Members, Table, json_value};
use crate::error::{Error, invalid};

/// What older versions give as the time of a config that failed.
const FAILED_TIME: f64 = 1e20;

#[derive(Deserialize)]
struct Cache {
    #[serde(rename = "tune_params_keys")]
    names: Vec<String>,
    /// For each config, its parameters and results.
    cache: Members<Map<String, Json>>,
}

pub fn read(text: &str) -> Result<Table, Error> {
    let parsed = serde_json::from_str(text).or_else(|error| {
        // Kernel Tuner appends a line for each config, and writes the last two braces when it ends.
        let close = |text: &str| {
            serde_json::from_str(&format!("{}}}}}", text.trim_end().trim_end_matches(','))).ok()
        };
        let whole_lines = text.rsplit_once('\n').filter(|_| error.is_eof());
        close(text).or_else(|| close(whole_lines?.0)).ok_or(error)
    });
    let Cache { names, cache } = parsed.map_err(|error| {
        invalid!("it is neither a whole Kernel Tuner cache file nor T4 results: {error}")
    })?;
    let entry = |(key, members): (String, Map<_, _>)| {
        let place = format!("the config {key:?}");
        let member = |name: &str| members.get(name).ok_or(invalid!("{place} has no `{name}`"));
        let values = names.iter().map(|name| member(name).map(json_value));
        let values = values.collect::<Result<_, Error>>()?;
        // A failure has a word for its time or, in newer versions, this member.
        let time = match members.get("__error__") {
            None | Some(Json::Null) => member("time")?.as_f64(),
            Some(_) => None,
        };
        if time.is_some_and(|time| time <= 0.0) {
            return Err(invalid!("{place} has a `time` that is not positive"));
        }
        Ok(Entry {
            time: time.filter(|&time| time < FAILED_TIME),
            values,
            place,
        })
    };
    let entries = cache.0.into_iter().map(entry).collect::<Result<_, _>>()?;
    Ok(Table { names, entries })
}
