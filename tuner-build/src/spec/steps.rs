//! A kernel's steps: its own keys, or the lists `steps`, `reference`, `prepare` and `normalize`.

use tuner_core::error::Place;
use tuner_core::expr::{Binary, Expr, Op};
use tuner_core::plan::{Action, Arg, ArgKind, Element, Kernel, Operand, Piece, Stage, Step};
use tuner_core::source_text::{has_word, is_word_char};

use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem};
use super::snapshot::Snapshot;
use super::space::{Places, SpaceTable, Uses};
use super::{entry, language};

const MAX_STEPS: Limit = Limit(32, "steps");
const MAX_OPERANDS: Limit = Limit(128, "arguments");

/// The keys that say what a step does.
pub(super) const ACTIONS: [&str; 3] = ["entry", "call", "zero"];

/// The keys of a CUDA kernel's launch.
pub(super) const LAUNCH_KEYS: [&str; 5] = ["grid", "block", "cluster", "shared", "cooperative"];

/// The keys of a kernel that belong to its one step, where it has no `steps`.
pub(super) fn own_keys() -> Vec<&'static str> {
    [&ACTIONS[..], &LAUNCH_KEYS, &["when"]].concat()
}

/// The tables of the steps that `kernel` lists for `stage`.
pub(super) fn tables(kernel: &Node, stage: Stage) -> &[Node] {
    match kernel.get(stage.key()) {
        Some(node) if !matches!(node.value, Value::Text(..)) => node.items(),
        _ => &[],
    }
}

/// The tables of all the steps that `kernel` lists.
pub(super) fn all_tables(kernel: &Node) -> impl Iterator<Item = &Node> {
    Stage::ALL.into_iter().flat_map(|it| tables(kernel, it))
}

/// Reads the steps of one variant into its kernel, which has its arguments.
pub(super) struct Reader<'a> {
    pub kernel: &'a mut Kernel,
    pub space: &'a SpaceTable,
    pub snapshot: &'a Snapshot,
    pub places: &'a mut Places,
    /// Where among the arguments the kernel's `args` list the stream, if they do.
    pub stream: Option<usize>,
}

impl Reader<'_> {
    /// `table` is the kernel's.
    pub fn read(mut self, table: &Node) -> Parsed<()> {
        if table.get("steps").is_none() {
            let step = self.step(table, None, None)?;
            self.kernel.steps.push(step);
        } else {
            let help = "move it into the step that it belongs to";
            table.refuse(&own_keys(), "a kernel with `steps`", help)?;
        }
        for stage in Stage::ALL {
            match table.get(stage.key()) {
                Some(name) if matches!(name.value, Value::Text(..)) => self.named(stage, name)?,
                Some(list) => self.listed(stage, list)?,
                None => {}
            }
        }
        let kernel = self.kernel;
        if kernel.code.is_rust() && !kernel.is_cuda {
            language::pass_slices(kernel, table)?;
            let limit = Limit(MAX_OPERANDS.0, "arguments, where a slice counts as two");
            for step in &kernel.steps {
                limit.check(&table.key_span, step.operands.len())?;
            }
        }
        let (first, rest) = (&kernel.steps[0], &kernel.steps[1..]);
        let is_like_first = |step: &Step| step.stage == Stage::Reference && step.place.is_none();
        kernel.is_packed = first.action != Action::Entry
            || first.when.is_some()
            || first.source.is_some()
            || !first.args().eq(0..kernel.args.len())
            || !rest.iter().all(is_like_first);
        skip_unused_scalars(kernel);
        Ok(())
    }

    fn listed(&mut self, stage: Stage, list: &Node) -> Parsed<()> {
        MAX_STEPS.check(&list.span, list.items().len())?;
        if list.items().is_empty() && stage == Stage::Launch {
            return Err(list.problem("`steps` is empty", "list at least one step"));
        }
        for table in list.items() {
            table.expect_table("a step's table, such as `{ entry = \"name\" }`")?;
            table.only(&[&own_keys()[..], &["args", "source"]].concat())?;
            if ACTIONS.iter().all(|key| table.get(key).is_none()) {
                let help = "give it an `entry`, a `call` or a buffer to `zero`";
                return Err(table.problem("this step does nothing", help));
            }
            let place = Place::Step(self.kernel.steps.len());
            self.places.push((place, table.span.clone()));
            let step = Step {
                stage,
                place: Some(place),
                ..self.step(table, table.get("args"), table.get("source"))?
            };
            if stage == Stage::Prepare {
                self.refuse_poisoned(&step, table)?;
            }
            self.kernel.steps.push(step);
        }
        Ok(())
    }

    /// A `reference` that is only a name. It takes the place of the kernel's one function.
    fn named(&mut self, stage: Stage, name: &Node) -> Parsed<()> {
        let example = "[{ entry = \"name\", args = [\"y\", \"x\"] }]";
        if stage != Stage::Reference {
            return Err(name.mismatch(&format!("a list of steps, as in `{example}`")));
        }
        let like = match self.kernel.launched() {
            [only] if only.action != Action::Zero => only.clone(),
            _ if !self.kernel.is_cuda => Step {
                operands: self.all_operands(),
                globals: self.globals_in(None),
                ..Step::default()
            },
            _ => {
                let message = "the kernel has several steps, so a name does not say how to launch its `reference`";
                let help = "write it as a step: `reference = [{ entry = \"name\", grid = 1, block = 256 }]`";
                return Err(name.problem(message, help));
            }
        };
        self.kernel.steps.push(Step {
            stage,
            entry: self.entry(name)?,
            when: None,
            place: None,
            ..like
        });
        Ok(())
    }

    fn step(&mut self, table: &Node, args: Option<&Node>, source: Option<&Node>) -> Parsed<Step> {
        let mut actions = ACTIONS.iter().filter_map(|key| table.get(key));
        let (node, second) = (actions.next(), actions.next());
        if let Some((first, second)) = node.zip(second) {
            let message = format!("a step has both `{}` and `{}`", first.key, second.key);
            return Err(Problem::new(
                &second.key_span,
                message,
                "make them two `steps`",
            ));
        }
        let mut step = Step {
            when: table.optional("when", |node| self.space.expr(node, Uses::All))?,
            ..Step::default()
        };
        match node {
            Some(node) if node.key == "zero" => {
                table.refuse(&LAUNCH_KEYS, "a `zero`", "remove it")?;
                if let Some(extra) = args.or(source) {
                    table.refuse(&[&extra.key], "a `zero`", "remove it")?;
                }
                (step.action, step.operands) = (Action::Zero, self.zero(node)?);
                return Ok(step);
            }
            Some(node) if node.key == "call" && !self.kernel.is_cuda => {
                table.refuse(
                    &["call"],
                    "a host source",
                    "use `entry` for a function on the CPU",
                )?;
            }
            Some(node) if node.key == "call" => {
                let help = "remove it: the function launches its own kernels";
                table.refuse(&LAUNCH_KEYS, "a `call`", help)?;
                step.action = Action::Call;
            }
            _ if self.kernel.is_cuda => self.launch(table, &mut step)?,
            _ => {
                let help = language::help_on_cpu(&self.kernel.code.language);
                table.refuse(&LAUNCH_KEYS, "a host source", help)?;
            }
        }
        step.entry = match node {
            Some(node) => self.entry(node)?,
            None => vec![Piece::Text(table.key.clone())],
        };
        step.source = source.and_then(|node| self.snapshot.other_source(node));
        step.globals = self.globals_in(step.source.as_deref());
        step.operands = match args {
            Some(list) => self.operands(list, step.action)?,
            None => self.all_operands(),
        };
        if args.is_none() && step.action == Action::Call {
            let texts = self.snapshot.included_by(step.source.as_deref());
            let name = step.function_name();
            let last = texts.iter().any(|it| ends_with_stream(it.code(), name));
            let end = last.then_some(usize::MAX);
            if let Some(before) = self.stream.or(end) {
                let at = step.args().take_while(|&arg| arg < before).count();
                step.operands.insert(at, Operand::Stream);
            }
        }
        Ok(step)
    }

    fn entry(&self, node: &Node) -> Parsed<Vec<Piece>> {
        let pieces = entry::read(node, self.space)?;
        if self.kernel.code.is_rust() {
            language::check_rust_entry(node)?;
        }
        Ok(pieces)
    }

    fn launch(&mut self, table: &Node, step: &mut Step) -> Parsed<()> {
        let space = self.space;
        let mut axes = |node: &Node, place: fn(usize) -> Place| {
            let items = node.items();
            if !(1..=3).contains(&items.len()) {
                let message = format!("`{}` has {} axes", node.key, items.len());
                return Err(node.problem(message, "give one to three expressions"));
            }
            // Advice that names one of these places is about the first step that has it.
            let spans = items.iter().map(|item| item.span.clone());
            self.places.extend((0..).map(place).zip(spans));
            items.iter().map(|it| space.expr(it, Uses::All)).collect()
        };
        step.grid = axes(
            table.require("grid", "[\"ceil_div(n, BLOCK)\"]")?,
            Place::Grid,
        )?;
        step.block = axes(table.require("block", "[\"BLOCK\"]")?, Place::Block)?;
        step.cluster =
            (table.optional("cluster", |it| axes(it, Place::Cluster))?).unwrap_or_default();
        step.shared = table.optional("shared", |node| space.expr(node, Uses::All))?;
        step.cooperative = (table.optional("cooperative", Node::boolean)?).unwrap_or(false);
        Ok(())
    }

    /// The arguments that the spec lists, each with its index.
    fn listed_args(&self) -> impl Iterator<Item = (usize, &Arg)> {
        let args = self.kernel.args.iter().enumerate();
        args.filter(|(_, arg)| arg.part_of.is_none())
    }

    fn find(&self, node: &Node, also_known: &[&str]) -> Parsed<(usize, &Arg)> {
        let name = node.text()?;
        self.listed_args().find(|(_, it)| it.name == name).ok_or_else(|| {
            let known = self.listed_args().map(|(_, arg)| arg.name.as_str());
            let known = Vec::from_iter(known.chain(also_known.iter().copied()));
            let problem = Problem::unknown(&node.span, "argument", name, &known);
            match name {
                Arg::STREAM => problem.with_help("only a `call` is given the stream"),
                _ if self.space.names().any(|(known, _)| known == name) => problem.with_help(
                    format!("a step passes only the kernel's `args`: add `{{ name = \"{name}\", type = \"i32\" }}` to those"),
                ),
                _ => problem,
            }
        })
    }

    /// All arguments but the globals, and those that a struct takes.
    fn all_operands(&self) -> Vec<Operand> {
        let is_taken = |index: usize| {
            self.kernel.args.iter().any(|arg| match &arg.kind {
                ArgKind::Built { fields, .. } => fields.iter().any(|it| it.1 == index),
                _ => false,
            })
        };
        let passed =
            (self.listed_args()).filter(|&(index, arg)| !arg.is_global() && !is_taken(index));
        passed.map(|(index, _)| Operand::Arg(index)).collect()
    }

    fn operands(&self, list: &Node, action: Action) -> Parsed<Vec<Operand>> {
        MAX_OPERANDS.check(&list.span, list.list()?.len())?;
        let stream = &[Arg::STREAM][..usize::from(action == Action::Call)];
        let operand = |node: &Node| {
            if stream.contains(&node.text()?) {
                return Ok(Operand::Stream);
            }
            match self.find(node, stream)? {
                (_, arg) if arg.is_global() => Err(node.problem(
                    format!("`{}` is a global, which no function takes", arg.name),
                    "remove it from this list",
                )),
                (index, _) => Ok(Operand::Arg(index)),
            }
        };
        list.list()?.iter().map(operand).collect()
    }

    /// The buffer that `node` names, and a new argument for its size in bytes.
    fn zero(&mut self, node: &Node) -> Parsed<Vec<Operand>> {
        let (index, arg) = self.find(node, &[])?;
        let buffer = arg.buffer().filter(|it| it.output.is_some() && !it.peers);
        let Some((len, size)) = buffer.and_then(|it| Some((it.len.as_ref()?, it.item_size())))
        else {
            let message = format!("`{}` cannot be cleared", arg.name);
            return Err(node.problem(
                message,
                "name a buffer of the type `&mut [T]` that has a `len`",
            ));
        };
        let value = Expr {
            text: format!("({}) * {size}", len.text),
            ops: [
                &len.ops[..],
                &[Op::Const(size as i64), Op::Binary(Binary::Mul)],
            ]
            .concat(),
        };
        let element = Element::Usize;
        self.kernel.args.push(Arg {
            name: format!("{}.bytes", arg.name),
            kind: ArgKind::Computed { element, value },
            part_of: Some(index),
        });
        Ok([index, self.kernel.args.len() - 1].map(Operand::Arg).into())
    }

    /// The global arguments that `source`, or else the kernel's own, has.
    fn globals_in(&self, source: Option<&str>) -> Vec<usize> {
        let has = |(_, name): &(usize, &str)| self.snapshot.declares(source, name);
        self.kernel.globals().filter(has).map(|it| it.0).collect()
    }

    /// What a step of `prepare` wrote to an output with no `fill` would be lost before the first run.
    fn refuse_poisoned(&self, step: &Step, table: &Node) -> Parsed<()> {
        let mut outputs = self.kernel.buffers().filter(|(_, it)| it.output.is_some());
        let is_named = |index| step.args().any(|arg| arg == index);
        let lost = outputs.find(|(index, it)| it.fill.is_none() && is_named(*index));
        let named = lost.zip(table.get("args").or(table.get("zero")));
        named.map_or(Ok(()), |((index, _), node)| {
            let name = &self.kernel.args[index].name;
            Err(node.problem(
                format!("`prepare` is given the output `{name}`, which is overwritten before each run"),
                format!("if the kernel updates `{name}` in place, give it a `fill`; otherwise leave it out here"),
            ))
        })
    }
}

/// Whether `code` declares the function `name`, with a stream as its last parameter.
fn ends_with_stream(code: &str, name: &str) -> bool {
    let mut uses = code
        .match_indices(name)
        .filter(|it| !code[..it.0].ends_with(is_word_char));
    uses.any(|(at, _)| {
        let list = code[at + name.len()..].trim_start().strip_prefix('(');
        let last = list.and_then(|list| list.split_once(')')?.0.rsplit(',').next());
        last.is_some_and(|last| has_word(last, "cudaStream_t") || has_word(last, "CUstream"))
    })
}

/// Makes each computed scalar 0 where no step that takes it runs. It may have no value there.
fn skip_unused_scalars(kernel: &mut Kernel) {
    for index in 0..kernel.args.len() {
        let takes = |arg: usize| match &kernel.args[arg].kind {
            ArgKind::Built { fields, .. } => fields.iter().any(|it| it.1 == index),
            _ => arg == index,
        };
        let takers = kernel.steps.iter().filter(|step| step.args().any(takes));
        let conditions: Option<Vec<Expr>> = takers.map(|step| step.when.clone()).collect();
        let either = conditions.into_iter().flatten().reduce(|a, b| Expr {
            text: String::new(),
            ops: [a.ops, b.ops, vec![Op::Binary(Binary::Or)]].concat(),
        });
        if let (Some(is_needed), ArgKind::Computed { value, .. }) =
            (either, &mut kernel.args[index].kind)
        {
            value.ops = Expr::select(&is_needed, value, &Expr::constant(0)).ops;
        }
    }
}
