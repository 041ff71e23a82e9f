//! Compiles the steps of a packed unit one by one, and packs the results into one binary.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tuner_core::plan::{PackedUnit, Plan};
use tuner_core::trial::Binary;
use tuner_sys::sync::lock;

use super::{Compiled, Compiler, Delivery, Source, Urgency};
use crate::artifacts::pack;
use crate::error::Result;
use crate::store::Store;

/// The binaries that were packed so far, by what they are made of.
pub(super) type PackedBinaries = Arc<Mutex<HashMap<String, Binary>>>;

/// A packed unit whose parts are being compiled.
struct Waiting<F> {
    plan: Arc<Plan>,
    unit: PackedUnit,
    target: String,
    store: Arc<Store>,
    known: PackedBinaries,
    results: Vec<Option<Result<Compiled>>>,
    took: Duration,
    deliver: Option<F>,
}

impl Compiler {
    /// [`Self::submit`] for a packed unit. Other configs share the compiles of its parts.
    pub(super) fn submit_packed(
        &self,
        source: &Source,
        unit: &PackedUnit,
        target: &str,
        urgency: Urgency,
        deliver: Box<dyn FnOnce(Delivery) + Send>,
    ) {
        let waiting = Arc::new(Mutex::new(Waiting {
            plan: source.plan.clone(),
            unit: unit.clone(),
            target: target.into(),
            store: self.0.store.clone(),
            known: self.0.packed.clone(),
            results: vec![None; unit.parts.len()],
            took: Duration::ZERO,
            deliver: Some(deliver),
        }));
        for (at, (_, part)) in unit.parts.iter().enumerate() {
            let waiting = waiting.clone();
            let receive: Box<dyn FnOnce(Delivery) + Send> = Box::new(move |(result, took)| {
                let mut waiting = lock(&waiting);
                waiting.results[at] = Some(result);
                waiting.took += took;
                waiting.deliver_if_done();
            });
            self.submit(source, Some(part), target, urgency, receive);
        }
        // A unit that only clears buffers has no parts.
        lock(&waiting).deliver_if_done();
    }
}

impl<F: FnOnce(Delivery)> Waiting<F> {
    fn deliver_if_done(&mut self) {
        if self.results.iter().all(Option::is_some)
            && let Some(deliver) = self.deliver.take()
        {
            deliver((self.pack(), self.took));
        }
    }

    fn pack(&self) -> Result<Compiled> {
        let kernel = self.plan.kernel();
        let (mut parts, mut mismatch) = (Vec::new(), None);
        let mut name = format!("{:?} {}", self.unit.stage, kernel.launched().len());
        for ((step, _), result) in self.unit.parts.iter().zip(self.results.iter().flatten()) {
            let compiled = result
                .as_ref()
                .map_err(|error| match kernel.steps[*step].place {
                    Some(_) => {
                        (error.clone()).prefixed(&format!("in {}", kernel.describe_step(*step)))
                    }
                    None => error.clone(),
                })?;
            let named = |how: &String| kernel.in_step(*step, how);
            mismatch = mismatch.or(compiled.mismatch.as_ref().map(named));
            name += &format!(" {step} {}", compiled.binary.built.function());
            parts.push(compiled.binary.clone());
        }
        let pack = || {
            let binary = pack(&self.plan, &self.unit, &self.target, &parts);
            self.store.keep_binary(&binary.built.digest, &binary.bytes);
            binary
        };
        let mut known = lock(&self.known);
        let binary = known
            .entry(name + &self.target)
            .or_insert_with(pack)
            .clone();
        Ok(Compiled { binary, mismatch })
    }
}
