//! The problem sizes to tune for.

use std::collections::BTreeSet;

use tuner_core::plan::Shape;

use super::names::RustNames;
use super::node::Node;
use super::problem::{Limit, Parsed};

const MAX_SHAPES: Limit = Limit(1024, "shapes");
const MAX_FIELDS: Limit = Limit(16, "fields in a shape");

/// The fields of the first shape, and the distinct shapes.
pub(super) fn read(owner: &Node) -> Parsed<(&[Node], Vec<Shape>)> {
    let Some(list) = owner.get("shapes") else {
        return Ok((&[], vec![Shape::new()]));
    };
    let Some(first) = list.items().first() else {
        return Err(list.problem("`shapes` is empty", "add one, as in `[{ n = 1024 }]`"));
    };
    let fields = first.entries()?;
    MAX_FIELDS.check(&first.span, fields.len())?;
    RustNames::check(fields)?;
    let names: Vec<&str> = fields.iter().map(|field| &*field.key).collect();

    let mut shapes = Vec::new();
    for table in list.items() {
        // A value that is not a table gets its own error, without the advice below.
        table.entries()?;
        table.only(&names).map_err(|mut problem| {
            problem.help += " (every shape has the fields of the first)";
            problem
        })?;
        let mut product = vec![Shape::new()];
        for name in &names {
            let field = table.require(name, "1024")?;
            let sizes = field.items().iter().map(|size| size.integer(0, i64::MAX));
            let sizes = sizes.collect::<Parsed<Vec<_>>>()?;
            if sizes.is_empty() {
                return Err(field.problem(format!("`{name}` is empty"), "list at least one size"));
            }
            MAX_SHAPES.check(&field.span, product.len() * sizes.len())?;
            product = product
                .iter()
                .flat_map(|shape| sizes.iter().map(|&size| [shape, &[size][..]].concat()))
                .collect();
        }
        shapes.append(&mut product);
        MAX_SHAPES.check(&table.span, shapes.len())?;
    }
    let mut seen = BTreeSet::new();
    shapes.retain(|shape| seen.insert(shape.clone()));
    Ok((fields, shapes))
}
