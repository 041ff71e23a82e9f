//! Decides what gets a table: a kernel with the first launch of it, or a launcher with its steps.

use std::collections::BTreeSet;

use super::access::{Access, accesses};
use super::expressions::Scope;
use super::launches::{CLEAR, Launcher, Site};
use super::signatures::{Found, Function};
use super::types::Type;
use super::value::Value;

/// The most steps that a spec may have.
const MOST_STEPS: usize = 32;

#[derive(Clone)]
pub struct Step<'a> {
    /// `None` for a clearing.
    pub kernel: Option<&'a Function<'a>>,
    /// It is empty if the file has no launch of the kernel.
    pub site: Site<'a>,
}

#[derive(Clone)]
pub struct Operation<'a> {
    pub name: &'a str,
    pub steps: Vec<Step<'a>>,
    pub launcher: Option<&'a Function<'a>>,
    /// What the file's first call of the launcher gives for each of its parameters.
    pub given: Vec<(&'a str, Value<'a>)>,
    /// Whether the file has launches of its kernels that it does not describe.
    pub has_other_launches: bool,
    /// What its launcher does besides, which no step describes.
    pub left_out: Vec<&'a str>,
}

/// All that a file offers.
pub struct Operations<'a> {
    /// One for each kernel.
    pub kernels: Vec<Operation<'a>>,
    /// One for each launcher whose kernels work together.
    pub launchers: Vec<Operation<'a>>,
}

impl<'a> Operations<'a> {
    pub fn find(scope: &Scope<'a>) -> Self {
        let found = scope.found;
        let launches = |it: &&Function| it.body.contains(&"<<<");
        let names = Vec::from_iter(found.functions.iter().filter(launches).map(|it| it.name));
        let matters = |it: &&Function| launches(it) || it.body.iter().any(|it| names.contains(it));
        let all = found.functions.iter().filter(matters);
        let all = Vec::from_iter(all.map(|function| Launcher::read(function, scope)));
        let sites = || {
            all.iter()
                .flat_map(|it| it.sites.iter().map(move |site| (it, site)))
        };

        let operation = |name, steps: Vec<Step<'a>>, launcher: Option<&'a Function<'a>>| {
            let is_own = |site: &Site| {
                !site.sizes.is_empty() && steps.iter().any(|step| step.site.name == site.name)
            };
            let count = steps.iter().filter(|step| is_own(&step.site)).count();
            let call = sites().find(|(_, site)| launcher.is_some_and(|it| it.name == site.name));
            Operation {
                name,
                launcher,
                given: launcher.map_or(Vec::new(), |it| given(it, call.map(|it| it.1), scope)),
                has_other_launches: sites().filter(|(_, site)| is_own(site)).count() > count,
                left_out: Vec::new(),
                steps,
            }
        };
        let alone = |kernel: &'a Function<'a>| {
            let first = sites().find(|(_, site)| is_launch_of(site, kernel));
            let site = Site {
                conditions: Vec::new(),
                ..first.map_or_else(Site::default, |(_, site)| site.clone())
            };
            let steps = vec![Step {
                kernel: Some(kernel),
                site,
            }];
            operation(kernel.name, steps, first.map(|(it, _)| it.function))
        };
        let together = |it: &Launcher<'a>| {
            let steps = steps_of(it, found)?;
            Some(Operation {
                left_out: left_out(it, &steps, found),
                ..operation(it.function.name, steps, Some(it.function))
            })
        };
        Self {
            kernels: found.kernels.iter().map(alone).collect(),
            launchers: all.iter().filter_map(together).collect(),
        }
    }

    /// The launchers, and then the kernels that are no step of one.
    pub fn without_repeats(&self) -> Vec<&Operation<'a>> {
        let steps = || self.launchers.iter().flat_map(|it| &it.steps);
        let is_alone = |it: &&Operation| steps().all(|step| step.site.name != it.name);
        let kernels = self.kernels.iter().filter(is_alone);
        self.launchers.iter().chain(kernels).collect()
    }
}

fn is_launch_of(site: &Site, kernel: &Function) -> bool {
    let required = kernel.args.iter().filter(|it| it.initial.is_empty());
    site.name == kernel.name
        && site.sizes.len() >= 2
        && (required.count()..=kernel.args.len()).contains(&site.args.len())
}

/// The value of each of a launcher's parameters: in `call`, or else by default.
fn given<'a>(
    launcher: &Function<'a>,
    call: Option<&Site<'a>>,
    scope: &Scope<'a>,
) -> Vec<(&'a str, Value<'a>)> {
    let template = launcher.template.iter().enumerate();
    let template = template.map(|(at, it)| (it, call.and_then(|it| Some(&it.template.get(at)?.1))));
    let args = launcher.args.iter().enumerate();
    let args = args.map(|(at, it)| (it, call.and_then(|it| it.args.get(at))));
    let all = template.chain(args).map(|(declared, value)| {
        let default = || scope.evaluate(declared.initial);
        (declared.name, value.cloned().unwrap_or_else(default))
    });
    all.collect()
}

/// The steps of `launcher`, if one uses what another leaves, or a condition chooses among its kernels.
fn steps_of<'a>(launcher: &Launcher<'a>, found: &'a Found<'a>) -> Option<Vec<Step<'a>>> {
    let mut steps = Vec::<Step>::new();
    for site in &launcher.sites {
        let kernel = found.kernels.iter().find(|it| is_launch_of(site, it));
        // Of the cases of a `switch` that picks an instance of one template, the first stands for all.
        let is_repeat = site.conditions.contains(&Value::Unknown)
            && steps.iter().any(|step| step.site.name == site.name);
        if (kernel.is_some() || site.name == CLEAR) && !is_repeat {
            let site = site.clone();
            steps.push(Step { kernel, site });
        }
    }
    let mut shared = steps.first()?.site.conditions.clone();
    shared.retain(|it| steps.iter().all(|step| step.site.conditions.contains(it)));
    for step in &mut steps {
        step.site.conditions.retain(|it| !shared.contains(it));
    }
    let passed = Vec::from_iter(steps.iter().flat_map(|step| step.passed()));
    steps.retain(|step| step.kernel.is_some() || passed.contains(&step.site.args[0]));

    let pairs = steps.iter().enumerate();
    let mut pairs = pairs.flat_map(|(at, later)| steps[..at].iter().map(move |it| (it, later)));
    let belong_together = pairs.any(|(earlier, later)| {
        let is_choice = !earlier.site.conditions.is_empty() && !later.site.conditions.is_empty();
        let is_opposed = |test: &Value<'a>| {
            (later.site.conditions).contains(&Value::operation("!", [test.clone()]))
        };
        match earlier.site.name == later.site.name {
            true => !earlier.site.conditions.iter().any(is_opposed) && earlier.feeds(later, found),
            false => is_choice || earlier.feeds(later, found),
        }
    });
    let is_plain = launcher.function.name != "main"
        && steps.len() <= MOST_STEPS
        && steps.iter().all(|step| !step.site.is_in_loop);
    (belong_together && is_plain).then_some(steps)
}

/// The other functions to which `launcher` gives a buffer of `steps`, and `goto` if it has one.
fn left_out<'a>(launcher: &Launcher<'a>, steps: &[Step<'a>], found: &Found) -> Vec<&'a str> {
    let mut buffers = Vec::new();
    for step in steps {
        let args = (step.kernel.iter().flat_map(|it| &it.args)).zip(&step.site.args);
        let is_number = |ty: Type| ty.is_float() || ty.is_integer();
        let args = args.filter(|(declared, _)| !is_number(Type::of(declared, found)));
        buffers.extend(args.flat_map(|(_, value)| value.parts()));
    }
    buffers.retain(|it| matches!(it, Value::Named(_) | Value::Allocation(..)));
    let matters = |site: &&Site<'a>| {
        let is_step = site.name == CLEAR || steps.iter().any(|it| it.site.name == site.name);
        let is_harmless = site.name.starts_with("cudaFree") || site.name.ends_with("_cast");
        !is_step && !is_harmless && site.args.iter().any(|it| buffers.contains(&it))
    };
    let calls = launcher.sites.iter().filter(matters).map(|it| it.name);
    let jumps = launcher.function.body.iter().filter(|it| **it == "goto");
    Vec::from_iter(BTreeSet::from_iter(calls.chain(jumps.copied())))
}

impl<'a> Step<'a> {
    /// The values that a kernel gets, also inside structs.
    fn passed(&self) -> Vec<Value<'a>> {
        let args = self.kernel.iter().flat_map(|_| &self.site.args);
        args.flat_map(Value::parts).cloned().collect()
    }

    /// Whether `later` may read what this leaves in a buffer, or in those of a struct.
    fn feeds(&self, later: &Self, found: &Found) -> bool {
        let Some(reader) = later.kernel else {
            return false;
        };
        let may_write = |value: &Value| match self.kernel {
            Some(kernel) => (kernel.args.iter().zip(&self.site.args))
                .any(|(it, passed)| passed == value && !Type::of(it, found).is_read_only()),
            None => self.site.args[0] == *value,
        };
        (reader.args.iter().zip(&later.site.args)).any(|(declared, value)| {
            let ty = Type::of(declared, found);
            let may_read = match ty.pointers {
                0 => ty.elements().is_none(),
                _ => accesses(reader.body, declared.name).first() != Some(&Access::Write),
            };
            may_read && may_write(value) && !matches!(value, Value::Unknown | Value::Integer(_))
        })
    }
}
