//! Adds launches to a file, and leaves the rest of it as the user wrote it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::cells::Records;
use super::{BYTE_ORDER_MARK, LAUNCHES, MAX_BYTES, MAX_ROWS, Mistake, Table};

/// How often each shape was launched.
pub type Counts = BTreeMap<Vec<i64>, u64>;

/// The file `bytes`, which may be empty, with `counts` added. New shapes go last, heaviest first.
/// It also returns how many of the lightest it had no room for.
pub fn add(bytes: &[u8], fields: &[&str], counts: &Counts) -> Result<(Vec<u8>, usize), Mistake> {
    let Some(table) = Table::open(bytes.to_vec(), fields)? else {
        let mut headed = bytes.to_vec();
        end_line(&mut headed, "\n");
        headed.extend(format!("{},{LAUNCHES}\n", fields.join(",")).bytes());
        return add(&headed, fields, counts);
    };
    let rows = table.rows(fields)?;
    let mut writer = Writer {
        table: &table,
        bytes: Vec::new(),
        done: 0,
    };
    let (weight, is_new) = match table.column(LAUNCHES) {
        Some(column) => (column, false),
        None => (table.used_width(), true),
    };
    if is_new {
        writer.set(&table.header, weight, LAUNCHES);
    }
    let mut rest = counts.clone();
    for row in &rows {
        let more = rest.remove(&row.shape);
        if more.is_some() || is_new {
            let sum = row.launches.saturating_add(more.unwrap_or(0));
            writer.set(&row.span, weight, &sum.min(i64::MAX as u64).to_string());
        }
    }
    let mut written = writer.bytes;
    written.extend_from_slice(&bytes[writer.done..]);

    let line_end = match &bytes[table.header.end..] {
        [b'\r', b'\n', ..] => "\r\n",
        [b'\r', ..] => "\r",
        _ => "\n",
    };
    end_line(&mut written, line_end);
    let mut new: Vec<_> = rest.into_iter().collect();
    new.sort_by_key(|&(_, launches)| Reverse(launches));
    let (columns, mut left_out) = (table.find_columns(fields)?, new.len());
    let delimiter = char::from(table.delimiter).to_string();
    for (shape, launches) in new.iter().take(MAX_ROWS.saturating_sub(rows.len())) {
        // Counts that grow need room too.
        if written.len() as u64 > MAX_BYTES / 4 * 3 {
            break;
        }
        let mut cells = vec![String::new(); table.columns.len().max(weight + 1)];
        for (&column, size) in columns.iter().zip(shape) {
            cells[column] = size.to_string();
        }
        cells[weight] = launches.to_string();
        written.extend_from_slice((cells.join(&delimiter) + line_end).as_bytes());
        left_out -= 1;
    }
    Ok((written, left_out))
}

/// Ends the last line, if it is open.
fn end_line(bytes: &mut Vec<u8>, line_end: &str) {
    if !matches!(&bytes[..], [] | BYTE_ORDER_MARK | [.., b'\n' | b'\r']) {
        bytes.extend(line_end.bytes());
    }
}

impl Table {
    /// How many columns there are, up to the last that holds anything.
    fn used_width(&self) -> usize {
        let mut records = Records::new(&self.bytes, self.delimiter, self.header.start, 1);
        let mut width = 0;
        while records.advance() == Ok(true) {
            let last = (width..records.len()).rfind(|&index| !records.cell(index).is_empty());
            width = last.map_or(width, |last| last + 1);
        }
        width
    }
}

/// Copies a table, and changes some cells on the way.
struct Writer<'a> {
    table: &'a Table,
    bytes: Vec<u8>,
    /// How much of the table was copied.
    done: usize,
}

impl Writer<'_> {
    /// Copies up to the end of `row`, with `value` in its `column`.
    fn set(&mut self, row: &Range<usize>, column: usize, value: &str) {
        let (old, delimiter) = (&self.table.bytes, self.table.delimiter);
        let mut record = Records::new(old, delimiter, row.start, 1);
        // It was read before.
        _ = record.advance();
        let count = record.len().max(column + 1);
        let mut cells: Vec<&[u8]> = (0..count).map(|index| record.raw(index)).collect();
        cells[column] = value.as_bytes();
        self.bytes.extend_from_slice(&old[self.done..row.start]);
        self.bytes.append(&mut cells.join(&delimiter));
        self.done = row.end;
    }
}
