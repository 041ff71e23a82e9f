//! The whole number in a cell, which a spreadsheet saves in the format that it shows.

/// Whether a number may have lost its last digits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precision {
    Exact,
    Rough,
}

/// Why a cell is no size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    NotWhole,
    TooLarge,
    Ambiguous,
    Rounded,
}

impl Flaw {
    pub fn what(self) -> &'static str {
        match self {
            Self::NotWhole => "is not a whole number from 0 up",
            Self::TooLarge => "is too large",
            Self::Ambiguous => "can be read with decimals or with thousands",
            Self::Rounded => "may have been rounded",
        }
    }
}

/// The value of `cell`, in a file whose cells `delimiter` separates.
pub(super) fn parse(cell: &str, delimiter: u8, precision: Precision) -> Result<i64, Flaw> {
    if let Ok(value @ 0..) = cell.parse() {
        return Ok(value);
    }
    // The last mark is the decimal one, unless it stands where a thousands separator does.
    let (whole, decimals) = match (ungroup(cell), cell.rsplit_once(['.', ','])) {
        (Some(digits), Some((before, after))) if before.len() <= 3 => {
            // Where commas separate the cells, the decimal mark is a point.
            match (delimiter, cell.contains('.'), after) {
                (b',', true, "000") => (before.into(), after),
                (b',', false, _) => (digits, ""),
                (b',', ..) | (.., "000") => return Err(Flaw::Ambiguous),
                _ => (digits, ""),
            }
        }
        (Some(digits), _) => (digits, ""),
        (None, Some((before, after))) => (ungroup(before).unwrap_or(before.into()), after),
        (None, None) => (cell.into(), ""),
    };
    let number = match decimals {
        "" => whole.parse(),
        _ => format!("{whole}.{decimals}").parse::<f64>(),
    };
    let is_whole = |value: &f64| *value >= 0.0 && value.fract() == 0.0;
    let value = number.ok().filter(is_whole).ok_or(Flaw::NotWhole)?;
    // A spreadsheet's scientific format has two decimals: 1048576 is saved as 1.05E+06.
    let is_short = matches!(decimals.as_bytes(), [_, _, b'E', ..]) && value >= 1000.0;
    match value as i64 {
        _ if is_short && precision == Precision::Exact => Err(Flaw::Rounded),
        exact @ ..0x20_0000_0000_0000 => Ok(exact),
        _ => Err(Flaw::TooLarge),
    }
}

/// The digits of `text`, if it is groups of them with one thousands separator.
fn ungroup(text: &str) -> Option<String> {
    // A no-break space in a Windows code page is not UTF-8, and so is read as U+FFFD.
    let is_separator = |c: &char| c.is_whitespace() || ",._'\u{2019}\u{fffd}".contains(*c);
    let separator = text.chars().find(is_separator)?;
    let groups: Vec<&str> = text.split(separator).collect();
    let digits = groups.concat();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && groups[1..].iter().all(|group| group.len() == 3)
        && !digits.starts_with('0')
        && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_grouped.then_some(digits)
}
