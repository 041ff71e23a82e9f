//! What a range's search has measured so far, and how much time and memory it has.

mod run;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use tuner_core::plan::{Config, Instance, Shape};
use tuner_core::record::Stop;
use tuner_core::trial::Measurement;
use tuner_search::fit::{DEFAULT, Fit};

pub use self::run::Visited;
use super::columns::Columns;
use super::cost::{Costs, Size};
use crate::clock;
use crate::measure::Measurer;
use crate::observer::Observer;
use crate::session::{Session, progress};
use crate::store::journal::Journal;

/// One shape may take this share of the budget to prepare and try once, or else this time.
const SHAPE_SHARE: f64 = 0.05;
const LEAST_SHAPE_TIME: Duration = Duration::from_millis(500);

/// The time that is kept for checking a rule: this share of the allowance, and on a GPU, where each
/// config needs a new context, this time if that is no more than half.
const CHECKS_SHARE: f64 = 0.25;
const CHECKS_ON_A_GPU: Duration = Duration::from_secs(4);

/// The share that is kept if time ended the checks of the last run.
const RESUMED_CHECKS_SHARE: f64 = 0.75;

/// The most time for one shape of the tuner's own choice under `budget`.
fn shape_time(budget: Duration) -> Duration {
    budget.mul_f64(SHAPE_SHARE).max(LEAST_SHAPE_TIME)
}

/// The state that all steps of a range's search share.
pub struct Trials<'a> {
    pub session: Session<'a>,
    pub journal: &'a mut Journal,
    pub measurer: &'a mut dyn Measurer,
    observer: &'a Observer,
    measured: &'a mut usize,
    start: Instant,
    /// The time for all but the checks.
    allowance: Duration,
    /// Whether the request's time limit leaves less than the budget does.
    is_cut_short: bool,
    /// What earlier runs have spent of the present budget.
    spent_before: Duration,
    /// The weightiest reason so far for which some step has ended.
    stop: Stop,
    /// Whether time has ended the search for configs.
    pub has_untried_configs: bool,
    /// The most seconds that a shape of the tuner's own choice may take.
    shape_seconds: f64,
    pub costs: Costs,
    /// The most working bytes that fit in memory, and the most bytes of a shape that is tuned.
    pub room: u64,
    pub reach: u64,
    /// The shapes at which a wrong config would pass, each with the reason.
    pub empty_checks: BTreeMap<Shape, String>,
    /// The shapes at which times were taken while compilers ran.
    beside_compiles: HashSet<Shape>,
}

impl<'a> Trials<'a> {
    pub fn new(
        session: Session<'a>,
        journal: &'a mut Journal,
        measurer: &'a mut dyn Measurer,
        observer: &'a Observer,
        measured: &'a mut usize,
        spent_before: Duration,
    ) -> Self {
        let budget = session.plan.effort.budget;
        // A search that goes on needs time to fit and check again, however much it has spent.
        let allowance = budget.saturating_sub(spent_before).max(budget / 3);
        let limit = session.request.time_limit.unwrap_or(Duration::MAX);
        let total = allowance.min(limit);
        let ending = journal.history().rule.as_ref().and_then(|it| it.ending());
        let was_undecided = ending.and_then(|it| it.cut).is_some_and(|it| it.undecided);
        let mut for_checks = total.mul_f64(match was_undecided && limit < allowance {
            true => RESUMED_CHECKS_SHARE,
            false => CHECKS_SHARE,
        });
        if session.plan.kernel().is_cuda {
            for_checks = for_checks.max(CHECKS_ON_A_GPU.min(total / 2));
        }
        let mut trials = Self {
            session,
            journal,
            measurer,
            observer,
            measured,
            start: clock::now(),
            allowance: total - for_checks,
            is_cut_short: limit < allowance,
            spent_before,
            stop: Stop::Exhausted,
            has_untried_configs: false,
            shape_seconds: shape_time(budget).min(limit / 8).as_secs_f64(),
            costs: Costs::default(),
            room: u64::MAX,
            reach: u64::MAX,
            empty_checks: BTreeMap::new(),
            beside_compiles: HashSet::new(),
        };
        trials
            .shapes()
            .iter()
            .for_each(|shape| trials.learn_cost(shape));
        trials
    }

    pub fn instance<'s>(&self, shape: &'s [i64]) -> Instance<'s>
    where
        'a: 's,
    {
        self.session.plan.at(self.session.device, shape)
    }

    /// When `share` of the allowance is spent.
    pub fn deadline(&self, share: f64) -> Option<Instant> {
        self.start.checked_add(self.allowance.mul_f64(share))
    }

    /// The time until [`Self::deadline`].
    pub fn time_until(&self, share: f64) -> Duration {
        self.allowance
            .mul_f64(share)
            .saturating_sub(clock::since(self.start))
    }

    /// When checking must end. Only the request's time limit cuts it short, since a config that is not
    /// checked is lost, with all the time spent on it.
    pub fn last_deadline(&self) -> Option<Instant> {
        self.start.checked_add(self.session.request.time_limit?)
    }

    /// All time spent of the present budget.
    pub fn spent_ms(&self) -> u64 {
        (self.spent_before + clock::since(self.start)).as_millis() as u64
    }

    /// Notes why a step has ended.
    pub fn end_with(&mut self, stop: Stop) {
        let stop = if stop == Stop::Budget && self.is_cut_short {
            Stop::Interrupted
        } else {
            stop
        };
        self.stop = std::cmp::max_by_key(self.stop, stop, |&it| it as u8);
    }

    /// Notes that some shapes take too long to measure. A later run gets further only if the request's
    /// time limit is to blame.
    pub fn end_at_slow_shapes(&mut self) {
        match self.shape_seconds < shape_time(self.session.plan.effort.budget).as_secs_f64() {
            true => self.end_with(Stop::Budget),
            false => self.stop = std::cmp::max_by_key(self.stop, Stop::Budget, |&it| it as u8),
        }
    }

    /// Why the whole search has ended. A run that began with the budget spent is the last, since a
    /// time limit that is too short would interrupt every later one too.
    pub fn stop(&self) -> Stop {
        let is_disturbed = || {
            self.journal
                .history()
                .shapes
                .values()
                .any(|it| it.disturbed)
        };
        let is_last = self.spent_before >= self.session.plan.effort.budget;
        match self.stop {
            Stop::Interrupted if is_last && !is_disturbed() => Stop::Budget,
            stop => stop,
        }
    }

    /// The shapes in the journal that the kernel still has.
    pub fn shapes(&self) -> Vec<Shape> {
        let (plan, ranges) = (self.session.plan, self.session.ranges());
        let listed = HashSet::<_>::from_iter(&ranges.listed);
        let is_own = |shape: &Shape| {
            listed.contains(shape) || ranges.regions.iter().any(|it| it.contains(shape))
        };
        let shapes = self.journal.history().shapes.keys();
        shapes
            .filter_map(|named| plan.shape_from(named))
            .filter(is_own)
            .collect()
    }

    /// The results at `shape` that need no second try, each with its config.
    pub fn results(&self, shape: &[i64]) -> Vec<(Config, &Measurement)> {
        let plan = self.session.plan;
        let known = self.journal.shape(&plan.name_shape(shape));
        let trials = known.into_iter().flat_map(|it| it.trials());
        let trials = trials.filter(|it| !progress::deserves_retry(plan, it));
        trials
            .filter_map(|it| Some((plan.config_from(&it.config)?, &it.result)))
            .collect()
    }

    /// The result of `config` at `shape`, if it has one that needs no second try.
    pub fn result(&self, shape: &[i64], config: &[i64]) -> Option<&Measurement> {
        let plan = self.session.plan;
        let trial = self
            .journal
            .shape(&plan.name_shape(shape))?
            .trial(&plan.name_config(config))?;
        (!progress::deserves_retry(plan, trial)).then_some(&trial.result)
    }

    /// The default's result at `shape`, if it has passed there.
    pub fn default_result(&self, shape: &[i64]) -> Option<&Measurement> {
        let result = self.result(shape, &self.instance(shape).default_config().ok()?)?;
        result.value.and(Some(result))
    }

    fn learn_cost(&mut self, shape: &[i64]) {
        if let Some(result) = self.default_result(shape) {
            let checked = f64::from(result.stages_ms.check + result.stages_ms.time) / 1e3;
            let seconds = checked.max(result.value.unwrap_or(0.0) / 1e6);
            self.costs.add(
                Size::of(self.instance(shape)),
                Duration::from_secs_f64(seconds),
            );
        }
    }

    /// Whether a field of `shape` is 0, and leaves the kernel nothing to write or nothing to read. A
    /// field that is a switch or an offset does not.
    pub fn is_empty(&self, shape: &[i64]) -> bool {
        let instance = self.instance(shape);
        let has_no_elements = |is_output: bool| {
            let buffers = self.session.plan.kernel().buffers();
            let own = buffers.filter(|(_, it)| it.output.is_some() == is_output);
            let lengths = own.filter_map(|(index, it)| instance.buffer_len(index, it).ok()?);
            lengths.max() == Some(0)
        };
        shape.contains(&0) && (has_no_elements(true) || has_no_elements(false))
    }

    /// Whether the rule is to serve `shape`, which is one of the kernel's.
    pub fn is_within_reach(&self, shape: &Shape) -> bool {
        Size::of(self.instance(shape))
            .bytes
            .is_some_and(|bytes| bytes <= self.reach)
            || self.session.lists(shape)
    }

    /// Whether the default can be launched at `shape`, and its buffers fit in memory.
    pub fn fits(&self, size: &Size) -> bool {
        let instance = self.instance(&size.shape);
        size.bytes.is_some()
            && size.working_bytes <= self.room
            && instance
                .default_config()
                .is_ok_and(|it| instance.is_valid(&it, &[]))
    }

    /// The most that a shape may take to prepare and try once, if the tuner is to choose it.
    pub fn most_shape_seconds(&self) -> f64 {
        self.shape_seconds.max(4.0 * self.costs.least_per_shape())
    }

    /// Whether the tuner may choose to measure at `shape`.
    pub fn is_affordable(&self, shape: &[i64]) -> bool {
        let size = Size::of(self.instance(shape));
        let most = self.most_shape_seconds();
        self.fits(&size)
            && size.bytes <= Some(self.reach)
            && (self.costs.most_per_shape(&size) <= most || self.default_result(shape).is_some())
    }

    /// The configs that have failed at some shape.
    pub fn wrong_configs(&self) -> Vec<Config> {
        let Session { plan, device, .. } = self.session;
        let wrong = self.journal.history().wrong_configs(plan, device);
        wrong
            .into_iter()
            .filter_map(|it| plan.config_from(it))
            .collect()
    }

    /// Tells `fit` of every shape at which the default has been compared with something.
    pub fn teach_all(&self, columns: &Columns, fit: &mut Fit) {
        let mut shapes = self.shapes();
        shapes.retain(|it| self.is_within_reach(it) && self.default_result(it).is_some());
        // The fit judges its settings by the first shapes, so those with the most configs lead.
        shapes.sort_by_cached_key(|it| std::cmp::Reverse(self.results(it).len()));
        for (at, shape) in shapes.iter().enumerate() {
            if at == 0 || self.results(shape).len() > 1 || self.empty_checks.contains_key(shape) {
                self.teach(columns, fit, shape);
            }
        }
    }

    /// Tells `fit` what the journal holds of `shape`, and which configs have failed anywhere.
    pub fn teach(&self, columns: &Columns, fit: &mut Fit, shape: &Shape) {
        let wrong = self.wrong_configs();
        fit.retain(|column| !wrong.contains(columns.config(column)));
        if self.empty_checks.contains_key(shape) {
            fit.keep_default_near(shape);
        }
        // A win at an empty shape says nothing of the others.
        let counts = |_: &f64| !self.is_empty(shape) || fit.shapes().any(|it| it == shape);
        let default = self.default_result(shape).and_then(|it| it.value);
        let Some(default) = default.filter(counts) else {
            return;
        };
        fit.observe(shape, DEFAULT, default);
        for (config, result) in self.results(shape) {
            match (columns.find(&config), result.value) {
                (Some(column), Some(time)) => fit.observe(shape, column, time),
                (Some(column), None) => fit.forbid(shape, column),
                (None, _) => {}
            }
        }
    }
}
