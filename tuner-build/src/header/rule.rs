//! The rules of a kernel with ranges, as C.

use tuner_core::expr::Expr;
use tuner_core::plan::Shape;
use tuner_core::rule::Tree;
use tuner_engine::artifacts::DeviceRule;

use super::Kernel;

const INDENT: &str = "    ";

impl Kernel<'_> {
    /// Statements that return the pick of the rule with the number `rule`, where it serves `shape`.
    pub(super) fn rules(&self) -> String {
        let statement = |(number, rule): (usize, &DeviceRule)| {
            let served = rule.rule.same_as_inside.as_ref();
            let served = self.holds(served.unwrap_or(&rule.rule.inside));
            let body = self.tree(rule, &rule.rule.tree, 2);
            format!("    if (rule == {number} && {served}) {{\n{body}    }}\n")
        };
        let rules = self.artifacts.rules.iter().enumerate();
        rules.map(statement).collect()
    }

    fn tree(&self, rule: &DeviceRule, node: &Tree<Expr, Shape>, depth: usize) -> String {
        let indent = INDENT.repeat(depth);
        let pick = match node {
            Tree::Default => "TUNED__DEFAULT".into(),
            Tree::Winner(shape) => (self.artifacts.leaf(rule, shape))
                .map_or("TUNED__DEFAULT".into(), |index| index.to_string()),
            Tree::If(test, then, otherwise) => {
                let (test, then) = (self.holds(test), self.tree(rule, then, depth + 1));
                let otherwise = self.tree(rule, otherwise, depth);
                return format!("{indent}if ({test}) {{\n{then}{indent}}}\n{otherwise}");
            }
        };
        format!("{indent}return {pick};\n")
    }

    /// Whether `test` has a value, and that is not 0.
    fn holds(&self, test: &Expr) -> String {
        format!("(ok = true, {} != 0 && ok)", self.expression(test))
    }
}
