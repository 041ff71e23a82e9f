//! A `[kernel.NAME]` table.

use std::path::Path;

use tuner_core::error::Place;
use tuner_core::plan::{Code, Effort, Kernel, Kind, Piece, Plan, Step, Workload};

use super::files::Files;
use super::names::identifier;
use super::node::Node;
use super::problem::{Limit, Parsed, Problem};
use super::snapshot::Snapshot;
use super::space::{self, Places, SpaceTable, Uses};
use super::types::Types;
use super::variants::Variant;
use super::{args, effort, entry, macros, shapes};

const MAX_DEFINES: Limit = Limit(256, "`defines`");

const KEYS: [&str; 13] = [
    "source",
    "include",
    "flags",
    "entry",
    "reference",
    "defines",
    "variants",
    "args",
    "borrow",
    "embed_source",
    "l2",
    "deterministic",
    "group",
];
const CUDA_KEYS: [&str; 6] = ["grid", "block", "cluster", "shared", "compiler", "min_sm"];

/// What a kernel takes from the rest of the spec.
pub(super) struct Context<'a> {
    pub effort: Effort,
    pub warm_cache: bool,
    pub types: Types<'a>,
    pub files: Files,
    pub warnings: Vec<Problem>,
}

/// One plan for each variant, and where their parts are in the file.
pub(super) fn read(table: &Node, context: &mut Context) -> Parsed<(Vec<Plan>, Places)> {
    let name = &table.key;
    let kernel =
        KernelTable::read(table, context).map_err(|problem| locate(problem, table, name))?;
    let mut plans = Vec::new();
    for &variant in &kernel.variants {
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
fn locate(mut problem: Problem, table: &Node, id: &str) -> Problem {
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
    args: &'a Node,
    variants: Vec<Variant<'a>>,
    space: SpaceTable,
    snapshot: Snapshot,
    places: Places,
    /// It has no arguments or entry yet.
    common: Plan,
}

impl<'a> KernelTable<'a> {
    fn read(table: &'a Node, context: &mut Context) -> Parsed<Self> {
        let shared = [&space::KEYS[..], &shapes::RULE_KEYS, &effort::KEYS].concat();
        table.only(&[&KEYS[..], &CUDA_KEYS, &shared].concat())?;
        let source = table.require("source", &format!("\"kernels/{}.cu\"", table.key))?;
        let kind = kind(source)?;
        let snapshot = Snapshot::take(table, source, &mut context.files)?;

        let mut places = vec![(Place::Kernel, table.key_span.clone())];
        let files = Some((&mut context.files, &mut context.warnings));
        let space = SpaceTable::read(table, &["define"], &mut places, files)?;
        let step = match kind {
            Kind::Cuda => geometry(table, &space, &mut places)?,
            _ => {
                let help = "remove it, or give a CUDA source the extension `.cu`";
                table.refuse(&CUDA_KEYS, "a host source", help)?;
                Step::default()
            }
        };

        let compiler = table.optional("compiler", |node| node.choice(&["nvrtc", "nvcc"]))?;
        let mut code = Code {
            compiler: compiler.map(str::to_owned),
            min_sm: table.optional("min_sm", min_sm)?.unwrap_or(0),
            embed_source: table.optional("embed_source", Node::boolean)?,
            ..snapshot.code.clone()
        };
        for (index, node) in table.entries_of("defines")?.iter().enumerate() {
            MAX_DEFINES.check(&node.key_span, index + 1)?;
            identifier(&node.key, &node.key_span)?;
            code.defines
                .push((node.key.clone(), space.expr(node, Uses::Params)?));
            places.push((Place::Define(index), node.span.clone()));
        }

        let args = table.require(
            "args",
            "[{ name = \"y\", type = \"&mut [f32]\", len = \"n\" }]",
        )?;
        places.push((Place::Args, args.key_span.clone()));
        let spans = args.list()?.iter().map(|arg| arg.span.clone());
        places.extend((0..).map(Place::Arg).zip(spans));
        for (place, key) in [
            (Place::Source, "source"),
            (Place::Entry, "entry"),
            (Place::Reference, "reference"),
            (Place::Flags, "flags"),
            (Place::Shared, "shared"),
        ] {
            places.extend(table.get(key).map(|node| (place, node.span.clone())));
        }

        let effort = effort::read(table, &context.effort)?;
        let kernel = Kernel {
            is_cuda: kind == Kind::Cuda,
            code,
            args: Vec::new(),
            step,
            reference: None,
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
            args,
            variants: Variant::all(table)?,
            space,
            snapshot,
            places,
            common,
        })
    }

    fn plan(&self, variant: Variant, context: &mut Context) -> Parsed<Plan> {
        let mut plan = self.common.clone();
        if let Some(table) = variant.0 {
            if plan.kind() != Kind::Cuda {
                table.refuse(&["min_sm"], "a host source", "remove it")?;
            }
            plan.variant = Some(table.key.clone());
            let code = &mut plan.kernel_mut().code;
            code.min_sm = table.optional("min_sm", min_sm)?.unwrap_or(code.min_sm);
        }
        let function = |node| entry::read(&variant.apply(node)?, &self.space);
        let entry = self.table.optional("entry", function)?;
        plan.kernel_mut().step.entry =
            entry.unwrap_or_else(|| vec![Piece::Text(plan.name.clone())]);
        plan.kernel_mut().reference = self.table.optional("reference", function)?;
        let list = variant.apply(self.args)?;
        plan.kernel_mut().args =
            args::read(&list, &self.space, &context.types, &mut context.files)?;
        let warnings = macros::decide(&mut plan, self.table, &self.snapshot)?;
        context.warnings.extend(warnings);
        self.space
            .from_files
            .add_to(&mut plan, &mut context.warnings)?;
        Ok(plan)
    }
}

fn kind(source: &Node) -> Parsed<Kind> {
    let name = source.text()?;
    match Path::new(name).extension().and_then(|it| it.to_str()) {
        Some("cu") => Ok(Kind::Cuda),
        Some("c" | "cpp" | "cc" | "cxx") => Ok(Kind::Host),
        _ => Err(source.problem(
            format!("`{name}` has no known extension"),
            "use `.cu` for CUDA, or `.c`, `.cpp`, `.cc` or `.cxx` for the CPU",
        )),
    }
}

fn min_sm(node: &Node) -> Parsed<u32> {
    let help = "write compute capability 8.0 as 80";
    node.integer(10, 999).map_err(|it| it.with_help(help))
}

fn geometry(table: &Node, space: &SpaceTable, places: &mut Places) -> Parsed<Step> {
    let mut axes = |node: &Node, place: fn(usize) -> Place| {
        let items = node.items();
        if !(1..=3).contains(&items.len()) {
            let message = format!("`{}` has {} axes", node.key, items.len());
            return Err(node.problem(message, "give one to three expressions"));
        }
        let spans = items.iter().map(|item| item.span.clone());
        places.extend((0..).map(place).zip(spans));
        items.iter().map(|it| space.expr(it, Uses::All)).collect()
    };
    let grid = table.require("grid", "[\"ceil_div(n, BLOCK)\"]")?;
    let grid = axes(grid, Place::Grid)?;
    let block = axes(table.require("block", "[\"BLOCK\"]")?, Place::Block)?;
    let cluster = table.optional("cluster", |node| axes(node, Place::Cluster))?;

    Ok(Step {
        entry: Vec::new(),
        grid,
        block,
        cluster: cluster.unwrap_or_default(),
        shared: table.optional("shared", |node| space.expr(node, Uses::All))?,
    })
}
