//! The rule of a kernel with ranges, as one function of `if` and `else` for each device.

use tuner_core::expr::{Binary, Expr, Op, Var};
use tuner_core::plan::Shape;
use tuner_core::rule::Tree;
use tuner_engine::artifacts::DeviceRule;

use super::Kernel;
use super::expression::Locals;
use super::layout::{Code, Writer};
use super::names::Names;
use super::shared::Shared;
use super::text::{number, quoted, string};

/// A condition that is longer gets a line for each part.
const CONDITION_WIDTH: usize = 64;

const ALLOWED_LINTS: &str = "\
#[allow(
    clippy::absurd_extreme_comparisons, clippy::complexity, clippy::if_same_then_else,
    clippy::ifs_same_cond, clippy::impossible_comparisons, clippy::nonminimal_bool,
    clippy::overly_complex_bool_expr, clippy::redundant_comparisons, clippy::style,
    unused_comparisons, unused_variables
)]";

pub(super) fn write<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let (mut names, mut entries) = (Names::default(), Vec::new());
    for rule in &kernel.artifacts.rules {
        let device = shared.device(&rule.device);
        let name = names.lower(&format!("rule_for_{device}"));
        function(out, kernel, rule, &name);
        let digest = kernel.artifacts.rule_digest(kernel.plan, rule);
        let fields = [
            ("device", format!("&shared::{device}")),
            ("digest", string(&digest)),
            ("pick", format!("&{name}")),
        ];
        entries.push(Code::record("rt::Rule", fields));
    }
    if !entries.is_empty() {
        out.gap();
        out.assign("const RULES: &[rt::Rule<Shape>]", Code::slice(entries));
    }
}

fn function(out: &mut Writer, kernel: &Kernel, device_rule: &DeviceRule, name: &str) {
    let (rule, device) = (&device_rule.rule, quoted(&device_rule.device.name));
    let served = rule.same_as_inside.as_ref().unwrap_or(&rule.inside);
    let head = |shape| format!("fn {name}({shape}: Shape) -> Option<rt::Pick>");
    if served.as_constant() == Some(0) {
        out.paragraph(format!(
            "/// On {device}, only the shapes in [`WINNERS`] were tuned."
        ));
        return out.block(head("_"), |out| out.line("None"));
    }
    let mut tests = vec![rule.inside.clone(), served.clone()];
    let mut collect = |test: &Expr| {
        tests.push(test.clone());
        Some(())
    };
    rule.tree.try_map(&mut collect, &mut |_| Some(()));
    let parts = tests.iter().flat_map(conjuncts);
    let checked = Vec::from_iter(parts.filter(|part| plain(kernel, part).is_none()));
    let function = Function {
        kernel,
        rule: device_rule,
        locals: Locals::new(kernel, &checked),
    };
    out.paragraph(format!(
        "/// What runs on {device}: a winner, by its index in [`WINNERS`], or the default.\n\
         /// The default also runs where the winner is not valid.\n{ALLOWED_LINTS}"
    ));
    out.block(head("shape"), |out| {
        function.locals.declare(out);
        function.comment(out, &rule.inside);
        out.line(format!(
            "let is_inside = {};",
            function.condition(&rule.inside)
        ));
        let is_outside = match &rule.same_as_inside {
            Some(test) if test.as_constant().is_some() => None,
            Some(test) => Some(format!("!({})", function.condition(test))),
            None => Some("!is_inside".into()),
        };
        if let Some(is_outside) = is_outside {
            out.line(format!("if {is_outside} {{\n    return None;\n}}"));
        }
        out.line("let pick = |winner| Some(rt::Pick { winner, is_inside });");
        function.tree(out, &rule.tree);
    });
}

struct Function<'a> {
    kernel: &'a Kernel<'a>,
    rule: &'a DeviceRule,
    locals: Locals<'a>,
}

impl Function<'_> {
    fn tree(&self, out: &mut Writer, mut node: &Tree<Expr, Shape>) {
        if !matches!(node, Tree::If(..)) {
            return self.leaf(out, node.walk(|_| true));
        }
        let mut start = "if";
        while let Tree::If(test, then, otherwise) = node {
            out.line(format!("{start} {} {{", self.condition(test)));
            out.indent(|out| {
                self.comment(out, test);
                self.tree(out, then);
            });
            (start, node) = ("} else if", otherwise);
        }
        out.block("} else", |out| self.tree(out, node));
    }

    fn leaf(&self, out: &mut Writer, shape: Option<&Shape>) {
        let (plan, artifacts) = (self.kernel.plan, self.kernel.artifacts);
        out.line(match shape.map(|shape| artifacts.leaf(self.rule, shape)) {
            None => "pick(None) // The default.".into(),
            Some(None) => "pick(Some(rt::LOST)) // This winner may no longer run.".into(),
            Some(Some(index)) => {
                let config = plan.describe_config(&artifacts.winners[index].config);
                format!("pick(Some({index})) // {}", quoted(&config))
            }
        });
    }

    /// Says `test` as tuner.toml would, unless its code is as plain.
    fn comment(&self, out: &mut Writer, test: &Expr) {
        if plain(self.kernel, test).is_none() {
            out.line(format!("// Where {}.", quoted(&test.text)));
        }
    }

    /// `test` as a `bool`.
    fn condition(&self, test: &Expr) -> String {
        let parts = conjuncts(test);
        let code = |part: &Expr| match plain(self.kernel, part) {
            Some(Plain::Any(code)) if parts.len() > 1 => format!("({code})"),
            Some(Plain::Any(code) | Plain::Test(code)) => code,
            Some(Plain::Number(value)) => (value != 0).to_string(),
            _ => format!("Int::holds({})", self.locals.int(part)),
        };
        let codes: Vec<_> = parts.iter().map(code).collect();
        match codes.join(" && ") {
            line if line.len() <= CONDITION_WIDTH => line,
            _ => codes.join("\n    && "),
        }
    }
}

/// The tests that must all hold for `test` to hold. They have no text.
fn conjuncts(test: &Expr) -> Vec<Expr> {
    type Parts = (Vec<Op>, Vec<Vec<Op>>);
    let (_, parts) = test.fold(|op, operands: &[Parts]| {
        let ops = operands.iter().flat_map(|(ops, _)| ops.iter().copied());
        let ops: Vec<_> = ops.chain([op]).collect();
        let parts = match op {
            Op::Binary(Binary::And) => [&operands[0].1[..], &operands[1].1].concat(),
            _ => vec![ops.clone()],
        };
        (ops, parts)
    });
    let text = String::new;
    (parts.into_iter().map(|ops| Expr { text: text(), ops })).collect()
}

/// Code on `usize` that cannot overflow or divide by zero.
#[derive(Clone)]
enum Plain {
    Number(i64),
    Size(String),
    Test(String),
    /// A test whose outermost operator is `||`.
    Any(String),
}

/// `test` with plain operators, if it only compares fields and their remainders with numbers.
fn plain(kernel: &Kernel, test: &Expr) -> Option<Plain> {
    use Plain::{Any, Number, Size, Test};
    let binary = |binary, a: Plain, b: Plain| {
        let in_and = |part| match part {
            Test(code) => Some(code),
            Any(code) => Some(format!("({code})")),
            _ => None,
        };
        Some(match (a, binary, b) {
            (Size(a), Binary::Rem, Number(b @ 2..)) => Size(format!("{a} % {}", number(b))),
            (Size(a), Binary::Eq, Number(b @ 0..)) => Test(format!("{a} == {}", number(b))),
            (Size(a), Binary::Le, Number(b @ 0..)) => Test(format!("{a} <= {}", number(b))),
            (Size(a), Binary::Ge, Number(b @ 0..)) => Test(format!("{a} >= {}", number(b))),
            (a, Binary::And, b) => Test(format!("{} && {}", in_and(a)?, in_and(b)?)),
            (Test(a) | Any(a), Binary::Or, Test(b) | Any(b)) => {
                let space = if b.contains("&&") { "\n    " } else { " " };
                Any(format!("{a}{space}|| {b}"))
            }
            _ => return None,
        })
    };
    let code = test.fold(|op, operands: &[Option<Plain>]| match (op, operands) {
        (Op::Const(value), _) => Some(Number(value)),
        (Op::Var(Var::Shape(at)), _) => Some(Size(format!("shape.{}", kernel.shape_fields[at]))),
        (Op::Binary(op), [a, b]) => binary(op, a.clone()?, b.clone()?),
        _ => None,
    });
    code.filter(|it| !matches!(it, Size(_)))
}
