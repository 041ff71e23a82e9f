//! The problem sizes to tune for.

use std::collections::BTreeSet;

use tuner_core::plan::Shape;

use super::names::RustNames;
use super::node::Node;
use super::problem::{Parsed, Problem, limit};

const MAX_SHAPES: usize = 1024;
const MAX_FIELDS: usize = 16;

/// The fields of the first shape, and the distinct shapes.
pub(super) fn read(owner: &Node) -> Parsed<(&[Node], Vec<Shape>)> {
    let Some(list) = owner.get("shapes") else {
        return Ok((&[], vec![Shape::new()]));
    };
    let Some(first) = list.items().first() else {
        return Err(list.problem("`shapes` is empty", "add one, as in `[{ n = 1024 }]`"));
    };
    let fields = first.entries()?;
    limit(&first.span, fields.len(), MAX_FIELDS, "fields in a shape")?;
    RustNames::check(fields)?;
    let names: Vec<&str> = fields.iter().map(|field| &*field.key).collect();

    let mut shapes = Vec::new();
    for table in list.items() {
        table
            .only(&names)
            .map_err(|problem| match table.entries() {
                Ok(_) => Problem {
                    help: format!("{} (every shape has the fields of the first)", problem.help),
                    ..problem
                },
                Err(_) => problem,
            })?;
        let mut product = vec![Shape::new()];
        for name in &names {
            let field = table.require(name, "1024")?;
            let sizes = field.items().iter().map(|size| size.integer(0, i64::MAX));
            let sizes = sizes.collect::<Parsed<Vec<_>>>()?;
            if sizes.is_empty() {
                return Err(field.problem(format!("`{name}` is empty"), "list at least one size"));
            }
            limit(
                &field.span,
                product.len() * sizes.len(),
                MAX_SHAPES,
                "shapes",
            )?;
            product = product
                .iter()
                .flat_map(|shape| sizes.iter().map(|&size| [shape, &[size][..]].concat()))
                .collect();
        }
        shapes.append(&mut product);
        limit(&table.span, shapes.len(), MAX_SHAPES, "shapes")?;
    }
    let mut seen = BTreeSet::new();
    shapes.retain(|shape| seen.insert(shape.clone()));
    Ok((fields, shapes))
}
