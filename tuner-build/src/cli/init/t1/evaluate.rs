//! The values of Python expressions.

use std::collections::BTreeMap;

use super::python::Expr;

/// As many values as a parameter may have.
const MAX_ITEMS: usize = 4096;

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Value {
    /// Integers and booleans too.
    Number(f64),
    Text(String),
    List(Vec<Self>),
}

pub type Names = BTreeMap<String, Value>;

impl Value {
    pub fn from_json(json: &serde_json::Value) -> Option<Self> {
        use serde_json::Value as Json;
        Some(match json {
            Json::Bool(value) => Self::from(*value),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => {
                Self::List(items.iter().map(Self::from_json).collect::<Option<_>>()?)
            }
            other => Self::Number(other.as_f64()?),
        })
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// Its value, if it is a whole number that is held exactly.
    pub fn integer(&self) -> Option<i64> {
        let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
        self.number().filter(is_exact).map(|number| number as i64)
    }

    pub fn items(self) -> Option<Vec<Self>> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        *self != Self::Number(0.0)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Number(u8::from(value).into())
    }
}

/// `None` if Python would raise an error, or if `expr` needs a name that `names` lacks.
pub fn evaluate(expr: &Expr, names: &Names) -> Option<Value> {
    let value = |expr| evaluate(expr, names);
    let result = match expr {
        Expr::Number(text) => Value::Number(text.parse().ok()?),
        Expr::Text(text) => Value::Text(text.clone()),
        Expr::Name(name) => names.get(name)?.clone(),
        Expr::Not(inner) => (!value(inner)?.is_true()).into(),
        Expr::Binary(op @ ("&&" | "||"), left, right) => match value(left)? {
            left if left.is_true() == (*op == "||") => left,
            _ => value(right)?,
        },
        Expr::Binary(op, left, right) => apply(op, value(left)?, value(right)?)?,
        Expr::Choice(parts) => value(&parts[2 - usize::from(value(&parts[0])?.is_true())])?,
        Expr::Call(name, given) => call(name, given.iter().map(value).collect::<Option<_>>()?)?,
        Expr::List(items) => Value::List(items.iter().map(value).collect::<Option<_>>()?),
        Expr::Comprehension(name, parts) => {
            let ([item, list, condition], mut names, mut items) = (&**parts, names.clone(), vec![]);
            for each in value(list)?.items()? {
                names.insert(name.clone(), each);
                if evaluate(condition, &names)?.is_true() {
                    // A list of lists could grow without bound, and no parameter has one.
                    items.push(evaluate(item, &names).filter(|it| !matches!(it, Value::List(_)))?);
                }
            }
            Value::List(items)
        }
    };
    match &result {
        Value::Number(number) if !number.is_finite() => None,
        Value::List(items) if items.len() > MAX_ITEMS => None,
        _ => Some(result),
    }
}

fn apply(op: &str, left: Value, right: Value) -> Option<Value> {
    let bits = |join: fn(i64, i64) -> i64| Some(join(left.integer()?, right.integer()?) as f64);
    let (a, b) = match (op, &left, &right) {
        ("==", ..) => return Some((left == right).into()),
        ("!=", ..) => return Some((left != right).into()),
        ("in", _, Value::List(items)) => return Some(items.contains(&left).into()),
        ("+", Value::List(a), Value::List(b)) => return Some(Value::List([&a[..], b].concat())),
        ("[]", Value::List(items), _) => {
            return items.get(usize::try_from(right.integer()?).ok()?).cloned();
        }
        _ => (left.number()?, right.number()?),
    };
    Some(Value::Number(match op {
        "<" => return Some((a < b).into()),
        "<=" => return Some((a <= b).into()),
        ">" => return Some((a > b).into()),
        ">=" => return Some((a >= b).into()),
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "//" => (a / b).floor(),
        "%" => a - b * (a / b).floor(),
        "**" => a.powf(b),
        "<<" => a * b.exp2(),
        ">>" => (a / b.exp2()).floor(),
        "&" => bits(|a, b| a & b)?,
        "|" => bits(|a, b| a | b)?,
        "^" => bits(|a, b| a ^ b)?,
        _ => return None,
    }))
}

fn call(name: &str, given: Vec<Value>) -> Option<Value> {
    let items = match &given[..] {
        [Value::List(_)] if name == "list" => return given.into_iter().next(),
        [Value::List(items)] => items,
        _ => &given,
    };
    let numbers: Vec<_> = items.iter().map(Value::number).collect::<Option<_>>()?;
    let range = |from: f64, to: f64, step: f64| {
        let count = ((to - from) / step).ceil().max(0.0) as usize;
        let item = |index| Value::Number(from + step * index as f64);
        (count <= MAX_ITEMS).then(|| Value::List((0..count).map(item).collect()))
    };
    Some(Value::Number(match (name, &numbers[..]) {
        ("range", &[to]) => return range(0.0, to, 1.0),
        ("range", &[from, to]) => return range(from, to, 1.0),
        ("range", &[from, to, step]) => return range(from, to, step),
        ("max", _) => numbers.into_iter().reduce(f64::max)?,
        ("min", _) => numbers.into_iter().reduce(f64::min)?,
        ("ceil", [number]) => number.ceil(),
        ("floor", [number]) => number.floor(),
        ("int", [number]) => number.trunc(),
        _ => return None,
    }))
}
