//! Reads a command's result from its output.

use regex_lite::{Regex, RegexBuilder};
use tuner_core::score::Score;
use tuner_core::trial::Outcome;
use tuner_search::statistics::median;

use crate::error::{Error, Result};

/// The units that may follow the number, in microseconds.
const UNITS: [(&str, f64); 8] = [
    ("ns", 1e-3),
    ("us", 1.0),
    ("µs", 1.0),
    ("μs", 1.0),
    ("ms", 1e3),
    ("s", 1e6),
    ("sec", 1e6),
    ("seconds", 1e6),
];

/// A pattern whose first group is a number, of which less is better.
pub struct Metric(Regex);

impl Metric {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str) -> Result<Self> {
        let regex = RegexBuilder::new(pattern)
            .multi_line(true)
            .crlf(true)
            .build();
        match regex.map_err(Error::unavailable)? {
            regex if regex.captures_len() < 2 => Err(Error::unavailable("it has no group")),
            regex => Ok(Self(regex)),
        }
    }

    /// The median of all matches in `output`: in microseconds where a unit follows, else as it is.
    pub fn read(&self, output: &str) -> Result<Score> {
        let wrong = |detail| Error::candidate(Outcome::Wrong, detail);
        let value = |found: regex_lite::Match| {
            let number = found.as_str().trim().parse::<f64>().ok();
            let number = number.filter(|number| number.is_finite() && *number > 0.0);
            let number = number.ok_or_else(|| {
                wrong(format!(
                    "the metric `{}` is no number above zero",
                    found.as_str()
                ))
            })?;
            let after = output[found.end()..].trim_start_matches([' ', '\t']);
            let word = after.split(|c: char| !c.is_alphanumeric()).next();
            let unit = UNITS.iter().find(|(unit, _)| Some(*unit) == word);
            Ok(unit.map_or(Score::unitless(number), |(_, scale)| {
                Score::microseconds(number * scale)
            }))
        };
        let found = self.0.captures_iter(output).filter_map(|all| all.get(1));
        let values = found.map(value).collect::<Result<Vec<_>>>()?;
        if values.is_empty() {
            return Err(wrong(format!("nothing in its output matches `{}`", self.0)));
        }
        Ok(Score {
            value: median(&values.iter().map(|score| score.value).collect::<Vec<_>>()),
            unitless: values.iter().all(|score| score.unitless),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(output: &str) -> Option<Score> {
        Metric::new(r"^step: ([^\sa-z]+|nan)")
            .unwrap()
            .read(output)
            .ok()
    }

    #[test]
    fn a_slow_first_step_does_not_count_and_units_do() {
        assert_eq!(
            read("step: 9 s\r\nstep: 1.5ms\nstep: 900 µs"),
            Some(Score::microseconds(1500.0))
        );
        assert_eq!(
            read("step: 7 stalls\nno step: 1"),
            Some(Score::unitless(7.0))
        );
    }

    #[test]
    fn only_numbers_above_zero_are_results() {
        for output in ["", "step: 0.0", "step: -1", "step: nan", "step: 1,5 ms"] {
            assert!(read(output).is_none(), "{output}");
        }
    }
}
