//! A space in which every valid config has been measured.

use std::collections::BTreeSet;
use std::path::Path;

use tuner_core::plan::{Config, Value};
use tuner_search::propose::{Axis, SearchSpace};

use super::formats::{self, Table};
use crate::error::{Error, invalid};

/// One config.
pub struct Row {
    config: Config,
    /// `None` if it failed.
    pub time: Option<f64>,
}

/// One parameter.
struct Column {
    name: String,
    /// Its values in order, unless all are integers. A config then holds an index into them.
    words: Option<Vec<Value>>,
}

impl Column {
    fn code(&self, value: &Value) -> Option<i64> {
        match (&self.words, value) {
            (Some(words), _) => Some(words.binary_search(value).ok()? as i64),
            (None, Value::Int(value)) => Some(*value),
            (None, _) => None,
        }
    }

    fn value(&self, code: i64) -> Value {
        match &self.words {
            Some(words) => words[code as usize].clone(),
            None => Value::Int(code),
        }
    }
}

pub struct Recording {
    columns: Vec<Column>,
    axes: Vec<Axis>,
    /// In the file's order.
    pub rows: Vec<Row>,
    /// The rows' numbers, in the lexical order of their configs.
    sorted: Vec<usize>,
    /// The least time.
    pub optimum: f64,
}

impl Recording {
    pub fn read(path: &Path, search: Option<usize>) -> Result<Self, Error> {
        let recording = formats::read(path, search).and_then(Self::new);
        recording.map_err(|why| Error::io(path, why))
    }

    fn new(Table { names, entries }: Table) -> Result<Self, Error> {
        let times = entries.iter().filter_map(|entry| entry.time);
        let optimum = times.reduce(f64::min).ok_or_else(|| {
            invalid!("no config in it has a time and, if there are statuses, the status `ok`")
        })?;
        let (mut columns, mut axes) = (Vec::new(), Vec::new());
        for (at, name) in names.into_iter().enumerate() {
            let values: BTreeSet<_> = entries.iter().map(|entry| &entry.values[at]).collect();
            let ordered = values.iter().all(|value| matches!(value, Value::Int(_)));
            let words = (!ordered).then(|| values.iter().copied().cloned().collect());
            let column = Column { name, words };
            let values = values.iter().filter_map(|value| column.code(value));
            let values = values.collect();
            axes.push(Axis { values, ordered });
            columns.push(column);
        }
        let rows = entries.iter().map(|entry| {
            let values = columns.iter().zip(&entry.values);
            let codes = values.filter_map(|(column, value)| column.code(value));
            Row {
                config: codes.collect(),
                time: entry.time,
            }
        });
        let rows: Vec<_> = rows.collect();
        let mut sorted: Vec<_> = (0..rows.len()).collect();
        sorted.sort_by_key(|&row| &rows[row].config);
        let is_repeat = |pair: &&[usize]| rows[pair[0]].config == rows[pair[1]].config;
        if let Some(&[first, second]) = sorted.windows(2).find(is_repeat) {
            let names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
            return Err(invalid!(
                "{} and {} have the same values of the parameters ({}); keep one of them",
                entries[first].place,
                entries[second].place,
                names.join(", ")
            ));
        }
        Ok(Self {
            columns,
            axes,
            rows,
            sorted,
            optimum,
        })
    }

    /// The space in which a combination is valid if it has a row.
    pub fn space(&self) -> SearchSpace<'_> {
        let broken_constraint = |config: &[i64]| self.find(config).err().map(|shared| shared + 1);
        SearchSpace::new(self.axes.clone(), Box::new(broken_constraint))
    }

    /// The number of the row of a valid config.
    pub fn row_of(&self, config: &[i64]) -> usize {
        self.find(config).expect("the search keeps to its space")
    }

    /// The number of the row of `config`, or the most leading values that any row shares with it.
    fn find(&self, config: &[i64]) -> Result<usize, usize> {
        // By hand: this is the inner loop of a replay, which is often not optimised.
        let (rows, sorted) = (self.rows.as_slice(), self.sorted.as_slice());
        let (mut low, mut high, mut most_shared) = (0, sorted.len(), 0);
        while low < high {
            let middle = (low + high) / 2;
            let (other, mut shared) = (rows[sorted[middle]].config.as_slice(), 0);
            while shared < config.len() && other[shared] == config[shared] {
                shared += 1;
            }
            if shared == config.len() {
                return Ok(sorted[middle]);
            } else if other[shared] < config[shared] {
                low = middle + 1;
            } else {
                high = middle;
            }
            most_shared = most_shared.max(shared);
        }
        Err(most_shared)
    }

    /// A parameter that varies here and that `other` does not have.
    pub fn missing_from(&self, other: &Self) -> Option<&str> {
        let columns = self.columns.iter().zip(&self.axes);
        let mut varied = columns.filter(|(_, axis)| axis.values.len() > 1);
        let missing = varied.find(|(column, _)| other.position(&column.name).is_none());
        missing.map(|(column, _)| &*column.name)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The config in `row` of `other`, as one of this recording.
    pub fn translate(&self, other: &Self, row: usize) -> Option<Config> {
        let code = |(column, axis): (&Column, &Axis)| match other.position(&column.name) {
            Some(at) => column.code(&other.columns[at].value(other.rows[row].config[at])),
            None => Some(axis.values[0]),
        };
        self.columns.iter().zip(&self.axes).map(code).collect()
    }
}
