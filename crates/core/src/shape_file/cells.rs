//! Cuts a file into rows and cells, and tells where each is, so that one can be changed in place.
//!
//! The csv crate would do, but a program that records may have no outside crate.

use std::borrow::Cow;
use std::ops::Range;

use super::Mistake;

/// Reads one row after another, and skips the blank ones.
pub(super) struct Records<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    at: usize,
    next_line: usize,
    /// Where the current row starts, from 1.
    pub line: usize,
    /// Where each cell of the current row is, with its quotes and spaces.
    spans: Vec<Range<usize>>,
}

impl<'a> Records<'a> {
    /// Starts at byte `at`, which is on `line`.
    pub fn new(bytes: &'a [u8], delimiter: u8, at: usize, line: usize) -> Self {
        Self {
            bytes,
            delimiter,
            at,
            next_line: line,
            line,
            spans: Vec::new(),
        }
    }

    /// Moves to the next row, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool, Mistake> {
        while self.at < self.bytes.len() {
            self.read_row()?;
            if self.cells().any(|cell| !cell.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// It is a plain loop, since a build script is not optimised.
    fn read_row(&mut self) -> Result<(), Mistake> {
        let (bytes, delimiter) = (self.bytes, self.delimiter);
        let (mut at, mut start, len) = (self.at, self.at, bytes.len());
        // A quote opens a cell only at its start, or right after the quote that closed it.
        let (mut is_quoted, mut may_open) = (false, true);
        self.spans.clear();
        self.line = self.next_line;
        while at < len {
            let byte = bytes[at];
            if is_quoted {
                is_quoted = byte != b'"';
                self.next_line += (byte == b'\n') as usize;
            } else if byte == b'\n' || byte == b'\r' {
                break;
            } else if byte == delimiter {
                self.spans.push(start..at);
                (start, may_open) = (at + 1, true);
            } else if may_open {
                is_quoted = byte == b'"';
                may_open = is_quoted || byte == b' ';
            }
            at += 1;
        }
        if is_quoted {
            let message = "a quote is never closed";
            return Err(Mistake::new(self.line, message, "close it, or remove it"));
        }
        self.spans.push(start..at);
        let is_crlf = at + 1 < len && bytes[at] == b'\r' && bytes[at + 1] == b'\n';
        self.at = at + 1 + is_crlf as usize;
        self.next_line += 1;
        Ok(())
    }

    /// How many cells the row has.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Where the row is, without the line's end.
    pub fn span(&self) -> Range<usize> {
        self.spans[0].start..self.spans[self.len() - 1].end
    }

    /// Whether the row starts with `#`, but not with a formula that failed, such as `#REF!`.
    pub fn is_comment(&self) -> bool {
        let first = self.cell(0);
        let has_failed = first == "#N/A" || first.ends_with(['!', '?']) || first.ends_with("##");
        first.starts_with('#') && (!has_failed || first.contains(' '))
    }

    /// A cell as it is written. One past the row's end is empty.
    pub fn raw(&self, index: usize) -> &'a [u8] {
        match self.spans.get(index) {
            Some(span) => &self.bytes[span.start..span.end],
            None => &[],
        }
    }

    /// A cell, without the quotes and spaces around it.
    pub fn cell(&self, index: usize) -> Cow<'a, str> {
        let raw = self.raw(index);
        let text = String::from_utf8_lossy(raw);
        if let [b'0'..=b'9'] | [b'0'..=b'9', .., b'0'..=b'9'] = raw {
            return text;
        }
        let is_padding = |c: char| c.is_whitespace() || "\"\u{feff}\u{200b}".contains(c);
        text.trim_matches(is_padding).to_owned().into()
    }

    pub fn cells(&self) -> impl Iterator<Item = Cow<'a, str>> {
        (0..self.len()).map(|index| self.cell(index))
    }
}
