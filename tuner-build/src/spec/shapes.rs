//! The problem sizes to tune for.

use std::collections::BTreeSet;

use tuner_core::plan::{Ranges, Region, Shape, Sizes};
use tuner_core::shape_file::LAUNCHES;

use super::files::Files;
use super::names::RustNames;
use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem};
use super::shape_files::{DEFAULT_MAX_BINARIES, FileShapes, ShapeFile};

/// The keys beside `shapes` that only a kernel has.
pub(super) const RULE_KEYS: [&str; 2] = ["max_binaries", "same_across"];

const MAX_SHAPES: Limit = Limit(1024, "shapes");
const MAX_FIELDS: Limit = Limit(16, "fields in a shape");
const MAX_FILES: Limit = Limit(16, "files of shapes");
const MAX_REGIONS: Limit = Limit(64, "ranges");

/// The greatest end of a range. It leaves room to round up and multiply.
const MAX_END: i64 = 1 << 48;

/// What `shapes` and [`RULE_KEYS`] say.
pub(super) struct Shapes {
    /// Their keys are the names of the fields.
    pub fields: Vec<Node>,
    /// The distinct shapes that are known without a look at the constraints.
    pub known: Vec<Shape>,
    pub ranges: Option<Ranges>,
    /// These are in neither `known` nor `ranges` yet.
    pub from_files: FileShapes,
}

/// What it takes to read the files in `shapes`.
pub(super) struct FileReader<'a> {
    pub files: &'a mut Files,
    pub warnings: &'a mut Vec<Problem>,
    /// The names that the kernel uses and does not define.
    pub undefined: Vec<String>,
}

impl FileReader<'_> {
    /// The fields, and the files at `paths`. `own` are the fields of the first table, if there is one.
    fn open(
        self,
        owner: &Node,
        paths: &[&Node],
        own: Option<&[Node]>,
    ) -> Parsed<(Vec<Node>, Vec<ShapeFile>)> {
        let used = own.map_or(self.undefined.iter().map(|it| &**it).collect(), names);
        if used.iter().any(|name| name.eq_ignore_ascii_case(LAUNCHES)) {
            return Err(paths[0].problem(
                format!(
                    "the shape has a field `{LAUNCHES}`, and in a file that column weighs the shape"
                ),
                "rename the field",
            ));
        }
        let open = |path: &&Node| ShapeFile::open(path, &owner.key, &used, self.files);
        let files = paths.iter().map(open).collect::<Parsed<Vec<_>>>()?;
        let field = |key| Node {
            key,
            ..paths[0].clone()
        };
        let fields: Vec<Node> = match own {
            Some(own) => own.to_vec(),
            None => {
                let headed = files.iter().find_map(|it| it.fields(&used, self.warnings));
                headed
                    .unwrap_or(self.undefined)
                    .into_iter()
                    .map(field)
                    .collect()
            }
        };
        if fields.is_empty() {
            let help = "use the sizes by name, as in `len = \"n\"`, or leave `shapes` out";
            return Err(paths[0].problem("the shape has no fields to read from a file", help));
        }
        Ok((fields, files))
    }
}

/// Reads the shapes of `owner`. Only a kernel has a `reader`, and so may name files.
pub(super) fn read(owner: &Node, reader: Option<FileReader>) -> Parsed<Shapes> {
    let items = owner.items_of("shapes");
    let is_file = |item: &&Node| matches!(item.value, Value::Text(..));
    let (paths, tables): (Vec<&Node>, Vec<&Node>) = items.iter().partition(is_file);
    let mut ranges = Ranges::default();
    match owner.get("shapes") {
        None => ranges.listed.push(Shape::new()),
        Some(list) if items.is_empty() => {
            return Err(list.problem("`shapes` is empty", "add one, as in `[{ n = 1024 }]`"));
        }
        Some(list) => MAX_FILES.check(&list.span, paths.len())?,
    }
    let forms = "a table, such as `{ n = 1024 }`, or the name of a file";
    let own = tables.first().map(|first| first.expect_table(forms));
    let (fields, files) = match (reader, paths.first()) {
        (_, None) => (own.transpose()?.unwrap_or_default().to_vec(), Vec::new()),
        (None, Some(path)) => {
            let help = "list a few, as in `{ n = [1, 64] }`";
            return Err(path.problem("only a kernel takes a file of shapes", help));
        }
        (Some(reader), _) => reader.open(owner, &paths, own.transpose()?)?,
    };
    if let Some(first) = tables.first().or(paths.first()) {
        MAX_FIELDS.check(&first.span, fields.len())?;
    }
    RustNames::check(&fields)?;
    for table in &tables {
        add_table(table, &names(&fields), &mut ranges)?;
    }
    let from_files = FileShapes::read(files, &names(&fields))?;
    let mut seen = BTreeSet::new();
    ranges.listed.retain(|shape| seen.insert(shape.clone()));

    ranges.same_across = same_across(owner, &names(&fields))?;
    let most = owner.optional("max_binaries", |node| node.integer(1, 1024))?;
    ranges.max_binaries = most.or((!ranges.regions.is_empty()).then_some(DEFAULT_MAX_BINARIES));
    let has_rule = ranges.max_binaries.is_some() || !ranges.same_across.is_empty();
    Ok(Shapes {
        fields,
        known: ranges.listed.clone(),
        ranges: has_rule.then_some(ranges),
        from_files,
    })
}

fn names(fields: &[Node]) -> Vec<&str> {
    fields.iter().map(|field| &*field.key).collect()
}

/// Adds every combination of the sizes in `table`: as a region if it has a range, else as shapes.
fn add_table(table: &Node, names: &[&str], ranges: &mut Ranges) -> Parsed<()> {
    // A value that is not a table gets its own error, without the advice below.
    table.entries()?;
    table.only(names).map_err(|mut problem| {
        problem.help += " (every shape has the fields of the first)";
        problem
    })?;
    let mut regions = vec![Vec::new()];
    let mut shapes = vec![Shape::new()];
    let mut combinations = 1;
    for name in names {
        let field = table.require(name, "1024")?;
        let (mut list, mut parts) = sizes(field)?;
        combinations *= list.len() + parts.len();
        MAX_SHAPES.check(&field.span, combinations)?;
        shapes = product(&shapes, &list);
        list.sort_unstable();
        list.dedup();
        parts.extend((!list.is_empty()).then_some(Sizes::List(list)));
        regions = product(&regions, &parts);
    }
    ranges.listed.append(&mut shapes);
    MAX_SHAPES.check(&table.span, ranges.listed.len())?;
    for sizes in regions {
        let has_range = sizes.iter().any(|it| matches!(it, Sizes::Range { .. }));
        let region = Region {
            sizes,
            is_from_file: false,
        };
        if has_range && !ranges.regions.contains(&region) {
            ranges.regions.push(region);
        }
    }
    MAX_REGIONS.check(&table.span, ranges.regions.len())
}

/// Each of `starts`, followed by each of `ends`.
fn product<T: Clone>(starts: &[Vec<T>], ends: &[T]) -> Vec<Vec<T>> {
    let mut all = Vec::new();
    for start in starts {
        let joined = |end| [start, std::slice::from_ref(end)].concat();
        all.extend(ends.iter().map(joined));
    }
    all
}

/// The single sizes and the ranges of one field.
fn sizes(field: &Node) -> Parsed<(Vec<i64>, Vec<Sizes>)> {
    if field.items().is_empty() {
        let message = format!("`{}` is empty", field.key);
        return Err(field.problem(message, "list at least one size"));
    }
    let (mut list, mut ranges) = (Vec::new(), Vec::new());
    for item in field.items() {
        match item.value {
            Value::Table(_) => ranges.push(range(item)?),
            Value::Int(_) => list.push(item.integer(0, i64::MAX)?),
            _ => {
                let forms = "an integer, without quotes, a list of them, or a range such as \
                             `{ from = 1, to = 4096 }`";
                return Err(item.mismatch(forms));
            }
        }
    }
    Ok((list, ranges))
}

fn range(table: &Node) -> Parsed<Sizes> {
    table.only(&["from", "to", "step"])?;
    let from = table.require("from", "1")?.integer(0, MAX_END)?;
    let to = table.require("to", "4096")?.integer(0, MAX_END)?;
    let step = table.optional("step", |node| node.integer(1, MAX_END))?;
    let step = step.unwrap_or(1);
    if from > to {
        let name = &table.key;
        return Err(table.problem(
            format!("the range of `{name}` is empty: `from` is {from}, and `to` is only {to}"),
            "`from` is the smallest size, and `to` the largest",
        ));
    }
    let to = to - (to - from) % step;
    Ok(Sizes::Range { from, to, step })
}

/// The indices of the fields in `same_across`, in rising order.
fn same_across(owner: &Node, names: &[&str]) -> Parsed<Vec<usize>> {
    let mut indices = BTreeSet::new();
    for node in owner.items_of("same_across") {
        let name = node.text()?;
        let Some(index) = names.iter().position(|&known| known == name) else {
            return Err(Problem::unknown(&node.span, "shape field", name, names));
        };
        if !indices.insert(index) {
            let message = format!("`same_across` names `{name}` twice");
            return Err(node.problem(message, "remove one"));
        }
    }
    Ok(indices.into_iter().collect())
}
