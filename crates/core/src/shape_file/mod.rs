//! Shape files: tables of shapes and their launches, as spreadsheets save them.
//!
//! The build reads them, and a program with no outside crate adds to them.

mod add;
mod cells;
mod number;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

pub use self::add::{Counts, add};
use self::cells::Records;
use self::number::Precision;

/// The column that weighs a shape.
pub const LAUNCHES: &str = "launches";
/// The most rows of shapes in a file.
pub const MAX_ROWS: usize = 500_000;
/// The size of the largest file.
pub const MAX_BYTES: u64 = 32 << 20;

/// In a folder of recordings, a file that asks for `KERNEL.KEY.csv` in place of `KERNEL.csv`.
/// Packages may have kernels of one name.
pub const BY_KEY: &str = ".by-key";
/// Ends the name of the file that takes the counts which `KERNEL.csv` could not.
pub const UNSAVED: &str = "unsaved.csv";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows are searched for the header, and read to tell a column of notes from one of sizes.
const FIRST_ROWS: usize = 50;

/// What is wrong with a file.
#[derive(Debug, PartialEq)]
pub struct Mistake {
    /// From 1.
    pub line: usize,
    /// What is wrong.
    pub message: String,
    /// What to do.
    pub help: String,
}

impl Mistake {
    fn new(line: usize, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            line,
            message: message.into(),
            help: help.into(),
        }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}; {}", self.line, self.message, self.help)
    }
}

impl std::error::Error for Mistake {}

/// One row of shapes.
#[derive(Debug, PartialEq)]
pub struct Row {
    /// A size for each field.
    pub shape: Vec<i64>,
    /// 1 if the row does not say.
    pub launches: u64,
    /// From 1.
    pub line: usize,
    /// Its place in the file, without the line's end.
    span: Range<usize>,
}

/// A file whose header was found.
pub struct Table {
    /// Names and numbers are ASCII, so notes may be in any encoding that extends it.
    bytes: Vec<u8>,
    delimiter: u8,
    /// The cells of the header, trimmed.
    columns: Vec<String>,
    header: Range<usize>,
    header_line: usize,
}

impl Table {
    /// Takes the row that holds the most of `names` as the header. `None` if the file is blank.
    pub fn open(bytes: Vec<u8>, names: &[&str]) -> Result<Option<Self>, Mistake> {
        if bytes.contains(&0) {
            let message = "it is UTF-16, a workbook or another binary file";
            return Err(Mistake::new(1, message, "save it as CSV, in UTF-8"));
        }
        let start = bytes.len() - bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).len();
        let is_name = |cell: &&String| {
            let mut known = names.iter().chain(&[LAUNCHES]);
            known.any(|name| name.eq_ignore_ascii_case(cell))
        };
        let (mut best, mut best_rank, mut unreadable) = (None, (0, false, 0), None);
        for delimiter in DELIMITERS {
            let mut records = Records::new(&bytes, delimiter, start, 1);
            let mut is_first = true;
            for _ in 0..FIRST_ROWS {
                match records.advance() {
                    Ok(true) => {}
                    Ok(false) if is_first && delimiter == DELIMITERS[0] => return Ok(None),
                    Ok(false) => break,
                    Err(mistake) => {
                        unreadable = Some(mistake);
                        break;
                    }
                }
                let cells: Vec<String> = records.cells().map(String::from).collect();
                let (named, is_comment) =
                    (cells.iter().filter(is_name).count(), records.is_comment());
                // With no name to go by, it is the first row, cut into the most cells.
                if named == 0 && (is_comment || !is_first) {
                    continue;
                }
                is_first = false;
                let rank = (named, !is_comment, cells.len());
                if rank > best_rank {
                    best_rank = rank;
                    best = Some((delimiter, cells, records.span(), records.line));
                }
            }
        }
        let Some((delimiter, columns, header, header_line)) = best else {
            return unreadable.map_or(Ok(None), Err);
        };
        Ok(Some(Self {
            bytes,
            delimiter,
            columns,
            header,
            header_line,
        }))
    }

    /// The index of the column `name`, in any case.
    pub fn column(&self, name: &str) -> Option<usize> {
        let mut columns = self.columns.iter();
        columns.position(|column| column.eq_ignore_ascii_case(name))
    }

    fn body(&self) -> Records<'_> {
        let start = self.header.start;
        let mut records = Records::new(&self.bytes, self.delimiter, start, self.header_line);
        // `open` has read the header already.
        _ = records.advance();
        records
    }

    /// The columns of whole numbers that are none of `fields`. All other columns are notes.
    pub fn other_columns(&self, fields: &[&str]) -> Vec<&str> {
        let mut holds_numbers = vec![None; self.columns.len()];
        let mut records = self.body();
        for _ in 0..FIRST_ROWS {
            if records.advance() != Ok(true) {
                break;
            }
            if records.is_comment() || self.is_header(&records) {
                continue;
            }
            for (cell, holds) in records.cells().zip(&mut holds_numbers) {
                if !cell.is_empty() {
                    *holds = Some(*holds != Some(false) && self.is_number(&cell));
                }
            }
        }
        let is_other = |name: &str| {
            let mut known = fields.iter().chain(&[LAUNCHES]);
            !(name.is_empty()
                || name.starts_with('#')
                || known.any(|it| it.eq_ignore_ascii_case(name)))
        };
        (self.columns.iter().zip(holds_numbers))
            .filter(|(name, holds)| *holds == Some(true) && is_other(name))
            .map(|(name, _)| &**name)
            .collect()
    }

    /// Files that were joined have their header more than once.
    fn is_header(&self, record: &Records) -> bool {
        record.cells().eq(self.columns.iter().map(|it| &**it))
    }

    fn is_number(&self, cell: &str) -> bool {
        number::parse(cell, self.delimiter, Precision::Rough).is_ok()
    }

    /// The column of each of `fields`.
    fn find_columns(&self, fields: &[&str]) -> Result<Vec<usize>, Mistake> {
        let mistake = |message: String, help: String| Mistake::new(self.header_line, message, help);
        let header = format!("{},{LAUNCHES}", fields.join(","));
        let find = |field: &&str| {
            self.column(field).ok_or_else(|| {
                let help = format!("the first row names the columns, as in `{header}`");
                mistake(format!("there is no column `{field}`"), help)
            })
        };
        let indices = fields.iter().map(find).collect::<Result<_, _>>()?;
        for name in fields.iter().chain(&[LAUNCHES]) {
            let alike = self
                .columns
                .iter()
                .filter(|it| it.eq_ignore_ascii_case(name));
            if alike.count() > 1 {
                let message = format!("there are two columns `{name}`");
                return Err(mistake(message, "remove one".into()));
            }
        }
        match self.other_columns(fields).first() {
            Some(other) => Err(mistake(
                format!("the column `{}` is no field of the shape", shown(other)),
                format!("the columns are `{header}`; to keep another, start its name with `#`"),
            )),
            None => Ok(indices),
        }
    }

    /// Every row, with the sizes of `fields` in that order.
    pub fn rows(&self, fields: &[&str]) -> Result<Vec<Row>, Mistake> {
        let (indices, weight) = (self.find_columns(fields)?, self.column(LAUNCHES));
        self.check_length()?;
        let width = self.columns.iter().rposition(|it| !it.is_empty());
        let width = width.map_or(0, |last| last + 1);
        let (mut records, mut rows) = (self.body(), Vec::new());
        while records.advance()? {
            match self.row(&records, &indices, weight, width) {
                Ok(row) => rows.push(row),
                Err(_) if records.is_comment() || self.is_header(&records) => {}
                Err(mistake) => return Err(mistake),
            }
        }
        Ok(rows)
    }

    /// Refuses too many rows, before the work of reading them.
    fn check_length(&self) -> Result<(), Mistake> {
        let body = &self.bytes[self.header.end..];
        let end = if body.contains(&b'\n') { b'\n' } else { b'\r' };
        let lines = body.split(|&byte| byte == end);
        let mut rows = lines.filter(|line| line.iter().any(u8::is_ascii_digit));
        if body.len() < 2 * MAX_ROWS || rows.nth(MAX_ROWS).is_none() {
            return Ok(());
        }
        Err(Mistake::new(
            self.header_line + MAX_ROWS + 1,
            format!("there are more rows than the limit of {MAX_ROWS}"),
            format!("keep those with the most `{LAUNCHES}`, or give a range in tuner.toml"),
        ))
    }

    fn row(
        &self,
        record: &Records,
        indices: &[usize],
        weight: Option<usize>,
        width: usize,
    ) -> Result<Row, Mistake> {
        let read = |column: usize, precision| {
            let (cell, name) = (record.cell(column), &self.columns[column]);
            number::parse(&cell, self.delimiter, precision).map_err(|flaw| {
                let message = match &*cell {
                    "" => format!("`{name}` is empty"),
                    _ => format!("`{name}` is `{}`, which {}", shown(&cell), flaw.what()),
                };
                Mistake::new(
                    record.line,
                    message,
                    "write it in plain digits, such as 4096",
                )
            })
        };
        if record.len() > width && record.cells().skip(width).any(|it| self.is_number(&it)) {
            return Err(Mistake::new(
                record.line,
                format!("the row has more cells than the header's {width}"),
                "name each column, and write numbers with no thousands separator",
            ));
        }
        let mut shape = Vec::with_capacity(indices.len());
        for &column in indices {
            shape.push(read(column, Precision::Exact)?);
        }
        let launches = match weight {
            Some(column) if !record.cell(column).is_empty() => read(column, Precision::Rough)?,
            _ => 1,
        };
        Ok(Row {
            shape,
            launches: launches as u64,
            line: record.line,
            span: record.span(),
        })
    }
}

/// The start of `cell`, fit for a message.
fn shown(cell: &str) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    cell.chars().take(40).map(printable).collect()
}
