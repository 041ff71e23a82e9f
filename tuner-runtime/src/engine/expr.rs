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
    fn apply(self, a: Int) -> Int {
        match self {
            Self::Neg => -a,
            Self::Not => a.equals(0),
            Self::BitNot => !a,
            Self::NextPow2 => a.next_pow2(),
        }
    }
}

impl Binary {
    fn apply(self, a: Int, b: Int) -> Int {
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

/// One process's place in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// Its number, from zero.
    pub rank: u32,
    /// The size of the group.
    pub world: u32,
}

impl Seat {
    /// A process that is in no group.
    pub const ALONE: Self = Self { rank: 0, world: 1 };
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
    /// `rank` and `world`.
    pub seat: Seat,
    /// `i`
    pub index: i64,
}

impl Expr {
    /// A literal.
    pub fn constant(value: i64) -> Self {
        Self {
            text: value.to_string(),
            ops: vec![Op::Const(value)],
        }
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

    fn run(&self, scope: &Scope, lets: &[Int]) -> Int {
        // A `let` that the expression does not use may name a list that was left empty.
        let field = |list: &[i64], index: usize| Int::new(list.get(index).copied().unwrap_or(0));
        self.fold(|op, operands: &[Int]| match op {
            Op::Const(value) => Int::new(value),
            Op::Var(Var::Param(index)) => field(scope.config, index),
            Op::Var(Var::Shape(index)) => field(scope.shape, index),
            Op::Var(Var::Let(index)) => lets[index],
            Op::Var(Var::Sm) => Int::new(scope.device.sm.into()),
            Op::Var(Var::SmCount) => Int::new(scope.device.sm_count.into()),
            Op::Var(Var::MaxShared) => Int::new(scope.device.max_shared.into()),
            Op::Var(Var::Index) => Int::new(scope.index),
            Op::Var(Var::Rank) => Int::new(scope.seat.rank.into()),
            Op::Var(Var::World) => Int::new(scope.seat.world.into()),
            Op::Unary(unary) => unary.apply(operands[0]),
            Op::Binary(binary) => binary.apply(operands[0], operands[1]),
            Op::Select => operands[0].select(operands[1], operands[2]),
        })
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
