//! `gc`

mod inventory;

use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use tuner_core::plan::Plan;
use tuner_engine::store::Store;

use self::inventory::{File, Inventory};
use super::scope::Scope;
use super::{output, progress};
use crate::error::{Error, invalid};
use crate::spec::parse_duration;

/// Shrink the cache, which all packages share; it is safe beside running builds
///
/// With no limit, it removes only what can be compiled again, and keeps every result.
#[derive(clap::Args)]
pub struct Gc {
    /// Remove the oldest files until the rest fit, such as 500M or 2G; results go last
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Remove what was last written longer ago than this, such as 30d or 12h
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    older_than: Option<Duration>,
}

impl Gc {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let root = tuner_sys::cache::folder()
            .ok_or(Error::new("there is no cache; set TUNER_CACHE_DIR"))?;
        let store = Store::new(root, progress::observer());
        let mut cache = Inventory::take(&store)?;
        if scope.is_narrowed() {
            let packages = scope.packages()?;
            let plans = packages.iter().flat_map(|package| &package.spec.plans);
            cache.narrow_to(&plans.map(Plan::id).collect::<Vec<_>>());
        }
        let before = cache.bytes;
        let is_old = |file: &File| self.older_than.is_some_and(|most| file.age >= most);
        let has_no_limit = self.max_size.is_none() && self.older_than.is_none();
        let most = self.max_size.unwrap_or(u64::MAX);

        cache.remove_unneeded(|file, bytes| has_no_limit || is_old(file) || bytes > most)?;
        cache.remove_results(|file, bytes| is_old(file) || bytes > most)?;

        let (files, freed, left) = (cache.removed, before - cache.bytes, cache.bytes);
        if scope.json {
            output::print_json(json!({
                "removed_files": files, "freed_bytes": freed, "remaining_bytes": left,
                "in_use": cache.in_use(),
            }));
            return Ok(ExitCode::SUCCESS);
        }
        let [freed, left] = [freed, left].map(indicatif::HumanBytes);
        let root = store.root().display();
        output::line(format_args!(
            "removed {files} files, {freed}; {left} remain in {root}"
        ));
        if cache.in_use() > 0 {
            output::line("kept what running builds are using");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A number that is not negative, and its unit in lower case.
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let count: f64 = number.trim().parse().ok()?;
    (count >= 0.0).then(|| (count, text[number.len()..].to_lowercase()))
}

fn parse_size(text: &str) -> Result<u64, Error> {
    let bytes = quantity(text).and_then(|(count, unit)| {
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b'));
        let prefix = prefix.unwrap_or(&unit);
        let power = ["", "k", "m", "g", "t"].iter().position(|p| *p == prefix)?;
        Some((count * 1024f64.powi(power as i32)) as u64)
    });
    bytes.ok_or_else(|| invalid!("`{text}` is not a size: write it like 500M or 2G"))
}

fn parse_age(text: &str) -> Result<Duration, Error> {
    let days = match quantity(text) {
        Some((count, unit)) if ["d", "day", "days"].contains(&&*unit) => count,
        Some((count, unit)) if ["w", "week", "weeks"].contains(&&*unit) => count * 7.0,
        // Read as seconds, a number that was meant as days would empty the cache.
        Some((1e-9.., unit)) if unit.is_empty() => {
            return Err(invalid!("`{text}` needs a unit, as in {text}d or {text}h"));
        }
        _ => return parse_duration(text).map_err(|why| invalid!("{why}, or \"30d\"")),
    };
    Ok(Duration::try_from_secs_f64(days * 86_400.0).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_ages_are_read_as_people_write_them() {
        for text in ["1536", "1.5K", "1.5 kB", "1.5KiB", "1536b"] {
            assert_eq!(parse_size(text).unwrap(), 1536, "{text}");
        }
        for text in ["", "-1G", "nan", "2X", "G"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        for text in ["2w", "14d", "14 days", "336h"] {
            assert_eq!(parse_age(text).unwrap().as_secs_f64(), 14.0 * 86_400.0);
        }
        assert_eq!(parse_age("0").unwrap(), Duration::ZERO);
        assert!(parse_age("30").unwrap_err().to_string().contains("30d"));
    }
}
