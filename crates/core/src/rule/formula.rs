//! Builds expressions of a shape's fields, with their text, and works out what is constant in them.

use crate::device::Device;
use crate::expr::{Binary, Expr, Op, Unary, Var};
use crate::int::Int;
use crate::plan::Plan;

/// How tightly names, calls, unary operators and `? :` bind.
const ATOM: u8 = 12;
const UNARY: u8 = 11;
const SELECT: u8 = 0;

/// An expression, and how tightly its outermost operator binds.
#[derive(Clone)]
pub struct Formula(Expr, u8);

impl From<Formula> for Expr {
    fn from(formula: Formula) -> Self {
        formula.0
    }
}

impl Formula {
    pub fn constant(value: i64) -> Self {
        Self(Expr::constant(value), if value < 0 { UNARY } else { ATOM })
    }

    /// The field `name`, if the shape has it.
    pub fn field(plan: &Plan, name: &str) -> Option<Self> {
        let index = plan.space.shape_fields.iter().position(|it| it == name)?;
        let ops = vec![Op::Var(Var::Shape(index))];
        Some(Self(
            Expr {
                text: name.into(),
                ops,
            },
            ATOM,
        ))
    }

    /// `expr`, with every name but the shape's fields replaced by its value.
    pub fn bind(expr: &Expr, plan: &Plan, device: &Device, config: &[i64]) -> Self {
        let scope = plan.at(device, &[]).scope(config);
        expr.fold(|op, operands: &[Self]| match (op, operands) {
            (Op::Var(Var::Shape(index)), _) => {
                Self::field(plan, &plan.space.shape_fields[index]).expect("it is the plan's own")
            }
            (Op::Var(Var::Let(index)), _) => {
                Self::bind(&plan.space.lets[index].expr, plan, device, config)
            }
            (Op::Unary(unary), [a]) => a.unary(unary),
            (Op::Binary(binary), [a, b]) => a.clone().join(binary, b.clone()),
            (Op::Select, [test, a, b]) => match test.0.as_constant() {
                Some(value) => if value != 0 { a } else { b }.clone(),
                None => {
                    let text = format!("{} ? {} : {}", test.text(1), a.text(1), b.text(SELECT));
                    Self::of(text, SELECT, &[test, a, b], op)
                }
            },
            _ => {
                let leaf = Expr {
                    text: String::new(),
                    ops: vec![op],
                };
                Self::constant(leaf.eval(&scope).unwrap_or_default())
            }
        })
    }

    /// Whether all of `tests` hold.
    pub fn all(tests: impl IntoIterator<Item = Self>) -> Self {
        let tests = tests
            .into_iter()
            .filter(|it| it.0.as_constant().is_none_or(|value| value == 0));
        tests
            .reduce(|a, b| a.join(Binary::And, b))
            .unwrap_or(Self::constant(1))
    }

    /// Whether any of `tests` holds.
    pub fn any(tests: impl IntoIterator<Item = Self>) -> Self {
        let tests = tests.into_iter();
        tests
            .reduce(|a, b| a.join(Binary::Or, b))
            .unwrap_or(Self::constant(0))
    }

    /// This and `other` as the operands of `binary`.
    pub fn join(self, binary: Binary, other: Self) -> Self {
        use Binary::*;
        match (self.0.as_constant(), binary, other.0.as_constant()) {
            (Some(a), _, Some(b)) => {
                if let Ok(value) = binary.apply(Int::new(a), Int::new(b)).get() {
                    return Self::constant(value);
                }
            }
            (Some(1), Mul, _) | (Some(0), Add, _) => return other,
            (_, Mul | Div | CeilDiv, Some(1)) | (_, Add | Sub, Some(0)) => return self,
            (Some(a), And | Or, _) if (a != 0) == (binary == Or) => {
                return Self::constant((a != 0).into());
            }
            (_, And | Or, Some(b)) if (b != 0) == (binary == Or) && self.has_value_everywhere() => {
                return Self::constant((b != 0).into());
            }
            (Some(a), And | Or, _) if (a != 0) == (binary == And) && other.is_test() => {
                return other;
            }
            (_, And | Or, Some(b)) if (b != 0) == (binary == And) && self.is_test() => return self,
            _ => {}
        }
        let (sign, level) = match binary {
            Or => ("||", 1),
            And => ("&&", 2),
            BitOr => ("|", 3),
            BitXor => ("^", 4),
            BitAnd => ("&", 5),
            Eq => ("==", 6),
            Ne => ("!=", 6),
            Lt => ("<", 7),
            Le => ("<=", 7),
            Gt => (">", 7),
            Ge => (">=", 7),
            Shl => ("<<", 8),
            Shr => (">>", 8),
            Add => ("+", 9),
            Sub => ("-", 9),
            Mul => ("*", 10),
            Div => ("/", 10),
            Rem => ("%", 10),
            Min => ("min", ATOM),
            Max => ("max", ATOM),
            CeilDiv => ("ceil_div", ATOM),
        };
        let text = match level {
            ATOM => format!("{sign}({}, {})", self.0.text, other.0.text),
            1 | 2 => format!("{} {sign} {}", self.text(level), other.text(level)),
            _ => format!("{} {sign} {}", self.text(level), other.text(level + 1)),
        };
        Self::of(text, level, &[&self, &other], Op::Binary(binary))
    }

    /// Whether its value is 0 or 1.
    fn is_test(&self) -> bool {
        use Binary::*;
        let last = self.0.ops.last();
        matches!(
            last,
            Some(Op::Binary(And | Or | Eq | Ne | Lt | Le | Gt | Ge))
        )
    }

    /// Whether it only compares fields and their remainders, which cannot fail.
    fn has_value_everywhere(&self) -> bool {
        use Binary::*;
        self.0.ops.windows(2).all(|ops| {
            matches!(
                ops,
                [Op::Const(1..), Op::Binary(Rem)]
                    | [
                        _,
                        Op::Const(_)
                            | Op::Var(_)
                            | Op::Binary(And | Or | Eq | Ne | Lt | Le | Gt | Ge)
                    ]
            )
        })
    }

    fn unary(&self, unary: Unary) -> Self {
        if let Some(Ok(value)) = self.0.as_constant().map(|a| unary.apply(Int::new(a)).get()) {
            return Self::constant(value);
        }
        let text = match unary {
            Unary::Neg => format!("-{}", self.text(ATOM)),
            Unary::Not => format!("!{}", self.text(ATOM)),
            Unary::BitNot => format!("~{}", self.text(ATOM)),
            Unary::NextPow2 => format!("next_pow2({})", self.0.text),
        };
        Self::of(text, UNARY, &[self], Op::Unary(unary))
    }

    fn of(text: String, level: u8, operands: &[&Self], op: Op) -> Self {
        let ops = operands.iter().flat_map(|it| it.0.ops.iter().copied());
        Self(
            Expr {
                text,
                ops: ops.chain([op]).collect(),
            },
            level,
        )
    }

    /// Its text, in brackets unless it binds at least as tightly as `level`.
    fn text(&self, level: u8) -> String {
        match self.1 >= level {
            true => self.0.text.clone(),
            false => format!("({})", self.0.text),
        }
    }
}
