//! A worker's answers to the compile pool.

use tuner_core::digest::digest;
use tuner_core::plan::Plan;
use tuner_core::trial::BinaryInfo;
use tuner_sys::memory;

use super::{CompileOrder, Reply};
use crate::backend::{Compilation, KernelBackend, Product, Site};
use crate::backends;
use crate::error::Result;

/// Calls `work` with the compile of the first of the order's units.
fn with_job<T>(
    (plan, site): &(Plan, Site),
    order: &CompileOrder,
    work: impl FnOnce(&dyn KernelBackend, &Compilation) -> T,
) -> T {
    memory::keep_freed_memory();
    let unit = order.units.first();
    let narrowed = unit.map(|unit| plan.narrowed_to(unit));
    let job = Compilation {
        plan: narrowed.as_deref().unwrap_or(plan),
        toolchain: &order.toolchain,
        unit,
        target: &order.target,
        neighbours: &order.neighbours,
        site,
    };
    work(backends::for_kernel(plan), &job)
}

pub fn precompile(subject: &(Plan, Site), order: &CompileOrder) -> Reply {
    Reply::Precompiled(with_job(subject, order, |it, job| it.precompile(job)))
}

pub fn compile(subject: &(Plan, Site), order: &CompileOrder) -> Result<(Reply, Vec<u8>)> {
    let products = with_job(subject, order, |backend, job| match order.units.len() {
        0 | 1 => backend.compile(job).map(|product| vec![Some(product)]),
        _ => backend.compile_together(job, &order.units),
    })?;
    let (mut bytes, mut last) = (Vec::new(), (0..0, digest([])));
    let mut describe = |product: Product| {
        // Units that were compiled together may share one binary.
        if bytes[last.0.clone()] != product.bytes {
            let start = bytes.len();
            bytes.extend_from_slice(&product.bytes);
            last = (start..bytes.len(), digest(&product.bytes));
        }
        let built = BinaryInfo {
            digest: last.1.clone(),
            machine_code: product.machine_code,
            target: product.target.unwrap_or_else(|| order.target.clone()),
            symbol: product.symbol,
            resources: product.resources,
            steps: Vec::new(),
        };
        (built, product.mismatch, last.0.clone())
    };
    let products = products.into_iter().map(|it| it.map(&mut describe));
    Ok((Reply::Compiled(products.collect()), bytes))
}
