//! Translates expressions to arithmetic on `Int`, which is what the tuner evaluates them with.

use tuner_core::expr::{Binary, Expr, Op, Unary, Var};
use tuner_core::plan::Values;

use super::Kernel;
use super::layout::{Code, Writer};
use super::names::Names;
use super::text::{number, quoted, string};

/// How tightly Rust binds a term, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Bits,
    Sum,
    Product,
    Prefix,
    Atom,
    /// A plain `i64`, which can be a right operand but nothing else.
    Literal,
}

struct Term(String, Binding);

impl Term {
    /// As a right operand that binds at least as tightly as `least`.
    fn operand(&self, least: Binding) -> String {
        if self.1 < least {
            format!("({})", self.0)
        } else {
            self.0.clone()
        }
    }

    /// The same, as an `Int`.
    fn int(&self, least: Binding) -> String {
        match self.1 {
            Binding::Literal => format!("Int::new({})", self.0),
            _ => self.operand(least),
        }
    }

    fn method(&self, name: &str, arguments: &[Term]) -> Self {
        let arguments: Vec<_> = arguments
            .iter()
            .map(|argument| argument.0.as_str())
            .collect();
        Self(
            format!(
                "{}.{name}({})",
                self.int(Binding::Atom),
                arguments.join(", ")
            ),
            Binding::Atom,
        )
    }

    fn unary(&self, unary: Unary) -> Self {
        match unary {
            Unary::Neg => Self(format!("-{}", self.int(Binding::Atom)), Binding::Prefix),
            Unary::BitNot => Self(format!("!{}", self.int(Binding::Atom)), Binding::Prefix),
            Unary::Not => self.method("equals", &[Self("0".into(), Binding::Literal)]),
            Unary::NextPow2 => self.method("next_pow2", &[]),
        }
    }

    fn binary(binary: Binary, operands: &[Term]) -> Self {
        let method = |name| operands[0].method(name, &operands[1..]);
        let infix = |symbol, binding| {
            let (left, right) = match binding {
                Binding::Sum => (Binding::Sum, Binding::Product),
                Binding::Product => (Binding::Product, Binding::Prefix),
                // Few readers know the precedence of shifts and bit operators, so parenthesise.
                _ => (Binding::Prefix, Binding::Prefix),
            };
            Self(
                format!(
                    "{} {symbol} {}",
                    operands[0].int(left),
                    operands[1].operand(right)
                ),
                binding,
            )
        };
        match binary {
            Binary::Add => infix("+", Binding::Sum),
            Binary::Sub => infix("-", Binding::Sum),
            Binary::Mul => infix("*", Binding::Product),
            Binary::Div => infix("/", Binding::Product),
            Binary::Rem => infix("%", Binding::Product),
            Binary::Shl => infix("<<", Binding::Bits),
            Binary::Shr => infix(">>", Binding::Bits),
            Binary::BitAnd => infix("&", Binding::Bits),
            Binary::BitOr => infix("|", Binding::Bits),
            Binary::BitXor => infix("^", Binding::Bits),
            Binary::Eq => method("equals"),
            Binary::Ne => method("differs"),
            Binary::Lt => method("below"),
            Binary::Le => method("at_most"),
            Binary::Gt => method("above"),
            Binary::Ge => method("at_least"),
            Binary::And => method("and"),
            Binary::Or => method("or"),
            Binary::Min => method("min"),
            Binary::Max => method("max"),
            Binary::CeilDiv => method("ceil_div"),
        }
    }
}

/// The variables of one function, which takes some of `shape`, `config` and `device`.
pub(super) struct Locals<'a> {
    kernel: &'a Kernel<'a>,
    /// In the order of their declarations.
    names: Vec<(Var, String)>,
}

impl<'a> Locals<'a> {
    /// A variable for each name that `exprs` use.
    pub fn new<'e>(kernel: &'a Kernel<'a>, exprs: impl IntoIterator<Item = &'e Expr>) -> Self {
        let plan = kernel.plan;
        let used: Vec<Var> = exprs
            .into_iter()
            .flat_map(|expr| expr.vars(&plan.space.lets))
            .collect();
        let space = &plan.space;
        let shape = (0..)
            .map(Var::Shape)
            .zip(space.shape_fields.iter().map(String::as_str));
        let params = (0..)
            .map(Var::Param)
            .zip(space.params.iter().map(|param| &*param.name));
        let lets = (0..)
            .map(Var::Let)
            .zip(space.lets.iter().map(|named| &*named.name));
        let builtin = [
            (Var::Sm, "sm"),
            (Var::SmCount, "sm_count"),
            (Var::MaxShared, "max_shared"),
            (Var::Rank, "rank"),
            (Var::World, "world"),
            (Var::Index, "i"),
        ];
        let mut scope =
            Names::besides(&["shape", "config", "device", "is_inside", "steps", "scalars"]);
        let all = shape.chain(params).chain(builtin).chain(lets);
        let names = all
            .filter(|(var, _)| used.contains(var))
            .map(|(var, name)| (var, scope.lower(name)));
        Self {
            kernel,
            names: names.collect(),
        }
    }

    fn parameter(&self, declaration: &str, needs: impl Fn(Var) -> bool) -> String {
        let used = self.names.iter().any(|&(var, _)| needs(var));
        format!("{}{declaration}", if used { "" } else { "_" })
    }

    pub fn shape_parameter(&self) -> String {
        self.parameter("shape: Shape", |var| matches!(var, Var::Shape(_)))
    }

    /// The shape, the config and the device.
    pub fn all_parameters(&self) -> [String; 3] {
        [
            self.shape_parameter(),
            self.config_parameter(),
            self.device_parameter(),
        ]
    }

    pub fn config_parameter(&self) -> String {
        self.parameter("config: &Config", |var| matches!(var, Var::Param(_)))
    }

    pub fn device_parameter(&self) -> String {
        self.parameter("device: &rt::Device", |var| {
            matches!(
                var,
                Var::Sm | Var::SmCount | Var::MaxShared | Var::Rank | Var::World
            )
        })
    }

    /// A `let` statement for each variable.
    pub fn declare(&self, out: &mut Writer) {
        let (kernel, plan) = (self.kernel, self.kernel.plan);
        for (var, name) in &self.names {
            let value: Code = match *var {
                Var::Shape(index) => {
                    format!("Int::from(shape.{})", kernel.shape_fields[index]).into()
                }
                Var::Param(index) => {
                    let field = format!("config.{}", kernel.config_fields[index]);
                    match &plan.space.params[index].values {
                        Values::Strings(values) => {
                            let values = Code::slice(values.iter().map(|value| string(value)));
                            Code::call("rt::position", [values, field.into()])
                        }
                        Values::Ints(_) | Values::Bools(_) => format!("Int::from({field})").into(),
                    }
                }
                Var::Sm => "Int::new(device.sm.into())".into(),
                Var::SmCount => "Int::new(device.sm_count.into())".into(),
                Var::MaxShared => "Int::new(device.max_shared.into())".into(),
                Var::Rank => "Int::new(device.ranks.own.into())".into(),
                Var::World => "Int::new(device.ranks.world.into())".into(),
                Var::Index => unreachable!("only a `fill` has `i`"),
                Var::Let(index) => {
                    out.line(format!("// {}", quoted(&plan.space.lets[index].expr.text)));
                    self.int(&plan.space.lets[index].expr).into()
                }
            };
            out.assign(format!("let {name}"), value);
        }
    }

    /// `expr` as an `Int`.
    pub fn int(&self, expr: &Expr) -> String {
        let term = expr.fold(|op, operands: &[Term]| match op {
            Op::Const(value) => Term(number(value), Binding::Literal),
            Op::Var(var) => {
                let local = self.names.iter().find(|(other, _)| *other == var);
                Term(
                    local.expect("`new` saw every expression").1.clone(),
                    Binding::Atom,
                )
            }
            Op::Unary(unary) => operands[0].unary(unary),
            Op::Binary(binary) => Term::binary(binary, operands),
            Op::Select => operands[0].method("select", &operands[1..]),
        });
        term.int(Binding::Bits)
    }

    /// `function("the text", its value)`
    pub fn pass(&self, function: &str, expr: &Expr) -> Code {
        Code::call(function, [string(&expr.text), self.int(expr)])
    }

    /// The same, followed by `?`.
    pub fn check(&self, function: &str, expr: &Expr) -> Code {
        self.pass(function, expr).between("", "?")
    }
}
