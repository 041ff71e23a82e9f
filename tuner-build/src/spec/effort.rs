//! Durations, and the keys that say how hard to search.

use std::time::Duration;

use tuner_core::plan::Effort;

use super::node::{Node, Value};
use super::problem::Parsed;
use crate::error::{Error, invalid};

/// The keys that [`read`] reads.
pub(super) const KEYS: [&str; 5] = ["budget", "trials", "timeout", "seed", "exhaustive"];

pub(super) const DEFAULT: Effort = Effort {
    budget: Duration::from_secs(30),
    trials: None,
    timeout: None,
    seed: 0,
    exhaustive: false,
};

/// A year, so that adding a duration to an `Instant` cannot overflow.
const MAX_SECONDS: f64 = 365.0 * 24.0 * 3600.0;

const FORMS: &str = "write it like \"500ms\", \"30s\", \"1.5s\", \"2m\", \"1h\" or \"1m30s\"";

/// Reads `500ms`, `1.5s`, `1m30s` and the like. A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, Error> {
    parse_seconds(text).map_err(|why| invalid!("{why}: {FORMS}"))
}

fn parse_seconds(text: &str) -> Result<Duration, Error> {
    let malformed = || invalid!("`{text}` is not a duration");
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let whole = text.trim();
    let (mut rest, mut seconds) = (whole, 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let count: f64 = number.parse().map_err(|_| malformed())?;
        seconds += match unit.trim() {
            "ms" => count / 1000.0,
            "s" => count,
            "m" | "min" => count * 60.0,
            "h" => count * 3600.0,
            "" if number == whole => count,
            _ => return Err(malformed()),
        };
        if seconds > MAX_SECONDS {
            return Err(invalid!("`{text}` is longer than the limit of a year"));
        }
        if tail.is_empty() {
            return Ok(Duration::from_secs_f64(seconds));
        }
        rest = tail;
    }
}

pub(super) fn duration(node: &Node) -> Parsed<Duration> {
    let text = match &node.value {
        Value::Text(text, _) => text.clone(),
        Value::Int(seconds) => seconds.to_string(),
        Value::Float(seconds) => seconds.to_string(),
        _ => return Err(node.mismatch("a duration, such as \"30s\"")),
    };
    parse_seconds(&text).map_err(|why| node.problem(why.to_string(), FORMS))
}

/// The effort that `table` sets, with the rest from `base`.
pub(super) fn read(table: &Node, base: &Effort) -> Parsed<Effort> {
    let timeout = |node: &Node| match duration(node)? {
        Duration::ZERO => Err(node.problem(
            "a `timeout` of zero lets nothing run",
            "leave it out to scale it from the default config's time",
        )),
        timeout => Ok(timeout),
    };
    let trials = table.optional("trials", |node| node.integer(1, usize::MAX))?;
    let seed = table.optional("seed", |node| node.integer(0, u64::MAX))?;
    let exhaustive = table.optional("exhaustive", Node::boolean)?;
    Ok(Effort {
        budget: table.optional("budget", duration)?.unwrap_or(base.budget),
        trials: trials.or(base.trials),
        timeout: table.optional("timeout", timeout)?.or(base.timeout),
        seed: seed.unwrap_or(base.seed),
        exhaustive: exhaustive.unwrap_or(base.exhaustive),
    })
}

/// Whether `table` sets `l2` to `"warm"`, if it sets it.
pub(super) fn warm_cache(table: &Node) -> Parsed<Option<bool>> {
    table.optional("l2", |node| Ok(node.choice(&["cold", "warm"])? == "warm"))
}
