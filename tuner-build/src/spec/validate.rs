//! The checks that need values but no device.

use tuner_core::error::{Place, SpecError};
use tuner_core::expr::{Expr, Scope, Var};
use tuner_core::limits::typical_device;
use tuner_core::plan::{ArgKind, Buffer, Element, Fill, Instance, Kernel, Plan, Stage, Workload};

/// Evaluates the default config at every shape. What depends on the device or the group is left to the engine.
pub(super) fn check(plan: &Plan) -> Result<(), SpecError> {
    let plan = without_device(plan);
    let device = typical_device(90);
    let mut shapes = plan.space.shapes.iter();
    shapes.try_for_each(|shape| check_shape(plan.at(&device, shape)))
}

/// The same at one shape, for a plan that is [`without_device`].
pub(super) fn check_shape(instance: Instance) -> Result<(), SpecError> {
    let config = instance.default_config()?;
    let Some(kernel) = instance.plan.as_kernel() else {
        return Ok(());
    };
    for stage in Stage::ALL {
        for (_, step) in instance.running(stage, &config)? {
            instance.step_dims(step, &config)?;
        }
    }
    instance.scalars(&config)?;
    instance.unit(&config)?;
    instance.baseline_unit(kernel.answer_stage(), &config)?;
    for (index, buffer) in kernel.workspaces() {
        instance.buffer_len_under(index, buffer, &config)?;
    }
    for (index, buffer) in kernel.buffers() {
        if let Some(len) = instance.buffer_len(index, buffer)? {
            check_contents(instance, index, (buffer.element, &buffer.fill), len)?;
            for field in buffer.fields() {
                let len = len / buffer.item_size() as u64 * field.count as u64;
                check_contents(instance, index, (field.element, &field.fill), len)?;
            }
            check_expected(instance, index, buffer, len)?;
        }
    }
    Ok(())
}

/// `plan`, with something harmless in place of each expression that depends on the device.
pub(super) fn without_device(plan: &Plan) -> Plan {
    let is_device = |var: &Var| {
        matches!(
            var,
            Var::Sm | Var::SmCount | Var::MaxShared | Var::Rank | Var::World
        )
    };
    let by_device: Vec<bool> = (plan.space.params.iter())
        .map(|param| param.default.vars(&plan.space.lets).iter().any(is_device))
        .collect();
    let depends = |expr: &Expr| {
        expr.vars(&plan.space.lets).iter().any(|var| match var {
            Var::Param(index) => by_device[*index],
            var => is_device(var),
        })
    };

    let mut copy = plan.clone();
    let params = copy.space.params.iter_mut();
    for param in params.filter(|param| depends(&param.default)) {
        param.default = Expr::constant(param.codes()[0]);
    }
    let mut exprs: Vec<&mut Expr> = copy.space.constraints.iter_mut().collect();
    if let Workload::Kernel(kernel) = &mut copy.workload {
        let Kernel {
            steps, code, args, ..
        } = &mut **kernel;
        for step in steps {
            // Whether it runs is not known, so it is taken to run, with nothing to evaluate.
            if step.when.take_if(|when| depends(when)).is_some() {
                step.exprs_mut().for_each(|it| *it = Expr::constant(1));
            }
            exprs.extend(step.exprs_mut());
        }
        exprs.extend(code.defines.iter_mut().map(|(_, expr)| expr));
        for arg in args {
            match &mut arg.kind {
                ArgKind::Computed { value, .. } => exprs.push(value),
                ArgKind::Buffer(buffer) => {
                    buffer.len.take_if(|len| depends(len));
                    let fields = buffer.structs.iter_mut().flat_map(|it| &mut it.fields);
                    for fill in fields.map(|it| &mut it.fill).chain([&mut buffer.fill]) {
                        fill.take_if(|fill| fill.exprs().into_iter().any(depends));
                    }
                }
                _ => {}
            }
        }
    }
    for expr in exprs.into_iter().filter(|expr| depends(expr)) {
        *expr = Expr::constant(1);
    }
    copy
}

/// A mistake in the `key` of the argument with this `index`.
fn mistake(instance: Instance, index: usize, key: &str, what: String, help: &str) -> SpecError {
    let name = &instance.plan.kernel().args[index].name;
    let message = format!("the `{key}` of `{name}` {what}{}", instance.context(&[]));
    SpecError::new(Place::Arg(index), message, help)
}

/// Checks that `key` gives the `len` elements of an argument, and not `count` others.
fn check_length(
    instance: Instance,
    index: usize,
    key: &str,
    count: u64,
    len: u64,
) -> Result<(), SpecError> {
    if count == len {
        return Ok(());
    }
    let what = format!("has {count} elements, but its `len` is {len}");
    let help = "give exactly `len` elements; fixed data suits only shapes of that length";
    Err(mistake(instance, index, key, what, help))
}

fn check_expected(
    instance: Instance,
    index: usize,
    buffer: &Buffer,
    len: u64,
) -> Result<(), SpecError> {
    let Some(file) = buffer.output.as_ref().and_then(|it| it.expected.as_ref()) else {
        return Ok(());
    };
    let count = file.bytes / buffer.element.size() as u64;
    check_length(instance, index, "expected", count, len)
}

/// Checks the `fill` of `len` values of a buffer, or of one of its fields, against their type.
fn check_contents(
    instance: Instance,
    index: usize,
    (element, fill): (Element, &Option<Fill>),
    len: u64,
) -> Result<(), SpecError> {
    let place = Place::Arg(index);
    let mistake = |key: &str, what: String, help: &str| mistake(instance, index, key, what, help);
    let fits = |value: i64| {
        if element.is_float() || element.encode(value).is_some() {
            return Ok(());
        }
        let what = format!("gives {value}, which does not fit in `{}`,", element.name());
        Err(mistake("fill", what, "use a wider type, or smaller values"))
    };
    let same_length = |count| check_length(instance, index, "fill", count, len);
    match fill {
        Some(Fill::Literal(bytes)) => same_length((bytes.len() / element.size()) as u64)?,
        Some(Fill::File(file)) => same_length(file.bytes / element.size() as u64)?,
        Some(list @ Fill::List(items)) => {
            same_length(items.len() as u64)?;
            for expr in list.exprs() {
                fits(instance.eval(expr, &[], place)?)?;
            }
        }
        Some(Fill::UniformInt(low, high)) if len > 0 => {
            let low = instance.eval(low, &[], place)?;
            let high = instance.eval(high, &[], place)?;
            if low >= high {
                let what = format!("has the empty range [{low}, {high})");
                let help = "the upper bound is excluded: raise it";
                return Err(mistake("fill", what, help));
            }
            fits(low)?;
            fits(high - 1)?;
        }
        // The first and last elements catch most mistakes. The engine checks them all.
        Some(Fill::Expr(expr)) if len > 0 => {
            for index in [0, len as i64 - 1] {
                let scope = Scope {
                    index,
                    ..instance.scope(&[])
                };
                fits(expr.eval(&scope).map_err(|error| {
                    let what = format!("meets {error} at i = {index}");
                    mistake("fill", what, "change the expression")
                })?)?;
            }
        }
        _ => {}
    }
    Ok(())
}
