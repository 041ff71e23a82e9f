//! The files that hold recorded times: CSV, and Kernel Tuner's cache.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::{Map, Value as Json};
use tuner_core::plan::Value;

use crate::error::{Error, invalid};

const MAX_BYTES: u64 = 512 << 20;

/// What older versions of Kernel Tuner give as the time of a config that failed.
const FAILED_TIME: f64 = 1e20;

/// A file's parameters and configs.
pub struct Table {
    pub names: Vec<String>,
    pub entries: Vec<Entry>,
}

/// One config.
pub struct Entry {
    /// Its line or key in the file, for messages.
    pub place: String,
    /// One for each parameter.
    pub values: Vec<Value>,
    /// `None` if it failed.
    pub time: Option<f64>,
}

pub fn read(path: &Path) -> Result<Table, Error> {
    let mut bytes = read_all(File::open(path).map_err(Error::invalid)?)?;
    if bytes.starts_with(b"\x1f\x8b") {
        bytes = read_all(MultiGzDecoder::new(&*bytes))?;
    }
    let text = str::from_utf8(&bytes)
        .map_err(|_| invalid!("it is not UTF-8 text; save it as CSV UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    match text.trim_start().starts_with('{') {
        true => read_cache(text),
        false => read_csv(text),
    }
}

fn read_all(reader: impl Read) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    match reader.take(MAX_BYTES + 1).read_to_end(&mut bytes) {
        Ok(len) if len as u64 <= MAX_BYTES => Ok(bytes),
        Ok(_) => Err(invalid!("it is over the limit of {} MiB", MAX_BYTES >> 20)),
        Err(error) => Err(Error::invalid(error)),
    }
}

/// An integer, also where a spreadsheet has given it a fraction of zeros; or else a word.
fn value(text: &str) -> Value {
    let whole = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    let integer = whole.parse();
    integer.map_or_else(|_| Value::Text(text.into()), Value::Int)
}

fn read_csv(text: &str) -> Result<Table, Error> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true);
    let mut lines = Vec::new();
    for record in reader.from_reader(text.as_bytes()).into_records() {
        let record = record.map_err(Error::invalid)?;
        if record.iter().any(|cell| !cell.trim().is_empty()) {
            lines.push(record);
        }
    }
    let (header, lines) = lines.split_first().ok_or_else(|| invalid!("it is empty"))?;
    let header: Vec<_> = header.iter().map(str::trim).collect();
    let column = |name| header.iter().position(|it| it.eq_ignore_ascii_case(name));
    let time_at = column("time_ms").ok_or_else(|| {
        invalid!(
            "its first row has no column `time_ms`; that row must name the parameters and then \
             `time_ms`, with commas between them"
        )
    })?;
    let (status_at, compile_at) = (column("status"), column("compile_ms"));
    // A column with no name is a margin, or the row numbers of a data frame.
    let known = [Some(time_at), status_at, compile_at];
    let mut params: Vec<_> = (0..header.len())
        .filter(|&at| !header[at].is_empty() && !known.contains(&Some(at)))
        .collect();
    // What follows both the parameters and the time is other results.
    let Some(&first) = params.first() else {
        return Err(invalid!("it has no column for a parameter"));
    };
    if first < time_at {
        params.retain(|&at| at < time_at);
    }
    let entry = |line: &csv::StringRecord| {
        let place = format!("line {}", line.position().map_or(0, csv::Position::line));
        let cell = |at: usize| line.get(at).unwrap_or("").trim();
        if (header.len()..line.len()).any(|at| !cell(at).is_empty()) {
            return Err(invalid!("{place} has more cells than the first row"));
        }
        if let Some(&at) = params.iter().find(|&&at| cell(at).is_empty()) {
            return Err(invalid!("{place} has no value for `{}`", header[at]));
        }
        let status = status_at.map_or("", cell);
        let is_ok = status.eq_ignore_ascii_case("ok");
        let has_failed = !is_ok && (!status.is_empty() || cell(time_at).is_empty());
        let time = cell(time_at).parse().ok();
        let time = time.filter(|time: &f64| !has_failed && time.is_finite() && *time > 0.0);
        if time.is_none() && !has_failed {
            return Err(invalid!(
                "{place}: `time_ms` is {:?}; write a positive number such as 1.25, or leave it \
                 empty and the status not `ok` where the config failed",
                cell(time_at)
            ));
        }
        Ok(Entry {
            values: params.iter().map(|&at| value(cell(at))).collect(),
            place,
            time,
        })
    };
    Ok(Table {
        names: params.iter().map(|&at| header[at].into()).collect(),
        entries: lines.iter().map(entry).collect::<Result<_, _>>()?,
    })
}

#[derive(Deserialize)]
struct Cache {
    #[serde(rename = "tune_params_keys")]
    names: Vec<String>,
    #[serde(deserialize_with = "in_order")]
    cache: Vec<Measured>,
}

/// A key of the cache, and its parameters and results.
type Measured = (String, Map<String, Json>);

/// An object's members in the file's order, which a `serde_json` map does not keep.
fn in_order<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Measured>, D::Error> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<Measured>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object with a member for each config")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    from.deserialize_map(Members)
}

fn read_cache(text: &str) -> Result<Table, Error> {
    let parsed = serde_json::from_str(text).or_else(|error| {
        // Kernel Tuner appends configs as it goes, and writes the last two braces when it ends.
        let closed = format!("{}}}}}", text.trim_end().trim_end_matches(','));
        serde_json::from_str(&closed).map_err(|_| error)
    });
    let Cache { names, cache } =
        parsed.map_err(|error| invalid!("it is not a whole Kernel Tuner cache file: {error}"))?;
    let entry = |(key, members): Measured| {
        let place = format!("the config {key:?}");
        let member = |name: &str| members.get(name).ok_or(invalid!("{place} has no `{name}`"));
        let values = names.iter().map(|name| match member(name)? {
            Json::String(text) => Ok(value(text)),
            other => Ok(value(&other.to_string())),
        });
        let values = values.collect::<Result<_, Error>>()?;
        let time = member("time")?.as_f64();
        if time.is_some_and(|time| time <= 0.0) {
            return Err(invalid!("{place} has a `time` that is not positive"));
        }
        Ok(Entry {
            time: time.filter(|&time| time < FAILED_TIME),
            values,
            place,
        })
    };
    let entries = cache.into_iter().map(entry).collect::<Result<_, _>>()?;
    Ok(Table { names, entries })
}
