//! What commands print: results on standard output, and all else on standard error.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use serde_json::Value;
use tuner_core::score::Score;

/// Prints `text` as it is.
pub fn print(text: &str) {
    // A reader that has closed the pipe has all that it wants.
    _ = std::io::stdout().write_all(text.as_bytes());
}

/// Prints a command's one JSON object, with the version of its format.
pub fn print_json(mut document: Value) {
    document["version"] = 1.into();
    print(&format!("{document:#}\n"));
}

/// Prints one line of results.
pub fn line(text: impl Display) {
    print(&format!("{}\n", plain(text)));
}

/// Prints an error or a note as it is. Unlike `eprintln!`, it does not panic at a closed pipe.
pub fn say(text: impl Display) {
    _ = writeln!(std::io::stderr(), "{text}");
}

/// Prints a warning.
pub fn warn(text: impl Display) {
    say(format_args!("warning: {}", plain(text)));
}

/// `text` without control characters, since some of it comes from bundles and compilers.
pub fn plain(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

/// The exit status of a command that ran to its end.
pub fn exit(succeeded: bool) -> ExitCode {
    ExitCode::from(u8::from(!succeeded))
}

/// A time to three or four digits, in a fitting unit.
pub fn time(us: f64) -> String {
    Score::microseconds(us).to_string()
}

/// A shape or a config, as `BM=64 BN=128`.
pub fn assignments(values: &BTreeMap<String, impl Display>) -> String {
    let pairs = values.iter().map(|(name, value)| format!("{name}={value}"));
    pairs.collect::<Vec<_>>().join(" ")
}

/// Prints aligned columns, each row with its notes beneath it.
pub fn table<const N: usize>(titles: [&str; N], rows: Vec<([String; N], Vec<String>)>) {
    let heading = (titles.map(String::from), Vec::new());
    let rows: Vec<_> = std::iter::once(heading).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|(cells, _)| cells[column].chars().count());
        cells.max().unwrap_or_default()
    });
    for (cells, notes) in &rows {
        let padded = cells.iter().zip(widths);
        let padded = padded.map(|(cell, width)| format!("{cell:width$}  "));
        line(padded.collect::<String>().trim_end());
        for note in notes {
            line(format_args!("  {note}"));
        }
    }
}
