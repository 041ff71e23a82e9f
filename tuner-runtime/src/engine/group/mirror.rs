//! Keeps the journals of a group's ranks alike.

use super::circle::Circle;
use super::member::Member;
use crate::engine::key::digest_of;
use crate::engine::lab::Halt;
use crate::engine::store::history::ShapeHistory;
use crate::engine::store::journal::Journal;
use crate::engine::store::record::{NamedShape, Record};

/// One rank's journal.
pub struct Mirror<'a> {
    pub journal: &'a mut Journal,
    /// Whether this rank writes it. Of the ranks that share a cache, one does.
    pub is_keeper: bool,
}

impl Mirror<'_> {
    /// Adds another rank's record.
    pub fn copy(&mut self, mut record: Record, member: &Member) {
        if !self.is_keeper || matches!(record, Record::Header(_)) {
            return;
        }
        // The binary that this rank ran is the one in its cache.
        if let Record::Verdict(shape, verdict) = &mut record
            && let Some(built) = member.built(shape, &verdict.winner.config)
        {
            verdict.winner.built = built;
        }
        self.journal.append(record);
    }

    /// Waits until the keepers have written all, and reads it.
    pub fn settle(&mut self, circle: &Circle) -> Result<(), Halt> {
        circle.gather(&())?;
        if !self.is_keeper {
            self.journal.catch_up();
        }
        Ok(())
    }

    /// Gives every rank the history of `shape` that has come furthest.
    pub fn reconcile(
        &mut self,
        circle: &Circle,
        member: &Member,
        shape: &NamedShape,
    ) -> Result<(), Halt> {
        let known = self
            .journal
            .history()
            .shapes
            .get(shape)
            .cloned()
            .unwrap_or_default();
        let progress = (
            known.trials().len(),
            known.verdict.is_some() && !known.moved_on,
        );
        let winner = known
            .verdict
            .as_ref()
            .map(|verdict| (&verdict.winner.config, verdict.spent_ms));
        let own = digest_of(&(known.trials(), winner, known.moved_on));
        let all = circle.gather(&(progress, own.clone()))?;
        let furthest = all.iter().max().expect("a group has a rank");
        if all.iter().all(|other| other == furthest) {
            return Ok(());
        }
        let is_source = all.iter().position(|other| other == furthest) == Some(circle.rank());
        let records = circle.announce(is_source.then(|| retell(shape, &known)))?;
        if own != furthest.1 {
            records
                .into_iter()
                .for_each(|record| self.copy(record, member));
        }
        Ok(())
    }
}

/// Records that make any journal's history of `shape` into `known`.
pub fn retell(shape: &NamedShape, known: &ShapeHistory) -> Vec<Record> {
    let trials = known
        .trials()
        .iter()
        .map(|trial| Record::Trial(shape.clone(), trial.clone()));
    let verdict = known
        .verdict
        .clone()
        .map(|verdict| Record::Verdict(shape.clone(), verdict));
    let mut records = vec![Record::Forget(shape.clone())];
    if known.moved_on {
        records.extend(verdict.into_iter().chain(trials));
    } else {
        records.extend(trials.chain(verdict));
    }
    records
}
