//! Spells a Python expression as one of tuner.toml.
//!
//! Python's `/` does not round and tuner.toml has only integers, so each value is kept as a fraction
//! until it is compared or rounded. That is exact while no divisor or dividend is negative.

use super::evaluate::{Names, Value, evaluate};
use super::python::Expr;

/// The longest expression that tuner.toml takes.
const MAX_BYTES: usize = 4096;

/// What the names in an expression stand for.
pub struct Scope<'a> {
    /// The problem's own constants, such as `ProblemSize`.
    pub constants: &'a Names,
    /// Each parameter's list of values, which is what it means in `max(P)`.
    pub values: &'a Names,
}

/// An integer expression, and how tightly its outermost operator binds.
#[derive(Clone)]
struct Term(String, usize);

/// A numerator and a denominator.
struct Fraction(Term, Term);

/// The operators of tuner.toml, loosest first.
const PRECEDENCE: [&str; 11] = [
    "?",
    "||",
    "&&",
    "|",
    "^",
    "&",
    "== !=",
    "< <= > >=",
    "<< >>",
    "+ -",
    "* / %",
];

impl Term {
    fn atom(text: impl ToString) -> Self {
        Self(text.to_string(), PRECEDENCE.len())
    }

    fn is_one(&self) -> bool {
        self.0 == "1"
    }

    /// Its text where operators looser than `least` need brackets.
    fn within(&self, least: usize) -> String {
        match self.1 < least {
            true => format!("({})", self.0),
            false => self.0.clone(),
        }
    }

    fn join(&self, op: &str, right: &Self) -> Self {
        let has_op = |level: &&str| level.split(' ').any(|known| known == op);
        let level = PRECEDENCE.iter().position(has_op).unwrap_or_default();
        // Two comparisons in a row would be warned of.
        let (left_least, right_least) = match op {
            "*" | "/" if right.is_one() => return self.clone(),
            "*" if self.0 == "0" => return self.clone(),
            "*" if self.is_one() => return right.clone(),
            "==" | "!=" | "<" | "<=" | ">" | ">=" => (8, 8),
            _ => (level, level + 1),
        };
        let (left, right) = (self.within(left_least), right.within(right_least));
        Self(format!("{left} {op} {right}"), level)
    }
}

impl Fraction {
    fn whole(term: Term) -> Self {
        Self(term, Term::atom(1))
    }

    fn floor(&self) -> Term {
        self.0.join("/", &self.1)
    }

    /// Both numerators, over one denominator.
    fn align(&self, other: &Self) -> (Term, Term, Term) {
        let denominator = self.1.join("*", &other.1);
        let (left, right) = (self.0.join("*", &other.1), other.0.join("*", &self.1));
        (left, right, denominator)
    }
}

impl Scope<'_> {
    /// `expr` as an integer, rounded down.
    pub fn integer(&self, expr: &Expr) -> Option<String> {
        Some(self.fraction(expr)?.floor().0)
    }

    /// `expr` as a condition.
    pub fn condition(&self, expr: &Expr) -> Option<String> {
        Some(self.fraction(expr)?.0.0)
    }

    fn whole(&self, expr: &Expr) -> Option<Term> {
        let Fraction(numerator, denominator) = self.fraction(expr)?;
        denominator.is_one().then_some(numerator)
    }

    fn fraction(&self, expr: &Expr) -> Option<Fraction> {
        let fraction = match evaluate(expr, self.constants).and_then(|it| literal(&it)) {
            Some(term) => Fraction::whole(term),
            None => self.varying(expr)?,
        };
        (fraction.0.0.len() + fraction.1.0.len() <= MAX_BYTES).then_some(fraction)
    }

    fn varying(&self, expr: &Expr) -> Option<Fraction> {
        Some(Fraction::whole(match expr {
            Expr::Number(text) => {
                let (whole, digits) = text.split_once('.')?;
                let numerator: i64 = format!("{whole}{digits}").parse().ok()?;
                let denominator = 10i64.checked_pow(digits.len() as u32)?;
                return Some(Fraction(Term::atom(numerator), Term::atom(denominator)));
            }
            // A parameter with fractions is text in tuner.toml, which has no arithmetic.
            Expr::Name(name) => {
                let values = self.values.get(name)?.clone().items()?;
                (values.iter().all(|it| literal(it).is_some())).then(|| Term::atom(name))?
            }
            Expr::Not(inner) => Term::atom(format!(
                "!{}",
                self.fraction(inner)?.0.within(PRECEDENCE.len())
            )),
            Expr::Binary(op, left, right) => return self.binary(op, left, right),
            Expr::Choice(parts) => {
                let condition = self.fraction(&parts[0])?.0.within(1);
                let (then, otherwise) = (self.whole(&parts[1])?.0, self.whole(&parts[2])?.0);
                Term(format!("{condition} ? {then} : {otherwise}"), 0)
            }
            Expr::Call(name, given) => match (name.as_str(), &given[..]) {
                ("max" | "min", [_]) => literal(&evaluate(expr, self.values)?)?,
                ("max" | "min", [first, rest @ ..]) => {
                    rest.iter().try_fold(self.whole(first)?, |most, next| {
                        Some(Term::atom(format!(
                            "{name}({}, {})",
                            most.0,
                            self.whole(next)?.0
                        )))
                    })?
                }
                ("int" | "floor", [inner]) => self.fraction(inner)?.floor(),
                ("ceil", [inner]) => {
                    let Fraction(numerator, denominator) = self.fraction(inner)?;
                    Term::atom(format!("ceil_div({}, {})", numerator.0, denominator.0))
                }
                _ => return None,
            },
            Expr::Text(_) | Expr::List(_) | Expr::Comprehension(..) => return None,
        }))
    }

    fn binary(&self, op: &str, left: &Expr, right: &Expr) -> Option<Fraction> {
        let a = self.fraction(left)?;
        if op == "in" {
            let left = self.whole(left)?;
            let items = evaluate(right, self.constants)?.items()?.into_iter();
            let tests = items.map(|item| Some(left.join("==", &literal(&item)?)));
            let tests = tests.collect::<Option<Vec<_>>>()?.into_iter();
            return tests.reduce(|a, b| a.join("||", &b)).map(Fraction::whole);
        }
        let b = self.fraction(right)?;
        let (x, y, denominator) = a.align(&b);
        Some(Fraction::whole(match op {
            "*" => return Some(Fraction(a.0.join("*", &b.0), denominator)),
            "/" => return Some(Fraction(x, y)),
            "+" | "-" | "%" => return Some(Fraction(x.join(op, &y), denominator)),
            "//" => x.join("/", &y),
            "&&" | "||" => a.0.join(op, &b.0),
            "==" | "!=" | "<" | "<=" | ">" | ">=" => x.join(op, &y),
            _ if !denominator.is_one() => return None,
            "&" | "|" | "^" | "<<" | ">>" => x.join(op, &y),
            "**" if x.0 == "2" => Term::atom(1).join("<<", &y),
            "**" => {
                let times = y.0.parse().ok().filter(|times| *times <= 8u8)?;
                (0..times).fold(Term::atom(1), |product, _| product.join("*", &x))
            }
            _ => return None,
        }))
    }
}

fn literal(value: &Value) -> Option<Term> {
    match value {
        Value::Text(text) if !text.contains('\'') => Some(Term::atom(format!("'{text}'"))),
        other => other.integer().map(Term::atom),
    }
}
