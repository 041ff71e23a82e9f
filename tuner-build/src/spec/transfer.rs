//! The `[transfer]` table.

use std::time::Duration;

use tuner_core::error::Place;
use tuner_core::plan::{Effort, Plan, Workload};
use tuner_engine::backends::transfer::space;

use super::effort;
use super::node::{Node, Value};
use super::problem::{Limit, Parsed};
use super::space::{Places, SpaceTable};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The default sizes. They are closest together where the fastest protocol tends to change.
const SIZES: [usize; 15] = [
    1,
    256,
    4 * KIB,
    16 * KIB,
    64 * KIB,
    128 * KIB,
    256 * KIB,
    512 * KIB,
    MIB,
    2 * MIB,
    4 * MIB,
    8 * MIB,
    16 * MIB,
    64 * MIB,
    256 * MIB,
];

const MAX_SIZES: Limit = Limit(64, "sizes");
const MAX_BYTES: usize = 1 << 30;

pub(super) fn read(table: &Node, base: &Effort) -> Parsed<(Plan, Places)> {
    table.only(&[&["sizes"][..], &effort::KEYS].concat())?;
    let sizes = table.optional("sizes", sizes)?.unwrap_or(SIZES.into());
    let built_in = Node::parse(&space::as_toml(&sizes))?;
    let base = Effort {
        budget: base.budget.min(Duration::from_secs(20)),
        // A band needs the same protocol measured at both of its ends.
        exhaustive: true,
        trials: None,
        ..base.clone()
    };
    let plan = Plan {
        name: table.key.clone(),
        variant: None,
        space: SpaceTable::read(&built_in, &[], &[], &mut Places::new(), None)?.space,
        effort: effort::read(table, &base)?,
        workload: Workload::Transfer,
    };
    Ok((plan, vec![(Place::Kernel, table.key_span.clone())]))
}

fn sizes(node: &Node) -> Parsed<Vec<usize>> {
    let mut items = node.items().iter();
    if let Some(range) = items.find(|item| matches!(item.value, Value::Table(_))) {
        let help = "list the sizes to measure, as in `[1, 4096, 1048576]`; those between them are served too";
        return Err(range.problem("only a kernel takes a range", help));
    }
    let items = node.list()?;
    MAX_SIZES.check(&node.span, items.len())?;
    let sizes = items.iter().map(|size| size.integer(1, MAX_BYTES));
    let mut sizes = sizes.collect::<Parsed<Vec<_>>>()?;
    sizes.sort_unstable();
    sizes.dedup();
    if sizes.len() < 2 {
        let help = "a protocol serves the sizes between two at which it won, so list at least two";
        return Err(node.problem("too few `sizes`", help));
    }
    Ok(sizes)
}
