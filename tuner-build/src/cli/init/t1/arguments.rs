//! A T1 problem's arguments.

use serde_json::Value as Json;

use super::translate::Scope;
use super::{identifier, integer, items, number, python_of};
use crate::cli::init::draft::{PLACEHOLDER, quoted};
use crate::cli::output;

/// The key `args`.
pub fn table(kernel: &Json, scope: &Scope) -> String {
    let all = items(&kernel["Arguments"]);
    let is_marked = |json: &Json| number(&json["Output"]) == Some(1.0) || json["Output"] == true;
    let marks_outputs = all.iter().any(is_marked);
    let mut text = "args = [\n".to_owned();
    // Shared memory is no argument in CUDA.
    for (index, json) in all
        .iter()
        .filter(|it| it["MemoryType"] != "Local")
        .enumerate()
    {
        let name = json["Name"]
            .as_str()
            .map_or(format!("arg{index}"), identifier);
        let mut argument = Argument::new(json, &name);
        if json["MemoryType"] == "Scalar" {
            argument.scalar();
        } else if json["MemoryType"] == "Symbol" {
            argument.global(scope);
        } else {
            let is_output = match json["AccessType"].as_str() {
                _ if is_marked(json) => true,
                Some(access) => access != "ReadOnly",
                None => !marks_outputs,
            };
            argument.buffer(is_output, scope);
            let mut references = items(&kernel["ReferenceArguments"]).iter();
            if let Some(reference) =
                references.find(|it| is_output && it["TargetName"] == json["Name"])
            {
                argument.tolerance(reference);
            }
        }
        text += &argument.line();
        // Kernel Tuner passes such an argument, and also copies it to the variable of its name.
        if json["MemType"] == "Constant" && json["MemoryType"] != "Symbol" {
            let mut copy = Argument::new(json, &format!("{name}_constant"));
            copy.global(scope);
            let note =
                format!("if only some configs read it, give it and `{name}` one fixed `fill`");
            copy.notes.push(note);
            text += &copy.line();
        }
    }
    text + "]\n"
}

struct Argument<'a> {
    json: &'a Json,
    keys: Vec<String>,
    /// What the file says where a key is left to fill in.
    notes: Vec<String>,
}

impl<'a> Argument<'a> {
    fn new(json: &'a Json, name: &str) -> Self {
        Self {
            json,
            keys: vec![format!("name = {}", quoted(name))],
            notes: Vec::new(),
        }
    }

    /// Its line of `args`.
    fn line(&self) -> String {
        let keys = self.keys.join(", ");
        match self.notes.is_empty() {
            true => format!("  {{ {keys} }},\n"),
            false => format!(
                "  {{ {keys} }}, # {}\n",
                output::plain(self.notes.join("; "))
            ),
        }
    }

    /// Adds `key`, or leaves it to fill in from the file's member `original`.
    fn set(&mut self, key: &str, value: Option<String>, original: &str) {
        let value = value.unwrap_or_else(|| {
            self.notes
                .push(format!("{original} is {}", self.json[original]));
            PLACEHOLDER.into()
        });
        self.keys.push(format!("{key} = {value}"));
    }

    /// The Rust type of one number, and how many make an element, as in `float4`.
    fn element(&self) -> Option<(String, u8)> {
        let name = self.json["Type"].as_str()?;
        let word = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = &name[word.len()..];
        let count = || {
            if number.is_empty() {
                Some(1)
            } else {
                number.parse().ok()
            }
        };
        Some(match (word, number) {
            ("bool", "") => ("bool".into(), 1),
            ("half", _) => ("f16".into(), count()?),
            ("float", _) => ("f32".into(), count()?),
            ("double", _) => ("f64".into(), count()?),
            ("int" | "uint", "") => (format!("{}32", &word[..1]), 1),
            ("int" | "uint", "8" | "16" | "32" | "64") => (format!("{}{number}", &word[..1]), 1),
            _ => return None,
        })
    }

    fn is_float(&self) -> bool {
        self.element().is_some_and(|(ty, _)| ty.starts_with('f'))
    }

    /// `FillValue`, in the argument's type.
    fn fill_value(&self) -> Option<String> {
        let json = &self.json["FillValue"];
        let number = number(json).or(json.as_bool().map(f64::from))?;
        Some(match &*self.element()?.0 {
            "bool" => (number != 0.0).to_string(),
            _ if self.is_float() => format!("{number:?}"),
            _ => json.as_i64().unwrap_or(number as i64).to_string(),
        })
    }

    fn scalar(&mut self) {
        let ty = self.element().filter(|(_, count)| *count == 1);
        self.set("type", ty.map(|(ty, _)| quoted(&ty)), "Type");
        self.set("value", self.fill_value(), "FillValue");
    }

    fn buffer(&mut self, is_output: bool, scope: &Scope) {
        let (element, access) = (self.element(), if is_output { "&mut " } else { "&" });
        let ty = element
            .as_ref()
            .map(|(ty, _)| format!("\"{access}[{ty}]\""));
        self.set("type", ty, "Type");
        let (size, count) = (python_of(&self.json["Size"]), element.map_or(1, |it| it.1));
        self.set(
            "len",
            integer(&format!("({size}) * {count}"), scope),
            "Size",
        );
        // An output keeps its fill too, since a kernel may add to it or write only a part.
        match self.json["FillType"].as_str() {
            None => {}
            Some("Constant") => self.set("fill", self.fill_value(), "FillValue"),
            Some("Random") => {
                let is_positive = number(&self.json["FillValue"]) > Some(0.0);
                let high = self.fill_value().filter(|it| is_positive && it != "true");
                let high = high.or(self.is_float().then(|| "1.0".into()));
                let range = high.map(|high| format!("{{ uniform = [0, {high}] }}"));
                self.set("fill", range, "FillValue");
            }
            Some(_) => self.set("fill", None, "DataSource"),
        }
    }

    /// The source's variable of the argument's name.
    fn global(&mut self, scope: &Scope) {
        self.buffer(false, scope);
        self.set("global", self.json["Name"].as_str().map(quoted), "Name");
    }

    fn tolerance(&mut self, reference: &Json) {
        let key = match reference["ValidationMethod"].as_str() {
            Some("SideBySideRelativeComparison") => "rtol",
            _ => "atol",
        };
        let threshold = number(&reference["ValidationThreshold"]).filter(|_| self.is_float());
        self.keys
            .extend(threshold.map(|it| format!("{key} = {it:?}")));
    }
}
