//! A search that the ranks of a job share. They need no common file system.

use tuner_core::digest::digest_of;
use tuner_core::headers::HeadersRead;
use tuner_core::key::Environment;
use tuner_core::record::{Header, NamedShape, Record};
use tuner_sys::group::{self, PointToPoint};
use tuner_sys::sync::lock;

use crate::backend::Sharing;
use crate::backends;
use crate::collective::Collective;
use crate::distribute::connections::RankEndpoint;
use crate::distribute::server::{Endpoint, Server, decline};
use crate::distribute::{Command, Report};
use crate::engine::group::compare;
use crate::engine::group::journals::{forget_all, range_records, to_records};
use crate::engine::locks::try_hold;
use crate::engine::{Engine, ResolvedPlan};
use crate::error::Result;
use crate::measure::WorkerPool;
use crate::observer::Event;
use crate::session::TuneRequest;
use crate::store::journal::{self, Journal};

/// What a rank measures with, and which physical device that is; or why it cannot.
type Offer = Result<(Environment, String)>;

/// What became of one environment's search: its key, its histories and how many trials are new.
type Results = (Header, Vec<(Part, Vec<Record>)>, usize);

/// A listed shape; or `None` for the kernel's ranges, whose search is one whole.
type Part = Option<NamedShape>;

fn records_of(journal: &Journal, part: &Part) -> Vec<Record> {
    match part {
        Some(shape) => to_records(journal, shape),
        None => range_records(journal),
    }
}

impl Engine {
    /// Carries out `request` with all ranks, each on its own device. Ranks with the same device model,
    /// compiler and headers share a search, which the lowest of them leads. Rank 0's cache gets all results.
    pub fn tune_on_all_ranks(
        &mut self,
        collective: &Collective,
        post: &dyn PointToPoint,
        resolved: &mut ResolvedPlan,
        request: &TuneRequest,
    ) -> Result<()> {
        compare::compare(collective, resolved, &request.shapes, None)?;
        let own: Offer = resolved.measurable().map(|(_, local)| {
            let environment = resolved.environment(&local.model);
            let environment = Environment {
                revision: digest_of(&self.default_headers(resolved)),
                ..environment.expect("it has a compiler")
            };
            let place = group::machine() + &local.id;
            (environment, place)
        });
        let offers = collective.gather(&own)?;
        if offers.iter().all(Result::is_err) {
            return collective.agree(own).map(drop);
        }
        if let Err(why) = &own {
            let (rank, kernel) = (collective.rank(), resolved.plan.id());
            let text = format!("rank {rank} cannot tune `{kernel}`: {why}");
            (self.observer)(Event::Warning(&text));
        }
        let place = |rank: usize| offers[rank].as_ref().ok().map(|(_, place)| place);
        let environment = |rank: usize| offers[rank].as_ref().ok().map(|(it, _)| it);
        let alike = |&rank: &usize| {
            own.as_ref()
                .is_ok_and(|(own, _)| environment(rank) == Some(own))
        };
        let mut team: Vec<usize> = (0..offers.len()).filter(alike).collect();
        let first_on_device: Vec<usize> = team
            .iter()
            .copied()
            .filter(|&rank| team.iter().find(|&&other| place(other) == place(rank)) == Some(&rank))
            .collect();
        match backends::of(resolved.plan.kind()).sharing() {
            Sharing::Never => team.truncate(1),
            Sharing::OnePerDevice => team.clone_from(&first_on_device),
            Sharing::SideBySide => {}
        }

        let before = self.measured;
        let mut searched = None;
        match team.split_first() {
            Some((&leader, helpers)) if leader == collective.rank() => {
                searched = Some(self.tune_spread(resolved, request, &[], Some((post, helpers))));
            }
            Some((&leader, helpers)) if helpers.contains(&collective.rank()) => {
                let takes_lock = first_on_device.contains(&collective.rank());
                self.help(resolved, &RankEndpoint { post, leader }, takes_lock);
            }
            _ => {}
        }
        // Helpers compile what they measure, so only they know what those configs read.
        let read = resolved.source().map(|it| lock(&it.headers).clone());
        let read = collective.gather(&read.unwrap_or_default())?;
        let outcome: Option<Result<Results>> = searched.map(|result| {
            result?;
            if team.len() > 1 && self.measured > before {
                self.list_headers(resolved, team[1..].iter().flat_map(|&rank| &read[rank]))?;
            }
            let measured = self.measured - before;
            Ok(results(resolved, request, measured, collective.rank() != 0))
        });
        let mut result = Ok(());
        for (rank, outcome) in collective.gather(&outcome)?.into_iter().enumerate() {
            match outcome {
                Some(Ok(results)) if rank != 0 && collective.rank() == 0 => {
                    result = result.and(self.merge(resolved, request, results));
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

    /// Has the plan's journal cover what the compiles that other ranks have `read` do here.
    fn list_headers<'a>(
        &mut self,
        resolved: &mut ResolvedPlan,
        read: impl Iterator<Item = &'a HeadersRead>,
    ) -> Result {
        let Some(source) = resolved.source() else {
            return Ok(());
        };
        read.for_each(|it| _ = self.compiler.headers(source, &it.unit, &it.target));
        let journal = resolved.journal.as_mut().expect("it has been tuned");
        let _lock = self.lock_journal(journal.path(), &resolved.plan.id())?;
        journal.catch_up();
        journal.write_header();
        Ok(())
    }

    /// Adds another leader's results to this cache.
    fn merge(
        &mut self,
        resolved: &ResolvedPlan,
        request: &TuneRequest,
        (header, parts, measured): Results,
    ) -> Result {
        self.measured += measured;
        let header = journal::place(&self.store, &resolved.plan, header);
        let path = self
            .store
            .journal_path(&resolved.plan, &resolved.key, &header.environment);
        let _lock = self.lock_journal(&path, &header.kernel)?;
        let mut journal = Journal::open(self.store.clone(), path, header);
        for (part, records) in parts {
            if records_of(&journal, &part) != records {
                // A fresh search of ranges need not come to the shapes of an earlier one.
                let voided = (part.is_none() && request.fresh).then(|| forget_all(&journal));
                let records = voided.into_iter().flatten().chain(records);
                records.for_each(|record| journal.append(record));
            }
        }
        Ok(())
    }
}

fn results(
    resolved: &ResolvedPlan,
    request: &TuneRequest,
    measured: usize,
    with_records: bool,
) -> Results {
    let journal = resolved.journal.as_ref().expect("it has been tuned");
    let (plan, shapes) = (&resolved.plan, request.shapes.iter());
    let parts: Vec<Part> = match plan.space.ranges {
        Some(_) => vec![None],
        None => shapes.map(|shape| Some(plan.name_shape(shape))).collect(),
    };
    let parts = parts.into_iter().filter(|_| with_records);
    let records = parts.map(|part| (part.clone(), records_of(journal, &part)));
    (journal.header().clone(), records.collect(), measured)
}
