//! Keeps the journals of a group's ranks alike.

use tuner_core::digest::digest_of;
use tuner_core::record::{NamedShape, Record};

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
        // The binary that this rank ran is the one in its cache.
        let plan = &self.subject.plan;
        if let Record::Verdict(shape, verdict) = &mut record
            && let Some(shape) = plan.shape_from(shape)
            && let Some(config) = plan.config_from(&verdict.winner.config)
            && let Ok(binary) = self.subject.binary(compiler, &shape, &config)
        {
            verdict.winner.built = binary.built;
        }
        self.journal.append(record);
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
        let progress = (
            known.trials().len(),
            known.verdict.is_some() && !known.moved_on,
        );
        let winner = known
            .verdict
            .as_ref()
            .map(|verdict| (&verdict.winner.config, verdict.spent_ms));
        let own = digest_of(&(known.trials(), winner, known.moved_on, known.disturbed));
        let all = collective.gather(&(progress, own.clone()))?;
        let furthest = all.iter().max().expect("a group has a rank");
        if all.iter().all(|other| other == furthest) {
            return Ok(());
        }
        let is_source = all.iter().position(|other| other == furthest) == Some(collective.rank());
        let records = collective.broadcast(is_source.then(|| to_records(self.journal, shape)))?;
        if own != furthest.1 {
            records
                .into_iter()
                .for_each(|record| self.copy(record, compiler));
        }
        Ok(())
    }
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
