//! The configs that a rule may pick from, as the columns of a fit.

use std::collections::{BTreeMap, HashMap, HashSet};

use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::expr::{Expr, Var};
use tuner_core::limits;
use tuner_core::plan::{Config, Instance, Plan, Shape};
use tuner_core::rule::{Quantity, Test};
use tuner_core::trial::BinaryInfo;
use tuner_search::fit::shapes::Domain;
use tuner_search::fit::{Column, DEFAULT, Kernel, Launch, Problem, Question};

use super::trials::Trials;
use crate::session::progress;

/// The most configs that are timed across a range.
const MOST: usize = 64;

/// The default, and the best of the configs that have passed.
pub struct Columns<'a> {
    plan: &'a Plan,
    device: &'a Device,
    pub domain: &'a Domain<'a>,
    /// The default's is that of one shape.
    configs: Vec<(Config, BinaryInfo)>,
    positions: HashMap<Config, usize>,
    /// The functions that the default needs.
    default_functions: HashSet<String>,
}

/// Whether `expr` names a variable for which `is_it` holds.
fn names(plan: &Plan, expr: &Expr, is_it: impl Fn(Var) -> bool) -> bool {
    expr.vars(&plan.space.lets).into_iter().any(is_it)
}

/// The constraints that name a field of the shape, and the others.
pub fn shape_constraints(plan: &Plan) -> (Vec<&Expr>, Vec<&Expr>) {
    let constraints = plan.space.constraints.iter();
    constraints.partition(|it| names(plan, it, |var| matches!(var, Var::Shape(_))))
}

/// Whether the kernel is meant to run at this shape: whether the default meets the constraints.
pub fn is_in_domain(instance: Instance) -> bool {
    instance.default_config().is_ok()
        && !(instance.shape.contains(&0)
            && instance
                .default_config()
                .and_then(|it| instance.dims(&it))
                .is_err())
}

/// The configs that have passed and may win, each with its binary. Those that came nearest to the
/// best at some shape are first.
pub fn ranked(trials: &Trials) -> Vec<(Config, BinaryInfo)> {
    let (wrong, barred) = (
        HashSet::<_>::from_iter(trials.wrong_configs()),
        &trials.session.request.barred,
    );
    let mut standings = BTreeMap::<Config, (Vec<f64>, &BinaryInfo)>::new();
    for shape in trials.shapes() {
        let mut passed = trials.results(&shape);
        passed.retain(|(config, result)| result.value.is_some() && !wrong.contains(config));
        let best = passed
            .iter()
            .filter_map(|it| it.1.value)
            .fold(f64::INFINITY, f64::min);
        for (config, result) in passed.iter().filter(|_| passed.len() > 1) {
            if let (Some(time), Some(built)) = (result.value, &result.built)
                && (standings.contains_key(config)
                    || !barred.contains(config)
                        && progress::may_run(trials.instance(&shape), config, barred))
            {
                standings
                    .entry(config.clone())
                    .or_insert((Vec::new(), built))
                    .0
                    .push(time / best);
            }
        }
    }
    // Many configs tie at a tiny shape, so the mean breaks ties.
    let standing = |ratios: &[f64]| {
        let mean = ratios.iter().map(|it| it.ln()).sum::<f64>() / ratios.len() as f64;
        ratios.iter().copied().fold(f64::INFINITY, f64::min).ln() + 0.1 * mean
    };
    let mut ranked: Vec<_> = standings
        .into_iter()
        .map(|(config, (ratios, built))| (standing(&ratios), config, built))
        .collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked
        .into_iter()
        .map(|(_, config, built)| (config, built.clone()))
        .collect()
}

impl<'a> Columns<'a> {
    /// The columns for what `trials` has found. The rule is to serve `sample`.
    pub fn of(trials: &Trials<'a>, domain: &'a Domain<'a>, sample: &[(Shape, f64)]) -> Self {
        let (plan, device) = (trials.session.plan, trials.session.device);
        let default_at = |shape: &Shape| {
            let built = trials.default_result(shape)?.built.clone()?;
            Some((plan.at(device, shape).default_config().ok()?, built))
        };
        let defaults: Vec<_> = trials.shapes().iter().filter_map(default_at).collect();
        let mut columns = Self {
            plan,
            device,
            domain,
            default_functions: defaults.iter().map(|(_, built)| built.function()).collect(),
            configs: vec![defaults[0].clone()],
            positions: HashMap::new(),
        };

        let some: Vec<_> = sample
            .iter()
            .map(|it| &it.0)
            .step_by(sample.len().div_ceil(24))
            .collect();
        // Configs with one function that launch alike everywhere do the very same work.
        let work = |config: &Config, built: &BinaryInfo| {
            let launch = |shape: &&Shape| {
                let instance = plan.at(device, shape);
                (
                    instance.allows(config),
                    instance.launch(config, built.by_step()).ok(),
                )
            };
            (
                built.function(),
                some.iter().map(launch).collect::<Vec<_>>(),
            )
        };
        let is_constant = plan
            .space
            .params
            .iter()
            .all(|it| it.default.as_constant().is_some());
        let mut seen =
            HashSet::<_>::from_iter(is_constant.then(|| work(&defaults[0].0, &defaults[0].1)));
        let most = plan.effort.trials.unwrap_or(MOST).min(MOST);
        for (config, built) in ranked(trials) {
            if columns.len() < most
                && columns.suits_same_across(&config, built.by_step(), sample)
                && seen.insert(work(&config, &built))
            {
                columns.positions.insert(config.clone(), columns.len());
                columns.configs.push((config, built));
            }
        }
        columns
    }

    /// Whether the fields of `same_across` have no say in where `config` is valid. Otherwise the
    /// default would stand in for it at some of their values.
    fn suits_same_across(
        &self,
        config: &[i64],
        resources: &[Resources],
        sample: &[(Shape, f64)],
    ) -> bool {
        let fields = &self.domain.ranges.same_across;
        let shapes = || sample.iter().map(|(shape, _)| shape);
        let sizes = |&field: &usize| {
            let own = shapes().map(|it| it[field]);
            let ends = [own.clone().min(), own.clone().max()].into_iter().flatten();
            let usual = own
                .step_by(sample.len().div_ceil(6))
                .chain([1, 3, 64, 4097]);
            ends.chain(usual)
                .map(move |size| (field, size))
                .collect::<Vec<_>>()
        };
        let changes: Vec<_> = fields.iter().flat_map(sizes).collect();
        shapes().step_by(sample.len().div_ceil(24)).all(|shape| {
            let is_valid = self.plan.at(self.device, shape).is_valid(config, resources);
            changes.iter().all(|&(field, size)| {
                let mut other = shape.clone();
                other[field] = size;
                let instance = self.plan.at(self.device, &other);
                instance.is_valid(config, resources) == is_valid
                    || !instance
                        .default_config()
                        .is_ok_and(|it| instance.is_valid(&it, &[]))
            })
        })
    }

    /// How many there are, with the default.
    pub fn len(&self) -> usize {
        self.configs.len()
    }

    /// The config of a column other than the default's.
    pub fn config(&self, column: usize) -> &Config {
        &self.configs[column].0
    }

    /// The column of `config`, unless that is the default's.
    pub fn find(&self, config: &[i64]) -> Option<usize> {
        self.positions.get(config).copied()
    }

    /// Whether the config of `column` can run at `shape`.
    pub fn is_valid(&self, shape: &[i64], column: usize) -> bool {
        let (config, built) = &self.configs[column];
        column == DEFAULT
            || self
                .plan
                .at(self.device, shape)
                .is_valid(config, built.by_step())
    }

    pub fn problem(&self) -> Problem {
        let (plan, ranges) = (self.plan, self.domain.ranges);
        let is_fixed =
            |var| matches!(var, Var::Shape(field) if ranges.same_across.contains(&field));
        let grid = plan.kernel().grid();
        let mut tested = plan.space.constraints.iter().chain(&grid);
        let may_be_tested = !tested.any(|it| names(plan, it, is_fixed));
        let column = |(at, (_, built)): (usize, &(Config, BinaryInfo))| {
            let function = built.function();
            let first = self
                .configs
                .iter()
                .position(|it| it.1.function() == function);
            Column {
                binary: first.filter(|_| !self.default_functions.contains(&function)),
                may_be_tested: may_be_tested && at != DEFAULT,
            }
        };
        let fields = 0..plan.space.shape_fields.len();
        Problem {
            columns: self.configs.iter().enumerate().map(column).collect(),
            tested_fields: fields
                .filter(|it| !ranges.same_across.contains(it))
                .collect(),
            divisors: self.domain.divisors.to_vec(),
            sm_count: if plan.kernel().is_cuda {
                self.device.sm_count.max(1).into()
            } else {
                1
            },
            max_binaries: ranges.max_binaries.unwrap_or(usize::MAX),
            extra_leaves: ranges.listed.len(),
            for_each: tuner_sys::sync::for_each_in_parallel,
        }
    }

    /// `question` as a rule stores it.
    pub fn test(&self, question: &Question) -> Test {
        let field = |&at: &usize| self.plan.space.shape_fields[at].clone();
        let config = |column| self.plan.name_config(self.config(column));
        match *question {
            Question::Size(ref fields, most) => {
                Test::AtMost(Quantity::Product(fields.iter().map(field).collect()), most)
            }
            Question::Blocks(column, most) => Test::AtMost(Quantity::Blocks(config(column)), most),
            Question::MultipleOf(at, divisor) => Test::MultipleOf(field(&at), divisor),
            Question::Allows(column) => Test::Allows(config(column)),
        }
    }
}

impl Kernel for Columns<'_> {
    fn launch(&self, shape: &[i64], column: usize) -> Launch {
        let (instance, (config, built)) = (self.plan.at(self.device, shape), &self.configs[column]);
        let default = (column == DEFAULT)
            .then(|| instance.default_values().ok())
            .flatten();
        let config = default.as_ref().unwrap_or(config);
        let (dims, is_allowed) = (instance.dims(config).ok(), instance.allows(config));
        let is_cuda = self.plan.kernel().is_cuda;
        let blocks = |grid: [u32; 3]| {
            grid.iter()
                .fold(1i64, |all, &it| all.saturating_mul(it.into()))
        };
        let is_within_limits = dims.is_some_and(|it| match self.plan.kernel().is_packed {
            true => instance.launch(config, built.by_step()).is_ok(),
            false => !is_cuda || limits::check(self.device, &built.resources, &it).is_ok(),
        });
        Launch {
            blocks: dims.map_or(i64::MAX, |it| blocks(it.grid)),
            wave: dims.filter(|_| is_cuda).map_or(1, |it| {
                limits::wave(self.device, &built.resources, &it) as i64
            }),
            is_allowed,
            is_valid: column == DEFAULT || is_allowed && is_within_limits,
        }
    }

    fn between(&self, a: &[i64], b: &[i64]) -> Vec<Shape> {
        self.domain.between(a, b)
    }
}
