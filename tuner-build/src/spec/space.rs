//! What every tunable table has: shapes, parameters, `let`s and constraints.

use std::collections::BTreeSet;

use tuner_core::error::Place;
use tuner_core::expr::{Expr, Let, Op, Var};
use tuner_core::plan::{Param, Shape, Space, Values};

use super::expression::{self, FUNCTIONS};
use super::names::{RustNames, identifier};
use super::node::{Node, Value};
use super::problem::{Parsed, Problem, Span, limit, suggest};
use super::shapes;

/// The keys that [`SpaceTable::read`] reads.
pub(super) const KEYS: [&str; 4] = ["shapes", "params", "let", "constraints"];

const MAX_PARAMS: usize = 64;
const MAX_VALUES: usize = 4096;
const MAX_LETS: usize = 128;
const MAX_CONSTRAINTS: usize = 256;

const BUILT_IN: [(&str, Var); 4] = [
    ("sm", Var::Sm),
    ("sm_count", Var::SmCount),
    ("max_shared", Var::MaxShared),
    ("i", Var::Index),
];

/// The names that only a kernel with `group = true` has.
const GROUP_NAMES: [(&str, Var); 2] = [("rank", Var::Rank), ("world", Var::World)];

/// Where the parts of a table stand in the file.
pub(super) type Places = Vec<(Place, Span)>;

/// Which names an expression may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Uses {
    /// Parameters, the shape and the device.
    All,
    /// The shape and the device.
    Instance,
    /// The shape, the device and `i`.
    Element,
    /// Parameters alone.
    Params,
}

impl Uses {
    /// Why `var` is out of reach, if it is.
    fn objection(self, var: Var) -> Option<&'static str> {
        match (self, var) {
            (_, Var::Let(_)) | (Self::Element, Var::Index) => None,
            (_, Var::Index) => {
                Some("`i` is the index of an element, so only a fill's `expr` has it")
            }
            (Self::All | Self::Params, Var::Param(_)) => None,
            (_, Var::Param(_)) => Some(
                "this is the same for every config, so it may use the shape and the device but no parameter",
            ),
            (Self::Params, _) => Some(
                "shapes and devices share compiles, so this may use only parameters; pass a size as an argument",
            ),
            _ => None,
        }
    }
}

/// The configs and shapes of one table, and the names that its expressions see.
#[derive(Clone)]
pub(super) struct SpaceTable {
    pub shape_fields: Vec<String>,
    pub shapes: Vec<Shape>,
    /// None is yet a macro.
    pub params: Vec<Param>,
    pub lets: Vec<Let>,
    pub constraints: Vec<Expr>,
    pub group: bool,
}

impl SpaceTable {
    /// Reads [`KEYS`] of `owner`. A parameter may also have `param_keys`, which the caller reads.
    pub fn read(owner: &Node, param_keys: &[&str], places: &mut Places) -> Parsed<Self> {
        let (fields, shapes) = shapes::read(owner)?;
        let (params, lets) = (owner.entries_of("params")?, owner.entries_of("let")?);
        let constraints = owner.items_of("constraints");
        limit(&owner.key_span, params.len(), MAX_PARAMS, "parameters")?;
        limit(&owner.key_span, lets.len(), MAX_LETS, "`let`s")?;
        limit(
            &owner.key_span,
            constraints.len(),
            MAX_CONSTRAINTS,
            "constraints",
        )?;
        RustNames::check(params)?;
        let group = owner.optional("group", Node::boolean)?.unwrap_or(false);
        check_distinct(
            group,
            [
                ("shape field", fields),
                ("parameter", params),
                ("`let`", lets),
            ],
        )?;

        let mut space = Self {
            shape_fields: fields.iter().map(|field| field.key.clone()).collect(),
            shapes,
            params: Vec::new(),
            lets: Vec::new(),
            constraints: Vec::new(),
            group,
        };
        for table in params {
            if table.entries().is_err() {
                return Err(table.mismatch("a table, as in `{ values = [64, 128], default = 64 }`"));
            }
            table.only(&[&["values", "default"], param_keys].concat())?;
            space.params.push(Param {
                name: table.key.clone(),
                values: values(table.require("values", "[64, 128]")?)?,
                default: Expr::constant(0),
                define: false,
            });
        }
        space.read_lets(lets)?;
        for (index, table) in params.iter().enumerate() {
            let param = &space.params[index];
            let node = table.require("default", &spell(param, param.codes()[0]))?;
            space.params[index].default = space.default(param, node)?;
            space.check_unanimous(&space.params[index].default, node)?;
            places.push((Place::Default(index), node.span.clone()));
        }
        for (index, node) in constraints.iter().enumerate() {
            space.constraints.push(space.expr(node, Uses::All)?);
            space.check_unanimous(&space.constraints[index], node)?;
            places.push((Place::Constraint(index), node.span.clone()));
        }
        Ok(space)
    }

    /// The space that it describes.
    pub fn space(&self) -> Space {
        let Self {
            shape_fields,
            shapes,
            params,
            lets,
            constraints,
            ..
        } = self.clone();
        Space {
            shape_fields,
            shapes,
            params,
            lets,
            constraints,
        }
    }

    /// Every name, with what it stands for.
    pub fn names(&self) -> impl Iterator<Item = (&str, Var)> {
        let params = self.params.iter().enumerate();
        let fields = self.shape_fields.iter().enumerate();
        let lets = self.lets.iter().enumerate();
        (params.map(|(index, param)| (&*param.name, Var::Param(index))))
            .chain(fields.map(|(index, name)| (&**name, Var::Shape(index))))
            .chain(lets.map(|(index, named)| (&*named.name, Var::Let(index))))
            .chain(BUILT_IN)
            .chain(GROUP_NAMES.into_iter().filter(|_| self.group))
    }

    /// Refuses `rank` in an expression that decides which config runs.
    fn check_unanimous(&self, expr: &Expr, node: &Node) -> Parsed<()> {
        if expr.vars(&self.lets).contains(&Var::Rank) {
            let help = "all ranks run one config, so defaults and constraints may use `world` but not `rank`";
            return Err(node.problem("this depends on `rank`", help));
        }
        Ok(())
    }

    /// Parses an expression that may use `uses`.
    pub fn expr(&self, node: &Node, uses: Uses) -> Parsed<Expr> {
        expression::parse(node, &self.params, &|name, span| {
            self.resolve(name, span, uses)
        })
    }

    /// What `name` stands for, if `uses` allows it and all that it depends on.
    pub fn resolve(&self, name: &str, span: &Span, uses: Uses) -> Parsed<Var> {
        let Some((_, var)) = self.names().find(|(known, _)| *known == name) else {
            let names = self
                .names()
                .filter(|(_, var)| uses.objection(*var).is_none());
            let known: Vec<&str> = names.map(|(name, _)| name).collect();
            let mut problem = Problem::unknown(span, "name", name, &known);
            if GROUP_NAMES.iter().any(|(known, _)| *known == name) {
                problem.help = "only a kernel with `group = true` has it".into();
            }
            return Err(problem);
        };
        if let Some(help) = uses.objection(var) {
            return Err(Problem::new(
                span,
                format!("`{name}` cannot be used here"),
                help,
            ));
        }
        // A `let` may itself use `Uses::All`, so only narrower uses need to look inside it.
        if let Var::Let(index) = var
            && uses != Uses::All
        {
            let used = self.lets[index].expr.vars(&self.lets);
            for (inner, var) in self.names().filter(|(_, var)| used.contains(var)) {
                if let Some(help) = uses.objection(var) {
                    let message =
                        format!("`{name}` depends on `{inner}`, so it cannot be used here");
                    return Err(Problem::new(span, message, help));
                }
            }
        }
        Ok(var)
    }

    /// Reads the `let`s, and puts each after those that it uses.
    fn read_lets(&mut self, nodes: &[Node]) -> Parsed<()> {
        let unread = |node: &Node| Let {
            name: node.key.clone(),
            expr: Expr::constant(0),
        };
        self.lets = nodes.iter().map(unread).collect();
        let exprs = nodes.iter().map(|node| self.expr(node, Uses::All));
        let exprs = exprs.collect::<Parsed<Vec<_>>>()?;

        let mut order = Vec::new();
        for index in 0..nodes.len() {
            place_let(index, &exprs, &mut Vec::new(), &mut order).map_err(|cycle| {
                let names: Vec<&str> = cycle.iter().map(|&index| &*nodes[index].key).collect();
                nodes[cycle[0]].problem(
                    format!("`{}` depends on itself", names[0]),
                    format!("break the cycle {} -> {}", names.join(" -> "), names[0]),
                )
            })?;
        }
        let mut position = vec![0; order.len()];
        for (new, &old) in order.iter().enumerate() {
            position[old] = new;
            let (name, mut expr) = (nodes[old].key.clone(), exprs[old].clone());
            for op in &mut expr.ops {
                if let Op::Var(Var::Let(index)) = op {
                    *index = position[*index];
                }
            }
            self.lets[new] = Let { name, expr };
        }
        Ok(())
    }

    fn default(&self, param: &Param, node: &Node) -> Parsed<Expr> {
        let outside = |shown: &str, help| {
            let name = &param.name;
            node.problem(
                format!("the default of `{name}`, {shown}, is not in its `values`"),
                help,
            )
        };
        let expr = match &param.values {
            Values::Ints(_) if matches!(node.value, Value::Bool(_)) => {
                return Err(node.mismatch("an integer, like those in `values`"));
            }
            Values::Ints(_) => self.expr(node, Uses::Instance)?,
            Values::Bools(_) => Expr::constant(node.boolean()?.into()),
            Values::Strings(values) => {
                let text = node.text()?;
                let known: Vec<&str> = values.iter().map(String::as_str).collect();
                let index = known.iter().position(|&value| value == text);
                let index =
                    index.ok_or_else(|| outside(&format!("{text:?}"), suggest(text, &known)))?;
                Expr::constant(index as i64)
            }
        };
        match expr.as_constant() {
            Some(code) if !param.codes().contains(&code) => {
                let shown = spell(param, code);
                Err(outside(
                    &shown,
                    format!("add {shown} to `values`, or pick one of them"),
                ))
            }
            _ => Ok(expr),
        }
    }
}

/// A parameter's value in TOML.
fn spell(param: &Param, code: i64) -> String {
    match param.values {
        Values::Strings(_) => format!("{:?}", param.value(code).to_string()),
        _ => param.value(code).to_string(),
    }
}

/// Adds `index` to `order` after what it uses, or returns a cycle.
fn place_let(
    index: usize,
    exprs: &[Expr],
    path: &mut Vec<usize>,
    order: &mut Vec<usize>,
) -> Result<(), Vec<usize>> {
    if order.contains(&index) {
        return Ok(());
    }
    if let Some(start) = path.iter().position(|&open| open == index) {
        return Err(path.split_off(start));
    }
    path.push(index);
    for op in &exprs[index].ops {
        if let Op::Var(Var::Let(used)) = *op {
            place_let(used, exprs, path, order)?;
        }
    }
    path.pop();
    order.push(index);
    Ok(())
}

/// Checks that no name in an expression can mean two things.
fn check_distinct(in_group: bool, groups: [(&str, &[Node]); 3]) -> Parsed<()> {
    let built_in = (BUILT_IN.iter().map(|(name, _)| *name))
        .chain(
            GROUP_NAMES
                .map(|(name, _)| name)
                .into_iter()
                .filter(|_| in_group),
        )
        .chain(FUNCTIONS.map(|(name, _)| name))
        .chain(["true", "false"]);
    let mut taken: Vec<_> = built_in.map(|name| (name, "built-in name")).collect();
    for (kind, nodes) in groups {
        for node in nodes {
            identifier(&node.key, &node.key_span)?;
            if let Some((name, other)) = taken.iter().find(|(name, _)| *name == node.key) {
                let message = format!("the {kind} `{name}` clashes with the {other} `{name}`");
                return Err(Problem::new(
                    &node.key_span,
                    message,
                    format!("rename the {kind}"),
                ));
            }
            taken.push((&node.key, kind));
        }
    }
    Ok(())
}

fn values(node: &Node) -> Parsed<Values> {
    let items = node.list()?;
    limit(&node.span, items.len(), MAX_VALUES, "values")?;
    let Some(first) = items.first() else {
        return Err(node.problem("`values` is empty", "list at least one value"));
    };
    let kind = |item: &Node| std::mem::discriminant(&item.value);
    if let Some(other) = items.iter().find(|item| kind(item) != kind(first)) {
        return Err(other.mismatch("the type of the first value: a parameter has one type"));
    }
    match first.value {
        Value::Int(_) => distinct(items, |item| item.integer(i64::MIN, i64::MAX)).map(Values::Ints),
        Value::Bool(_) => distinct(items, Node::boolean).map(Values::Bools),
        Value::Text(..) => distinct(items, macro_text).map(Values::Strings),
        _ => Err(first.mismatch("integers, booleans or strings; write a float as \"0.5f\"")),
    }
}

/// The values in order, each once.
fn distinct<T: Ord + Clone>(items: &[Node], read: impl Fn(&Node) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut values = items.iter().map(read).collect::<Parsed<Vec<_>>>()?;
    let mut seen = BTreeSet::new();
    values.retain(|value| seen.insert(value.clone()));
    Ok(values)
}

/// A string that cannot reach past its `#define` line.
fn macro_text(node: &Node) -> Parsed<String> {
    let text = node.text()?;
    if text.contains(|c: char| c.is_control() && c != '\t') || text.trim_end().ends_with('\\') {
        return Err(node.problem(
            "a value holds a line break or control character, or ends in a backslash",
            "it becomes the text of a macro, so keep it to one plain line",
        ));
    }
    Ok(text.to_owned())
}
