//! A search that the ranks of a job share. They need no common file system.

use tuner_core::history::History;
use tuner_core::key::Environment;
use tuner_core::record::{Header, NamedShape, Record};
use tuner_sys::group::{self, PointToPoint};
use tuner_sys::lock::Lock;

use super::try_hold;
use crate::backend::Sharing;
use crate::backends;
use crate::collective::Collective;
use crate::distribute::connections::RankEndpoint;
use crate::distribute::server::{Endpoint, Server, decline};
use crate::distribute::{Command, Report};
use crate::engine::group::{compare, mirror};
use crate::engine::{Engine, ResolvedPlan};
use crate::error::Result;
use crate::measure::WorkerPool;
use crate::observer::Event;
use crate::session::TuneRequest;
use crate::store::journal::Journal;

/// What a rank measures with, and which physical device that is; or why it cannot.
type Offer = Result<(Environment, String)>;

/// What became of one environment's search: its key, its shapes' histories and how many trials are new.
type Results = (Header, Vec<(NamedShape, Vec<Record>)>, usize);

impl Engine {
    /// Carries out `order` with all ranks, each on its survey's card. Ranks with one device model
    /// and compiler share a search, which the lowest of them leads. Rank 0's cache gets all results.
    pub fn tune_on_all_ranks(
        &mut self,
        collective: &Collective,
        post: &dyn PointToPoint,
        resolved: &mut ResolvedPlan,
        order: &TuneRequest,
    ) -> Result<()> {
        compare::compare(collective, resolved, &order.shapes, None)?;
        let own: Offer = resolved.measurable().map(|(_, local)| {
            let environment = resolved.environment(&local.model);
            (
                environment.expect("it has a compiler"),
                group::machine() + &local.id,
            )
        });
        let offers = collective.gather(&own)?;
        if offers.iter().all(Result::is_err) {
            return collective.agree(own).map(drop);
        }
        if let Err(why) = &own {
            (self.observer)(Event::Warning(&format!(
                "rank {} cannot tune `{}`: {why}",
                collective.rank(),
                resolved.plan.id()
            )));
        }
        let place = |rank: usize| offers[rank].as_ref().ok().map(|(_, place)| place);
        let alike = |&rank: &usize| matches!((&offers[rank], &own), (Ok((theirs, _)), Ok((ours, _))) if theirs == ours);
        let mut team: Vec<usize> = (0..offers.len()).filter(alike).collect();
        let first_on_card: Vec<usize> = team
            .iter()
            .copied()
            .filter(|&rank| team.iter().find(|&&other| place(other) == place(rank)) == Some(&rank))
            .collect();
        match backends::of(resolved.plan.kind()).sharing() {
            Sharing::Never => team.truncate(1),
            Sharing::OnePerDevice => team.clone_from(&first_on_card),
            Sharing::SideBySide => {}
        }

        let before = self.measured;
        let mut outcome: Option<Result<Results>> = None;
        match team.split_first() {
            Some((&leader, helpers)) if leader == collective.rank() => {
                let result = self.tune_spread(resolved, order, &[], Some((post, helpers)));
                outcome = Some(
                    result.map(|()| results(resolved, order, self.measured - before, leader != 0)),
                );
            }
            Some((&leader, helpers)) if helpers.contains(&collective.rank()) => {
                self.help(
                    resolved,
                    &RankEndpoint { post, leader },
                    first_on_card.contains(&collective.rank()),
                );
            }
            _ => {}
        }
        let mut result = Ok(());
        for (rank, outcome) in collective.gather(&outcome)?.into_iter().enumerate() {
            match outcome {
                Some(Ok(results)) if rank != 0 && collective.rank() == 0 => {
                    self.merge(resolved, results)
                }
                Some(Err(error)) => result = result.and(Err(error)),
                _ => {}
            }
        }
        result
    }

    /// Measures what the leader hands out. Of the ranks on one device, one `takes_lock`.
    fn help(&mut self, resolved: &ResolvedPlan, endpoint: &dyn Endpoint, takes_lock: bool) {
        let (subject, local) = resolved.measurable().expect("it has made an offer");
        // A search opens with this, once the leader holds its own locks.
        let Command::Rest = endpoint.wait() else {
            return;
        };
        let _lock = match takes_lock.then(|| try_hold(&local)).transpose() {
            Ok(lock) => lock,
            Err(error) => return decline(error, endpoint),
        };
        endpoint.send(Report::Ready(1));
        let mut workers = WorkerPool::new(resolved.plan.kind(), local, self.site.clone(), None);
        let server = Server {
            sharers: 1,
            is_spare: true,
        };
        super::serve(server, &subject, &self.compiler, &mut workers, endpoint);
    }

    /// Adds another leader's results to this cache.
    fn merge(&mut self, resolved: &ResolvedPlan, (header, shapes, measured): Results) {
        self.measured += measured;
        let path = self
            .store
            .journal_path(&resolved.plan, &resolved.key, &header.environment);
        let lock = Lock::private(&self.store.lock_path(&path));
        let _lock = self.hold(lock, &format!("the results of `{}`", header.kernel));
        let mut journal = Journal::open(self.store.clone(), path, header);
        for (shape, records) in shapes {
            if retell(journal.history(), &shape) != records {
                records
                    .into_iter()
                    .for_each(|record| journal.append(record));
            }
        }
    }
}

fn retell(history: &History, shape: &NamedShape) -> Vec<Record> {
    mirror::retell(
        shape,
        &history.shapes.get(shape).cloned().unwrap_or_default(),
    )
}

fn results(
    resolved: &ResolvedPlan,
    order: &TuneRequest,
    measured: usize,
    with_records: bool,
) -> Results {
    let journal = resolved.journal.as_ref().expect("it has been tuned");
    let shapes = order
        .shapes
        .iter()
        .filter(|_| with_records)
        .map(|shape| resolved.plan.name_shape(shape));
    let records = shapes.map(|shape| (shape.clone(), retell(journal.history(), &shape)));
    (journal.header().clone(), records.collect(), measured)
}
