//! Expressions and values as C, for functions with the variables `ok`, `device`, `shape` and `config`.

use tuner_core::expr::{Binary, Expr, Op, Unary, Var};
use tuner_core::plan::{Value, Values};

use super::Kernel;

/// A string literal. Octal escapes have a fixed length, so what follows one cannot join it.
pub(super) fn string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

pub(super) fn integer(value: i64) -> String {
    match value {
        i64::MIN => "INT64_MIN".into(),
        _ => value.to_string(),
    }
}

pub(super) fn value(value: &Value) -> String {
    match value {
        Value::Int(int) => integer(*int),
        Value::Bool(flag) => flag.to_string(),
        Value::Text(text) => string(text),
    }
}

impl Kernel<'_> {
    /// The array of a string parameter's values.
    pub(super) fn values_of(&self, param: usize) -> String {
        format!("{}__values_{param}", self.prefix)
    }

    /// `expr` as C. If its arithmetic fails, it clears `ok`.
    pub(super) fn expression(&self, expr: &Expr) -> String {
        self.with_flag(expr, "ok")
    }

    fn with_flag(&self, expr: &Expr, ok: &str) -> String {
        expr.fold(|op, operands: &[String]| match (op, operands) {
            (Op::Const(value), _) => integer(value),
            (Op::Var(var), _) => self.variable(var, ok),
            (Op::Unary(Unary::Neg), [a]) => format!("tuned__sub(&{ok}, 0, {a})"),
            (Op::Unary(Unary::Not), [a]) => format!("({a} == 0)"),
            (Op::Unary(Unary::BitNot), [a]) => format!("(~(int64_t){a})"),
            (Op::Unary(Unary::NextPow2), [a]) => format!("tuned__next_pow2(&{ok}, {a})"),
            (Op::Binary(op), [a, b]) => binary(op, a, b, ok),
            (Op::Select, [condition, a, b]) => format!("({condition} != 0 ? {a} : {b})"),
            _ => unreachable!("an operator has its number of operands"),
        })
    }

    fn variable(&self, var: Var, ok: &str) -> String {
        match var {
            Var::Param(index) => {
                let field = format!("config.{}", self.config_fields[index]);
                match self.plan.space.params[index].values {
                    Values::Strings(_) => {
                        format!("tuned__index({field}, {})", self.values_of(index))
                    }
                    Values::Bools(_) => format!("(int64_t){field}"),
                    Values::Ints(_) => field,
                }
            }
            Var::Shape(index) => format!("shape.{}", self.shape_fields[index]),
            Var::Let(index) => format!("(let_{index}_ok ? let_{index} : tuned__fail(&{ok}))"),
            Var::Sm => "device.sm".into(),
            Var::SmCount => "device.sm_count".into(),
            Var::MaxShared => "device.max_shared".into(),
            Var::Index | Var::Rank | Var::World => unreachable!("only fills and groups have it"),
        }
    }

    /// Statements that evaluate the `let`s that `exprs` need. Each has a flag of its own, since a
    /// failure in a `let` matters only where its value is used.
    pub(super) fn lets<'e>(&self, exprs: impl Iterator<Item = &'e Expr>) -> String {
        let lets = &self.plan.space.lets;
        let mut needed: Vec<Op> = exprs.flat_map(|expr| expr.ops.iter().copied()).collect();
        let mut statements = String::new();
        for (index, named) in lets.iter().enumerate().rev() {
            if needed.contains(&Op::Var(Var::Let(index))) {
                needed.extend(&named.expr.ops);
                let value = self.with_flag(&named.expr, &format!("let_{index}_ok"));
                let name = &named.name;
                let pair = format!(
                    "    bool let_{index}_ok = true;\n    const int64_t let_{index} = {value}; /* {name} */\n"
                );
                statements.insert_str(0, &pair);
            }
        }
        statements
    }
}

fn binary(op: Binary, a: &str, b: &str, ok: &str) -> String {
    let checked = |name| format!("tuned__{name}(&{ok}, {a}, {b})");
    let plain = |sign| format!("({a} {sign} {b})");
    match op {
        Binary::Add => checked("add"),
        Binary::Sub => checked("sub"),
        Binary::Mul => checked("mul"),
        Binary::Div => checked("div"),
        Binary::Rem => checked("rem"),
        Binary::Shl => checked("shl"),
        Binary::Shr => checked("shr"),
        Binary::CeilDiv => checked("ceil_div"),
        Binary::Min => format!("tuned__min({a}, {b})"),
        Binary::Max => format!("tuned__max({a}, {b})"),
        Binary::BitAnd => plain("&"),
        Binary::BitOr => plain("|"),
        Binary::BitXor => plain("^"),
        Binary::Eq => plain("=="),
        Binary::Ne => plain("!="),
        Binary::Lt => plain("<"),
        Binary::Le => plain("<="),
        Binary::Gt => plain(">"),
        Binary::Ge => plain(">="),
        Binary::And => plain("&&"),
        Binary::Or => plain("||"),
    }
}
