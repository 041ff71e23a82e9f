//! Reads the Python expressions in which T1 gives values, conditions and sizes.

use tuner_core::source_text::is_word_char;

/// Longer texts are refused, which also bounds how deep an expression nests.
const MAX_TOKENS: usize = 10_000;
const MAX_DEPTH: usize = 64;

/// The binary operators, loosest first. `not` and the comparisons come between `and` and `|`.
const LEVELS: [&[&str]; 9] = [
    &["or", "||"],
    &["and", "&&"],
    &["==", "!=", "<=", ">=", "<", ">", "in", "not"],
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "//", "%"],
];
const COMPARISONS: usize = 2;

#[derive(Clone, Debug)]
pub enum Expr {
    /// As it is written: `16`, or `0.5`.
    Number(String),
    Text(String),
    Name(String),
    Not(Box<Self>),
    Binary(&'static str, Box<Self>, Box<Self>),
    /// The condition, and the value if it holds and if not.
    Choice(Box<[Self; 3]>),
    Call(String, Vec<Self>),
    List(Vec<Self>),
    /// `[item for name in list if condition]`, with the three in that order.
    Comprehension(String, Box<[Self; 3]>),
}

/// `None` if `text` is not such an expression.
pub fn parse(text: &str) -> Option<Expr> {
    let tokens = tokenize(text).filter(|tokens| tokens.len() <= MAX_TOKENS)?;
    let mut parser = Parser {
        tokens: &tokens,
        depth: 0,
    };
    parser.expression().filter(|_| parser.tokens.is_empty())
}

fn tokenize(mut text: &str) -> Option<Vec<&str>> {
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let is_pair = |pair: &str| text.starts_with(pair);
        let len = match first {
            '\'' | '"' => text[1..].find(first)? + 2,
            // A dot is part of a number, or of a name such as `math.ceil`.
            _ if is_word_char(first) || first == '.' => {
                (text.find(|c| !is_word_char(c) && c != '.')).unwrap_or(text.len())
            }
            _ if "** // == != <= >= << >> && ||".split(' ').any(is_pair) => 2,
            _ => first.len_utf8(),
        };
        tokens.push(&text[..len]);
        text = &text[len..];
    }
    Some(tokens)
}

fn binary(op: &'static str, left: Expr, right: Expr) -> Expr {
    Expr::Binary(op, left.into(), right.into())
}

fn number(value: u8) -> Expr {
    Expr::Number(value.to_string())
}

struct Parser<'a> {
    tokens: &'a [&'a str],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<&'a str> {
        self.tokens.split_off_first().copied()
    }

    fn take(&mut self, token: &str) -> Option<()> {
        (self.tokens.first() == Some(&token)).then(|| _ = self.next())
    }

    /// Counts one more level of nesting.
    fn deepen(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<Expr>) -> Option<Expr> {
        let depth = self.depth;
        self.deepen()?;
        read(self).inspect(|_| self.depth = depth)
    }

    fn expression(&mut self) -> Option<Expr> {
        self.nested(|parser| {
            let value = parser.level(0)?;
            if parser.take("if").is_none() {
                return Some(value);
            }
            let condition = parser.level(0)?;
            parser.take("else")?;
            Some(Expr::Choice(
                [condition, value, parser.expression()?].into(),
            ))
        })
    }

    fn operator(&mut self, level: usize) -> Option<&'static str> {
        let mut known = LEVELS[level].iter();
        known
            .find(|op| self.take(op).is_some())
            .map(|op| match *op {
                "or" => "||",
                "and" => "&&",
                other => other,
            })
    }

    fn level(&mut self, level: usize) -> Option<Expr> {
        if level == LEVELS.len() {
            return self.unary();
        } else if level == COMPARISONS {
            return self.comparison();
        }
        let (depth, mut left) = (self.depth, self.level(level + 1)?);
        while let Some(op) = self.operator(level) {
            self.deepen()?;
            left = binary(op, left, self.level(level + 1)?);
        }
        self.depth = depth;
        Some(left)
    }

    /// In Python, `a <= b <= c` means `a <= b and b <= c`.
    fn comparison(&mut self) -> Option<Expr> {
        if self.take("not").is_some() {
            return Some(Expr::Not(self.nested(Self::comparison)?.into()));
        }
        let (mut left, mut all) = (self.level(COMPARISONS + 1)?, None);
        while let Some(op) = self.operator(COMPARISONS) {
            if op == "not" {
                self.take("in")?;
            }
            self.deepen()?;
            let right = self.level(COMPARISONS + 1)?;
            let test = match op {
                "not" => Expr::Not(binary("in", left, right.clone()).into()),
                _ => binary(op, left, right.clone()),
            };
            all = Some(match all {
                Some(earlier) => binary("&&", earlier, test),
                None => test,
            });
            left = right;
        }
        Some(all.unwrap_or(left))
    }

    fn unary(&mut self) -> Option<Expr> {
        if self.take("-").is_some() {
            return Some(binary("-", number(0), self.nested(Self::unary)?));
        }
        let mut value = self.atom()?;
        if self.take("[").is_some() {
            value = binary("[]", value, self.expression()?);
            self.take("]")?;
        }
        match self.take("**") {
            Some(()) => Some(binary("**", value, self.nested(Self::unary)?)),
            None => Some(value),
        }
    }

    fn atom(&mut self) -> Option<Expr> {
        let token = self.next()?;
        Some(match token.chars().next()? {
            '(' => {
                let first = self.expression()?;
                match self.take(")") {
                    Some(()) => first,
                    None => Expr::List(self.rest_of_list(first, ")")?),
                }
            }
            '[' => {
                let first = self.expression()?;
                match self.take("for") {
                    Some(()) => self.comprehension(first)?,
                    None => Expr::List(self.rest_of_list(first, "]")?),
                }
            }
            '\'' | '"' => Expr::Text(token[1..token.len() - 1].into()),
            '0'..='9' | '.' => Expr::Number(token.into()),
            _ if token.eq_ignore_ascii_case("true") => number(1),
            _ if token.eq_ignore_ascii_case("false") => number(0),
            first if !is_word_char(first) => return None,
            _ if self.take("(").is_some() => {
                let first = self.expression()?;
                let name = token.rsplit('.').next()?;
                Expr::Call(name.into(), self.rest_of_list(first, ")")?)
            }
            _ => Expr::Name(token.into()),
        })
    }

    fn rest_of_list(&mut self, first: Expr, end: &str) -> Option<Vec<Expr>> {
        let mut items = vec![first];
        while self.take(",").is_some() && self.tokens.first() != Some(&end) {
            items.push(self.expression()?);
        }
        self.take(end).map(|()| items)
    }

    fn comprehension(&mut self, item: Expr) -> Option<Expr> {
        let name = self.next()?;
        self.take("in")?;
        let list = self.nested(|parser| parser.level(0))?;
        let condition = match self.take("if") {
            Some(()) => self.expression()?,
            None => number(1),
        };
        self.take("]")?;
        Some(Expr::Comprehension(
            name.into(),
            [item, list, condition].into(),
        ))
    }
}
