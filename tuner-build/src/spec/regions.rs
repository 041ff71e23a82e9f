//! Checks a kernel's ranges, and finds their valid ends.

use tuner_core::device::{Device, Ranks};
use tuner_core::error::{Place, SpecError};
use tuner_core::expr::Expr;
use tuner_core::int::IntError;
use tuner_core::limits::typical_device;
use tuner_core::plan::{ArgKind, Instance, MAX_BUFFER_BYTES, Plan, Region, Shape, Sizes, Step};

use super::domain::{Domain, End, corner};
use super::validate::{check_shape, without_device};

/// Checks each range of `plan`, and adds its ends to the shapes that are known before tuning.
pub(super) fn add_ends(plan: &mut Plan) -> Result<(), SpecError> {
    let regions = plan.space.ranges.iter().flat_map(|it| &it.regions);
    let mut ends = Vec::new();
    for region in regions {
        refuse_expected(plan)?;
        if !region.is_from_file {
            ends.extend(valid_ends(plan, region)?);
        }
    }
    for shape in ends {
        if !plan.space.shapes.contains(&shape) {
            plan.space.shapes.push(shape);
        }
    }
    Ok(())
}

/// One answer is not right for many shapes, even if it has the right length at each.
fn refuse_expected(plan: &Plan) -> Result<(), SpecError> {
    let mut buffers = plan.kernel().buffers();
    match buffers.find(|(_, buffer)| buffer.output.iter().any(|it| it.expected.is_some())) {
        Some((index, _)) => Err(SpecError::new(
            Place::Arg(index),
            "`expected` is the answer at one shape, and the tuner chooses many from a range",
            "remove it, and name a `reference` that computes the answer; or list the shapes",
        )),
        None => Ok(()),
    }
}

fn valid_ends(plan: &Plan, region: &Region) -> Result<Vec<Shape>, SpecError> {
    let plain = without_device(plan);
    let one = [typical_device(90)];
    let at = |shape: &Shape| check_shape(plain.at(&one[0], shape));
    let domain = Domain::new(&plain.space, &one);
    // The ends are used on every device, so they should also meet the constraints that name it.
    let many = usual_devices(plan);
    let everywhere = Domain::new(&plan.space, &many);
    let find = |region: &Region, end| {
        everywhere
            .end(region, end)
            .or_else(|| domain.end(region, end))
    };

    // A size of 0 leaves nothing to launch or to measure.
    let positive = without_zeros(region);
    let small = find(&positive, End::Small).or_else(|| find(region, End::Small));
    let small = small.ok_or_else(|| no_shape(plan, &domain, region))?;
    at(&small).map_err(in_range)?;
    let large = find(&positive, End::Large).unwrap_or_else(|| small.clone());
    for shape in domain.samples(&positive, &small, &large) {
        if let Err(mistake) = at(&shape)
            && !is_too_large(plain.at(&one[0], &shape), &mistake)
        {
            return Err(in_range(mistake));
        }
    }
    let launches = |device: &Device| {
        let instance = plan.at(device, &large);
        let config = instance.default_config();
        config.is_ok_and(|config| instance.is_valid(&config, &[]))
    };
    let fits = at(&large).is_ok() && many.iter().all(launches);
    Ok([Some(small), fits.then_some(large)]
        .into_iter()
        .flatten()
        .collect())
}

/// Devices with the least and the most that a kernel is likely to meet.
fn usual_devices(plan: &Plan) -> Vec<Device> {
    let least = plan.kernel().code.min_sm.max(75);
    let worlds: &[u32] = if plan.is_group() { &[2, 8] } else { &[1] };
    let device = |sm, world| Device {
        ranks: Ranks::of(world),
        ..typical_device(sm)
    };
    (worlds.iter())
        .flat_map(|&world| [device(least, world), device(least.max(90), world)])
        .collect()
}

/// `region` with no size of 0, but for a field that has no other.
fn without_zeros(region: &Region) -> Region {
    let mut region = region.clone();
    for sizes in &mut region.sizes {
        match sizes {
            Sizes::List(values) if values.len() > 1 => values.retain(|&size| size > 0),
            Sizes::Range { from, to, step } if *from == 0 && *to > 0 => *from = *step,
            _ => {}
        }
    }
    region
}

/// Whether `mistake` only says that the shape is larger than a buffer, a scalar or a grid can hold.
pub(super) fn is_too_large(instance: Instance, mistake: &SpecError) -> bool {
    let config = instance.default_values();
    let config = config.as_deref().unwrap_or(&[]);
    let exceeds = |expr: &Expr, most: u64| match expr.eval(&instance.scope(config)) {
        Ok(value) => value > most as i64,
        Err(error) => error == IntError::Overflow,
    };
    let kernel = instance.plan.kernel();
    let mut buffers = kernel.buffers();
    if buffers.any(|(_, buffer)| {
        let most = MAX_BUFFER_BYTES / buffer.item_size() as u64;
        buffer.len.as_ref().is_some_and(|len| exceeds(len, most))
    }) {
        return true;
    }
    match mistake.place {
        Place::Grid(_) | Place::Shared | Place::Step(_) => {
            let own = |step: &&Step| step.place.is_none_or(|it| it == mistake.place);
            let steps = kernel.steps.iter().filter(own);
            let mut sizes = steps.flat_map(|step| step.grid.iter().chain(&step.shared));
            sizes.any(|it| exceeds(it, u32::MAX.into()))
        }
        Place::Arg(index) => match &kernel.args[index].kind {
            ArgKind::Computed { value, .. } => exceeds(value, 0),
            _ => mistake.message.contains("does not fit in"),
        },
        _ => false,
    }
}

fn no_shape(plan: &Plan, domain: &Domain, region: &Region) -> SpecError {
    let first = corner(region, End::Small);
    let broken = domain.broken(&first).expect("else it would be an end");
    let message = format!(
        "no shape of the range that starts at {} meets the constraints, such as `{}`",
        plan.describe_shape(&first),
        broken.expr.text
    );
    let help = "let `from` be a size that meets them, with a `step` that leads to the next one";
    SpecError::new(Place::Constraint(broken.index), message, help)
}

/// `mistake`, with the advice that suits a shape which nobody listed.
fn in_range(mut mistake: SpecError) -> SpecError {
    match mistake.place {
        Place::Constraint(_) => {
            mistake.help = "the default must be valid at every shape of a range: change it, or \
                            leave such shapes out with `from`, `to` and `step`, or with a \
                            constraint that names no parameter"
                .into();
        }
        _ if mistake.help.contains("fixed data") => {
            mistake.help = "fixed data has one length, and a range has many: use a `fill` that is \
                            computed, or list the shapes"
                .into();
        }
        _ => mistake.help += "; or leave this shape out of the range with `from`, `to` and `step`",
    }
    mistake
}
