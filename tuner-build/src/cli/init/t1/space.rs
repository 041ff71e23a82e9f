//! A T1 problem's parameters, and a default among them that meets its conditions.

use serde_json::Value as Json;
use tuner_core::source_text::is_word_char;

use super::evaluate::{Names, Value, evaluate};
use super::python::{self, Expr};
use crate::cli::init::draft::quoted;
use crate::error::{Error, invalid};

/// How many values the search for a default may try.
const MAX_TRIES: usize = 200_000;

pub struct Parameter {
    pub name: String,
    pub values: Vec<Value>,
    /// The file's default, if it gives one.
    pub given: Option<Value>,
    is_bool: bool,
}

impl Parameter {
    pub fn read(json: &Json, constants: &Names) -> Result<Self, Error> {
        let name = json["Name"]
            .as_str()
            .filter(|it| !it.is_empty() && it.chars().all(is_word_char));
        let name =
            name.ok_or_else(|| invalid!("the parameter {} has no plain `Name`", json["Name"]))?;
        let values = match &json["Values"] {
            Json::String(text) => python::parse(text).and_then(|it| evaluate(&it, constants)),
            other => Value::from_json(other),
        };
        let is_plain = |value: &Value| !matches!(value, Value::List(_));
        let listed = values.and_then(Value::items);
        let listed = listed.filter(|all| !all.is_empty() && all.iter().all(is_plain));
        let listed = listed.ok_or_else(|| {
            invalid!(
                "cannot work out the `Values` of `{name}`, {}; write them as a list, such as \"[1, 2, 4]\"",
                json["Values"]
            )
        })?;
        let mut values = Vec::new();
        for value in listed {
            if !values.contains(&value) {
                values.push(value);
            }
        }
        let given = json["Default"].get(0).unwrap_or(&json["Default"]);
        let given = match super::number(given) {
            Some(number) if values[0].number().is_some() => Some(Value::Number(number)),
            _ => Value::from_json(given),
        };
        Ok(Self {
            name: name.into(),
            values,
            given,
            is_bool: json["Type"] == "bool",
        })
    }

    /// One of its values in TOML. Fractions are text there, which the source gets with no quotes.
    pub fn spell(&self, value: &Value) -> String {
        let is_whole = || self.values.iter().all(|it| it.integer().is_some());
        match (value, value.integer()) {
            (Value::Text(text), _) => quoted(text),
            _ if self.is_bool => value.is_true().to_string(),
            (_, Some(integer)) if is_whole() => integer.to_string(),
            _ => quoted(&format!("{:?}", value.number().unwrap_or_default())),
        }
    }

    /// Its values, with the file's default first.
    fn preferred(&self) -> impl Iterator<Item = &Value> {
        let is_given = |value: &&Value| self.given.as_ref() == Some(value);
        let others = self.values.iter().filter(move |it| !is_given(it));
        self.values.iter().filter(is_given).chain(others)
    }
}

/// A config that meets `conditions`, beside `constants`. It keeps the file's defaults where it can,
/// but published files often have some that break their own conditions.
pub fn default(parameters: &[Parameter], conditions: &[Expr], constants: &Names) -> Option<Names> {
    let (mut config, mut tries) = (constants.clone(), 0);
    complete(parameters, conditions, &mut config, &mut tries).then_some(config)
}

fn complete(
    open: &[Parameter],
    conditions: &[Expr],
    config: &mut Names,
    tries: &mut usize,
) -> bool {
    let Some((next, rest)) = open.split_first() else {
        return true;
    };
    for value in next.preferred() {
        *tries += 1;
        if *tries > MAX_TRIES {
            break;
        }
        config.insert(next.name.clone(), value.clone());
        // A condition has no value until its parameters have theirs.
        let holds = |it| evaluate(it, config).map_or(!rest.is_empty(), |it| it.is_true());
        if conditions.iter().all(holds) && complete(rest, conditions, config, tries) {
            return true;
        }
    }
    config.remove(&next.name);
    false
}
