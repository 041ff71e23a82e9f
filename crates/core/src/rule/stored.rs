//! A rule as journals and bundles hold it: by names, which survive a reordered tuner.toml.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::formula::Formula;
use super::{Rule, Tree};
use crate::device::{Device, Ranks};
use crate::expr::{Binary, Expr};
use crate::plan::{NamedConfig, NamedShape, Plan, Sizes};

/// A rule, and the ranges that it was fitted to. Those of every release must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRule {
    /// The kernel's regions then.
    pub regions: Vec<BTreeMap<String, Sizes>>,
    /// Where tuning stopped short of their large end, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<SizeLimit>,
    /// The kernel's `same_across` then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub same_across: Vec<String>,
    /// What runs.
    pub tree: Tree<Test, NamedShape>,
}

/// The largest shapes that a rule serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeLimit {
    /// The most bytes that the kernel's buffers hold together.
    pub bytes: i64,
    /// Why nothing larger was tuned, such as "larger shapes do not fit in memory".
    pub reason: String,
}

/// A question about a shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// Whether a quantity is at most this.
    AtMost(Quantity, i64),
    /// Whether a field is a multiple of this.
    MultipleOf(String, i64),
    /// Whether this config meets the constraints.
    Allows(NamedConfig),
}

/// A number that follows from a shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    /// The product of these fields, or the one field.
    Product(Vec<String>),
    /// The blocks that this config launches.
    Blocks(NamedConfig),
}

impl Plan {
    /// The regions of its ranges, by the fields' names.
    pub fn name_regions(&self) -> Vec<BTreeMap<String, Sizes>> {
        let fields = || self.space.shape_fields.iter().cloned();
        let regions = self.space.ranges.iter().flat_map(|it| &it.regions);
        regions
            .map(|it| fields().zip(it.sizes.clone()).collect())
            .collect()
    }

    /// Its `same_across`, in alphabetical order.
    pub fn name_same_across(&self) -> Vec<String> {
        let fields = self.space.ranges.iter().flat_map(|it| &it.same_across);
        let mut names: Vec<_> = fields
            .map(|&at| self.space.shape_fields[at].clone())
            .collect();
        names.sort();
        names
    }
}

impl StoredRule {
    /// The rule for `plan`, as it was tuned on `device`. `None` if the plan has no ranges, other fields
    /// or another `same_across`.
    pub fn resolve(&self, plan: &Plan, device: &Device) -> Option<Rule> {
        plan.space.ranges.as_ref()?;
        if self.same_across != plan.name_same_across() {
            return None;
        }
        let within = |ignored: &[String]| {
            let (then, now) = (&self.regions, &plan.name_regions());
            let tuned = within(plan, then, ignored)?;
            Some(match then == now {
                true => tuned,
                false => tuned.join(Binary::And, within(plan, now, ignored)?),
            })
        };
        let mut inside = within(&[])?;
        if let Some(limit) = &self.limit {
            let fits = buffer_bytes(plan, device).join(Binary::Le, Formula::constant(limit.bytes));
            inside = inside.join(Binary::And, fits);
        }
        let same_as_inside = match self.same_across.is_empty() {
            true => None,
            false => Some(within(&self.same_across)?.into()),
        };
        let tree = self
            .tree
            .try_map(&mut |test| test.resolve(plan, device), &mut |shape| {
                plan.shape_from(shape)
            })?;
        Some(Rule {
            inside: inside.into(),
            same_as_inside,
            tree,
        })
    }
}

impl Test {
    /// The test as an expression of the shape's fields, unless it names what `plan` lacks.
    pub fn resolve(&self, plan: &Plan, device: &Device) -> Option<Expr> {
        let formula = match self {
            Self::AtMost(quantity, most) => {
                let quantity = quantity.formula(plan, device)?;
                quantity.join(Binary::Le, Formula::constant(*most))
            }
            Self::MultipleOf(field, divisor) => {
                remainder_is(Formula::field(plan, field)?, *divisor, 0)
            }
            Self::Allows(config) => {
                let (config, device) = (plan.config_from(config)?, first_rank(device));
                let constraints = plan.space.constraints.iter();
                Formula::all(constraints.map(|it| Formula::bind(it, plan, &device, &config)))
            }
        };
        Some(formula.into())
    }
}

impl Quantity {
    /// The quantity as an expression of the shape's fields, unless it names what `plan` lacks.
    pub fn resolve(&self, plan: &Plan, device: &Device) -> Option<Expr> {
        self.formula(plan, device).map(Expr::from)
    }

    fn formula(&self, plan: &Plan, device: &Device) -> Option<Formula> {
        let factors: Vec<_> = match self {
            Self::Product(fields) => {
                let fields = fields.iter().map(|field| Formula::field(plan, field));
                fields.collect::<Option<_>>()?
            }
            Self::Blocks(config) => {
                let (config, device) = (plan.config_from(config)?, first_rank(device));
                let axes = plan.as_kernel()?.grid().into_iter();
                axes.map(|axis| Formula::bind(&axis, plan, &device, &config))
                    .collect()
            }
        };
        let product = |all: Formula, factor| all.join(Binary::Mul, factor);
        Some(factors.into_iter().fold(Formula::constant(1), product))
    }
}

/// All ranks of a group must pick alike, so each applies the rule as the first would.
fn first_rank(device: &Device) -> Device {
    Device {
        ranks: Ranks {
            own: 0,
            ..device.ranks
        },
        ..device.clone()
    }
}

fn remainder_is(value: Formula, divisor: i64, remainder: i64) -> Formula {
    let left = value.join(Binary::Rem, Formula::constant(divisor));
    left.join(Binary::Eq, Formula::constant(remainder))
}

/// Whether a shape is in one of `regions`, whatever its `ignored` fields are.
fn within(plan: &Plan, regions: &[BTreeMap<String, Sizes>], ignored: &[String]) -> Option<Formula> {
    let has = |name: &String, sizes: &Sizes| {
        let field = Formula::field(plan, name)?;
        let compare = |how, &size: &i64| field.clone().join(how, Formula::constant(size));
        Some(match sizes {
            Sizes::List(sizes) => Formula::any(sizes.iter().map(|size| compare(Binary::Eq, size))),
            Sizes::Range { from, to, step } => {
                let on_step = (*step > 1).then(|| remainder_is(field.clone(), *step, from % step));
                let ends = [compare(Binary::Ge, from), compare(Binary::Le, to)];
                Formula::all(ends.into_iter().chain(on_step))
            }
        })
    };
    let region = |region: &BTreeMap<String, Sizes>| {
        let fields = plan
            .space
            .shape_fields
            .iter()
            .filter(|name| !ignored.contains(name));
        let tests = fields.map(|name| has(name, region.get(name)?));
        Some(Formula::all(tests.collect::<Option<Vec<_>>>()?))
    };
    Some(Formula::any(
        regions.iter().map(region).collect::<Option<Vec<_>>>()?,
    ))
}

/// The bytes that the kernel's buffers hold together.
fn buffer_bytes(plan: &Plan, device: &Device) -> Formula {
    let device = first_rank(device);
    let buffers = plan.kernel().buffers().filter_map(|(_, buffer)| {
        let len = Formula::bind(buffer.len.as_ref()?, plan, &device, &[]);
        Some(len.join(Binary::Mul, Formula::constant(buffer.item_size() as i64)))
    });
    buffers.fold(Formula::constant(0), |all, bytes| {
        all.join(Binary::Add, bytes)
    })
}
