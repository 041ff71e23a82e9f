//! Parsed expressions and their values.

use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::int::{Int, IntError};

/// An expression in postfix order, with its names resolved. Flat, so that no depth overflows a stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expr {
    /// As the user wrote it, for messages.
    pub text: String,
    /// A well-formed program: it leaves exactly one value.
    pub ops: Vec<Op>,
}

/// One step of an [`Expr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Pushes a literal.
    Const(i64),
    /// Pushes a name's value.
    Var(Var),
    /// Replaces the top value.
    Unary(Unary),
    /// Replaces the top two values.
    Binary(Binary),
    /// Replaces a condition and its two branches.
    Select,
}

/// A name. The numbers index the plan's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Var {
    /// A parameter.
    Param(usize),
    /// A field of the shape.
    Shape(usize),
    /// A `let`.
    Let(usize),
    /// `sm`
    Sm,
    /// `sm_count`
    SmCount,
    /// `max_shared`
    MaxShared,
    /// `i`, the element's index in a `fill`.
    Index,
    /// `rank`, in a group.
    Rank,
    /// `world`, the size of the group.
    World,
}

/// `-`, `!`, `~` and `next_pow2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "named after what they do")]
pub enum Unary {
    Neg,
    Not,
    BitNot,
    NextPow2,
}

/// C's binary operators, and the functions of two arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "named after what they do")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Shl,
    Shr,
    BitAnd,
    BitOr,
    BitXor,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    Min,
    Max,
    CeilDiv,
}

impl Unary {
    pub(crate) fn apply(self, a: Int) -> Int {
        match self {
            Self::Neg => -a,
            Self::Not => a.equals(0),
            Self::BitNot => !a,
            Self::NextPow2 => a.next_pow2(),
        }
    }
}

impl Binary {
    pub(crate) fn apply(self, a: Int, b: Int) -> Int {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Shl => a << b,
            Self::Shr => a >> b,
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::Eq => a.equals(b),
            Self::Ne => a.differs(b),
            Self::Lt => a.below(b),
            Self::Le => a.at_most(b),
            Self::Gt => a.above(b),
            Self::Ge => a.at_least(b),
            Self::And => a.and(b),
            Self::Or => a.or(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::CeilDiv => a.ceil_div(b),
        }
    }
}

/// A named expression. It refers only to those before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Let {
    /// Its name.
    pub name: String,
    /// Its definition.
    pub expr: Expr,
}

/// The values of names. A list may be empty where the expression is known not to use it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The plan's `let`s.
    pub lets: &'a [Let],
    /// The parameters' values.
    pub config: &'a [i64],
    /// The shape's fields.
    pub shape: &'a [i64],
    /// The device.
    pub device: &'a Device,
    /// `i`
    pub index: i64,
}

impl Scope<'_> {
    fn value(&self, var: Var, lets: &[Int]) -> Int {
        Int::new(match var {
            Var::Param(index) if index < self.config.len() => self.config[index],
            Var::Shape(index) if index < self.shape.len() => self.shape[index],
            // A `let` that the expression does not use may name a list that was left empty.
            Var::Param(_) | Var::Shape(_) => 0,
            Var::Let(index) => return lets[index],
            Var::Sm => self.device.sm.into(),
            Var::SmCount => self.device.sm_count.into(),
            Var::MaxShared => self.device.max_shared.into(),
            Var::Index => self.index,
            Var::Rank => self.device.ranks.own.into(),
            Var::World => self.device.ranks.world.into(),
        })
    }
}

impl Expr {
    /// A literal.
    pub fn constant(value: i64) -> Self {
        Self {
            text: value.to_string(),
            ops: vec![Op::Const(value)],
        }
    }

    /// `condition ? then : otherwise`
    pub fn select(condition: &Self, then: &Self, otherwise: &Self) -> Self {
        Self {
            text: format!(
                "({}) ? ({}) : ({})",
                condition.text, then.text, otherwise.text
            ),
            ops: [&condition.ops, &then.ops, &otherwise.ops, &[Op::Select][..]].concat(),
        }
    }

    /// The value under `config`, if no shape and no device can change it.
    pub fn value_under(&self, lets: &[Let], config: &[i64]) -> Option<i64> {
        let mut known = Vec::new();
        for named in &lets[..self.lets_needed()] {
            known.push(named.expr.value_given(&known, config));
        }
        self.value_given(&known, config)
    }

    fn value_given(&self, lets: &[Option<i64>], config: &[i64]) -> Option<i64> {
        self.fold(|op, operands: &[Option<i64>]| match (op, operands) {
            (Op::Const(value), _) => Some(value),
            (Op::Var(Var::Param(index)), _) => config.get(index).copied(),
            (Op::Var(Var::Let(index)), _) => lets[index],
            (Op::Unary(unary), &[Some(a)]) => unary.apply(Int::new(a)).get().ok(),
            (Op::Binary(binary), &[Some(a), Some(b)]) => {
                binary.apply(Int::new(a), Int::new(b)).get().ok()
            }
            (Op::Binary(Binary::And), _) if operands.contains(&Some(0)) => Some(0),
            (Op::Binary(Binary::Or), _) => {
                operands.iter().flatten().any(|&it| it != 0).then_some(1)
            }
            (Op::Select, &[Some(condition), then, otherwise]) => match condition {
                0 => otherwise,
                _ => then,
            },
            _ => None,
        })
    }

    /// The value, if the expression is a literal.
    pub fn as_constant(&self) -> Option<i64> {
        match self.ops[..] {
            [Op::Const(value)] => Some(value),
            _ => None,
        }
    }

    /// The value in `scope`.
    pub fn eval(&self, scope: &Scope) -> Result<i64, IntError> {
        if scope.lets.is_empty() {
            return self.run(scope, &[]).get();
        }
        // Each `let` is evaluated once, or a chain of them could take exponential time.
        let mut lets = Vec::with_capacity(scope.lets.len());
        for named in &scope.lets[..self.lets_needed()] {
            lets.push(named.expr.run(scope, &lets));
        }
        self.run(scope, &lets).get()
    }

    fn lets_needed(&self) -> usize {
        let mut needed = 0;
        for op in &self.ops {
            if let Op::Var(Var::Let(index)) = *op {
                needed = needed.max(index + 1);
            }
        }
        needed
    }

    /// It avoids [`Self::fold`], which is slow in an unoptimised build. A search of a sparse space
    /// evaluates constraints by the thousand.
    fn run(&self, scope: &Scope, lets: &[Int]) -> Int {
        let (mut ops, mut top, mut depth) = (self.ops.as_slice(), Int::new(0), 0);
        let mut short = [top; 8];
        let mut long;
        let mut below: &mut [Int] = &mut short;
        while let [op, rest @ ..] = ops {
            ops = rest;
            let pushed = match *op {
                Op::Const(value) => Int::new(value),
                Op::Var(var) => scope.value(var, lets),
                Op::Unary(unary) => {
                    top = unary.apply(top);
                    continue;
                }
                Op::Binary(binary) => {
                    depth -= 1;
                    top = binary.apply(below[depth], top);
                    continue;
                }
                Op::Select => {
                    depth -= 2;
                    top = below[depth].select(below[depth + 1], top);
                    continue;
                }
            };
            if depth == below.len() {
                long = below.repeat(2);
                below = &mut long;
            }
            (below[depth], top) = (top, pushed);
            depth += 1;
        }
        top
    }

    /// Reduces the expression from its leaves up: `step` gets each operation and its operands.
    pub fn fold<T>(&self, mut step: impl FnMut(Op, &[T]) -> T) -> T {
        let mut stack = Vec::with_capacity(self.ops.len());
        for &op in &self.ops {
            let first = stack.len()
                - match op {
                    Op::Const(_) | Op::Var(_) => 0,
                    Op::Unary(_) => 1,
                    Op::Binary(_) => 2,
                    Op::Select => 3,
                };
            let result = step(op, &stack[first..]);
            stack.truncate(first);
            stack.push(result);
        }
        stack.pop().expect("the parser emits no empty expression")
    }

    /// Every name that the value depends on, through `let`s too, each once.
    pub fn vars(&self, lets: &[Let]) -> Vec<Var> {
        let mut found = Vec::new();
        let mut pending = vec![self];
        while let Some(expr) = pending.pop() {
            for op in &expr.ops {
                if let Op::Var(var) = *op
                    && !found.contains(&var)
                {
                    found.push(var);
                    if let Var::Let(index) = var {
                        pending.push(&lets[index].expr);
                    }
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_may_pile_up_to_any_depth() {
        // 1 - (2 - (3 - ... 100))
        let mut ops: Vec<_> = (1..=100).map(Op::Const).collect();
        ops.extend([Op::Binary(Binary::Sub); 99]);
        let text = String::new();
        let scope = Scope {
            lets: &[],
            config: &[],
            shape: &[],
            device: &crate::limits::typical_device(90),
            index: 0,
        };
        assert_eq!(Expr { text, ops }.eval(&scope), Ok(-50));
    }
}
