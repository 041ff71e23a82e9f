//! Checks a bundle's rule, which becomes generated code.

use tuner_core::plan::{NamedConfig, NamedShape, Sizes};
use tuner_core::rule::{Quantity, StoredRule, Test, Tree};
use tuner_core::source_text::is_word_char;

use crate::error::{Error, invalid};

/// These are above what any tuner.toml gives, and the depth is all that a journal can hold.
const MAX_DEPTH: usize = 60;
const MAX_LEAVES: usize = 4096;
const MAX_REGIONS: usize = 256;
const MAX_LISTED_SIZES: usize = 1024;
const MAX_FIELDS: usize = 16;

/// Says why `rule` cannot be one that was fitted to the `measured` shapes. A leaf may name another
/// shape: `export` leaves out a winner that may no longer run.
pub(super) fn check(rule: &StoredRule, measured: &[&NamedShape]) -> Result<(), Error> {
    let fields = Fields(measured.first().ok_or(invalid!("its rule has no winner"))?);
    at_most(fields.0.len(), MAX_FIELDS, "fields")?;
    fields.0.keys().try_for_each(check_name)?;
    measured.iter().try_for_each(|it| fields.check_shape(it))?;
    fields.check_list(&rule.same_across)?;
    at_most(rule.regions.len(), MAX_REGIONS, "ranges")?;
    for region in &rule.regions {
        if !region.keys().eq(fields.0.keys()) {
            return Err(invalid!("its rule has a range with other fields"));
        }
        region.values().try_for_each(check_sizes)?;
    }
    let leaves = fields.check_tree(&rule.tree, 0)?;
    at_most(leaves, MAX_LEAVES, "choices")
}

/// A shape, whose fields all else must have.
struct Fields<'a>(&'a NamedShape);

impl Fields<'_> {
    /// Returns how many leaves it has.
    fn check_tree(&self, tree: &Tree<Test, NamedShape>, depth: usize) -> Result<usize, Error> {
        at_most(depth, MAX_DEPTH, "levels")?;
        match tree {
            Tree::Default => Ok(1),
            Tree::Winner(shape) => self.check_shape(shape).map(|()| 1),
            Tree::If(test, then, otherwise) => {
                self.check_test(test)?;
                Ok(self.check_tree(then, depth + 1)? + self.check_tree(otherwise, depth + 1)?)
            }
        }
    }

    fn check_test(&self, test: &Test) -> Result<(), Error> {
        let check_config = |config: &NamedConfig| config.keys().try_for_each(check_name);
        match test {
            Test::AtMost(Quantity::Product(fields), _) => self.check_list(fields),
            Test::AtMost(Quantity::Blocks(config), _) | Test::Allows(config) => {
                check_config(config)
            }
            Test::MultipleOf(field, 1..) => self.check_list(std::slice::from_ref(field)),
            Test::MultipleOf(_, divisor) => Err(invalid!("its rule divides by {divisor}")),
        }
    }

    fn check_list(&self, names: &[String]) -> Result<(), Error> {
        at_most(names.len(), MAX_FIELDS, "fields")?;
        match names.iter().find(|&name| !self.0.contains_key(name)) {
            Some(name) => Err(invalid!("its rule names {name:?}, which is no field")),
            None => Ok(()),
        }
    }

    fn check_shape(&self, shape: &NamedShape) -> Result<(), Error> {
        match shape.keys().eq(self.0.keys()) && shape.values().all(|&size| size >= 0) {
            true => Ok(()),
            false => Err(invalid!("its rule has the impossible shape {shape:?}")),
        }
    }
}

fn check_name(name: &String) -> Result<(), Error> {
    match !name.is_empty() && name.chars().all(is_word_char) {
        true => Ok(()),
        false => Err(invalid!("its rule names {name:?}, which is no identifier")),
    }
}

fn check_sizes(sizes: &Sizes) -> Result<(), Error> {
    let is_possible = match *sizes {
        Sizes::List(ref sizes) => {
            at_most(sizes.len(), MAX_LISTED_SIZES, "sizes in a list")?;
            sizes.first().is_some_and(|&least| least >= 0) && sizes.is_sorted()
        }
        Sizes::Range { from, to, step } => (0..=to).contains(&from) && step >= 1,
    };
    match is_possible {
        true => Ok(()),
        false => Err(invalid!("its rule has an impossible range")),
    }
}

fn at_most(count: usize, most: usize, noun: &str) -> Result<(), Error> {
    match count <= most {
        true => Ok(()),
        false => Err(invalid!("its rule has more than {most} {noun}")),
    }
}
