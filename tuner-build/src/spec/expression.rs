//! The parser of expressions.

use tuner_core::expr::{Binary, Expr, Op, Unary, Var};
use tuner_core::plan::{Param, Values};
use tuner_core::source_text::{is_word_char, leading_word};

use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem, Span};

const MAX_BYTES: Limit = Limit(4096, "bytes in an expression");
const MAX_DEPTH: Limit = Limit(64, "levels of nesting in an expression");

pub(super) const FUNCTIONS: [(&str, Op); 4] = [
    ("min", Op::Binary(Binary::Min)),
    ("max", Op::Binary(Binary::Max)),
    ("ceil_div", Op::Binary(Binary::CeilDiv)),
    ("next_pow2", Op::Unary(Unary::NextPow2)),
];

/// C's operators and their precedence. Each comes before those that it starts with.
const OPERATORS: [(&str, u8, Binary); 18] = [
    ("||", 1, Binary::Or),
    ("&&", 2, Binary::And),
    ("|", 3, Binary::BitOr),
    ("^", 4, Binary::BitXor),
    ("&", 5, Binary::BitAnd),
    ("==", 6, Binary::Eq),
    ("!=", 6, Binary::Ne),
    ("<<", 8, Binary::Shl),
    (">>", 8, Binary::Shr),
    ("<=", 7, Binary::Le),
    (">=", 7, Binary::Ge),
    ("<", 7, Binary::Lt),
    (">", 7, Binary::Gt),
    ("+", 9, Binary::Add),
    ("-", 9, Binary::Sub),
    ("*", 10, Binary::Mul),
    ("/", 10, Binary::Div),
    ("%", 10, Binary::Rem),
];

/// The precedence of `==` and `!=`, and of the other comparisons.
const EQUALITY: u8 = 6;
const ORDER: u8 = 7;

/// Syntax from Python and from mathematics, with what to write in its place.
const FOREIGN: [(&str, &str); 7] = [
    ("//", "divide with `/`, which rounds toward zero"),
    (
        "**",
        "there is no power operator; `1 << k` is a power of two",
    ),
    ("=", "compare with `==`"),
    ("and", "write `&&`"),
    ("or", "write `||`"),
    ("not", "write `!`"),
    ("if", "write `condition ? a : b`"),
];

/// Says what a name, at a place in the file, stands for.
pub(super) type Resolve<'a> = &'a dyn Fn(&str, &Span) -> Parsed<Var>;

/// Parses a string, or takes an integer or boolean as it is. Likely mistakes go to `warnings`.
///
/// With `default_of`, which is a string parameter, it must give one of that one's values in quotes.
pub(super) fn parse(
    node: &Node,
    params: &[Param],
    default_of: Option<&Param>,
    resolve: Resolve,
    warnings: &mut Vec<Problem>,
) -> Parsed<Expr> {
    let text = match &node.value {
        Value::Text(text, _) => text,
        Value::Int(_) => return node.integer(i64::MIN, i64::MAX).map(Expr::constant),
        Value::Bool(value) => return Ok(Expr::constant((*value).into())),
        _ => return Err(node.mismatch("an integer, or an expression in quotes")),
    };
    MAX_BYTES.check(&node.span, text.len())?;
    let mut parser = Parser {
        node,
        text,
        params,
        default_of,
        resolve,
        at: 0,
        depth: 0,
        ops: Vec::new(),
        warnings,
    };
    if !parser.branch()? && default_of.is_some() {
        let help = "give one of `values` in each branch, as in \"n < 64 ? 'small' : 'large'\"";
        return Err(node.problem("the default of a string parameter is a number", help));
    }
    if !parser.rest().is_empty() {
        return Err(parser.unexpected("an operator"));
    }
    Ok(Expr {
        text: text.split_whitespace().collect::<Vec<_>>().join(" "),
        ops: parser.ops,
    })
}

/// The expression that is just the variable `name`.
pub(super) fn variable(name: &str, var: Var) -> Expr {
    let (text, ops) = (name.into(), vec![Op::Var(var)]);
    Expr { text, ops }
}

/// What a part of an expression gives. Strings can only be operands of `==` and `!=`.
enum Operand<'a> {
    Number,
    /// A string parameter: its name, its values and where it stands.
    Choice(&'a str, &'a [String], Span),
    /// A choice among the values of the parameter whose default this is, and where it stands.
    Chosen(Span),
    /// A quoted string, the operation that is to hold its index, and where it stands.
    Quoted(&'a str, usize, Span),
}

impl Operand<'_> {
    fn numeric(self) -> Parsed<()> {
        match self {
            Self::Number => Ok(()),
            Self::Choice(name, values, span) => Err(Problem::new(
                &span,
                format!("the string parameter `{name}` is used as a number"),
                format!("compare it, as in `{name} == '{}'`", values[0]),
            )),
            Self::Quoted(_, _, span) | Self::Chosen(span) => Err(Problem::new(
                &span,
                "a string is used as a number",
                "a string can only be compared with a string parameter, by `==` or `!=`",
            )),
        }
    }
}

struct Parser<'a> {
    node: &'a Node,
    text: &'a str,
    params: &'a [Param],
    default_of: Option<&'a Param>,
    resolve: Resolve<'a>,
    at: usize,
    depth: usize,
    ops: Vec<Op>,
    warnings: &'a mut Vec<Problem>,
}

impl<'a> Parser<'a> {
    /// What is left, after skipping blanks.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.at += token.len();
        }
        found
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) {
            return Ok(());
        }
        Err(self.unexpected(&format!("`{token}`")))
    }

    /// Consumes `bytes` bytes, and returns their span in the file.
    fn take(&mut self, bytes: usize) -> Span {
        self.at += bytes;
        self.node.span_of(self.at - bytes..self.at)
    }

    fn unexpected(&mut self, wanted: &str) -> Problem {
        let rest = self.rest();
        let expected = format!("expected {wanted}");
        let Some(first) = rest.chars().next() else {
            return Problem::new(&self.take(0), "the expression ends early", expected);
        };
        let token = match leading_word(rest) {
            "" if rest.starts_with("//") || rest.starts_with("**") => &rest[..2],
            "" => &rest[..first.len_utf8()],
            word => word,
        };
        let foreign = FOREIGN.iter().find(|(foreign, _)| *foreign == token);
        let help = foreign.map_or(&*expected, |(_, help)| help);
        let span = self.take(token.len());
        Problem::new(&span, format!("unexpected `{token}`"), help)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        MAX_DEPTH.check(&self.node.span, self.depth)?;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn number(&mut self) -> Parsed<()> {
        self.nested(Self::conditional)?.numeric()
    }

    fn conditional(&mut self) -> Parsed<Operand<'a>> {
        let condition = self.binary(1, &mut Vec::new())?;
        if !self.eat("?") {
            return Ok(condition);
        }
        condition.numeric()?;
        let is_chosen = self.branch()?;
        self.expect(":")?;
        let colon = self.node.span_of(self.at - 1..self.at);
        if self.branch()? != is_chosen {
            let help = "give one of `values`, in quotes, in both";
            return Err(Problem::new(
                &colon,
                "one branch is a string, and one a number",
                help,
            ));
        }
        let number = self.push(Op::Select);
        Ok(if is_chosen {
            Operand::Chosen(colon)
        } else {
            number
        })
    }

    /// Parses a number, or a value of the parameter whose default this is. Returns whether it is that.
    fn branch(&mut self) -> Parsed<bool> {
        match (self.nested(Self::conditional)?, self.default_of) {
            (Operand::Chosen(_), _) => Ok(true),
            (
                Operand::Quoted(text, slot, span),
                Some(Param {
                    name,
                    values: Values::Strings(values),
                    ..
                }),
            ) => {
                self.ops[slot] = position(name, values, text, &span)?;
                Ok(true)
            }
            (other, _) => other.numeric().map(|()| false),
        }
    }

    /// `chain` has the operators of the comparisons in a row that are under way.
    fn binary(&mut self, least: u8, chain: &mut Vec<Span>) -> Parsed<Operand<'a>> {
        let start = self.at;
        let mut left = self.unary()?;
        loop {
            let rest = self.rest();
            if rest.starts_with("//") || rest.starts_with("**") {
                return Err(self.unexpected("an operator"));
            }
            let next = OPERATORS.iter().find(|(token, ..)| rest.starts_with(token));
            let next = next.filter(|(_, level, _)| *level >= least);
            if least <= EQUALITY && next.is_none_or(|&(_, level, _)| level < EQUALITY) {
                self.warn_of_chain(start, &std::mem::take(chain));
            }
            let Some(&(token, level, op)) = next else {
                return Ok(left);
            };
            if [EQUALITY, ORDER].contains(&level) {
                chain.push(self.at..self.at + token.len());
            }
            self.at += token.len();
            // In `a == b < c`, the right operand goes on with the chain.
            let mut own = Vec::new();
            let inner = if level == EQUALITY {
                &mut *chain
            } else {
                &mut own
            };
            match (left, self.binary(level + 1, inner)?) {
                (Operand::Choice(name, values, _), Operand::Quoted(text, slot, span))
                | (Operand::Quoted(text, slot, span), Operand::Choice(name, values, _))
                    if matches!(op, Binary::Eq | Binary::Ne) =>
                {
                    self.ops[slot] = position(name, values, text, &span)?;
                }
                (left, right) => left.numeric().and(right.numeric())?,
            }
            left = self.push(Op::Binary(op));
        }
    }

    /// Warns if the text from `start` to here has several comparisons, whose `operators` these are.
    /// Python reads `a < b < c` as a range, and C compares `c` with 0 or 1.
    fn warn_of_chain(&mut self, start: usize, operators: &[Span]) {
        if operators.len() < 2 {
            return;
        }
        let starts = std::iter::once(start).chain(operators.iter().map(|it| it.end));
        let ends = operators.iter().map(|it| it.start).chain([self.at]);
        let words = |part: Span| Vec::from_iter(self.text[part].split_whitespace()).join(" ");
        let pairs: Vec<_> = starts.zip(ends.skip(1)).map(|(a, b)| words(a..b)).collect();
        let message = format!(
            "`{}` chains comparisons, so as in C one of them compares with the 0 or 1 of another",
            words(start..self.at)
        );
        let help = format!("write `{}`", pairs.join(" && "));
        let span = self.node.span_of(operators[0].clone());
        self.warnings.push(Problem::new(&span, message, help));
    }

    fn unary(&mut self) -> Parsed<Operand<'a>> {
        let signs = [
            ("-", Some(Unary::Neg)),
            ("!", Some(Unary::Not)),
            ("~", Some(Unary::BitNot)),
            ("+", None),
        ];
        let Some((_, op)) = signs.into_iter().find(|(sign, _)| self.eat(sign)) else {
            return self.primary();
        };
        self.nested(Self::unary)?.numeric()?;
        match (op, self.ops.last_mut()) {
            // A negative literal is a literal too.
            (Some(Unary::Neg), Some(Op::Const(value))) => *value = -*value,
            _ => self.ops.extend(op.map(Op::Unary)),
        }
        Ok(Operand::Number)
    }

    fn primary(&mut self) -> Parsed<Operand<'a>> {
        if self.eat("(") {
            let inner = self.nested(Self::conditional)?;
            self.expect(")")?;
            return Ok(inner);
        }
        let rest = self.rest();
        match (rest.chars().next(), leading_word(rest)) {
            (Some(quote @ ('"' | '\'')), _) => {
                let Some((text, _)) = rest[1..].split_once(quote) else {
                    let help = format!("end it with {quote}");
                    return Err(Problem::new(&self.take(1), "a string has no end", help));
                };
                self.ops.push(Op::Const(0));
                let slot = self.ops.len() - 1;
                Ok(Operand::Quoted(text, slot, self.take(text.len() + 2)))
            }
            (Some('0'..='9'), _) => {
                let end = rest.find(|c| !is_word_char(c) && c != '.');
                let digits = &rest[..end.unwrap_or(rest.len())];
                let value = literal(digits, &self.take(digits.len()))?;
                Ok(self.push(Op::Const(value)))
            }
            (_, "") => Err(self.unexpected("a number, a name or `(`")),
            (_, name) => self.name(name),
        }
    }

    fn name(&mut self, name: &str) -> Parsed<Operand<'a>> {
        let span = self.take(name.len());
        if let Ok(value) = name.parse::<bool>() {
            return Ok(self.push(Op::Const(value.into())));
        }
        if self.eat("(") {
            return self.call(name, &span);
        }
        let var = (self.resolve)(name, &span)?;
        self.ops.push(Op::Var(var));
        if let Var::Param(index) = var
            && let Values::Strings(values) = &self.params[index].values
        {
            return Ok(Operand::Choice(&self.params[index].name, values, span));
        }
        Ok(Operand::Number)
    }

    fn call(&mut self, name: &str, span: &Span) -> Parsed<Operand<'a>> {
        let Some(&(_, op)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            let known = FUNCTIONS.map(|(name, _)| name);
            return Err(Problem::unknown(span, "function", name, &known));
        };
        let mut count = 1;
        self.number()?;
        while self.eat(",") {
            self.number()?;
            count += 1;
        }
        self.expect(")")?;
        let (wanted, form) = match op {
            Op::Unary(_) => (1, "a"),
            _ => (2, "a, b"),
        };
        if count != wanted {
            let message = format!("wrong number of arguments to `{name}`");
            let help = format!("write `{name}({form})`");
            return Err(Problem::new(span, message, help));
        }
        Ok(self.push(op))
    }

    fn push(&mut self, op: Op) -> Operand<'a> {
        self.ops.push(op);
        Operand::Number
    }
}

/// The index of `text` among the `values` of the parameter `name`.
fn position(name: &str, values: &[String], text: &str, span: &Span) -> Parsed<Op> {
    let known: Vec<&str> = values.iter().map(String::as_str).collect();
    let index = known.iter().position(|&value| value == text);
    let index =
        index.ok_or_else(|| Problem::unknown(span, &format!("`{name}` value"), text, &known))?;
    Ok(Op::Const(index as i64))
}

fn literal(text: &str, span: &Span) -> Parsed<i64> {
    let plain = text.replace('_', "").to_ascii_lowercase();
    let (digits, radix) = plain
        .strip_prefix("0x")
        .map_or((&*plain, 10), |hex| (hex, 16));
    let (mistake, help) = if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        (
            "is not an integer",
            "expressions hold integers without suffixes; a float `value` goes without quotes",
        )
    } else if radix == 10 && digits.len() > 1 && digits.starts_with('0') {
        (
            "has a leading zero, so it is octal in C and decimal in Rust",
            "remove the zero",
        )
    } else if let Ok(value) = i64::from_str_radix(digits, radix) {
        return Ok(value);
    } else {
        ("overflows", "expressions use signed 64-bit integers")
    };
    Err(Problem::new(span, format!("`{text}` {mistake}"), help))
}
