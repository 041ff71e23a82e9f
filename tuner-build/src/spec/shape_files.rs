//! The files in a kernel's `shapes`.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::path::Path;

use tuner_core::error::SpecError;
use tuner_core::limits::typical_device;
use tuner_core::plan::{Plan, Ranges, Region, Shape, Sizes};
use tuner_core::shape_file::{LAUNCHES, MAX_BYTES, Mistake, Row, Table};

use super::domain::{Domain, End};
use super::files::{self, Files};
use super::names::is_identifier;
use super::node::Node;
use super::problem::{Parsed, Problem, nearest};
use super::validate::{check_shape, without_device};

/// The most shapes from files that get a search of their own.
const MAX_LISTED: usize = 64;
/// The most that the search over a range is told of.
const MAX_WEIGHED: usize = 2048;
/// The most that may be found invalid, since each takes time to check.
const MAX_LEFT_OUT: usize = 8192;
/// The most sizes of a field that a region lists.
const MAX_LISTED_SIZES: usize = 8;

/// What a kernel with a range, or with a large file, has unless it says otherwise.
pub(super) const DEFAULT_MAX_BINARIES: usize = 8;

/// Where `record` writes the shapes of `kernel`, from the folder of the spec.
pub(crate) fn recorded_file(kernel: &str) -> String {
    format!("shapes/{kernel}.csv")
}

/// A file, with its header found.
pub(super) struct ShapeFile {
    /// The string that names it.
    pub node: Node,
    /// `None` if it is blank, or not recorded yet.
    table: Option<Table>,
}

impl ShapeFile {
    /// Opens the file that `node` names in the table of `kernel`, whose fields are likely `names`.
    pub fn open(node: &Node, kernel: &str, names: &[&str], files: &mut Files) -> Parsed<Self> {
        let path = files::join(&files.root, node.text()?);
        let bytes = match files::read_limited(&path, MAX_BYTES) {
            Ok(bytes) => {
                files.watched.insert(path);
                bytes
            }
            // The first build comes before the first recording.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && files.relative(&path) == Path::new(&recorded_file(kernel)) =>
            {
                files.awaited.insert(path);
                Vec::new()
            }
            Err(error) => {
                let mut problem = files.unreadable(node, &path, &error);
                if error.kind() == io::ErrorKind::NotFound && problem.help.starts_with("check") {
                    let recorded = recorded_file(kernel);
                    problem.help += &format!("; `cargo tuner record` writes `{recorded}`");
                }
                return Err(problem);
            }
        };
        let mut file = Self {
            node: node.clone(),
            table: None,
        };
        file.table = Table::open(bytes, names).map_err(|mistake| file.problem(mistake))?;
        Ok(file)
    }

    pub fn name(&self) -> &str {
        self.node.text().unwrap_or_default()
    }

    fn problem(&self, mistake: Mistake) -> Problem {
        let message = format!("{}:{}: {}", self.name(), mistake.line, mistake.message);
        self.node.problem(message, mistake.help)
    }

    /// The fields that it gives a kernel which uses the names `used`, or `None` if it has no header.
    pub fn fields(&self, used: &[&str], warnings: &mut Vec<Problem>) -> Option<Vec<String>> {
        let table = self.table.as_ref()?;
        let mut fields: Vec<String> = (used.iter())
            .filter(|name| table.column(name).is_some())
            .map(|&name| name.into())
            .collect();
        // Reading the rows refuses all other columns of numbers.
        let mut others = table.other_columns(used);
        others.retain(|name| is_identifier(name) && nearest(name, &[LAUNCHES]).is_none());
        if fields.len() < used.len() && (fields.is_empty() || !others.is_empty()) {
            // It lacks a header, or misspells a field. Reading the rows says so.
            return Some(used.iter().map(|&name| name.into()).collect());
        }
        others.sort_unstable();
        for name in others {
            warnings.push(self.node.problem(
                format!("the column `{name}` of `{}` is a field that no expression uses", self.name()),
                format!("if it weighs the shapes, name it `{LAUNCHES}`; if it is a note, start its name with `#`"),
            ));
            fields.push(name.into());
        }
        Some(fields)
    }
}

/// The shapes of all of a kernel's files.
#[derive(Default)]
pub(super) struct FileShapes {
    pub files: Vec<ShapeFile>,
    /// One row for each distinct shape that was launched, heaviest first, with its file's index.
    rows: Vec<(Row, usize)>,
}

impl FileShapes {
    pub fn read(files: Vec<ShapeFile>, fields: &[&str]) -> Parsed<Self> {
        let mut distinct = HashMap::<Shape, (Row, usize)>::new();
        for (index, file) in files.iter().enumerate() {
            let Some(table) = &file.table else { continue };
            let own = table.rows(fields).map_err(|it| file.problem(it))?;
            for row in own.into_iter().filter(|row| row.launches > 0) {
                match distinct.entry(row.shape.clone()) {
                    Entry::Vacant(entry) => drop(entry.insert((row, index))),
                    Entry::Occupied(entry) => {
                        let (first, _) = entry.into_mut();
                        first.launches = first.launches.saturating_add(row.launches);
                    }
                }
            }
        }
        let mut rows: Vec<_> = distinct.into_values().collect();
        // Shapes of one weight are in the order of their hashes, so that the first are a fair sample.
        rows.sort_by_cached_key(|(row, _)| {
            u128::from(!row.launches) << 64 | u128::from(hash(&row.shape))
        });
        Ok(Self { files, rows })
    }

    /// Gives `plan` the shapes at which its default is valid, and warns of the others.
    pub fn add_to(&self, plan: &mut Plan, warnings: &mut Vec<Problem>) -> Parsed<()> {
        let Some(first) = self.files.first() else {
            return Ok(());
        };
        let (plain, device) = (without_device(plan), typical_device(90));
        let (mut valid, mut invalid, mut first_mistake) = (Vec::new(), 0, None);
        for entry in &self.rows {
            match check_shape(plain.at(&device, &entry.0.shape)) {
                Ok(()) => valid.push(&entry.0),
                Err(mistake) => {
                    invalid += 1;
                    first_mistake.get_or_insert((entry, mistake));
                }
            }
            if valid.len() == MAX_WEIGHED || invalid == MAX_LEFT_OUT {
                break;
            }
        }
        let unchecked = &self.rows[valid.len() + invalid..];
        let mut regions = plan.space.ranges.iter().flat_map(|it| &it.regions);
        let has_others = !plan.space.shapes.is_empty() || regions.next().is_some();
        if let Some(((row, file), SpecError { message, help, .. })) = first_mistake {
            let file = &self.files[*file];
            let message = format!("{}:{}: {message}", file.name(), row.line);
            if valid.is_empty() && !has_others {
                return Err(file.node.problem(message, help));
            }
            let id = plan.id();
            let fate = match (invalid, unchecked) {
                (1, _) => format!("`{id}` is not tuned for this shape"),
                (_, []) => format!("`{id}` is not tuned for {invalid} such shapes"),
                _ => format!("`{id}` is not tuned for {invalid} or more such shapes"),
            };
            warnings.push(file.node.problem(message, fate));
        }
        if valid.is_empty() && has_others {
            let message = format!("`{}` gives no shapes yet", first.name());
            let help = "`cargo tuner record -- PROGRAM` adds those that a program launches";
            warnings.extend(
                self.rows
                    .is_empty()
                    .then(|| first.node.problem(message, help)),
            );
        } else if valid.is_empty() {
            plan.space.shapes.push(placeholder(&plain));
            plan.space.awaits_shapes = true;
        } else {
            add_rows(plan, valid, unchecked);
        }
        Ok(())
    }
}

fn hash(shape: &[i64]) -> u64 {
    let mut hash = 0u64;
    for &size in shape {
        hash = (hash ^ size as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    }
    hash
}

/// Adds the heaviest rows of the files to `plan`. The `lighter` ones only widen its bounds.
fn add_rows(plan: &mut Plan, mut heaviest: Vec<&Row>, lighter: &[(Row, usize)]) {
    heaviest.sort_by_key(|row| (!row.launches, &row.shape));
    let space = &mut plan.space;
    let is_large = heaviest.len() > MAX_LISTED;
    if is_large {
        let ranges = space.ranges.get_or_insert_with(|| Ranges {
            listed: space.shapes.clone(),
            ..Ranges::default()
        });
        let all = || {
            heaviest
                .iter()
                .copied()
                .chain(lighter.iter().map(|it| &it.0))
        };
        let sizes = |field| bounds(all().map(|row| row.shape[field]));
        ranges.regions.push(Region {
            sizes: (0..space.shape_fields.len()).map(sizes).collect(),
            is_from_file: true,
        });
        ranges.max_binaries.get_or_insert(DEFAULT_MAX_BINARIES);
    }
    for row in &heaviest[..if is_large { 1 } else { heaviest.len() }] {
        if !space.shapes.contains(&row.shape) {
            space.shapes.push(row.shape.clone());
        }
    }
    if let Some(ranges) = &mut space.ranges {
        let weighed = heaviest.iter().map(|row| (row.shape.clone(), row.launches));
        ranges.launches = weighed.collect();
        if !is_large {
            ranges.listed = space.shapes.clone();
        }
    }
}

/// A short list of `sizes`, or else the range with the longest step that holds them all.
fn bounds(sizes: impl Iterator<Item = i64>) -> Sizes {
    let (mut distinct, mut from, mut to, mut step) = (Vec::new(), i64::MAX, 0, 0);
    for size in sizes {
        if distinct.len() <= MAX_LISTED_SIZES && !distinct.contains(&size) {
            distinct.push(size);
        }
        (from, to) = (from.min(size), to.max(size));
        let mut rest = (size - distinct[0]).abs();
        while rest != 0 && step != 1 {
            (step, rest) = (rest, step % rest);
        }
    }
    if distinct.len() > MAX_LISTED_SIZES {
        return Sizes::Range { from, to, step };
    }
    distinct.sort_unstable();
    Sizes::List(distinct)
}

/// A shape at which to compile the default of a kernel that has none yet.
fn placeholder(plan: &Plan) -> Shape {
    let (devices, count) = ([typical_device(90)], plan.space.shape_fields.len());
    let domain = Domain::new(&plan.space, &devices);
    let starting_at = |from| {
        let sizes = vec![
            Sizes::Range {
                from,
                to: 1 << 32,
                step: 1
            };
            count
        ];
        let region = Region {
            sizes,
            is_from_file: false,
        };
        domain.end(&region, End::Small)
    };
    let mut shapes = (0..=20).filter_map(|bit| starting_at(1 << bit));
    let valid = shapes.find(|shape| check_shape(plan.at(&devices[0], shape)).is_ok());
    valid.unwrap_or(vec![1; count])
}
