//! Divides `build_budget` among the kernels that need tuning.

use std::time::Duration;

use tuner_engine::clock;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;

use crate::error::Error;
use crate::known_results;
use crate::package::{self, Package};

const NO_TURN: &str = "its search was cut short before it began, because `build_budget` is spent; the next build or `cargo tuner retune` goes on";

const UNFINISHED: &str = "time ran out before all of its shapes were tuned";

/// What came of a build's tuning.
pub struct Tuned {
    /// For each kernel, what kept it from being tuned, if anything did.
    pub reasons: Vec<Option<String>>,
    /// Whether time cut it short, and the next build can get further.
    pub goes_on: bool,
}

/// The turns that kernels take while the defaults of later ones are still being compiled.
#[derive(Default)]
pub struct Early {
    /// For each kernel so far, whether it has had its turn and recorded something.
    has_turned: Vec<bool>,
    spent: Duration,
    has_failed: bool,
}

impl Early {
    /// Gives the next kernel its turn if it `is_early`, with the share that it has if all need tuning.
    pub fn take_turn(
        &mut self,
        package: &Package,
        engine: &mut Engine,
        resolved: &mut ResolvedPlan,
        is_early: bool,
    ) {
        let (start, waited) = (clock::now(), engine.waited);
        let size = |resolved: &ResolvedPlan| resolved.journal.as_ref().map(|it| it.size());
        let (before, waiting) = (
            size(resolved),
            package.spec.plans.len() - self.has_turned.len(),
        );
        let share = package.spec.build_budget.saturating_sub(self.spent) / waiting as u32;
        self.has_failed |= resolved.check_default().is_err();
        let is_due = is_early && engine.will_tune && !self.has_failed && !share.is_zero();
        let mut has_turned = false;
        if is_due && let Ok(known) = package.known_results(engine, resolved) {
            let mut request = known.build_request(resolved);
            request.time_limit = Some(share);
            if resolved.has_work(&request) {
                // An error shows again in the kernel's ordinary turn.
                self.has_failed = engine.tune(resolved, &request).is_err();
                has_turned = !self.has_failed && size(resolved) != before;
                self.spent += clock::since(start).saturating_sub(engine.waited - waited);
            }
        }
        if has_turned {
            known_results::note_tuned(engine, resolved);
        }
        self.has_turned.push(has_turned);
    }
}

/// Tunes each kernel that needs it. Each gets an equal part of the time that is left at its turn, and
/// those that were cut short then share what the others did not use.
pub fn tune(
    package: &Package,
    engine: &mut Engine,
    kernels: &mut [ResolvedPlan],
    early: &Early,
) -> Result<Tuned, Error> {
    let (start, waited, budget) = (clock::now(), engine.waited, package.spec.build_budget);
    let left = |engine: &Engine| {
        let spent = clock::since(start).saturating_sub(engine.waited - waited);
        budget.saturating_sub(spent + early.spent)
    };
    let recorded = |kernels: &[ResolvedPlan]| -> Vec<_> {
        let journals = kernels.iter().flat_map(|it| &it.journal);
        journals.map(|it| it.size()).collect()
    };
    let before = recorded(kernels);

    let (count, mut requests, mut is_cut) = (kernels.len(), Vec::new(), false);
    for (done, resolved) in kernels.iter_mut().enumerate() {
        let mut known = package.known_results(engine, resolved)?;
        let mut confirmations = known.confirmation_request(resolved);
        if !confirmations.shipped.is_empty() {
            confirmations.time_limit = Some(left(engine) / (count - done) as u32);
            // A shipped winner that cannot be checked here is used as it is, like one with no device.
            let is_checked = engine.tune(resolved, &confirmations).is_ok();
            known = package.known_results(engine, resolved)?;
            is_cut |= is_checked && !known.confirmation_request(resolved).shipped.is_empty();
        }
        let mut request = known.build_request(resolved);
        if resolved.plan.as_command().is_some() {
            request.shapes.clear();
        }
        requests.push(request);
    }

    let work = kernels.iter().zip(&requests);
    let has_work = Vec::from_iter(work.map(|(resolved, request)| resolved.has_work(request)));
    // A kernel that has had an early turn may get no other.
    let reason = |at: usize| {
        let is_unfinished = early.has_turned[at] && kernels[at].needs_more_time(&requests[at]);
        is_unfinished.then(|| UNFINISHED.to_string())
    };
    let mut reasons = Vec::from_iter((0..count).map(reason));
    // Tunes one kernel, and returns whether it needs more time.
    let mut turn = |engine: &mut Engine, at: usize, resolved: &mut ResolvedPlan, time| {
        let request = &mut requests[at];
        request.time_limit = time;
        if time == Some(Duration::ZERO) {
            reasons[at].get_or_insert(NO_TURN.into());
            return Ok(true);
        }
        match engine.tune(resolved, request) {
            Ok(()) if request.shapes.is_empty() => return Ok(false),
            Ok(()) => known_results::note_tuned(engine, resolved),
            Err(EngineError::Unavailable(why)) => {
                reasons[at] = Some(package::with_advice(&why));
                return Ok(false);
            }
            Err(error) => return Err(package.explain(&resolved.plan, error)),
        }
        let is_unfinished = resolved.needs_more_time(request);
        reasons[at] = is_unfinished.then(|| UNFINISHED.into());
        Ok(is_unfinished)
    };
    let is_waiting = |&at: &usize| has_work[at] && !early.has_turned[at];
    let mut waiting = (0..count).filter(is_waiting).count() as u32;
    let mut unfinished = Vec::new();
    for (at, resolved) in kernels.iter_mut().enumerate() {
        if has_work[at] && early.has_turned[at] {
            unfinished.push(at);
            continue;
        }
        let time = has_work[at].then(|| left(engine) / waiting);
        waiting -= u32::from(has_work[at]);
        if turn(engine, at, resolved, time)? {
            // More time is of no use to a kernel that had its whole `budget`, or all that was left.
            let is_short = time.is_some_and(|time| time < resolved.plan.effort.budget);
            match is_short && waiting > 0 {
                true => unfinished.push(at),
                false => is_cut = true,
            }
        }
    }
    for (done, &at) in unfinished.iter().enumerate() {
        let time = left(engine) / (unfinished.len() - done) as u32;
        is_cut |= left(engine) <= budget / 10 || turn(engine, at, &mut kernels[at], Some(time))?;
    }
    Ok(Tuned {
        reasons,
        // A search's time counts against its `budget`, so builds that record something come to an end.
        goes_on: is_cut && (recorded(kernels) != before || early.has_turned.contains(&true)),
    })
}
