//! The checks that need values but no device.

use tuner_core::error::{Place, SpecError};
use tuner_core::expr::{Expr, Scope, Var};
use tuner_core::limits::typical_device;
use tuner_core::plan::{ArgKind, Buffer, Fill, Instance, Kernel, Piece, Plan, Workload};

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
    instance.dims(&config)?;
    instance.scalars(&config)?;
    instance.unit(&config)?;
    instance.reference_unit(&config)?;
    for (index, buffer) in kernel.buffers() {
        if let Some(len) = instance.buffer_len(index, buffer)? {
            check_contents(instance, index, buffer, len)?;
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
            step,
            code,
            args,
            reference,
            ..
        } = &mut **kernel;
        exprs.extend(step.grid.iter_mut().chain(&mut step.block));
        exprs.extend(step.cluster.iter_mut().chain(&mut step.shared));
        exprs.extend(code.defines.iter_mut().map(|(_, expr)| expr));
        for piece in step.entry.iter_mut().chain(reference.iter_mut().flatten()) {
            if let Piece::Value(expr) = piece {
                exprs.push(expr);
            }
        }
        for arg in args {
            match &mut arg.kind {
                ArgKind::Computed { value, .. } => exprs.push(value),
                ArgKind::Buffer(buffer) => {
                    buffer.len.take_if(|len| depends(len));
                    buffer.fill.take_if(|fill| match fill {
                        Fill::UniformInt(low, high) => depends(low) || depends(high),
                        Fill::Expr(expr) => depends(expr),
                        _ => false,
                    });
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

/// Checks a buffer's `fill` and `expected` against its length and type.
fn check_contents(
    instance: Instance,
    index: usize,
    buffer: &Buffer,
    len: u64,
) -> Result<(), SpecError> {
    let (place, element) = (Place::Arg(index), buffer.element);
    let mistake = |key: &str, what: String, help: &str| {
        let name = &instance.plan.kernel().args[index].name;
        let message = format!("the `{key}` of `{name}` {what}{}", instance.context(&[]));
        SpecError::new(place, message, help)
    };
    let fits = |value: i64| {
        if element.is_float() || element.encode(value).is_some() {
            return Ok(());
        }
        let what = format!("gives {value}, which does not fit in `{}`,", element.name());
        Err(mistake("fill", what, "use a wider type, or smaller values"))
    };
    let same_length = |key, bytes: u64| match bytes / element.size() as u64 {
        count if count == len => Ok(()),
        count => Err(mistake(
            key,
            format!("has {count} elements, but its `len` is {len}"),
            "give exactly `len` elements; fixed data suits only shapes of that length",
        )),
    };
    match &buffer.fill {
        Some(Fill::Literal(bytes)) => same_length("fill", bytes.len() as u64)?,
        Some(Fill::File(file)) => same_length("fill", file.bytes)?,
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
    match buffer.output.as_ref().and_then(|it| it.expected.as_ref()) {
        Some(file) => same_length("expected", file.bytes),
        None => Ok(()),
    }
}
