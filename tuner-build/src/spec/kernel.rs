//! A `[kernel.NAME]` table.

use tuner_core::error::Place;
use tuner_core::expr::Let;
use tuner_core::plan::{Arg, Code, Effort, Kernel, Kind, Language, Plan, Stage, Workload};

use super::files::Files;
use super::names::identifier;
use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem};
use super::snapshot::Snapshot;
use super::space::{self, Places, SpaceTable, Uses};
use super::types::Types;
use super::variants::Variant;
use super::{apart, args, compile, effort, language, macros, outside, shapes, steps};

const MAX_DEFINES: Limit = Limit(256, "`defines`");

const KEYS: [&str; 12] = [
    "extends",
    "source",
    "include",
    "flags",
    "defines",
    "variants",
    "args",
    "borrow",
    "embed_source",
    "l2",
    "deterministic",
    "group",
];
const CUDA_KEYS: [&str; 2] = ["compiler", "min_sm"];

/// What a kernel takes from the rest of the spec.
pub(super) struct Context<'a> {
    pub effort: Effort,
    pub warm_cache: bool,
    /// The `[let]` table.
    pub constants: Vec<Let>,
    pub types: Types<'a>,
    pub files: Files,
    pub warnings: Vec<Problem>,
}

/// One plan for each variant, and where their parts are in the file.
pub(super) fn read(table: &Node, context: &mut Context) -> Parsed<(Vec<Plan>, Places)> {
    let name = &table.key;
    let mut kernel =
        KernelTable::read(table, context).map_err(|problem| locate(problem, table, name))?;
    let mut plans = Vec::new();
    for variant in kernel.variants.clone() {
        let suffix = variant.0.map(|it| format!("::{}", it.key));
        let id = format!("{name}{}", suffix.unwrap_or_default());
        let plan = kernel.plan(variant, context);
        plans.push(plan.map_err(|mut problem| {
            // An expression that does not mean what it seems to is the likeliest cause.
            let overlaps =
                |it: &Problem| it.span.start < problem.span.end && problem.span.start < it.span.end;
            if let Some(warning) = kernel.space.warnings.take().into_iter().find(overlaps) {
                problem.help = format!("{}; {}", warning.message, warning.help);
            }
            locate(problem, table, &id)
        })?);
    }
    context.warnings.extend(kernel.space.warnings.take());
    Ok((plans, kernel.places))
}

/// Adds the kernel's name to the message and, for an unknown word, the key that it stands under.
pub(super) fn locate(mut problem: Problem, table: &Node, id: &str) -> Problem {
    let message = &problem.message;
    let mut entries = table.entries().unwrap_or_default().iter();
    problem.message = match entries.find(|entry| entry.covers(&problem.span)) {
        Some(Node { key, .. })
            if message.starts_with("unknown ") && !message.contains(&format!("`{key}`")) =>
        {
            format!("{message} in the {key} of kernel `{id}`")
        }
        _ => format!("kernel `{id}`: {message}"),
    };
    problem
}

/// What the variants of a kernel share.
struct KernelTable<'a> {
    table: &'a Node,
    variants: Vec<Variant<'a>>,
    space: SpaceTable,
    /// That of the last variant.
    snapshot: Option<Snapshot>,
    places: Places,
    /// It has no files, arguments or steps yet.
    common: Plan,
}

impl<'a> KernelTable<'a> {
    fn read(table: &'a Node, context: &mut Context) -> Parsed<Self> {
        let shared = [&space::KEYS[..], &shapes::RULE_KEYS, &effort::KEYS].concat();
        let (step, stages) = (steps::own_keys(), Stage::ALL.map(Stage::key));
        table.only(
            &[
                &KEYS[..],
                &step,
                &stages,
                &CUDA_KEYS,
                &compile::KEYS,
                &shared,
            ]
            .concat(),
        )?;
        let sources = sources(table)?;
        let (language, kind) = language::read(table, &sources)?;

        let mut places = vec![(Place::Kernel, table.key_span.clone())];
        let files = Some((&mut context.files, &mut context.warnings));
        let param_keys = &["define", "override"];
        let space = SpaceTable::read(table, param_keys, &context.constants, &mut places, files)?;
        if kind != Kind::Cuda {
            let help = language::help_on_cpu(&language);
            table.refuse(&CUDA_KEYS, "a host source", help)?;
        }

        let compiler = table.optional("compiler", |node| node.choice(&["nvrtc", "nvcc"]))?;
        // NVRTC is the only compiler for GPUs that a program can run.
        let is_embeddable = language == Language::C || kind == Kind::Host;
        let embed_source = table.optional("embed_source", Node::boolean)?;
        let mut code = Code {
            language,
            compiler: compiler.map(str::to_owned),
            min_sm: table.optional("min_sm", min_sm)?.unwrap_or(0),
            embed_source: embed_source.or((!is_embeddable).then_some(false)),
            ..Code::default()
        };
        for (index, node) in table.entries_of("defines")?.iter().enumerate() {
            MAX_DEFINES.check(&node.key_span, index + 1)?;
            identifier(&node.key, &node.key_span)?;
            code.defines
                .push((node.key.clone(), space.expr(node, Uses::Params)?));
            places.push((Place::Define(index), node.span.clone()));
        }

        for (place, key) in [
            (Place::Source, "source"),
            (Place::Entry, "entry"),
            (Place::Entry, "call"),
            (Place::Reference, "reference"),
            (Place::Flags, "flags"),
            (Place::Compile, "compile"),
            (Place::Shared, "shared"),
        ] {
            places.extend(table.get(key).map(|node| (place, node.span.clone())));
        }

        let effort = effort::read(table, &context.effort)?;
        let kernel = Kernel {
            is_cuda: kind == Kind::Cuda,
            code,
            args: Vec::new(),
            steps: Vec::new(),
            is_packed: false,
            deterministic: table
                .optional("deterministic", Node::boolean)?
                .unwrap_or(false),
            warm_cache: effort::warm_cache(table)?.unwrap_or(context.warm_cache),
            borrow: table.optional("borrow", Node::boolean)?.unwrap_or(true),
            group: space.group,
        };
        let common = Plan {
            name: table.key.clone(),
            variant: None,
            space: space.space.clone(),
            effort,
            workload: Workload::Kernel(Box::new(kernel)),
        };
        Ok(Self {
            table,
            variants: Variant::all(table)?,
            space,
            snapshot: None,
            places,
            common,
        })
    }

    fn plan(&mut self, variant: Variant, context: &mut Context) -> Parsed<Plan> {
        let mut plan = self.common.clone();
        if let Some(table) = variant.0 {
            if plan.kind() != Kind::Cuda {
                table.refuse(&["min_sm"], "a host source", "remove it")?;
            }
            plan.variant = Some(table.key.clone());
            let code = &mut plan.kernel_mut().code;
            code.min_sm = table.optional("min_sm", min_sm)?.unwrap_or(code.min_sm);
        }
        let keys = [
            &steps::own_keys()[..],
            &Stage::ALL.map(Stage::key),
            &["args"],
        ]
        .concat();
        let table = &variant.apply_to(self.table, &keys)?;
        let sources = sources(table)?;
        let snapshot = match self.snapshot.take().filter(|it| it.is_of(&sources)) {
            Some(same) => same,
            None => Snapshot::take(table, &sources, &mut context.files)?,
        };
        let snapshot = self.snapshot.insert(snapshot);
        if plan.kernel().code.command().is_some() {
            let (space, files) = ((&plan, &self.space), &mut context.files);
            let command = compile::read(table, variant, space, snapshot, files)?;
            plan.kernel_mut().code.language = Language::Other(command);
        }
        let kernel = plan.kernel_mut();
        snapshot.copy_to(&mut kernel.code);

        let (list, stream) = arguments(table, &mut self.places)?;
        kernel.args = args::read(
            table,
            &list,
            &self.space,
            snapshot,
            &context.types,
            &mut context.files,
        )?;
        let steps = steps::Reader {
            kernel,
            space: &self.space,
            snapshot,
            places: &mut self.places,
            stream,
        };
        steps.read(table)?;
        if kernel.has_calls() {
            if let Some(node) = table
                .get("compiler")
                .filter(|it| it.text().is_ok_and(|it| it == "nvrtc"))
            {
                return Err(node.problem("NVRTC cannot compile a `call`", "remove `compiler`"));
            }
            kernel.code.compiler = Some("nvcc".into());
        }
        (context.warnings).extend(macros::decide(&mut plan, table, snapshot)?);
        plan.kernel_mut().code.outside = outside::read(&plan, table, snapshot)?;
        for (name, steps) in apart::examine(&mut plan, snapshot) {
            let [first, second] = steps.map(|step| plan.kernel().describe_step(step));
            let own = self.places.iter().find(|it| it.0 == Place::Step(steps[1]));
            context.warnings.push(Problem::new(
                own.map_or(&table.key_span, |it| &it.1),
                format!("{first} and {second} of kernel `{}` both use the variable `{name}`, but each has its own copy", plan.name),
                "pass what one leaves for the other in a workspace, or run both from one function",
            ));
        }
        self.space
            .from_files
            .add_to(&mut plan, &mut context.warnings)?;
        Ok(plan)
    }
}

/// The kernel's `source`, or else its first step's; and then those of its steps.
fn sources(table: &Node) -> Parsed<Vec<&Node>> {
    let of_steps = || steps::all_tables(table).map(|step| step.get("source"));
    if table.get("steps").is_none() || of_steps().next().flatten().is_none() {
        table.require("source", &format!("\"kernels/{}.cu\"", table.key))?;
    }
    Ok(table
        .get("source")
        .into_iter()
        .chain(of_steps().flatten())
        .collect())
}

/// The tables in the kernel's `args`. A kernel with a `call` may list the stream there: it is left
/// out, and its place is returned.
fn arguments(table: &Node, places: &mut Places) -> Parsed<(Node, Option<usize>)> {
    let example = "[{ name = \"y\", type = \"&mut [f32]\", len = \"n\" }]";
    let list = table.require("args", example)?;
    let has_call = steps::all_tables(table)
        .chain([table])
        .any(|it| it.get("call").is_some());
    let is_stream = |arg: &Node| {
        arg.get("name")
            .unwrap_or(arg)
            .text()
            .is_ok_and(|it| it == Arg::STREAM)
    };
    let mut items = list.list()?.to_vec();
    let stream = items.iter().position(is_stream).filter(|_| has_call);
    if let Some(arg) = stream.map(|at| items.remove(at)) {
        let what = "`stream`, which stands for the launch's stream in a kernel with a `call`";
        arg.refuse(&["len", "value", "fields"], what, "rename the argument")?;
    }
    places.push((Place::Args, list.key_span.clone()));
    places.extend(
        (0..)
            .map(Place::Arg)
            .zip(items.iter().map(|arg| arg.span.clone())),
    );
    let value = Value::List(items);
    Ok((
        Node {
            value,
            ..list.clone()
        },
        stream,
    ))
}

fn min_sm(node: &Node) -> Parsed<u32> {
    let help = "write compute capability 8.0 as 80";
    node.integer(10, 999).map_err(|it| it.with_help(help))
}
