//! A command line and its environment, and how a config fills them in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Instance, Piece, Plan, Value};
use crate::error::{Place, SpecError};

/// What a `[command.NAME]` table runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments.
    pub words: Vec<Vec<Piece>>,
    /// The pattern that finds the result in the output; wall time if there is none.
    pub metric: Option<String>,
    /// The indices of the parameters that are environment variables.
    pub variables: Vec<usize>,
    /// The digest of each file in `inputs`, by its path.
    pub inputs: BTreeMap<String, String>,
}

impl Command {
    /// The program and its arguments under `config`.
    pub fn words(&self, instance: Instance, config: &[i64]) -> Result<Vec<String>, SpecError> {
        let word = |pieces: &Vec<Piece>| instance.spell(pieces, Place::Source, config);
        self.words.iter().map(word).collect()
    }

    /// The names and values of the variables under `config`.
    pub fn environment(&self, plan: &Plan, config: &[i64]) -> Vec<(String, String)> {
        let variable = |&index: &usize| {
            let param = &plan.space.params[index];
            let value = match param.value(config[index]) {
                Value::Bool(flag) => u8::from(flag).to_string(),
                value => value.to_string(),
            };
            (param.name.clone(), value)
        };
        self.variables.iter().map(variable).collect()
    }
}
