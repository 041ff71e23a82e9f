//! Decides what the next free compiler does: which job goes first, and which others go with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tuner_core::plan::Unit;

use super::{Delivery, Source};
use crate::clock;

/// The most units in one compile, until its times are known, and then.
const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 16;

/// A kernel's `compile` may keep other jobs waiting so many times as long as the slowest that has
/// succeeded, or else this time.
const PATIENCE: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// A batch may take so many times as long as the slowest compile of its code that has succeeded, or
/// else this time.
const BATCH_PATIENCE: u32 = 8;
const LEAST_BATCH_PATIENCE: Duration = Duration::from_secs(5);

/// Whether anything waits for a compile. The more urgent goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It is never abandoned, and is compiled by itself.
    Needed,
    /// A search has asked for it. [`Compiler::abandon`](super::Compiler::abandon) drops it.
    Speculative,
    /// A search will probably ask for it. [`Compiler::forget`](super::Compiler::forget) drops it.
    Ahead,
}

/// One unit to compile, or the support routines.
pub struct Job {
    pub key: String,
    pub source: Source,
    pub unit: Option<Unit>,
    pub target: String,
    /// Names the jobs that may share work with it, if its compiler can do so.
    pub family: Option<String>,
    pub abandoned: AtomicBool,
}

pub type Receiver = Box<dyn FnOnce(Delivery) + Send>;

/// A job that has no result yet.
pub struct Pending {
    pub job: Arc<Job>,
    pub urgency: Urgency,
    /// Whether it was submitted as [`Urgency::Ahead`], which it goes back to if a search drops it.
    is_ahead: bool,
    /// Whether no other unit may be compiled with it.
    pub is_alone: bool,
    pub is_running: bool,
    /// Whether it has held up other jobs, and so runs only while none as urgent waits.
    is_set_aside: bool,
    pub receivers: Vec<(Source, Receiver)>,
}

/// What is known of the jobs that may share work.
struct Family {
    /// When their headers were read.
    start: SystemTime,
    is_precompiling: bool,
    /// The most units in one compile.
    batch: usize,
    /// Whether so much of a compile's time is the same for any unit that batches pay.
    has_batches: bool,
    /// The time that one unit took by itself.
    single: Option<Duration>,
}

/// What a compiler is to do.
pub enum Task {
    /// Precompile the headers of this job, for its whole family.
    Precompile(Arc<Job>),
    /// Compile these jobs together.
    Compile(Vec<Arc<Job>>),
}

/// The pending jobs. Of two that are equally urgent, the earlier goes first.
#[derive(Default)]
pub struct Queue {
    pending: Vec<Pending>,
    families: HashMap<String, Family>,
    /// When a slot last changed hands.
    last_turn: Option<Instant>,
    /// The longest that a kernel's `compile` has taken to succeed.
    slowest_command: Duration,
    /// The longest that any compile has taken to succeed, by the digest of its code.
    slowest: HashMap<String, Duration>,
}

impl Queue {
    fn position(&self, key: &str) -> Option<usize> {
        self.pending.iter().position(|it| it.job.key == key)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// How many jobs wait for a compiler that could start on them now.
    pub fn ready(&self) -> usize {
        self.pending.iter().filter(|it| self.is_ready(it)).count()
    }

    fn family(&self, job: &Job) -> Option<&Family> {
        self.families.get(job.family.as_ref()?)
    }

    fn is_ready(&self, it: &Pending) -> bool {
        !it.is_running && !self.family(&it.job).is_some_and(|it| it.is_precompiling)
    }

    /// Adds `job`, unless it is pending already, and makes it at least so urgent.
    pub fn add(&mut self, job: Job, urgency: Urgency) -> &mut Pending {
        let at = self.position(&job.key).unwrap_or_else(|| {
            self.pending.push(Pending {
                job: job.into(),
                urgency,
                is_ahead: urgency == Urgency::Ahead,
                is_alone: false,
                is_running: false,
                is_set_aside: false,
                receivers: Vec::new(),
            });
            self.pending.len() - 1
        });
        let mut entry = self.pending.remove(at);
        let at = match urgency {
            // Its caller may be waiting, and earlier ones only looking ahead.
            Urgency::Needed => 0,
            _ if urgency < entry.urgency => self.pending.len(),
            _ => at,
        };
        entry.urgency = entry.urgency.min(urgency);
        self.pending.insert(at, entry);
        &mut self.pending[at]
    }

    /// The most units of `source` that one compile takes at present.
    pub fn batch_size(&self, source: &Source) -> usize {
        let own = self
            .pending
            .iter()
            .filter(|it| it.job.source.is_same(source));
        let families = own.filter_map(|it| self.family(&it.job));
        families.map(|family| family.batch).max().unwrap_or(1)
    }

    /// The next task for one of `slots` compilers. Its jobs count as running.
    pub fn take(&mut self, slots: usize) -> Option<Task> {
        let ready = (0..self.pending.len()).filter(|&at| self.is_ready(&self.pending[at]));
        let mut ready = Vec::from_iter(ready);
        ready.sort_by_key(|&at| self.pending[at].rank());
        let first = &self.pending[*ready.first()?];
        self.last_turn = Some(clock::now());
        let job = first.job.clone();
        let others = ready[1..].iter().map(|&at| (at, &self.pending[at]));

        let has_company = first.urgency != Urgency::Needed
            || others.clone().any(|(_, it)| it.job.has_same_headers(&job));
        if let Some(name) = job.family.as_ref().filter(|_| has_company)
            && !self.families.contains_key(name)
        {
            let family = Family {
                start: SystemTime::now(),
                is_precompiling: true,
                batch: 1,
                has_batches: false,
                single: None,
            };
            self.families.insert(name.clone(), family);
            return Some(Task::Precompile(job));
        }

        // Larger batches would leave compilers idle.
        let share = self.pending.len().div_ceil(slots);
        let may_join = |it: &Pending| it.urgency != Urgency::Needed && !it.is_alone;
        let family = self.family(&job).filter(|_| may_join(first));
        let size = family.map_or(1, |family| family.batch.min(share));
        let fellows = others.filter(|(_, it)| may_join(it) && it.job.differs_only_in_entry(&job));
        let members = [ready[0]].into_iter().chain(fellows.map(|(at, _)| at));
        let members = Vec::from_iter(members.take(size));
        let start = |at: usize| {
            self.pending[at].is_running = true;
            self.pending[at].job.clone()
        };
        Some(Task::Compile(members.into_iter().map(start).collect()))
    }

    /// Whether the running `job` must give its slot to another and start again later. A kernel's
    /// `compile` may hang, which would otherwise stop the search where there is no other slot.
    pub fn must_give_way(&mut self, job: &Job) -> bool {
        let Some(at) = self.position(&job.key).filter(|_| job.runs_command()) else {
            return false;
        };
        let own = &self.pending[at];
        let goes_first = |it: &Pending| self.is_ready(it) && it.rank() < (own.urgency, true);
        if own.urgency == Urgency::Needed || !self.pending.iter().any(goes_first) {
            return false;
        }
        let patience = LEAST_PATIENCE.max(PATIENCE * self.slowest_command);
        let is_stuck = self.last_turn.is_some_and(|it| clock::since(it) > patience);
        if is_stuck {
            self.last_turn = Some(clock::now());
            self.pending[at].is_set_aside = true;
        }
        self.pending[at].is_set_aside
    }

    /// Whether `jobs` are a batch that must be split after `time`. One unit that takes minutes would
    /// otherwise keep the others from their results.
    pub fn must_split(&self, jobs: &[Arc<Job>], time: Duration) -> bool {
        let slowest = self.slowest.get(&jobs[0].source.code_digest);
        let patience = slowest.map(|&it| LEAST_BATCH_PATIENCE.max(BATCH_PATIENCE * it));
        jobs.len() > 1 && patience.is_some_and(|patience| time > patience)
    }

    /// Notes that the headers of `job` are precompiled, as far as they can be.
    pub fn precompiled(&mut self, job: &Job, has_batches: bool) {
        if let Some(family) = job.family.as_ref().and_then(|it| self.families.get_mut(it)) {
            (family.is_precompiling, family.has_batches) = (false, has_batches);
            family.batch = if has_batches { FIRST_BATCH } else { 1 };
        }
    }

    /// Whether a job of the family of `job` is pending.
    pub fn has_family_of(&self, job: &Job) -> bool {
        self.pending.iter().any(|it| it.job.family == job.family)
    }

    /// Notes that the headers of `job` were not precompiled after all.
    pub fn forget_family(&mut self, job: &Job) {
        self.families
            .retain(|name, _| Some(name) != job.family.as_ref());
    }

    /// The earliest time at which headers were read that a compile may find precompiled.
    pub fn precompiled_at(&self) -> Option<SystemTime> {
        self.families.values().map(|family| family.start).min()
    }

    /// Learns that a compile of `count` units like `job` took so long, and gave `made` binaries.
    pub fn learn(&mut self, job: &Job, count: usize, made: usize, took: Duration) {
        if made > 0 && job.unit.is_some() {
            let slowest = self
                .slowest
                .entry(job.source.code_digest.clone())
                .or_default();
            *slowest = took.max(*slowest);
        }
        if made > 0 && job.runs_command() {
            self.slowest_command = self.slowest_command.max(took);
        }
        let family = job.family.as_ref().and_then(|it| self.families.get_mut(it));
        let Some(family) = family.filter(|it| it.has_batches && !it.is_precompiling) else {
            return;
        };
        match (count, family.single) {
            (1, _) => family.single = (made == 1).then_some(took).or(family.single),
            _ if made == 0 => family.batch = (family.batch / 2).max(2),
            // A batch may take about twice as long as one unit, so that results keep coming.
            (_, Some(single)) => {
                let further = took.saturating_sub(single) / (count - 1) as u32;
                let size = 1.0 + single.div_duration_f64(further).round();
                family.batch = (size as usize).clamp(1, LARGEST_BATCH);
            }
            (_, None) => {}
        }
    }

    /// Takes out a job that has its result, unless it was abandoned.
    pub fn finish(&mut self, job: &Arc<Job>) -> Option<Pending> {
        let at = self
            .pending
            .iter()
            .position(|it| Arc::ptr_eq(&it.job, job))?;
        Some(self.pending.remove(at))
    }

    /// Has a job that got no binary from its batch, or that gave way, wait for a compile of its own.
    pub fn retry_alone(&mut self, job: &Arc<Job>) {
        let mut own = self.pending.iter_mut();
        if let Some(entry) = own.find(|it| Arc::ptr_eq(&it.job, job)) {
            (entry.is_running, entry.is_alone) = (false, true);
        }
    }

    /// Abandons what searches have asked for, but for what is also compiled ahead.
    pub fn abandon_speculative(&mut self) {
        for entry in &mut self.pending {
            if entry.urgency == Urgency::Speculative && entry.is_ahead {
                entry.urgency = Urgency::Ahead;
                entry.receivers.clear();
            }
        }
        self.abandon(|entry| entry.urgency == Urgency::Speculative);
    }

    /// Abandons the jobs that `picks` is true of.
    pub fn abandon(&mut self, picks: impl Fn(&Pending) -> bool) {
        for entry in self.pending.extract_if(.., |entry| picks(entry)) {
            entry.job.abandoned.store(true, Ordering::Relaxed);
        }
    }
}

impl Pending {
    /// Its place in the order in which jobs start.
    fn rank(&self) -> (Urgency, bool) {
        (self.urgency, self.is_set_aside)
    }
}

impl Job {
    /// Whether it runs a kernel's `compile`.
    fn runs_command(&self) -> bool {
        self.unit.is_some() && self.source.plan.kernel().code.command().is_some()
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    /// Whether the two are likely to start with the same headers.
    fn has_same_headers(&self, other: &Self) -> bool {
        self.family.is_some()
            && self.target == other.target
            && self.source.has_code_of(&other.source)
    }

    fn differs_only_in_entry(&self, other: &Self) -> bool {
        let macros = [self, other].map(|job| job.unit.as_ref().map(|unit| &unit.macros));
        self.family == other.family && macros[0] == macros[1]
    }
}
