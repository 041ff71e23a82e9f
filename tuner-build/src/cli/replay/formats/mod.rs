//! The files that hold recorded times: CSV, T4, and Kernel Tuner's cache.

mod kernel_tuner;
mod spreadsheet;
mod t4;

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value as Json;
use tuner_core::plan::Value;

use crate::error::{Error, invalid};

const MAX_BYTES: u64 = 512 << 20;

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

/// Reads a file. `search` chooses among the searches of a T4 file that holds several.
pub fn read(path: &Path, search: Option<usize>) -> Result<Table, Error> {
    let mut bytes = read_all(File::open(path).map_err(Error::invalid)?)?;
    if bytes.starts_with(b"\x1f\x8b") {
        bytes = read_all(MultiGzDecoder::new(&*bytes))?;
    }
    let text = str::from_utf8(&bytes)
        .map_err(|_| invalid!("it is not UTF-8 text; save it as CSV UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    #[derive(Deserialize)]
    struct Kind {
        results: Option<IgnoredAny>,
    }
    if !text.trim_start().starts_with('{') {
        return spreadsheet::read(text);
    }
    let text = &*without_non_numbers(text);
    match serde_json::from_str(text) {
        Ok(Kind { results: Some(_) }) => t4::read(text, search),
        _ => kernel_tuner::read(text),
    }
}

/// `json` with `null` for each `NaN` and `Infinity`, which Python writes though JSON has none.
fn without_non_numbers(json: &str) -> Cow<'_, str> {
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json.into();
    }
    let (mut mended, mut is_string) = (String::with_capacity(json.len()), false);
    for piece in json.split_inclusive('"') {
        let mut piece = Cow::from(piece);
        for word in ["NaN", "-Infinity", "Infinity"] {
            if !is_string && piece.contains(word) {
                piece = piece.replace(word, "null").into();
            }
        }
        let backslashes = piece.bytes().rev().skip(1).take_while(|&it| it == b'\\');
        is_string ^= backslashes.count() % 2 == 0;
        mended += &piece;
    }
    mended.into()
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

/// The same for a value in JSON.
fn json_value(json: &Json) -> Value {
    match json {
        Json::String(text) => value(text),
        other => value(&other.to_string()),
    }
}

/// An object's members in the file's order, which a `serde_json` map does not keep.
struct Members<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<T> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        let members = std::iter::from_fn(|| map.next_entry().transpose());
        members.collect::<Result<_, _>>().map(Self)
    }
}
