//! CSV, as programs and spreadsheets save it.

use csv::StringRecord;

use super::{Entry, Table, value};
use crate::error::{Error, invalid};

const TIME: &str = "time_ms";
const DELIMITERS: [u8; 4] = *b",;\t|";

/// How spreadsheets, R and NumPy write that there is no number.
const MISSING: [&str; 4] = ["", "#N/A", "NA", "nan"];

/// The rows that are not blank, from the header on.
fn rows(text: &str, delimiter: u8) -> Result<Vec<StringRecord>, Error> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true);
    let records = reader.delimiter(delimiter).from_reader(text.as_bytes());
    let is_time = |cell: &str| cell.trim().eq_ignore_ascii_case(TIME);
    let mut rows = Vec::new();
    for record in records.into_records() {
        let record = record.map_err(Error::invalid)?;
        let is_kept = match rows.is_empty() {
            true => record.iter().any(is_time),
            false => record.iter().any(|cell| !cell.trim().is_empty()),
        };
        rows.extend(is_kept.then_some(record));
    }
    Ok(rows)
}

/// Whether the times are written as `1,25`. That is so if they have commas and no points, unless every
/// comma could also separate thousands and no semicolons suggest otherwise.
fn has_decimal_commas(times: &[&str], delimiter: u8) -> bool {
    let could_be_thousands = |(whole, rest): (&str, &str)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
    };
    let mut with_comma = times.iter().filter_map(|time| time.split_once(','));
    delimiter != b','
        && !times.iter().any(|time| time.contains('.'))
        && with_comma.any(|parts| delimiter == b';' || !could_be_thousands(parts))
}

pub fn read(text: &str) -> Result<Table, Error> {
    if text.trim().is_empty() {
        return Err(invalid!("it is empty"));
    }
    // Each of several files that were joined may start with a byte order mark.
    let text = &text.replace('\u{feff}', "");
    let mut tried = DELIMITERS.into_iter().map(|it| Ok((it, rows(text, it)?)));
    let found = tried.find(|it: &Result<_, Error>| !matches!(it, Ok((_, rows)) if rows.is_empty()));
    let (delimiter, lines) = found.ok_or_else(|| {
        invalid!(
            "it has no column `{TIME}`; a row must name the parameters and then `{TIME}`, with \
             commas, semicolons or tabs between them"
        )
    })??;
    let header: Vec<_> = lines[0].iter().map(str::trim).collect();
    // Files that were joined repeat the header.
    let lines = Vec::from_iter(lines.iter().filter(|line| **line != lines[0]));
    let column = |name| header.iter().position(|it| it.eq_ignore_ascii_case(name));
    let time_at = column(TIME).expect("the header was found by it");
    let times = Vec::from_iter(
        lines
            .iter()
            .filter_map(|line| Some(line.get(time_at)?.trim())),
    );
    let decimal_comma = has_decimal_commas(&times, delimiter);
    let with_point = |cell: &str| match decimal_comma {
        true => cell.replace(',', "."),
        false => cell.to_owned(),
    };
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
    let entry = |line: &StringRecord| {
        let place = format!("line {}", line.position().map_or(0, csv::Position::line));
        let cell = |at: usize| line.get(at).unwrap_or("").trim();
        if (header.len()..line.len()).any(|at| !cell(at).is_empty()) {
            return Err(invalid!("{place} has more cells than the header"));
        }
        if let Some(&at) = params.iter().find(|&&at| cell(at).is_empty()) {
            return Err(invalid!("{place} has no value for `{}`", header[at]));
        }
        let status = status_at.map_or("", cell);
        let is_ok = status.eq_ignore_ascii_case("ok");
        let is_missing = MISSING
            .iter()
            .any(|it| cell(time_at).eq_ignore_ascii_case(it));
        let has_failed = !is_ok && (!status.is_empty() || is_missing);
        let time = with_point(cell(time_at)).parse().ok();
        let time = time.filter(|time: &f64| !has_failed && time.is_finite() && *time > 0.0);
        if time.is_none() && !has_failed {
            return Err(invalid!(
                "{place}: `time_ms` is {:?}; write a positive number such as 1.25, or leave it \
                 empty and the status not `ok` where the config failed",
                cell(time_at)
            ));
        }
        Ok(Entry {
            values: params
                .iter()
                .map(|&at| value(&with_point(cell(at))))
                .collect(),
            place,
            time,
        })
    };
    Ok(Table {
        names: params.iter().map(|&at| header[at].into()).collect(),
        entries: lines.into_iter().map(entry).collect::<Result<_, _>>()?,
    })
}
