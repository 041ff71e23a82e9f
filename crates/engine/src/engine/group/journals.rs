//! Keeps the journals of a group's ranks alike.

use tuner_core::digest::digest_of;
use tuner_core::history::ShapeHistory;
use tuner_core::record::{NamedShape, Record, Verdict};
use tuner_core::trial::Binary;

use crate::collective::Collective;
use crate::engine::Compiler;
use crate::error::Result;
use crate::measure::Subject;
use crate::store::journal::Journal;

/// One rank's journal.
pub struct RankJournal<'a> {
    pub journal: &'a mut Journal,
    /// Whether this rank writes it. Of the ranks that share a cache, one does.
    pub is_writer: bool,
    pub subject: &'a Subject,
}

impl RankJournal<'_> {
    /// Adds another rank's record.
    pub fn copy(&mut self, mut record: Record, compiler: &Compiler) {
        if !self.is_writer || matches!(record, Record::Header(_)) {
            return;
        }
        match &mut record {
            Record::Verdict(shape, verdict) => self.name_own_binary(shape, verdict, compiler),
            Record::Rule(Some(rule)) => {
                for (shape, verdict) in &mut rule.verdicts {
                    self.name_own_binary(shape, verdict, compiler);
                }
            }
            _ => {}
        }
        self.journal.append(record);
    }

    /// The binary that this rank ran is the one in its cache.
    fn name_own_binary(&self, shape: &NamedShape, verdict: &mut Verdict, compiler: &Compiler) {
        let plan = &self.subject.plan;
        if let Some(shape) = plan.shape_from(shape)
            && let Some(config) = plan.config_from(&verdict.winner.config)
            && let Ok(binary) = self.subject.binary(compiler, &shape, &config)
        {
            verdict.winner.built = binary.built;
        }
    }

    /// Waits until the writing ranks have finished. The others then read the journal again.
    pub fn settle(&mut self, collective: &Collective) -> Result<()> {
        collective.gather(&())?;
        if !self.is_writer {
            self.journal.catch_up();
        }
        Ok(())
    }

    /// Gives every rank the history of `shape` that has come furthest.
    pub fn reconcile(
        &mut self,
        collective: &Collective,
        compiler: &Compiler,
        shape: &NamedShape,
    ) -> Result<()> {
        let known = self.journal.shape(shape).cloned().unwrap_or_default();
        let has_ended = known.verdict.is_some() && !known.moved_on;
        let progress = (known.trials().len(), has_ended.into());
        let records = || to_records(self.journal, shape);
        let records = furthest(collective, progress, content(&known), records)?;
        let records = records.into_iter().flatten();
        records.for_each(|record| self.copy(record, compiler));
        Ok(())
    }

    /// Gives every rank the search of the kernel's ranges that has come furthest. It chooses its own
    /// shapes, and its rule rests on all of them, so it is taken whole.
    pub fn reconcile_ranges(&mut self, collective: &Collective, compiler: &Compiler) -> Result<()> {
        let history = self.journal.history();
        let trials = history.shapes.values().map(|it| it.trials().len()).sum();
        let mut rule = history.rule.clone();
        let spent_ms = rule.as_ref().and_then(|it| Some(it.ending()?.spent_ms));
        for (_, verdict) in rule.iter_mut().flat_map(|it| &mut it.verdicts) {
            verdict.winner.built = Binary::none().built;
        }
        let shapes = history.shapes.iter();
        let shapes: Vec<_> = shapes.map(|(shape, it)| (shape, content(it))).collect();
        let progress = (trials, spent_ms.map_or(0, |ms| ms.saturating_add(1)));
        let records = || range_records(self.journal);
        if let Some(records) = furthest(collective, progress, digest_of(&(shapes, rule)), records)?
        {
            for record in forget_all(self.journal).into_iter().chain(records) {
                self.copy(record, compiler);
            }
        }
        Ok(())
    }
}

/// A digest of what ranks must have in common at a shape. Their winners' binaries may differ.
fn content(known: &ShapeHistory) -> String {
    let verdict = known.verdict.as_ref();
    let winner = verdict.map(|verdict| (&verdict.winner.config, verdict.spent_ms));
    digest_of(&(known.trials(), winner, known.moved_on, known.disturbed))
}

/// The `records` of the rank with the most `progress`, unless this rank has the same `content`.
fn furthest(
    collective: &Collective,
    progress: (usize, u64),
    content: String,
    records: impl FnOnce() -> Vec<Record>,
) -> Result<Option<Vec<Record>>> {
    let all = collective.gather(&(progress, content.clone()))?;
    let furthest = all.iter().max().expect("a group has a rank");
    if all.iter().all(|other| other == furthest) {
        return Ok(None);
    }
    let is_source = all.iter().position(|other| other == furthest) == Some(collective.rank());
    let records = collective.broadcast(is_source.then(records))?;
    Ok((content != furthest.1).then_some(records))
}

/// The records that void all that `journal` knows of a kernel's ranges.
pub fn forget_all(journal: &Journal) -> Vec<Record> {
    let shapes = journal.history().shapes.keys().cloned();
    let rule = journal.history().rule.as_ref().map(|_| Record::Rule(None));
    rule.into_iter().chain(shapes.map(Record::Forget)).collect()
}

/// The records that give any other journal the trials and the rule that `journal` has for a kernel's
/// ranges. The old rule goes first and the new one comes last, so that none outlasts its trials.
pub fn range_records(journal: &Journal) -> Vec<Record> {
    let history = journal.history();
    let mut records = vec![Record::Rule(None)];
    records.extend(history.shapes.keys().flat_map(|it| to_records(journal, it)));
    records.extend(history.rule.clone().map(|it| Record::Rule(Some(it.into()))));
    records
}

/// The records that give any other journal the history that `journal` has for `shape`.
pub fn to_records(journal: &Journal, shape: &NamedShape) -> Vec<Record> {
    let known = journal.shape(shape).cloned().unwrap_or_default();
    let trials = known.trials().iter().cloned();
    let trials = trials.map(|trial| Record::Trial(shape.clone(), trial));
    let verdict = known.verdict.clone();
    let verdict = verdict.map(|verdict| Record::Verdict(shape.clone(), verdict));
    let mut records = vec![Record::Forget(shape.clone())];
    records.extend(known.disturbed.then(|| Record::Disturbed(shape.clone())));
    if known.moved_on {
        records.extend(verdict.into_iter().chain(trials));
    } else {
        records.extend(trials.chain(verdict));
    }
    records
}
