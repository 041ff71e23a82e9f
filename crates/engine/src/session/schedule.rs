//! Divides a kernel's time among its listed shapes.
//!
//! The shapes take turns. The first gets a long slice, since it waits for the compiles that all
//! others use. A compile that outlasts a slice goes on, and the next shape tries its config. Time that
//! is left at the end goes to the shapes whose search was cut short.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use tuner_core::plan::Shape;
use tuner_core::record::{Record, SpaceSummary, Stop};

use super::confirm::TINY;
use super::shape::{ShapeSearch, Slice};
use super::shared::SharedConfigs;
use super::{Session, TuneRequest};
use crate::clock;
use crate::error::Result;
use crate::measure::Measurer;
use crate::observer::Observer;
use crate::store::journal::Journal;

/// The most turns of one shape. Each ends with a race and checks, which cost time too.
const ROUNDS: usize = 3;

/// A shape whose search is to go on, and how long its last race and checks took.
type Unfinished<'a> = (&'a Shape, Duration);

/// One run over a kernel's shapes.
pub struct Schedule<'a> {
    session: Session<'a>,
    journal: &'a mut Journal,
    measurer: &'a mut dyn Measurer,
    observer: &'a Observer,
    /// The shapes to search, in the order of their first turns.
    open: Vec<&'a Shape>,
    shared: SharedConfigs,
    start: Instant,
    /// The time for all shapes.
    total: Duration,
    /// Whether that is all that is left of the kernel's budget.
    spends_budget: bool,
}

impl<'a> Schedule<'a> {
    /// A schedule for what is left of the kernel's budget, or for `limit` if that is less.
    pub fn new(
        session: Session<'a>,
        journal: &'a mut Journal,
        measurer: &'a mut dyn Measurer,
        observer: &'a Observer,
        limit: Option<Duration>,
    ) -> Self {
        let start = clock::now();
        let (plan, mut progress) = (session.plan, session.progress(journal));
        let share = plan.effort.budget / progress.len().max(1) as u32;
        let spent = progress.iter().map(|(_, state)| state.spent).sum();
        progress.retain(|(_, state)| state.is_open);
        // A shape that is new to a spent budget still gets its share.
        let owed = progress.iter().map(|it| share.saturating_sub(it.1.spent));
        let budget = plan.effort.budget.saturating_sub(spent).max(owed.sum());

        let mut open: Vec<_> = progress.into_iter().map(|(shape, _)| shape).collect();
        open.sort_by_cached_key(|shape| {
            let known = journal.shape(&plan.name_shape(shape));
            let known = known.filter(|_| !session.request.fresh);
            // The long run at a tiny shape counts only for smaller ones, so those go from large to small.
            let size = shape.iter().fold(1, |all: i64, &it| all.saturating_mul(it));
            let order = (size >= TINY, Reverse(size.min(TINY)));
            (known.map_or(0, |it| it.trials().len()), order)
        });
        let mut shared = SharedConfigs::default();
        if !open.is_empty() && !session.request.fresh {
            for shape in &session.request.shapes {
                shared.learn(session.instance(shape), journal);
            }
        }
        Self {
            session,
            journal,
            measurer,
            observer,
            open,
            shared,
            start,
            total: limit.map_or(budget, |limit| limit.min(budget)),
            spends_budget: limit.is_none_or(|limit| limit >= budget),
        }
    }

    /// Searches until all shapes are done or the time is up. It adds the candidates tried to `measured`.
    pub fn run(mut self, measured: &mut usize) -> Result {
        if self.open.is_empty() {
            return Ok(());
        }
        let mut unfinished = self.first_round(measured)?;
        for _ in 1..ROUNDS {
            if self.left() > self.total / 10 {
                unfinished = self.further_round(&unfinished, measured)?;
            }
        }
        if self.spends_budget {
            self.note_spent_budget();
        }
        // The probes that a short slice had no room for.
        self.measurer.abandon();
        let request = &TuneRequest {
            fresh: false,
            ..self.session.request.clone()
        };
        let (session, left) = (
            Session {
                request,
                ..self.session
            },
            self.left(),
        );
        session.check_known_winners(self.journal, self.measurer, left, Some(left))
    }

    fn left(&self) -> Duration {
        self.total.saturating_sub(clock::since(self.start))
    }

    /// Gives each shape a turn, for as long as there is time to decide on a winner. The first always
    /// gets one, so that every run gets further.
    fn first_round(&mut self, measured: &mut usize) -> Result<Vec<Unfinished<'a>>> {
        let count = self.open.len();
        let mut unfinished = Vec::new();
        let mut unreached = Vec::new();
        let mut deciding = Duration::ZERO;
        for (done, shape) in self.open.clone().into_iter().enumerate() {
            let named = self.session.plan.name_shape(shape);
            let known = self.journal.shape(&named);
            let is_disturbed = known.is_some_and(|it| it.disturbed);
            if self.session.request.fresh && known.is_some() {
                self.journal.append(Record::Forget(named.clone()));
            }
            let limit = self.left();
            if done > 0 && limit <= deciding.min(self.total / 10) {
                unreached.push(named);
                continue;
            }
            if is_disturbed && !self.session.request.fresh {
                self.journal.append(Record::Retime(named));
            }
            let mut slice = Slice::even_part(limit, count - done);
            if done == 0 {
                slice.length = slice.length.max(limit / 3);
                slice.for_compiles = slice.length;
            } else if !unfinished.is_empty() && !slice.is_last() {
                // Earlier shapes need time for another turn, with what is compiled by then.
                slice.for_compiles = self.total / (2 * count as u32);
            }
            // The last shape leaves them some too.
            if slice.is_last() && !unfinished.is_empty() {
                slice = Slice::even_part(limit, 2);
            }
            deciding = self.search(shape, slice, &mut unfinished, measured)?;
        }
        unreached.retain(|shape| !self.journal.history().unreached.contains(shape));
        if !unreached.is_empty() {
            self.journal.append(Record::Unreached(unreached));
        }
        Ok(unfinished)
    }

    fn further_round(
        &mut self,
        shapes: &[Unfinished<'a>],
        measured: &mut usize,
    ) -> Result<Vec<Unfinished<'a>>> {
        let mut unfinished = Vec::new();
        for (done, &(shape, deciding)) in shapes.iter().enumerate() {
            if self.left() > 2 * deciding {
                let slice = Slice::even_part(self.left(), shapes.len() - done);
                self.search(shape, slice, &mut unfinished, measured)?;
            }
        }
        Ok(unfinished)
    }

    /// Gives `shape` a turn, and adds it to `unfinished` if more time would help. Returns how long its
    /// race and checks took.
    fn search(
        &mut self,
        shape: &'a Shape,
        slice: Slice,
        unfinished: &mut Vec<Unfinished<'a>>,
        measured: &mut usize,
    ) -> Result<Duration> {
        let (instance, request) = (self.session.instance(shape), self.session.request);
        let search = ShapeSearch::new(
            instance,
            request,
            self.journal,
            self.measurer,
            self.observer,
        )?;
        let ending = search.run(slice, &mut self.shared, measured)?;
        if ending.is_cut && !slice.is_last() {
            unfinished.push((shape, ending.deciding));
        }
        Ok(ending.deciding)
    }

    /// Ends the searches that time cut short, so that only a larger budget makes them go on.
    fn note_spent_budget(&mut self) {
        let plan = self.session.plan;
        let space = SpaceSummary::of(plan);
        for shape in &self.open {
            let named = plan.name_shape(shape);
            let known = self.journal.shape(&named);
            let known = known.filter(|it| !it.disturbed && !it.moved_on);
            let Some(mut verdict) = known.and_then(|it| it.verdict.clone()) else {
                continue;
            };
            if matches!(verdict.stop, Stop::Interrupted | Stop::Budget)
                && !space.exceeds(&verdict.space)
            {
                verdict.stop = Stop::Budget;
                verdict.budget_ms = plan.effort.budget.as_millis() as u64;
                self.journal.append(Record::Verdict(named, verdict));
            }
        }
    }
}
