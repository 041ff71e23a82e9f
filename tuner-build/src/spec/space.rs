//! What every tunable table has: shapes, parameters, `let`s and constraints.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tuner_core::error::Place;
use tuner_core::expr::{Binary, Expr, Let, Op, Var};
use tuner_core::plan::{Param, Space, Values};

use super::expression::{self, FUNCTIONS};
use super::fields;
use super::files::Files;
use super::names::{RustNames, identifier};
use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem, Span, suggest};
use super::shape_files::FileShapes;
use super::shapes::{self, FileReader};

/// The keys that [`SpaceTable::read`] reads.
pub(super) const KEYS: [&str; 4] = ["shapes", "params", "let", "constraints"];

const MAX_PARAMS: Limit = Limit(64, "parameters");
const MAX_VALUES: Limit = Limit(4096, "values");
const MAX_LETS: Limit = Limit(128, "`let`s");
const MAX_CONSTANT_OPS: Limit = Limit(4096, "operations in a constant, with those that it names");
const MAX_CONSTRAINTS: Limit = Limit(256, "constraints");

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
    /// Why `var` may not be used, or `None` if it may.
    fn why_forbidden(self, var: Var) -> Option<&'static str> {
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
pub(super) struct SpaceTable {
    /// No parameter has `define` set yet.
    pub space: Space,
    /// They are not in `space` yet.
    pub from_files: FileShapes,
    pub group: bool,
    /// Likely mistakes in the expressions that were parsed so far.
    pub warnings: RefCell<Vec<Problem>>,
}

impl SpaceTable {
    /// Reads [`KEYS`] of `owner`. A parameter may also have `param_keys`, which the caller reads.
    /// Only with `files`, and a list for the warnings about them, may `shapes` name a file.
    pub fn read(
        owner: &Node,
        param_keys: &[&str],
        constants: &[Let],
        places: &mut Places,
        files: Option<(&mut Files, &mut Vec<Problem>)>,
    ) -> Parsed<Self> {
        let group = owner.optional("group", Node::boolean)?.unwrap_or(false);
        let reader = files.map(|(files, warnings)| FileReader {
            files,
            warnings,
            undefined: {
                let mut defined: Vec<&str> = built_in_names(group);
                defined.extend(constants.iter().map(|it| it.name.as_str()));
                fields::undefined_names(owner, &defined)
            },
        });
        let shapes = shapes::read(owner, reader)?;
        let fields = &shapes.fields[..];
        let (params, lets) = (owner.entries_of("params")?, owner.entries_of("let")?);
        let constraints = owner.items_of("constraints");
        MAX_PARAMS.check(&owner.key_span, params.len())?;
        MAX_LETS.check(&owner.key_span, lets.len())?;
        MAX_CONSTRAINTS.check(&owner.key_span, constraints.len())?;
        RustNames::check(params)?;
        let names = [
            ("shape field", fields),
            ("parameter", params),
            ("`let`", lets),
        ];
        check_distinct(group, names)?;

        let mut space = Space {
            shape_fields: fields.iter().map(|field| field.key.clone()).collect(),
            ranges: shapes.ranges,
            shapes: shapes.known,
            awaits_shapes: false,
            params: Vec::new(),
            lets: Vec::new(),
            constraints: Vec::new(),
        };
        for table in params {
            table.expect_table("a table, as in `{ values = [64, 128], default = 64 }`")?;
            table.only(&[&["values", "default"], param_keys].concat())?;
            space.params.push(Param {
                name: table.key.clone(),
                values: values(table.require("values", "[64, 128]")?)?,
                default: Expr::constant(0),
                define: false,
                overrides: false,
            });
        }
        let mut this = Self {
            space,
            from_files: shapes.from_files,
            group,
            warnings: RefCell::default(),
        };
        // Its own names hide constants, and the rest would only slow its expressions down.
        let own = [fields, params, lets].into_iter().flatten();
        let is_needed =
            |it: &&Let| own.clone().all(|node| node.key != it.name) && owner.mentions(&it.name);
        this.read_lets(lets, constants.iter().filter(is_needed).cloned().collect())?;
        for (index, table) in params.iter().enumerate() {
            let param = &this.space.params[index];
            let node = table.require("default", &spell(param, param.codes()[0]))?;
            let default = this.refuse_rank(this.default(param, node)?, node)?;
            this.refuse_same_across(&default, node)?;
            this.space.params[index].default = default;
            places.push((Place::Default(index), node.span.clone()));
        }
        for (index, node) in constraints.iter().enumerate() {
            let constraint = this.refuse_rank(this.expr(node, Uses::All)?, node)?;
            this.space.constraints.push(constraint);
            places.push((Place::Constraint(index), node.span.clone()));
        }
        Ok(this)
    }

    /// Every name, with what it stands for.
    pub fn names(&self) -> impl Iterator<Item = (&str, Var)> {
        let params = self.space.params.iter().enumerate();
        let fields = self.space.shape_fields.iter().enumerate();
        let lets = self.space.lets.iter().enumerate();
        (params.map(|(index, param)| (&*param.name, Var::Param(index))))
            .chain(fields.map(|(index, name)| (&**name, Var::Shape(index))))
            .chain(lets.map(|(index, named)| (&*named.name, Var::Let(index))))
            .chain(BUILT_IN)
            .chain(GROUP_NAMES.into_iter().filter(|_| self.group))
    }

    /// Refuses `rank` in an expression that decides which config runs.
    fn refuse_rank(&self, expr: Expr, node: &Node) -> Parsed<Expr> {
        if expr.vars(&self.space.lets).contains(&Var::Rank) {
            let help = "all ranks run one config, so defaults and constraints may use `world` but not `rank`";
            return Err(node.problem("this depends on `rank`", help));
        }
        Ok(expr)
    }

    /// Refuses a default that changes with a field of `same_across`.
    fn refuse_same_across(&self, default: &Expr, node: &Node) -> Parsed<()> {
        let used = default.vars(&self.space.lets);
        let mut fields = self.space.ranges.iter().flat_map(|it| &it.same_across);
        let Some(&field) = fields.find(|&&field| used.contains(&Var::Shape(field))) else {
            return Ok(());
        };
        let name = &self.space.shape_fields[field];
        Err(node.problem(
            format!("this default depends on `{name}`, which is in `same_across`"),
            format!("one config must run at every `{name}`, so give a default that suits them all"),
        ))
    }

    /// Parses an expression that may use `uses`.
    pub fn expr(&self, node: &Node, uses: Uses) -> Parsed<Expr> {
        self.parse(node, uses, None)
    }

    fn parse(&self, node: &Node, uses: Uses, default_of: Option<&Param>) -> Parsed<Expr> {
        let resolve = |name: &str, span: &Span| self.resolve(name, span, uses);
        let warnings = &mut self.warnings.borrow_mut();
        expression::parse(node, &self.space.params, default_of, &resolve, warnings)
    }

    /// What `name` stands for, if `uses` allows it and all that it depends on.
    pub fn resolve(&self, name: &str, span: &Span, uses: Uses) -> Parsed<Var> {
        let Some((_, var)) = self.names().find(|(known, _)| *known == name) else {
            let usable = self.names().filter(|it| uses.why_forbidden(it.1).is_none());
            let known: Vec<&str> = usable.map(|(name, _)| name).collect();
            let mut problem = Problem::unknown(span, "name", name, &known);
            if GROUP_NAMES.iter().any(|(known, _)| *known == name) {
                problem.help = "only a kernel with `group = true` has it".into();
            } else if self
                .space
                .shape_fields
                .starts_with(&["from".into(), "to".into()])
            {
                problem.help = format!(
                    "a range belongs to a field, as in `shapes = {{ {name} = {{ from = 1, to = 4096 }} }}`"
                );
            } else if let [file, ..] = &self.from_files.files[..] {
                problem.message += &format!(" (`{}` has no such column)", file.name());
            }
            return Err(problem);
        };
        if let Some(help) = uses.why_forbidden(var) {
            let message = format!("`{name}` cannot be used here");
            return Err(Problem::new(span, message, help));
        }
        // A `let` may itself use `Uses::All`, so only narrower uses need to look inside it.
        if let Var::Let(index) = var
            && uses != Uses::All
        {
            let used = self.space.lets[index].expr.vars(&self.space.lets);
            for (inner, var) in self.names().filter(|(_, var)| used.contains(var)) {
                if let Some(help) = uses.why_forbidden(var) {
                    let message =
                        format!("`{name}` depends on `{inner}`, so it cannot be used here");
                    return Err(Problem::new(span, message, help));
                }
            }
        }
        Ok(var)
    }

    /// Reads the `let`s, and puts each after those that it uses, among them the `constants`.
    fn read_lets(&mut self, nodes: &[Node], constants: Vec<Let>) -> Parsed<()> {
        let unread = |node: &Node| Let {
            name: node.key.clone(),
            expr: Expr::constant(0),
        };
        self.space.lets = nodes.iter().map(unread).chain(constants.clone()).collect();
        let names = Vec::from_iter(self.space.lets.iter().map(|it| it.name.clone()));
        let exprs = nodes.iter().map(|node| self.expr(node, Uses::All));
        let exprs = exprs.chain(constants.into_iter().map(|it| Ok(it.expr)));
        let exprs = exprs.collect::<Parsed<Vec<_>>>()?;

        let mut order = Vec::new();
        for index in 0..exprs.len() {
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
            let (name, mut expr) = (names[old].clone(), exprs[old].clone());
            for op in &mut expr.ops {
                if let Op::Var(Var::Let(index)) = op {
                    *index = position[*index];
                }
            }
            self.space.lets[new] = Let { name, expr };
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
            Values::Bools(_) if node.text().is_ok() => {
                let mut expr = self.expr(node, Uses::Instance)?;
                expr.ops.extend([Op::Const(0), Op::Binary(Binary::Ne)]);
                expr
            }
            Values::Bools(_) => Expr::constant(node.boolean()?.into()),
            Values::Strings(values)
                if node
                    .text()
                    .is_ok_and(|it| it.contains('?') && values.iter().all(|value| value != it)) =>
            {
                self.parse(node, Uses::Instance, Some(param))?
            }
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
                let help = format!("add {shown} to `values`, or pick one of them");
                Err(outside(&shown, help))
            }
            _ => Ok(expr),
        }
    }
}

/// The `[let]` table of `spec`. None of them names another, so that a kernel can hide any one.
pub(super) fn constants(spec: &Node) -> Parsed<Vec<Let>> {
    let value = Value::Table(Vec::from_iter(spec.get("let").cloned()));
    let (key, key_span, span) = (spec.key.clone(), spec.key_span.clone(), spec.span.clone());
    let owner = Node {
        key,
        key_span,
        span,
        value,
    };
    let table = SpaceTable::read(&owner, &[], &[], &mut Vec::new(), None).map_err(|problem| {
        match problem.message.starts_with("unknown name") && !problem.help.starts_with("did you") {
            true => problem.with_help("`[let]` has constants; what uses a shape or a parameter belongs in a kernel's own `let`"),
            false => problem,
        }
    })?;
    let mut constants = Vec::<Let>::new();
    for Let { name, expr } in &table.space.lets {
        let ops = expr.ops.iter().flat_map(|op| match op {
            Op::Var(Var::Let(index)) => &constants[*index].expr.ops[..],
            _ => std::slice::from_ref(op),
        });
        let ops = Vec::from_iter(ops.copied());
        MAX_CONSTANT_OPS.check(&spec.get("let").unwrap_or(spec).key_span, ops.len())?;
        // Keys hold the text, which must therefore change with the constants that it names.
        let text = tuner_core::key::canonical_with(&table.space.lets, expr);
        let (name, expr) = (name.clone(), Expr { text, ops });
        constants.push(Let { name, expr });
    }
    Ok(constants)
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

fn built_in_names(in_group: bool) -> Vec<&'static str> {
    let group_names = GROUP_NAMES.iter().filter(|_| in_group);
    let variables = BUILT_IN.iter().chain(group_names);
    variables
        .map(|(name, _)| *name)
        .chain(FUNCTIONS.map(|(name, _)| name))
        .chain(["true", "false"])
        .collect()
}

/// Checks that no name in an expression can mean two things.
fn check_distinct(in_group: bool, groups: [(&str, &[Node]); 3]) -> Parsed<()> {
    let built_in = built_in_names(in_group).into_iter();
    let mut taken: Vec<_> = built_in.map(|name| (name, "built-in name")).collect();
    for (kind, nodes) in groups {
        for node in nodes {
            identifier(&node.key, &node.key_span)?;
            if let Some((name, other)) = taken.iter().find(|(name, _)| *name == node.key) {
                let message = format!("the {kind} `{name}` clashes with the {other} `{name}`");
                let help = format!("rename the {kind}");
                return Err(Problem::new(&node.key_span, message, help));
            }
            taken.push((&node.key, kind));
        }
    }
    Ok(())
}

fn values(node: &Node) -> Parsed<Values> {
    let items = node.list()?;
    MAX_VALUES.check(&node.span, items.len())?;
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
